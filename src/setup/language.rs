//! Tells which languages and build tools a folder uses.

use std::cmp::Reverse;

use serde::Serialize;

use super::contract::test_script_of;
use super::makefile::Makefile;
use super::project::Project;
use super::{pattern, program_output};

/// Where two are equally likely, the earlier one is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Rust,
    Go,
    Python,
    Node,
    Maven,
    Gradle,
    Cmake,
    Meson,
    Make,
}

impl Language {
    /// Returns those that have a manifest in the project's folder, with the likeliest first. A project
    /// often has a second manifest only for its tools, so tests and source files decide.
    pub(super) fn detect(project: &Project) -> Vec<Self> {
        let mut found = <Self as clap::ValueEnum>::value_variants().to_vec();
        found.retain(|language| language.has_manifest(project));
        found.sort_by_cached_key(|language| {
            Reverse((
                language.has_tests(project),
                language.count_sources(project),
                language.is_tested_in_ci(project),
            ))
        });
        found
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Go => "go",
            Self::Python => "python",
            Self::Node => "node",
            Self::Maven => "maven",
            Self::Gradle => "gradle",
            Self::Cmake => "cmake",
            Self::Meson => "meson",
            Self::Make => "make",
        }
    }

    /// Returns the variables with which a company names its own package index.
    pub(super) fn index_variables(self) -> &'static [&'static str] {
        match self {
            Self::Go => &["GOPROXY"],
            Self::Python => &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"],
            Self::Node => &["NPM_CONFIG_REGISTRY", "npm_config_registry"],
            _ => &[],
        }
    }

    pub(super) fn manifests(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["Cargo.toml"],
            Self::Go => &["go.mod"],
            Self::Python => &[
                "pyproject.toml",
                "setup.py",
                "setup.cfg",
                "requirements.txt",
                "pytest.ini",
                "tox.ini",
            ],
            Self::Node => &["package.json"],
            Self::Maven => &["pom.xml"],
            Self::Gradle => &[
                "build.gradle",
                "build.gradle.kts",
                "settings.gradle",
                "settings.gradle.kts",
            ],
            Self::Cmake => &["CMakeLists.txt"],
            Self::Meson => &["meson.build"],
            Self::Make => &["GNUmakefile", "Makefile", "makefile", "configure.ac"],
        }
    }

    fn has_manifest(self, project: &Project) -> bool {
        let is_present = self.manifests().iter().any(|name| project.has(name));
        match self {
            // Each subfolder of such a project has a file of the same name.
            Self::Cmake | Self::Meson => {
                is_present
                    && pattern(r"(?im)^\s*project\s*\(")
                        .is_match(&project.read(self.manifests()[0]))
            }
            Self::Make => is_present && self.has_tests(project),
            _ => is_present,
        }
    }

    pub(super) fn has_tests(self, project: &Project) -> bool {
        match self {
            Self::Rust => true,
            Self::Go => project.has_match(r"_test\.go$"),
            Self::Python => project.has_match(r"(^|/)(test[^/]*|[^/]*_tests?|tests?/.*)\.py$"),
            Self::Node => test_script_of(project).is_some(),
            Self::Maven | Self::Gradle => project.has_match(r"(^|/)src/[a-z]*[Tt]est/"),
            Self::Cmake => project.has_text(
                r"(^|/)CMakeLists\.txt$|\.cmake$",
                r"(?i)add_test|enable_testing|include\s*\(\s*CTest",
            ),
            Self::Meson => project.has_text(r"(^|/)meson\.build$", r"\btest\s*\("),
            Self::Make => {
                project.has("configure.ac") || Makefile::of(project).test_target().is_some()
            }
        }
    }

    /// Whether the tool of an outer project of this language also tests an inner one of the other.
    pub(super) fn includes(self, inner: Self) -> bool {
        self != Self::Go && self.source_endings() == inner.source_endings()
    }

    fn source_endings(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &[".rs"],
            Self::Go => &[".go"],
            Self::Python => &[".py", ".pyx"],
            Self::Node => &[".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx"],
            Self::Maven | Self::Gradle => &[".java", ".kt", ".scala", ".groovy"],
            Self::Cmake | Self::Meson | Self::Make => &[".c", ".cc", ".cpp", ".cxx", ".h", ".hpp"],
        }
    }

    fn count_sources(self, project: &Project) -> usize {
        let is_source = |file: &&str| self.source_endings().iter().any(|end| file.ends_with(end));
        let aside = pattern(r"(^|/)(docs?|examples?|static|vendor|third.?party)/");
        project
            .files()
            .filter(is_source)
            .filter(|file| !aside.is_match(file))
            .count()
    }

    /// This decides between the tools that can build the same files.
    fn is_tested_in_ci(self, project: &Project) -> bool {
        let command = match self {
            Self::Maven => r"^(\./)?mvnw? ",
            Self::Gradle => r"^(\./)?gradlew? ",
            Self::Cmake => r"^(ctest|cmake)\b",
            Self::Meson => r"^meson ",
            Self::Make => r"^make\b.* (test|tests|check)\b",
            _ => return false,
        };
        let command = pattern(command);
        project
            .ci_commands()
            .any(|words| command.is_match(&words.join(" ")))
    }

    /// Names an official image, in the version that the user has if that can be told.
    pub(super) async fn image(self, project: &Project<'_>) -> String {
        let version = async |program: &str, flag: &str, parts: usize| {
            let line = program_output(&project.path(), program, &[flag]).await?;
            let numbers = line.split(|c: char| !c.is_ascii_digit());
            let numbers: Vec<_> = numbers.filter(|it| !it.is_empty()).take(parts).collect();
            Some(numbers.join("."))
        };
        let (name, found, latest) = match self {
            Self::Rust => ("rust", version("rustc", "--version", 2).await, "1"),
            Self::Go => ("golang", version("go", "version", 2).await, "1"),
            Self::Python => ("python", version("python3", "--version", 2).await, "3"),
            Self::Node => ("node", version("node", "--version", 1).await, "lts"),
            Self::Maven => ("maven", None, "3"),
            Self::Gradle => ("gradle", None, "jdk21"),
            Self::Cmake | Self::Meson | Self::Make => ("buildpack-deps", None, "stable"),
        };
        format!("{name}:{}", found.as_deref().unwrap_or(latest))
    }
}
