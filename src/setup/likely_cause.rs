//! Guesses why a gate fails on files that the user takes to be good.

use gatework_core::text::first_line;

use super::pattern;

/// Each pattern's first group is the name of what is missing.
const MISSING_PROGRAM: &str =
    r"(?m)(?:^|: )([\w.+-]+): (?:command )?not found$|^make.*: ([\w.+-]+): No such file";
const MISSING_PACKAGE: &str = concat!(
    r"No module named '?([\w.]+)|Cannot find (?:module|package) '([^.'/][^']*)'",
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

/// `output` is that of the command that failed. Returns a sentence, with what to do about it.
pub fn likely_cause(output: &str) -> Option<String> {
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

/// This is what is left when tests fail and nothing points at the sandbox.
pub const FAILS_OUTSIDE_TOO: &str = "Nothing points at the sandbox, so the likely cause is a test that \
    fails outside it too. If it does, and should for now, `gatework gate --known-failures` lets it fail.";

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
            let cause = likely_cause(output).unwrap_or_default();
            assert!(cause.contains(words), "{output}: {cause}");
        }
    }

    #[test]
    fn a_failed_assertion_points_at_nothing() {
        assert_eq!(
            likely_cause("FileNotFoundError: a\nError: Cannot find module './own'"),
            None
        );
    }
}
