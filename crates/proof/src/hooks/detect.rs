//! Tells which checks may run tests. Only those get hooks, and only those are run on the input too.

use std::collections::{HashSet, VecDeque};
use std::sync::LazyLock;

use gatework_core::pipeline::Check;
use regex::Regex;

use crate::results::pattern;

/// At most this many of the files that a command leads to are read.
const MAX_SCRIPTS: usize = 30;

static RUNNER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b(py\.?test|unittest|tox|nox|jest|_?mocha|vitest|ctest|gotestsum|mvnw?|gradlew?)\b",
        r"|\bnode:test\b|\bnode\b.* --test\b|(?i:junit)|<testsuite|\bnpm t\b",
        r"|\b(cargo|go|npm|yarn|pnpm|bun|make|just|task|ninja|cmake|meson|hatch|pdm|manage\.py)\b",
        r"[^;&|\n]*\b(t|tests?|nextest|xtask|llvm-cov)\b",
    ))
});
static FOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bcd +('[^']+'|[\w.@+/-]+)"));
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\w.@+/-]+"));

/// Looks for a test runner in the check's command, and in the scripts that this names.
/// `read` returns a file of the view, if there is one at the path.
pub fn may_run_tests(check: &Check, mut read: impl FnMut(&str) -> Option<Vec<u8>>) -> bool {
    if check.junit.is_some() {
        return true;
    }
    let mut seen = HashSet::new();
    let mut texts = VecDeque::from([check.run.to_string()]);
    let mut scripts_read = 0;
    // A script is looked for from the root, and from each folder that a command changes to.
    let mut folders = vec![String::new()];
    while let Some(text) = texts.pop_front() {
        if RUNNER.is_match(&text) {
            return true;
        }
        for found in FOLDER.captures_iter(&text) {
            folders.push(format!("{}/", found[1].trim_matches('\'')));
        }
        let scripts = WORD
            .find_iter(&text)
            .flat_map(|word| scripts_named_by(word.as_str()));
        let in_each_folder = |script| {
            folders
                .iter()
                .map(move |folder| format!("{folder}{script}"))
        };
        for path in scripts.flat_map(in_each_folder) {
            if scripts_read < MAX_SCRIPTS
                && seen.insert(path.clone())
                && let Some(bytes) = read(&path)
                && (is_script_by_name(&path) || bytes.starts_with(b"#!"))
            {
                scripts_read += 1;
                texts.push_back(String::from_utf8_lossy(&bytes).into());
            }
        }
    }
    false
}

fn scripts_named_by(word: &str) -> Vec<String> {
    let files: &[&str] = match word {
        "make" => &["GNUmakefile", "Makefile", "makefile"],
        "just" => &["justfile", "Justfile"],
        "npm" | "yarn" | "pnpm" => &["package.json"],
        _ if word.contains('/') || is_script_by_name(word) => &[word.trim_start_matches("./")],
        _ => &[],
    };
    files.iter().map(ToString::to_string).collect()
}

fn is_script_by_name(path: &str) -> bool {
    let endings = [
        ".sh",
        ".bash",
        ".py",
        ".js",
        ".mjs",
        ".cjs",
        ".mk",
        "akefile",
        "ustfile",
        "package.json",
    ];
    endings.iter().any(|ending| path.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use gatework_core::pipeline::Command;

    use super::*;

    fn detects(script: &str, files: &[(&str, &str)]) -> bool {
        let check = Check::with_defaults(Command::Shell(script.into()));
        may_run_tests(&check, |path| {
            let (_, text) = files.iter().find(|(name, _)| *name == path)?;
            Some(text.as_bytes().into())
        })
    }

    #[test]
    fn a_runner_in_the_command_is_found() {
        for script in [
            "/usr/bin/python3 -m pytest -q",
            "cargo +stable test --workspace",
            "cd web && npm run test:unit",
            "node --test",
            "go test ./...",
        ] {
            assert!(detects(script, &[]), "{script}");
        }
    }

    #[test]
    fn a_runner_is_found_through_several_scripts() {
        let files = [
            ("Makefile", "ci:\n\t./bin/ci"),
            ("bin/ci", "#!/bin/sh\npytest"),
        ];
        assert!(detects("make ci", &files));
    }

    #[test]
    fn a_script_is_found_in_the_folder_that_a_check_changes_to() {
        assert!(detects(
            "cd 'my api' && sh t.sh",
            &[("my api/t.sh", "pytest")]
        ));
    }

    #[test]
    fn a_check_without_a_runner_runs_no_tests() {
        let files = [("docs/a.md", "Run pytest."), ("a.sh", "test -f b")];
        for script in [
            "grep -q x docs/a.md",
            "sh a.sh",
            "cargo build && test -f a",
            "go vet ./...",
        ] {
            assert!(!detects(script, &files), "{script}");
        }
    }
}
