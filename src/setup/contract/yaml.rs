//! Writes a draft as the YAML of a contract, laid out for a person to edit.

use std::fmt::{self, Display, Formatter};

use gatework_core::pipeline::Command;
use gatework_core::text::shell_word;
use indexmap::IndexSet;

use super::ContractDraft;

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// A longer list gets a line for each item.
const MAX_LINE: usize = 100;

impl Display for ContractDraft {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "intent: {}", self.intent)?;
        if !self.covers.is_empty() {
            writeln!(
                f,
                "# Work that changes only what other contracts cover skips these checks."
            )?;
            write_list(f, "", "covers", &self.covers)?;
        }
        writeln!(
            f,
            "# A change to these files, which control how tests are built and run, waits for a person."
        )?;
        write_list(f, "", "approval", &self.approval)?;
        if !self.protect.is_empty() {
            writeln!(
                f,
                "# No agent may add or change these files, which would take the place of the test runner's."
            )?;
            write_list(f, "", "protect", &self.protect)?;
        }
        self.write_sandbox(f)?;
        writeln!(f, "checks:")?;
        for check in &self.checks {
            writeln!(f, "  - name: {}", check.name)?;
            write_text(f, "    ", "run", &self.in_folder(&check.run))?;
            if let Some(junit) = &check.junit {
                write_text(f, "    ", "junit", junit)?;
            }
        }
        Ok(())
    }
}

impl ContractDraft {
    fn write_sandbox(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "sandbox:")?;
        if let Some(image) = &self.image {
            writeln!(f, "  image: {image}")?;
        } else {
            writeln!(
                f,
                "  # These are found on the PATH of whoever runs the gate. An `image` can take their place."
            )?;
            write_list(f, "  ", "tools", &super::texts(&self.tools))?;
        }
        if !self.path.is_empty() || !self.env.is_empty() {
            writeln!(f, "  env:")?;
        }
        if !self.path.is_empty() {
            write_text(
                f,
                "    ",
                "PATH",
                &format!("{}:{SYSTEM_PATH}", self.path.join(":")),
            )?;
        }
        for (name, value) in &self.env {
            write_text(f, "    ", name, value)?;
        }
        if !self.prepare.is_empty() {
            writeln!(
                f,
                "  # This installs the dependencies. It sees only its inputs, and runs again when they change."
            )?;
            writeln!(f, "  prepare:")?;
            write_list(f, "    ", "inputs", &self.prepare_inputs)?;
            if !self.pass_env.is_empty() {
                write_list(f, "    ", "pass_env", &self.pass_env)?;
            }
            write_text(f, "    ", "run", &self.prepare_script())?;
        }
        if let Some(warm) = &self.warm {
            writeln!(
                f,
                "  # This builds the base once. The code under test still comes from each gate's own files."
            )?;
            write_text(f, "  ", "warm", &self.in_folder(warm))?;
        }
        Ok(())
    }

    /// `prepare` has the project's folder only if one of its inputs is there.
    fn prepare_script(&self) -> String {
        let mut lines = self.prepare.clone();
        if !self.folder.is_empty() {
            let folder = shell_word(&format!("./{}", self.folder));
            lines.insert(0, format!("mkdir -p {folder}\ncd {folder}"));
        }
        if lines.len() > 1 {
            lines.insert(0, "set -e".into());
        }
        lines.join("\n")
    }

    fn in_folder(&self, script: &str) -> String {
        Command::Shell(script.into())
            .in_folder(&self.folder)
            .to_string()
    }
}

fn write_text(f: &mut Formatter<'_>, indent: &str, key: &str, text: &str) -> fmt::Result {
    if !text.contains('\n') {
        return writeln!(f, "{indent}{key}: {}", scalar(text, ""));
    }
    writeln!(f, "{indent}{key}: |")?;
    for line in text.lines() {
        writeln!(f, "{}", format!("{indent}  {line}").trim_end())?;
    }
    Ok(())
}

fn write_list(f: &mut Formatter<'_>, indent: &str, key: &str, items: &[String]) -> fmt::Result {
    let items: IndexSet<String> = items.iter().map(|item| scalar(item, ",[]{}")).collect();
    let items = Vec::from_iter(items);
    let line = format!("{indent}{key}: [{}]", items.join(", "));
    if line.len() <= MAX_LINE {
        return writeln!(f, "{line}");
    }
    writeln!(f, "{indent}{key}:")?;
    for item in items {
        writeln!(f, "{indent}  - {item}")?;
    }
    Ok(())
}

/// Quotes a text unless YAML would read it as it stands. `special` has the marks of the place it is in.
fn scalar(text: &str, special: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_alphabetic() || "./".contains(c))
        && !text.ends_with([':', ' '])
        && !text.contains(": ")
        && !text.contains(|c: char| c == '#' || c.is_control() || special.contains(c))
        && !["null", "true", "false"].contains(&text.to_lowercase().as_str());
    if is_plain {
        return text.into();
    }
    serde_json::Value::from(text).to_string()
}
