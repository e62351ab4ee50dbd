//! Runs a sandbox's shell on a pseudo-terminal, so that no process in the sandbox holds the user's
//! own terminal.

use std::fs::File;
use std::io::{Write, stdin, stdout};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use gatework_platform::inheritance;
use gatework_sandbox::USER;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// The window's size is passed on at least this often.
const RESIZE_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

/// Blocks until the shell ends, and returns its exit code.
pub fn run(argv: &[String], on_terminal: bool) -> Result<i32> {
    let (program, arguments) = argv.split_first().context("the daemon named no command")?;
    let mut command = Command::new(program);
    command.args(arguments);
    inheritance::reset_all(&mut command);
    let status = if on_terminal {
        run_on_pseudo_terminal(command)
    } else {
        command.status().map_err(Into::into)
    };
    let status = status
        .with_context(|| format!("can't run `{program}`, which a shell in this sandbox needs"))?;
    Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

fn run_on_pseudo_terminal(mut command: Command) -> Result<ExitStatus> {
    let our_end = open_pseudo_terminal()?;
    let shell_end = open_shell_end(&our_end)?;
    let user_settings = tcgetattr(stdin())?;
    tcsetattr(&shell_end, OptionalActions::Now, &user_settings)?;
    tcsetwinsize(&our_end, tcgetwinsize(stdin())?)?;
    let mut child = command
        .stdin(shell_end.try_clone()?)
        .stdout(shell_end.try_clone()?)
        .stderr(shell_end)
        .process_group(0)
        .spawn()?;
    // The command holds copies of the shell's end, and our end stays open until all are closed.
    drop(command);

    let mut raw_settings = user_settings.clone();
    raw_settings.make_raw();
    tcsetattr(stdin(), OptionalActions::Now, &raw_settings)?;
    let relayed = relay(&our_end);
    tcsetattr(stdin(), OptionalActions::Drain, &user_settings)?;

    drop(our_end);
    let status = child.wait()?;
    relayed?;
    Ok(status)
}

fn open_pseudo_terminal() -> Result<File> {
    let our_end = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
    rustix::io::fcntl_setfd(&our_end, rustix::io::FdFlags::CLOEXEC)?;
    grantpt(&our_end)?;
    unlockpt(&our_end)?;
    Ok(our_end)
}

fn open_shell_end(our_end: &File) -> Result<OwnedFd> {
    let path = ptsname(our_end, Vec::new())?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let shell_end = rustix::fs::open(path, flags, Mode::empty())?;
    if rustix::process::geteuid().is_root() {
        // The sandbox's user can open /dev/stdout only if it owns the terminal.
        let _ = std::os::unix::fs::fchown(&shell_end, Some(USER), None);
    }
    Ok(shell_end)
}

/// Copies keys to the shell and its output to the user, until either side closes.
fn relay(mut our_end: &File) -> Result<()> {
    let keyboard = stdin();
    let mut buffer = [0; 4096];
    loop {
        let mut sources = [
            PollFd::new(&keyboard, PollFlags::IN),
            PollFd::new(our_end, PollFlags::IN),
        ];
        let _ = poll(&mut sources, Some(&RESIZE_INTERVAL));
        let [has_keys, has_output] = sources.map(|source| !source.revents().is_empty());
        tcsetwinsize(our_end, tcgetwinsize(&keyboard)?)?;
        if has_output {
            let Ok(length @ 1..) = rustix::io::read(our_end, &mut buffer) else {
                return Ok(());
            };
            stdout().write_all(&buffer[..length])?;
            stdout().flush()?;
        } else if has_keys {
            let Ok(length @ 1..) = rustix::io::read(&keyboard, &mut buffer) else {
                return Ok(());
            };
            our_end.write_all(&buffer[..length])?;
        }
    }
}
