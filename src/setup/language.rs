//! Detects a repository's language, and finds the toolchain that the user runs for it.

use std::path::{Path, PathBuf};

use gatework_core::environment::Environment;
use serde::Serialize;

use super::program_output;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Rust,
    Go,
    Python,
    Node,
}

impl Language {
    /// Returns the languages that have a manifest at the root, with the likeliest first. Node comes
    /// last, because a project in another language often has a package.json only for its tools.
    pub fn detect(root: &Path) -> Vec<Self> {
        let has_file = |file: &&str| root.join(file).is_file();
        [Self::Rust, Self::Go, Self::Python, Self::Node]
            .into_iter()
            .filter(|language| language.manifests().iter().any(has_file))
            .collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Go => "go",
            Self::Python => "python",
            Self::Node => "node",
        }
    }

    /// Names the language's official image, in this version if one is known.
    pub(super) fn image(self, version: Option<&str>) -> String {
        match self {
            Self::Rust => format!("rust:{}", version.unwrap_or("1")),
            Self::Go => format!("golang:{}", version.unwrap_or("1")),
            Self::Python => format!("python:{}", version.unwrap_or("3")),
            Self::Node => format!("node:{}", version.unwrap_or("lts")),
        }
    }

    /// Returns the variables with which a company names its own package mirror.
    pub(super) fn mirror_variables(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &[],
            Self::Go => &["GOPROXY", "GOPRIVATE"],
            Self::Python => &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"],
            Self::Node => &["NPM_CONFIG_REGISTRY", "npm_config_registry"],
        }
    }

    fn manifests(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["Cargo.toml"],
            Self::Go => &["go.mod"],
            Self::Python => &[
                "pyproject.toml",
                "setup.py",
                "setup.cfg",
                "requirements.txt",
                "pytest.ini",
            ],
            Self::Node => &["package.json"],
        }
    }

    fn toolchain_query(self) -> ToolchainQuery {
        match self {
            Self::Rust => ToolchainQuery {
                program: "rustc",
                print_folder: &["--print", "sysroot"],
                print_version: "--version",
                version_parts: 2,
            },
            Self::Go => ToolchainQuery {
                program: "go",
                print_folder: &["env", "GOROOT"],
                print_version: "version",
                version_parts: 2,
            },
            Self::Python => ToolchainQuery {
                program: "python3",
                print_folder: &["-c", "import sys; print(sys.base_prefix)"],
                print_version: "--version",
                version_parts: 2,
            },
            Self::Node => ToolchainQuery {
                program: "node",
                print_folder: &["-p", "path.resolve(process.execPath, '../..')"],
                print_version: "--version",
                version_parts: 1,
            },
        }
    }
}

/// The arguments that make a compiler or an interpreter describe itself.
struct ToolchainQuery {
    program: &'static str,
    print_folder: &'static [&'static str],
    print_version: &'static str,
    /// The tag of an image has this many numbers of the version.
    version_parts: usize,
}

/// The compiler or interpreter that the user runs in this repository.
pub(super) struct LocalToolchain {
    pub folder: PathBuf,
    /// The version as an image's tag has it, such as `3.12`.
    pub version: String,
}

impl LocalToolchain {
    pub async fn find(language: Language, root: &Path) -> Option<Self> {
        let query = language.toolchain_query();
        let folder = program_output(root, query.program, query.print_folder).await?;
        let version_line = program_output(root, query.program, &[query.print_version]).await?;
        let numbers: Vec<&str> = version_line
            .split(|c: char| !c.is_ascii_digit())
            .filter(|number| !number.is_empty())
            .take(query.version_parts)
            .collect();
        Some(Self {
            folder: folder.into(),
            version: numbers.join("."),
        })
    }

    /// Says whether a sandbox may mount the toolchain's folder. That takes Linux, and must show a
    /// check neither the repository nor the user's home.
    pub fn can_be_mounted(&self, root: &Path, environment: &Environment) -> bool {
        let holds_home = environment
            .get("HOME")
            .is_some_and(|home| Path::new(home).join(".local").starts_with(&self.folder));
        let overlaps_repository = root.starts_with(&self.folder) || self.folder.starts_with(root);
        cfg!(target_os = "linux")
            && self.folder.is_absolute()
            && !holds_home
            && !overlaps_repository
    }
}
