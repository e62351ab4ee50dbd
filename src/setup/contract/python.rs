//! Works out how the contract of a Python project installs the project and its dependencies.

use std::path::Path;

use gatework_core::text::shell_word;

use crate::setup::{program_output, read_or_empty};

/// Only the first of these files that exists is installed, so those for tests come first.
const TEST_REQUIREMENTS: [&str; 10] = [
    "requirements-test.txt",
    "requirements-tests.txt",
    "requirements_test.txt",
    "test-requirements.txt",
    "requirements/test.txt",
    "requirements/tests.txt",
    "requirements-dev.txt",
    "requirements_dev.txt",
    "dev-requirements.txt",
    "requirements/dev.txt",
];

pub fn template(root: &Path) -> String {
    let pyproject = read_or_empty(&root.join("pyproject.toml"));
    include_str!("../templates/python.yaml")
        .replace("INSTALL\n", &install_lines(root, &pyproject))
        .replace("WARM\n", &warm_lines(root, &pyproject))
}

pub async fn can_make_venv(root: &Path) -> bool {
    let output = program_output(root, "python3", &["-c", "import ensurepip"]).await;
    output.is_some()
}

/// Returns the lines of the `prepare` script that install the dependencies.
fn install_lines(root: &Path, pyproject: &str) -> String {
    let has_file = |file: &str| root.join(file).is_file();
    let mut lines = String::new();
    if has_file("uv.lock") {
        lines += "      python -m pip install --quiet uv\n";
        lines += "      UV_PROJECT_ENVIRONMENT=~/venv uv sync --frozen --inexact --no-install-workspace\n";
    }
    // This matches both `dependencies` and `dependency-groups`.
    if pyproject.contains("dependenc") {
        lines += include_str!("../templates/pyproject.sh");
    }
    if has_file("requirements.txt") {
        lines += &requirements_lines(root, "requirements.txt");
    }
    if let Some(file) = TEST_REQUIREMENTS.into_iter().find(|file| has_file(file)) {
        lines += &requirements_lines(root, file);
    }
    lines
}

fn requirements_lines(root: &Path, file: &str) -> String {
    let requirements = read_or_empty(&root.join(file));
    let file = shell_word(file);
    let mut lines = String::new();
    // A line such as `-e .` names the project itself, which is left for `warm` to install.
    let is_project = |line: &str| line.trim_start_matches("-e").trim_start().starts_with('.');
    if requirements.lines().any(is_project) {
        lines += &format!("      sed -i -E '/^(-e *)?[.]/d' {file}\n");
    }
    lines + &format!("      python -m pip install --quiet -r {file}\n")
}

/// Returns the `warm` step that installs the project itself, if the project is a package.
fn warm_lines(root: &Path, pyproject: &str) -> String {
    let target = if root.join("setup.py").is_file() {
        "'.[test,tests,testing]'"
    } else if pyproject.contains("[build-system]") || pyproject.contains("[tool.poetry]") {
        "."
    } else {
        return String::new();
    };
    format!(
        "  # This installs the project for its metadata and commands. \
         Its code always comes from the files under test.\n  \
         warm: python -m pip install --quiet --editable {target}\n"
    )
}
