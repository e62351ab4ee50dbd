//! A command as a pipeline gives it, and the arguments that run it.

use std::fmt;

use crate::text::shell_word;

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// A script for `sh -c`.
    Shell(String),
    /// A program and its arguments.
    Exec(Vec<String>),
}

impl Command {
    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["/bin/sh".into(), "-c".into(), script.clone()],
            Self::Exec(words) => words.clone(),
        }
    }

    /// Returns the command as it runs from the root, if it is to start in this folder.
    pub fn in_folder(&self, folder: &str) -> Self {
        if folder.is_empty() {
            return self.clone();
        }
        let script = self.to_string();
        // `cd` would take such a name for an option.
        let prefix = if folder.starts_with('-') { "./" } else { "" };
        let change = format!("cd {prefix}{}", shell_word(folder));
        if script.replace("&&", "").contains([';', '&', '|', '\n']) {
            return Self::Shell(format!("{change} || exit\n{script}"));
        }
        Self::Shell(format!("{change} && {script}"))
    }

    /// Like [`Self::argv`], with extra arguments that no shell parses.
    pub fn argv_with(&self, extra: Vec<String>) -> Vec<String> {
        let mut argv = match self {
            Self::Shell(script) if !extra.is_empty() => {
                let mut argv = Self::Shell(format!("{script} \"$@\"")).argv();
                // The first argument after a script becomes its `$0`.
                argv.push("sh".into());
                argv
            }
            _ => self.argv(),
        };
        argv.extend(extra);
        argv
    }
}

/// Shows the command as one would type it into a shell.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shell(script) => f.write_str(script),
            Self::Exec(words) => {
                let quoted: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
                f.write_str(&quoted.join(" "))
            }
        }
    }
}
