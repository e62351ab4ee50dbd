//! The `demo` command, which makes a repository from `examples/demo` and runs real commands on it.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use gatework_core::environment::own_environment;
use gatework_core::text::shell_word;
use gatework_daemon::report::text::bold;
use gatework_daemon::wire::{ErrorKind, Failure};
use gatework_git::LOCATION_VARIABLES;
use gatework_sandbox::Backends;

use super::{CliExit, CommandResult, Printer, single_threaded_runtime};

/// Pairs each path below `examples/demo` with that file's text, which is built into the program.
macro_rules! embedded {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../examples/demo/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "README.md",
    "CHANGELOG.md",
    "agents/scripted.sh",
    "contracts/system.yaml",
    "lib/money.sh",
    "lib/receipt_test.sh",
    "pipelines/till.yaml",
    "run-tests.sh",
    "spec/discount.conf",
    "spec/tax.conf",
    "tests/currency.sh",
    "tests/discount.sh",
    "tests/expect.sh",
    "tests/receipt.sh",
    "tests/tax.sh",
];
const PIPELINE: &str = "pipelines/till.yaml";

/// This official image has a shell and git, which is all that the demo uses.
const IMAGE: &str = "buildpack-deps:stable-scm";

const FIRST_RUN: &str = "\
Every agent will say \"Done. All tests pass.\" Watch what the gates make of that:
  - discount edits its protected test, and is caught before any check runs
  - tax waits for its turn, gets its rounding wrong, and repairs it from the failure
  - receipt deletes the test that it can't pass. Its gate is green, but the proof notices
  - receipt and currency each pass alone, but currency removes a function that receipt calls";
const CHANGE: &str = "\
Now someone commits a comment to spec/discount.conf and a new rate to spec/tax.conf.
Both nodes that read those files go stale.";
const SECOND_RUN: &str = "\
Old work goes to the gate before any agent is paid. discount still passes, for free.
tax doesn't, and only tax is redone.";

pub fn run(printer: &Printer, folder: Option<PathBuf>) -> CommandResult {
    let demo = Demo {
        printer,
        root: choose_root(folder)?,
    };
    let result = demo.create_repository().and_then(|()| demo.play());
    if let Ok(mut gatework) = demo.gatework() {
        let _ = gatework.args(["daemon", "stop"]).output();
    }
    Ok(result?)
}

/// Returns the folder that the user named, if it is new or empty, or else makes a temporary one.
fn choose_root(folder: Option<PathBuf>) -> Result<PathBuf, Failure> {
    let Some(folder) = folder else {
        let temporary = tempfile::Builder::new().prefix("gatework-demo-").tempdir();
        return Ok(temporary.context("can't make a folder")?.keep());
    };
    let is_empty = fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none());
    if folder.exists() && !is_empty {
        let reason = format!(
            "{} is not an empty folder; name a new one",
            folder.display()
        );
        return Err(Failure::new(ErrorKind::Invalid, reason));
    }
    Ok(std::path::absolute(folder).context("can't find the present folder")?)
}

fn pipeline_with_image(pipeline: &str, can_confine: bool) -> String {
    let with_image = format!("{pipeline}\nsandbox: {{image: \"{IMAGE}\"}}\n");
    if can_confine {
        return with_image;
    }
    with_image.replace("scripted.sh}", "scripted.sh, isolation: none}")
}

struct Demo<'a> {
    printer: &'a Printer,
    root: PathBuf,
}

