//! Gives a command its variables with no value on a command line, which every local user can read.
//!
//! Each `NAME=value` travels in the environment, as the value of a carrier such as
//! `GATEWORK_CARRIER_0`. No program acts on a carrier, so a variable like `LD_PRELOAD` passes safely
//! through programs that have privileges. A shell unpacks the carriers just before the command starts.

use gatework_core::environment::Environment;

use crate::shell::{script_command, words};

/// The arguments of this script are the names of carriers, then `--`, then the command.
const UNPACK_SCRIPT: &str =
    r#"while [ "$1" != -- ]; do eval "export \"\$$1\""; unset "$1"; shift; done; shift; exec "$@""#;

/// A shell refuses to assign these, or to assign any text to them.
const RESERVED_NAMES: &[&str] = &[
    "BASHOPTS",
    "BASH_VERSINFO",
    "EUID",
    "OPTIND",
    "PPID",
    "SHELLOPTS",
    "UID",
];

pub struct CarriedVariables {
    /// These go into the environment of the first program.
    pub carriers: Environment,
    /// These words go before the command.
    pub prefix: Vec<String>,
}

impl CarriedVariables {
    /// `is_declared` says whether a variable's value is written in the pipeline, and so is no secret.
    pub fn new(variables: &Environment, is_declared: impl Fn(&str) -> bool) -> Self {
        let mut carriers = Environment::new();
        let mut carriers_for_shell = Vec::new();
        let mut carriers_for_env = Vec::new();
        let mut visible_assignments = Vec::new();
        for (name, value) in variables {
            let assignment = format!("{name}={value}");
            let carrier = format!("GATEWORK_CARRIER_{}", carriers.len());
            if shell_can_assign(name) {
                carriers.insert(carrier.clone(), assignment);
                carriers_for_shell.push(carrier);
            } else if is_declared(name) {
                // BusyBox has no `env -S`, so that is used only for the secrets that need it.
                visible_assignments.push(assignment);
            } else {
                carriers.insert(carrier.clone(), assignment);
                carriers_for_env.push(carrier);
            }
        }

        let mut prefix = Vec::new();
        if !visible_assignments.is_empty() {
            prefix.extend(words(&["env", "--"]));
            prefix.extend(visible_assignments);
        }
        if !carriers_for_env.is_empty() {
            prefix.extend(unpack_with_env(&carriers_for_env));
        }
        prefix.extend(script_command(UNPACK_SCRIPT, &carriers_for_shell));
        prefix.push("--".into());
        Self { carriers, prefix }
    }
}

fn shell_can_assign(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED_NAMES.contains(&name)
}

/// The words that make `env` replace each carrier with the assignment that it holds.
fn unpack_with_env(carriers: &[String]) -> Vec<String> {
    let removals: String = carriers.iter().map(|name| format!("-u {name} ")).collect();
    let expansions: String = carriers
        .iter()
        .map(|name| format!(" ${{{name}}}"))
        .collect();
    words(&["env", "-S", &format!("{removals}--{expansions}")])
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const ODD_TEXT: &str = "it's \"$x\" ${y} \\n `z` # *\t\n\n";

    /// Returns the variables that the command gets. It runs bash in place of `/bin/sh`, because dash
    /// drops the names that it can't assign.
    fn received(carried: &CarriedVariables) -> Environment {
        let prefix: Vec<String> = carried
            .prefix
            .iter()
            .map(|word| word.replace("/bin/sh", "/bin/bash"))
            .collect();
        let output = Command::new(&prefix[0])
            .args(&prefix[1..])
            .args(["/usr/bin/env", "-0"])
            .env_clear()
            .envs(&carried.carriers)
            .output()
            .unwrap();
        String::from_utf8(output.stdout)
            .unwrap()
            .split('\0')
            .filter_map(|assignment| assignment.split_once('='))
            .filter(|(name, _)| !["PWD", "SHLVL", "_"].contains(name))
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
        let secret = format!("hunter2{ODD_TEXT}");
        let variables = Environment::from(names.map(|name| (name.into(), secret.clone())));
        let carried = CarriedVariables::new(&variables, |_| false);
        assert!(!carried.prefix.concat().contains("hunter2"));
        assert_eq!(received(&carried), variables);
    }

    #[test]
    fn an_odd_name_that_the_pipeline_declares_needs_no_option_of_env() {
        let variables = Environment::from([("discovery.type".into(), ODD_TEXT.into())]);
        let carried = CarriedVariables::new(&variables, |_| true);
        assert!(!carried.prefix.contains(&"-S".into()));
        assert_eq!(received(&carried), variables);
    }
}
