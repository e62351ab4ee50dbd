//! Runs a sandbox's shell on a terminal of its own, so that nothing in there holds the user's.

use std::fs::File;
use std::io::{Write, stdin, stdout};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use gatework_sandbox::{USER, inheritance};

/// Returns its exit code. It blocks.
pub fn run(argv: &[String], on_terminal: bool) -> Result<i32> {
    let (program, arguments) = argv.split_first().context("the daemon named no command")?;
    let mut command = Command::new(program);
    command.args(arguments);
    inheritance::reset_all(&mut command);
    let status = if on_terminal {
        relayed(command)
    } else {
        command.status().map_err(Into::into)
    };
    let status = status
        .with_context(|| format!("can't run `{program}`, which a shell in this sandbox needs"))?;
    Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

fn relayed(mut command: Command) -> Result<ExitStatus> {
    let outer = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
    rustix::io::fcntl_setfd(&outer, rustix::io::FdFlags::CLOEXEC)?;
    grantpt(&outer).and_then(|()| unlockpt(&outer))?;
    let inner = rustix::fs::open(
        ptsname(&outer, Vec::new())?,
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    if rustix::process::geteuid().is_root() {
        // So that the sandbox's user can open /dev/stdout.
        let _ = std::os::unix::fs::fchown(&inner, Some(USER), None);
    }
    let usual = tcgetattr(stdin())?;
    tcsetattr(&inner, OptionalActions::Now, &usual)?;
    tcsetwinsize(&outer, tcgetwinsize(stdin())?)?;
    let mut child = command
        .stdin(inner.try_clone()?)
        .stdout(inner.try_clone()?)
        .stderr(inner)
        .process_group(0)
        .spawn()?;
    // It holds the inner end, and the outer one ends only once that is closed.
    drop(command);
    let mut raw = usual.clone();
    raw.make_raw();
    tcsetattr(stdin(), OptionalActions::Now, &raw)?;
    let relayed = relay(&outer);
    tcsetattr(stdin(), OptionalActions::Drain, &usual)?;
    drop(outer);
    let status = child.wait()?;
    relayed.map(|()| status)
}

fn relay(mut outer: &File) -> Result<()> {
    let (keys, mut buffer) = (stdin(), [0; 4096]);
    loop {
        let mut ends =
            [keys.as_fd(), outer.as_fd()].map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN));
        let _ = poll(
            &mut ends,
            Some(&Timespec {
                tv_sec: 0,
                tv_nsec: 200_000_000,
            }),
        );
        let [is_typed, is_printed] = ends.map(|end| !end.revents().is_empty());
        tcsetwinsize(outer, tcgetwinsize(&keys)?)?;
        if is_printed {
            let Ok(read @ 1..) = rustix::io::read(outer, &mut buffer) else {
                return Ok(());
            };
            stdout()
                .write_all(&buffer[..read])
                .and_then(|()| stdout().flush())?;
        } else if is_typed {
            let Ok(read @ 1..) = rustix::io::read(&keys, &mut buffer) else {
                return Ok(());
            };
            outer.write_all(&buffer[..read])?;
        }
    }
}
