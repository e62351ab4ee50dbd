//! A claim ends with its caller, so nothing that its command started may outlive that. The warden
//! is a process that waits for the caller's end, however it comes, and then kills by a label.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use gatework_sandbox::kill_labelled;

pub struct Reaper {
    child: Child,
    /// What has this variable set to 1 is in its charge. Each has its own, since claims nest.
    pub variable: String,
}

impl Reaper {
    pub const SUBCOMMAND: &str = "__warden";

    pub fn post() -> Result<Self> {
        let variable = format!("GATEWORK_CLAIM_{:016X}", fastrand::u64(..));
        let child =
            Command::new(std::env::current_exe().context("can't find gatework's own file")?)
                .args([Self::SUBCOMMAND, &variable])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
                .context("can't start the command's warden")?;
        Ok(Self { child, variable })
    }

    /// A command that came to its own end may leave a server running.
    pub fn dismiss(mut self) {
        let _ = self.child.stdin.as_mut().map(|pipe| pipe.write_all(b"."));
    }

    /// The warden's own process.
    pub fn serve(variable: &str) {
        if std::io::stdin().read_exact(&mut [0]).is_err() {
            // Again, for what was forked meanwhile.
            (0..100).find(|_| kill_labelled(&format!("{variable}=1")) == 0);
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
