//! Gives a command its variables with no value on a command line, which every local user can read.
//!
//! Each `NAME=value` travels in the environment, as the value of a carrier such as
//! `GATEWORK_CARRIER_0`. No program acts on a carrier, so one like `LD_PRELOAD` passes safely
//! through programs that have privileges. A shell unpacks them just before the command starts.

use gatework_core::environment::Environment;

/// Its arguments are the names of carriers, `--`, and the command.
const UNPACK: &str =
    r#"while [ "$1" != -- ]; do eval "export \"\$$1\""; unset "$1"; shift; done; shift; exec "$@""#;

/// A shell refuses to assign these, or to assign any text to them.
const RESERVED: &[&str] = &[
    "BASHOPTS",
    "BASH_VERSINFO",
    "EUID",
    "OPTIND",
    "PPID",
    "SHELLOPTS",
    "UID",
];

pub struct Handover {
    /// To add to the environment of the first program.
    pub carriers: Environment,
    /// The words to put before the command.
    pub prefix: Vec<String>,
}

impl Handover {
    /// `is_declared` says whether the value of a name is written in the pipeline, and so is no secret.
    pub fn new(variables: &Environment, is_declared: impl Fn(&str) -> bool) -> Self {
        let mut carriers = Environment::new();
        let mut for_shell = Vec::new();
        let mut for_env = Vec::new();
        let mut in_the_open = Vec::new();
        for (name, value) in variables {
            let assignment = format!("{name}={value}");
            let carrier = format!("GATEWORK_CARRIER_{}", carriers.len());
            if shell_can_assign(name) {
                for_shell.push(carrier.clone());
            } else if is_declared(name) {
                // BusyBox has no `env -S`, so that is kept for the secrets that need it.
                in_the_open.push(assignment);
                continue;
            } else {
                for_env.push(carrier.clone());
            }
            carriers.insert(carrier, assignment);
        }

        let mut prefix = Vec::new();
        if !in_the_open.is_empty() {
            prefix.extend(["env", "--"].map(String::from));
            prefix.extend(in_the_open);
        }
        if !for_env.is_empty() {
            let removals = String::from_iter(for_env.iter().map(|name| format!("-u {name} ")));
            let expansions = String::from_iter(for_env.iter().map(|name| format!(" ${{{name}}}")));
            prefix.extend([
                "env".into(),
                "-S".into(),
                format!("{removals}--{expansions}"),
            ]);
        }
        prefix.extend(["/bin/sh", "-c", UNPACK, "sh"].map(String::from));
        prefix.extend(for_shell);
        prefix.push("--".into());
        Self { carriers, prefix }
    }
}

fn shell_can_assign(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.contains(&name)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const ODD: &str = "it's \"$x\" ${y} \\n `z` # *\t\n\n";

    /// What the command gets, where `/bin/sh` is bash: dash drops the names that it can't assign.
    fn received(handover: &Handover) -> Environment {
        let words = handover
            .prefix
            .iter()
            .map(|word| word.replace("/bin/sh", "/bin/bash"));
        let words = Vec::from_iter(words);
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .args(["/usr/bin/env", "-0"])
            .env_clear()
            .envs(&handover.carriers);
        let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let pairs = printed
            .split('\0')
            .filter_map(|assignment| assignment.split_once('='));
        let pairs = pairs.filter(|(name, _)| !["PWD", "SHLVL", "_"].contains(name));
        pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    #[test]
    fn every_kind_of_name_arrives_with_no_value_in_an_argument() {
        let names = [
            "PLAIN",
            "IFS",
            "PATH",
            "UID",
            "npm_config_//host/:_authToken",
            "-x",
        ];
        let variables = Environment::from(names.map(|name| (name.into(), format!("hunter2{ODD}"))));
        let handover = Handover::new(&variables, |_| false);
        assert!(!handover.prefix.concat().contains("hunter2"));
        assert_eq!(received(&handover), variables);
    }

    #[test]
    fn an_odd_name_that_the_pipeline_declares_needs_no_option_of_env() {
        let variables = Environment::from([("discovery.type".into(), ODD.into())]);
        let handover = Handover::new(&variables, |_| true);
        assert!(!handover.prefix.contains(&"-S".into()));
        assert_eq!(received(&handover), variables);
    }
}
