//! Guesses why a gate fails on files that the user takes to be good.

use gatework_core::record::CheckEnd;
use gatework_core::text::first_line;
use gatework_daemon::wire::CheckResult;

use super::pattern;

/// Each pattern's first group is the name of what is missing.
const MISSING_PROGRAM: &str = concat!(
    r"(?m)(?:^|: )([\w.+-]+): (?:command )?not found$|^make.*: ([\w.+-]+): No such file",
    r"|(?:child_exception_type\(|subprocess\.py).*\n.*FileNotFoundError: .*: '([\w.+-]+)'",
    r#"|exec: "([\w.+-]+)": executable file not found|Cannot run program "([\w.+-]+)""#,
    r"|spawn(?:Sync)? ([\w.+-]+) ENOENT",
);
/// A Python module whose name has a dot is in a package that is there.
const MISSING_PACKAGE: &str = concat!(
    r"(?m)No module named (?:'(\w+)'|(\w+)$)|Cannot find (?:module|package) '([^.'/][^']*)'",
    r"|fixture '(\w+)' not found|no matching package named `([^`]+)`",
    r"|no required module provides package (\S+)|No matching distribution found for (\S+)",
);
const MISSING_LIBRARY: &str = concat!(
    r"fatal error: (\S+): No such file|cannot find (-l\S+)|Could NOT find (\w+)",
    r#"|[Dd]ependency "([^"]+)" not found|system library `([^`]+)`"#,
);
const NO_NETWORK: &str = concat!(
    r"(?i:name resolution|Name or service not known|Network is unreachable|Could not resolve host)",
    r"|ENOTFOUND|EAI_AGAIN|ENETUNREACH|dial (tcp|udp)|UnknownHostException|failed to lookup address|gaierror",
);

/// Returns a sentence on a check that failed, with what to do about it.
pub fn likely_cause(check: &CheckResult) -> Option<String> {
    if let Some(cause) = cause_in_output(&check.output) {
        return Some(cause);
    }
    if check.tests.as_ref().is_some_and(|tests| tests.failed > 0) {
        let advice = "Nothing points at the sandbox, so the likely cause is a test that fails outside \
            it too. If it does, and should for now, `gatework gate --known-failures` lets it fail.";
        return Some(advice.into());
    }
    let advice = "No test was reported as failed, and nothing points at the sandbox. So the likely \
        cause is a command that fails outside it too. Try it by hand.";
    (check.end == CheckEnd::Failed && check.name.ends_with("tests")).then(|| advice.into())
}

fn cause_in_output(output: &str) -> Option<String> {
    if let Some(name) = first_name(MISSING_PACKAGE, output) {
        return Some(format!(
            "The likely cause is a missing dependency, `{name}`. Declare it among the project's \
             dependencies, or install it in the contract's `prepare`."
        ));
    }
    if pattern(NO_NETWORK).is_match(output) {
        let advice = "The likely cause is a test that needs the network, which a gate doesn't have. \
            Leave that test out, or put `network: true` into the contract's `sandbox`.";
        return Some(advice.into());
    }
    if let Some(name) = first_name(MISSING_PROGRAM, output) {
        return Some(format!(
            "The likely cause is a missing dependency, the program `{name}`. If you have it, add it \
             to the `tools` of the contract's `sandbox`."
        ));
    }
    let name = first_name(MISSING_LIBRARY, output)?;
    Some(format!(
        "The likely cause is a missing dependency, `{name}`. Install it with your system's package manager."
    ))
}

fn first_name(patterns: &str, output: &str) -> Option<String> {
    let found = pattern(patterns).captures(output)?;
    Some(first_line(found.iter().skip(1).flatten().next()?.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_told_from_the_output() {
        for (output, words) in [
            (
                "E   ModuleNotFoundError: No module named 'six'",
                "dependency, `six`",
            ),
            ("Error: Cannot find module 'chai'", "dependency, `chai`"),
            (
                "/usr/bin/python3: No module named pytest\n",
                "dependency, `pytest`",
            ),
            (
                ">  raise child_exception_type(errno_num, err_msg, err_filename)\n\
                 E  FileNotFoundError: [Errno 2] No such file or directory: 'jq'",
                "the program `jq`",
            ),
            (
                r#"exec: "jq": executable file not found in $PATH"#,
                "the program `jq`",
            ),
            ("Error: spawnSync jq ENOENT", "the program `jq`"),
            ("/bin/sh: 1: protoc: not found", "the program `protoc`"),
            (
                "a.c:1:10: fatal error: zlib.h: No such file or directory",
                "`zlib.h`",
            ),
            (
                "URLError: [Errno -3] Temporary failure in name resolution",
                "needs the network",
            ),
        ] {
            let cause = cause_in_output(output).unwrap_or_default();
            assert!(cause.contains(words), "{output}: {cause}");
        }
    }

    #[test]
    fn a_failed_assertion_points_at_nothing() {
        assert_eq!(
            cause_in_output(
                "No module named 'shop.gone'\nFileNotFoundError: a\nError: Cannot find module './own'"
            ),
            None
        );
    }
}
