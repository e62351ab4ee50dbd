//! Wraps a check's command, so that the test runners that it starts report each test.
//!
//! A check may reach its runner through `make`, `npm` or a script. So the hooks travel in its
//! environment: stand-ins come first on the PATH, and Python and Node load a module as they start.
//! The files in `scripts` are those hooks. They write into a folder outside the view, and a second
//! command prints what is there.

mod detect;
mod selection;

use std::sync::LazyLock;

use gatework_core::pipeline::{Check, Command};
use regex::Regex;

pub use self::detect::may_run_tests;
use crate::results::{self, TestResult, pattern};

const SCRIPTS: [(&str, &str); 7] = [
    ("runner.sh", include_str!("scripts/runner.sh")),
    ("preload.cjs", include_str!("scripts/preload.cjs")),
    (
        "node-reporter.cjs",
        include_str!("scripts/node-reporter.cjs"),
    ),
    (
        "python/sitecustomize.py",
        include_str!("scripts/sitecustomize.py"),
    ),
    (
        "python/gatework_results.py",
        include_str!("scripts/gatework_results.py"),
    ),
    (
        "python/gatework_pytest.py",
        include_str!("scripts/gatework_pytest.py"),
    ),
    (
        "python/gatework_unittest.py",
        include_str!("scripts/gatework_unittest.py"),
    ),
];
const PROGRAMS: [&str; 7] = [
    "cargo", "go", "node", "ctest", "python", "python3", "pytest",
];
const SEPARATOR: &str = "==== gatework: the results in ";

/// Where the hooks go in a sandbox.
#[derive(Clone, Copy)]
pub struct Hooks<'a> {
    /// The folder is emptied for each run. Its path must need no quoting.
    pub folder: &'a str,
    /// The folder that the check starts in.
    pub root: &'a str,
}

/// Says how the runners are to run.
#[derive(Clone, Copy)]
pub enum RunMode<'a> {
    AsWritten,
    /// Every test runs, and a test that fails doesn't fail its runner. So the rest of the check runs too.
    KeepGoing,
    /// As `KeepGoing`, but a runner that can select tests runs little more than these.
    Only(&'a [TestResult]),
}

impl Hooks<'_> {
    /// Returns the command that runs the check with the hooks.
    pub fn command(&self, check: &Check, mode: RunMode) -> Vec<String> {
        let mut files: Vec<(&str, String)> = SCRIPTS
            .iter()
            .map(|(name, text)| (*name, text.to_string()))
            .collect();
        if check.junit.is_some() {
            files.push(("has-junit", String::new()));
        }
        if !matches!(mode, RunMode::AsWritten) {
            files.push(("keep-going", String::new()));
        }
        if let RunMode::Only(tests) = mode {
            files.extend(selection::files(tests));
        }
        let mut argv = self.script(include_str!("scripts/start.sh"));
        argv.push(programs_to_stand_in_for(&check.run));
        for (name, text) in files {
            argv.extend([name.into(), text]);
        }
        argv.push("--".into());
        argv.extend(self.kept_on_hooks(&check.run));
        argv
    }

    /// Returns the command that prints what the hooks have written.
    pub fn collecting_command(&self, check: &Check) -> Vec<String> {
        let mut argv = self.script(include_str!("scripts/collect.sh"));
        argv.push(SEPARATOR.into());
        if check.junit.is_none() {
            argv.push("search".into());
        }
        argv
    }

    /// Reads what the collecting command printed.
    pub fn read(&self, printed: &str) -> Vec<TestResult> {
        let mut all = Vec::new();
        for part in printed.split(&format!("\n{SEPARATOR}")).skip(1) {
            let (file, text) = part.split_once('\n').unwrap_or((part, ""));
            let format = file.rsplit('.').next().unwrap_or_default();
            all.extend(results::read(format, text, self.root));
        }
        all
    }

    fn script(&self, text: &str) -> Vec<String> {
        ["/bin/sh", "-c", text, "sh", self.folder]
            .map(String::from)
            .into()
    }

    /// A command would slip past the hooks if it set one of their variables, or named its runner by
    /// a path. This returns it with the hooks put back.
    fn kept_on_hooks(&self, command: &Command) -> Vec<String> {
        static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|[\s;&|(])(PYTHON)?PATH="));
        static RUNNER: LazyLock<Regex> = LazyLock::new(|| {
            let path = r"[~$/][\w{}./@+-]*/";
            let runner = r"(?:cargo|go) +test\b|cargo +nextest\b|node +[^;&|\n]*--test\b|ctest\b";
            pattern(&format!(
                r"(^|[;&|(\n] *|=\S* +|\b(?:exec|env|then|do) +)({path}(?:{runner}))"
            ))
        });
        let folder = self.folder;
        match command {
            Command::Shell(script) => {
                let script = VARIABLE.replace_all(script, |found: &regex::Captures| {
                    let hooks = if found.get(2).is_some() {
                        "python"
                    } else {
                        "bin"
                    };
                    format!("{}{folder}/{hooks}:", &found[0])
                });
                let script =
                    RUNNER.replace_all(&script, format!("${{1}}/bin/sh {folder}/runner.sh $2"));
                Command::Shell(script.into()).argv()
            }
            Command::Exec(words)
                if RUNNER.is_match(&words.join(" ")) && words[0].starts_with('/') =>
            {
                let stand_in = ["/bin/sh".into(), format!("{folder}/runner.sh")];
                stand_in.into_iter().chain(words.iter().cloned()).collect()
            }
            Command::Exec(words) => words.clone(),
        }
    }
}

/// A stand-in for a missing program would mislead `command -v`. So one with a `?` is made only if
/// its program is on the PATH. A command that sets the PATH may find its program later.
fn programs_to_stand_in_for(command: &Command) -> String {
    let text = command.to_string();
    let is_named = |program: &str| {
        text.split(|c: char| !c.is_alphanumeric())
            .any(|word| word == program)
    };
    let words = PROGRAMS.map(|program| {
        let is_needed = text.contains("PATH=") && is_named(program);
        format!("{program}{}", if is_needed { "" } else { "?" })
    });
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(script: &str) -> String {
        let hooks = Hooks {
            folder: "/h",
            root: "/v",
        };
        hooks
            .kept_on_hooks(&Command::Shell(script.into()))
            .pop()
            .unwrap()
    }

    #[test]
    fn a_command_that_sets_a_search_path_keeps_the_hooks_on_it() {
        assert_eq!(
            rewritten(r#"PYTHONPATH=src pytest; export PATH="/x:$PATH"; GOPATH=/g go test"#),
            r#"PYTHONPATH=/h/python:src pytest; export PATH=/h/bin:"/x:$PATH"; GOPATH=/g go test"#
        );
    }

    #[test]
    fn a_runner_that_is_named_by_its_path_goes_through_its_stand_in() {
        assert_eq!(
            rewritten("cd a && CI=1 ~/.cargo/bin/cargo test -q"),
            "cd a && CI=1 /bin/sh /h/runner.sh ~/.cargo/bin/cargo test -q"
        );
    }

    #[test]
    fn a_path_that_is_only_an_argument_is_left_alone() {
        assert_eq!(
            rewritten("test -x /usr/bin/ctest"),
            "test -x /usr/bin/ctest"
        );
    }
}
