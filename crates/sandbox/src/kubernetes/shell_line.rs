//! Writes a command as one line of shell, which a pod reads from its input.
//!
//! The arguments of an `exec` are part of its URL, which the cluster logs. So they are always the
//! same, and the real command and its variables travel as input.

use std::fmt;

use crate::carriers::CarriedVariables;

/// This command runs the first line of its input. In that line, `$nl` stands for a line break.
pub const LINE_RUNNER: [&str; 3] = [
    "/bin/sh",
    "-c",
    "nl='\n'; IFS= read -r line && eval \"$line\"",
];

/// A command for the sandbox's image. Displaying it gives the line.
pub struct ShellLine<'a> {
    pub folder: &'a str,
    pub variables: &'a CarriedVariables,
    pub argv: &'a [String],
    /// A file in the pod for the command's input. Without one, it reads what follows the line.
    pub input_file: Option<&'a str>,
}

impl fmt::Display for ShellLine<'_> {
    fn fmt(&self, line: &mut fmt::Formatter) -> fmt::Result {
        write!(line, "cd {}", quote(self.folder))?;
        // `export` is built into the shell, so no process has these values as its arguments.
        for (name, value) in &self.variables.carriers {
            write!(line, " && export {name}={}", quote(value))?;
        }
        write!(line, " && exec")?;
        for word in self.variables.prefix.iter().chain(self.argv) {
            write!(line, " {}", quote(word))?;
        }
        if let Some(file) = self.input_file {
            write!(line, " < {}", quote(file))?;
        }
        writeln!(line)
    }
}

fn quote(word: &str) -> String {
    let escaped = word.replace('\'', r"'\''").replace('\n', r#"'"$nl"'"#);
    format!("'{escaped}'")
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use gatework_core::environment::Environment;

    use super::*;
    use crate::shell::words;

    const SECRET: &str = "hunter2 it's \"$nl\"\n`x`\n";

    fn line_that_prints_the_secret() -> String {
        let variables = Environment::from([("KEY".into(), SECRET.into())]);
        let line = ShellLine {
            folder: "/",
            variables: &CarriedVariables::new(&variables, |_| false),
            argv: &words(&["/bin/sh", "-c", r#"printf %s "$KEY""#]),
            input_file: None,
        };
        line.to_string()
    }

    /// Runs a line in this machine's shell as a pod would, and returns what it printed.
    fn run_here(line: &str) -> String {
        let mut shell = Command::new(LINE_RUNNER[0])
            .args(&LINE_RUNNER[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let input = shell.stdin.as_mut().unwrap();
        input.write_all(line.as_bytes()).unwrap();
        String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap()
    }

    #[test]
    fn a_variable_arrives_byte_for_byte() {
        assert_eq!(run_here(&line_that_prints_the_secret()), SECRET);
    }

    #[test]
    fn no_argument_holds_the_value_of_a_variable() {
        let line = line_that_prints_the_secret();
        let arguments = run_here(&line.replacen(" && exec ", " && echo ", 1));
        assert!(arguments.contains("$KEY"), "{arguments}");
        assert!(!arguments.contains("hunter2"), "{arguments}");
    }
}