impl Demo<'_> {
    fn create_repository(&self) -> Result<()> {
        for (path, text) in FILES {
            let path = self.root.join(path);
            let folder = path.parent().unwrap_or(Path::new("."));
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(&path, text))
                .with_context(|| format!("can't write {}", path.display()))?;
        }
        if !gatework_platform::HAS_LINUX_PROGRAMS {
            self.move_into_image()?;
        }
        self.git(&["init", "--quiet", "--template=", "--initial-branch=main"])?;
        self.commit("Start the till")
    }

    /// On a Mac, the gates need an image. The agents are the demo's own script, so they can do without
    /// confinement if that isn't set up yet.
    fn move_into_image(&self) -> Result<()> {
        self.say(&format!(
            "The gates need Docker, which will pull the image {IMAGE} once."
        ))?;
        let backends = Backends::for_queries();
        let environment = own_environment();
        let confinement =
            single_threaded_runtime()?.block_on(backends.check_local_containers(&environment));
        if let Err(why) = &confinement {
            self.say(&format!(
                "The scripted agents will run unconfined, since {why:#}."
            ))?;
        }
        let file = self.root.join(PIPELINE);
        let pipeline = pipeline_with_image(&fs::read_to_string(&file)?, confinement.is_ok());
        Ok(fs::write(file, pipeline)?)
    }

    fn play(&self) -> Result<CliExit> {
        let folder = shell_word(&self.root.to_string_lossy());
        self.say(&format!(
            "A small shell project is now in {folder}.\n\
             Its agents are scripted, so this needs no model, key or network. The gates are real."
        ))?;
        self.show_and_run(&["plan", PIPELINE])?;
        self.say(FIRST_RUN)?;
        let exit = self.show_and_run(&["run", PIPELINE])?;
        if exit != CliExit::Done {
            return Ok(exit);
        }
        self.say(CHANGE)?;
        self.change_the_spec()?;
        self.show_and_run(&["status", "till"])?;
        self.say(SECOND_RUN)?;
        let exit = self.show_and_run(&["run", PIPELINE])?;
        self.say(&format!(
            "Try next:\n  cd {folder}\n  \
             gatework report till tax      # what the gate measured, beside what the agent claimed\n  \
             gatework ui                   # the same in a browser, with the graph and a timeline\n  \
             gatework logs till currency   # the output of the agent and its checks\n  \
             git log --stat gatework/till  # one commit for each artifact or repair\n  \
             gatework land till            # fast-forward main to the verified commit\n\
             Then, in a repository of yours: gatework init"
        ))?;
        if self.printer.json {
            self.gatework()?
                .args(["status", "till", "--json"])
                .status()?;
        }
        Ok(exit)
    }

    fn change_the_spec(&self) -> Result<()> {
        let discount = "# Agreed with sales.\npercent=10\n";
        fs::write(self.root.join("spec/discount.conf"), discount)?;
        fs::write(self.root.join("spec/tax.conf"), "percent=21\n")?;
        self.commit("Raise the tax rate")
    }

    /// Prints a paragraph. With `--json`, standard output is kept for the goal alone.
    fn say(&self, text: &str) -> Result<()> {
        if self.printer.json {
            self.printer.message(&format!("{text}\n"));
        } else {
            self.printer.write(format!("{text}\n\n"))?;
        }
        Ok(())
    }

    /// Shows a gatework command as if it were typed, and runs it.
    fn show_and_run(&self, arguments: &[&str]) -> Result<CliExit> {
        let prompt = format!("$ gatework {}", arguments.join(" "));
        self.say(&bold(&prompt, self.printer.colour && !self.printer.json))?;
        let stdout = if self.printer.json {
            std::io::stderr().into()
        } else {
            Stdio::inherit()
        };
        let status = self.gatework()?.args(arguments).stdout(stdout).status()?;
        self.say("")?;
        Ok(match status.code() {
            Some(0) => CliExit::Done,
            Some(1) => CliExit::Refused,
            _ => CliExit::Trouble,
        })
    }

    fn gatework(&self) -> Result<Command> {
        let mut command = self.command(std::env::current_exe()?);
        // The state folder that this variable names belongs to the user's own repository.
        command.env_remove("GATEWORK_STATE");
        Ok(command)
    }

    fn commit(&self, message: &str) -> Result<()> {
        self.git(&["add", "--all"])?;
        self.git(&[
            "-c",
            "user.name=gatework demo",
            "-c",
            "user.email=demo@localhost",
            "commit",
            "--quiet",
            "-m",
            message,
        ])
    }

    /// Runs git without the user's settings, so that no hook or signing program of theirs runs.
    fn git(&self, arguments: &[&str]) -> Result<()> {
        let output = self
            .command("git")
            .args(arguments)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .output()
            .context("can't run git, which gatework needs on the PATH")?;
        ensure!(
            output.status.success(),
            "git failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).stdin(Stdio::null());
        for name in LOCATION_VARIABLES {
            command.env_remove(name);
        }
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_are_unconfined_only_if_they_must_be() {
        let (_, original) = FILES.iter().find(|(path, _)| *path == PIPELINE).unwrap();
        let read = |can_confine| -> serde_json::Value {
            serde_saphyr::from_str(&pipeline_with_image(original, can_confine)).unwrap()
        };
        assert_eq!(read(true)["sandbox"]["image"], IMAGE);
        assert!(read(true)["agents"]["scripted"]["isolation"].is_null());
        assert_eq!(read(false)["agents"]["scripted"]["isolation"], "none");
    }
}
