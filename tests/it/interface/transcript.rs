//! Runs commands with `--json`, and keeps each one's exit code and redacted output.

use std::collections::BTreeSet;

use serde_json::Value;

use super::redact::redact;
use crate::harness::*;

#[derive(Default)]
pub struct Transcripts {
    runs: Vec<Run>,
}

struct Run {
    /// As a shell gets them, beginning with the command's name.
    arguments: String,
    code: i32,
    output: Vec<Value>,
    /// The snapshot indents every value, but a script may rely on getting one on each line.
    is_indented: bool,
}

impl Transcripts {
    /// Runs a command that must exit with `code`, and records it.
    #[track_caller]
    pub fn run(&mut self, repo: &Repo, arguments: &str, code: i32) {
        self.run_with(repo, arguments, code, |_| {});
    }

    /// Like `run`, where `hide` redacts what is volatile for this command alone.
    #[track_caller]
    pub fn run_with(&mut self, repo: &Repo, arguments: &str, code: i32, hide: fn(&mut Value)) {
        let script = format!("exec \"$GATEWORK\" --json {arguments}");
        let output = repo
            .command("/bin/sh")
            .args(["-c", &script])
            .output()
            .unwrap();
        self.record(
            repo,
            arguments,
            code,
            &expect_exit(output, code, arguments).out,
        );
        for value in &mut self.runs.last_mut().unwrap().output {
            hide(value);
        }
    }

    /// Records a command that was run in another way. Its output must be JSON alone.
    #[track_caller]
    pub fn record(&mut self, repo: &Repo, arguments: &str, code: i32, output: &str) {
        let mut values = Vec::new();
        for value in serde_json::Deserializer::from_str(output).into_iter() {
            let mut value =
                value.unwrap_or_else(|error| panic!("`{arguments}` printed {output:?}: {error}"));
            redact(&mut value, repo);
            values.push(value);
        }
        let is_indented = output.lines().count() > values.len();
        self.runs.push(Run {
            arguments: arguments.into(),
            code,
            output: values,
            is_indented,
        });
    }

    /// The text of every run of one of `all_commands`. It is empty if there was none.
    pub fn of(&self, command: &str, all_commands: &BTreeSet<String>) -> String {
        let mut text = String::new();
        for run in self
            .runs
            .iter()
            .filter(|run| run.command(all_commands) == command)
        {
            text += &format!(
                "$ gatework --json {}\nexit code: {}\n",
                run.arguments, run.code
            );
            if run.is_indented {
                text += "printed on several lines\n";
            }
            for value in &run.output {
                text += &format!("{value:#}\n");
            }
            text += "\n";
        }
        text
    }
}

impl Run {
    /// The longest name that fits, so that a run of `daemon stop` doesn't count for `daemon`.
    fn command<'a>(&self, all_commands: &'a BTreeSet<String>) -> &'a str {
        let words = format!("{} ", self.arguments);
        let fitting = all_commands
            .iter()
            .filter(|name| words.starts_with(&format!("{name} ")));
        let longest = fitting.max_by_key(|name| name.len());
        longest.unwrap_or_else(|| panic!("the help has no command for `{}`", self.arguments))
    }
}
