//! Fills in the template of a language's contract, whose placeholders are words in capitals.

mod node;
mod python;

use std::path::Path;

use gatework_core::environment::Environment;
use serde_json::json;

use super::Language;
use super::language::LocalToolchain;

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Returns the contract's YAML, and adds to `notes` what the user should know about it.
pub async fn generate(
    language: Language,
    root: &Path,
    use_image: bool,
    environment: &Environment,
    notes: &mut Vec<String>,
) -> String {
    let toolchain = LocalToolchain::find(language, root).await;
    let mounted = match &toolchain {
        _ if use_image => None,
        Some(toolchain) if toolchain.can_be_mounted(root, environment) => Some(&*toolchain.folder),
        _ => {
            notes.push(format!(
                "No {} toolchain here can be lent to a sandbox, \
                 so the contract names an image, which needs Docker.",
                language.name()
            ));
            None
        }
    };
    if language == Language::Python && mounted.is_some() && !python::can_make_venv(root).await {
        let note = "This Python can't make a virtual environment, which `prepare` needs. \
            Install python3-venv.";
        notes.push(note.into());
    }

    let template = match language {
        Language::Rust => include_str!("templates/rust.yaml").into(),
        Language::Go => include_str!("templates/go.yaml").into(),
        Language::Python => python::template(root),
        Language::Node => node::template(root, notes),
    };
    let version = toolchain.as_ref().map(|found| found.version.as_str());
    let mut sandbox = toolchain_lines(mounted, &language.image(version));
    sandbox += &env_lines(language, root, mounted);
    template
        .replace("PASSED\n", &pass_env_line(language, environment))
        .replacen("TOOLCHAIN\n", &sandbox, 1)
}

/// Returns the lines that give the sandbox its toolchain: a folder of this machine, or an image.
fn toolchain_lines(mounted: Option<&Path>, image: &str) -> String {
    let Some(folder) = mounted else {
        return format!("  image: {image}\n");
    };
    let mut lines = format!(
        "  # The checks use this machine's toolchain. \
         To share this file, put `image: {image}` in place of its paths.\n"
    );
    // A sandbox without an image already sees /usr.
    if !folder.starts_with("/usr") {
        lines += &format!("  mount: {}\n", json!(folder.to_string_lossy()));
    }
    lines
}

fn env_lines(language: Language, root: &Path, mounted: Option<&Path>) -> String {
    let mut lines = String::from("  env:\n");
    let mut set = |name: &str, value: &str| lines += &format!("    {name}: {}\n", json!(value));
    let path = search_path(language, mounted);
    if path != SYSTEM_PATH {
        set("PATH", &path);
    }
    match language {
        Language::Rust => {
            set("CARGO_HOME", "/gatework/home/.cargo");
            set("CARGO_INCREMENTAL", "0");
            set("CARGO_PROFILE_DEV_DEBUG", "0");
        }
        Language::Go => {
            set("GOPATH", "/gatework/home/go");
            set("GOFLAGS", "-modcacherw");
        }
        Language::Python => {
            set("PIP_DISABLE_PIP_VERSION_CHECK", "1");
            // A view has no .git folder to take a version from.
            set("SETUPTOOLS_SCM_PRETEND_VERSION", "0.0.0");
            if root.join("src").is_dir() {
                set("PYTHONPATH", "/gatework/view/src");
            }
        }
        Language::Node => set("CI", "true"),
    }
    lines
}

fn search_path(language: Language, mounted: Option<&Path>) -> String {
    let mut path = String::new();
    if language == Language::Python {
        path += "/gatework/home/venv/bin:";
    }
    if let Some(folder) = mounted {
        let bin = format!("{}/bin", folder.display());
        if !matches!(bin.as_str(), "/usr/bin" | "/usr/local/bin") {
            path += &format!("{bin}:");
        }
    }
    path + SYSTEM_PATH
}

/// Returns the line that passes the user's package mirror on to `prepare`, if one is set.
fn pass_env_line(language: Language, environment: &Environment) -> String {
    let mut names = language.mirror_variables().to_vec();
    names.retain(|name| environment.contains_key(*name));
    if names.is_empty() {
        return String::new();
    }
    format!("    pass_env: {}\n", json!(names))
}
