//! Works out which package manager the contract of a Node project uses.

use std::path::Path;

use serde_json::Value;

use crate::setup::read_or_empty;

pub fn template(root: &Path, notes: &mut Vec<String>) -> String {
    if lacks_test_script(root) {
        let note = "package.json has no `test` script, so the gate will fail until it has one.";
        notes.push(note.into());
    }
    let PackageManager {
        program,
        install_arguments,
        rebuild_command,
    } = PackageManager::detect(root);
    include_str!("../templates/node.yaml")
        .replace("INSTALL", &format!("{program} {install_arguments}"))
        .replace("REBUILD", rebuild_command)
        .replace("MANAGER", program)
}

/// The script that `npm init` writes counts as none, because it always fails.
fn lacks_test_script(root: &Path) -> bool {
    let text = read_or_empty(&root.join("package.json"));
    let manifest: Value = serde_json::from_str(&text).unwrap_or_default();
    let script = manifest["scripts"]["test"].as_str();
    manifest.is_object() && script.is_none_or(|script| script.contains("no test specified"))
}

struct PackageManager {
    program: &'static str,
    /// These install the dependencies without running their install scripts.
    install_arguments: &'static str,
    /// This runs the install scripts.
    rebuild_command: &'static str,
}

impl PackageManager {
    fn detect(root: &Path) -> Self {
        let has_file = |file: &str| root.join(file).is_file();
        if has_file("pnpm-lock.yaml") {
            Self {
                program: "corepack pnpm",
                install_arguments: "install --frozen-lockfile --ignore-scripts",
                rebuild_command: "corepack pnpm rebuild",
            }
        } else if has_file(".yarnrc.yml") {
            Self {
                program: "corepack yarn",
                install_arguments: "install --immutable --mode=skip-build",
                rebuild_command: "corepack yarn rebuild",
            }
        } else if has_file("yarn.lock") {
            Self {
                program: "corepack yarn",
                install_arguments: "install --frozen-lockfile --ignore-scripts",
                rebuild_command: "npm rebuild",
            }
        } else if has_file("package-lock.json") {
            Self {
                program: "npm",
                install_arguments: "ci --ignore-scripts --no-audit",
                rebuild_command: "npm rebuild",
            }
        } else {
            Self {
                program: "npm",
                install_arguments: "install --ignore-scripts --no-audit",
                rebuild_command: "npm rebuild",
            }
        }
    }
}
