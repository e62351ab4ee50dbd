//! Tells a repository's language, and fills in the contract for it.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;

use super::ask;
use gatework_core::environment::Environment;
use gatework_core::text::shell_word;

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Where a company's mirror is named. Those that are set are passed on to `prepare`.
const MIRRORS: &[(Language, &[&str])] = &[
    (
        Language::Python,
        &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"],
    ),
    (
        Language::Node,
        &["NPM_CONFIG_REGISTRY", "npm_config_registry"],
    ),
    (Language::Go, &["GOPROXY", "GOPRIVATE"]),
];

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Rust,
    Go,
    Python,
    Node,
}

/// The compiler or interpreter that the user runs in this repository.
struct Toolchain {
    folder: PathBuf,
    /// As in 3.12.
    version: String,
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Go => "go",
            Self::Python => "python",
            Self::Node => "node",
        }
    }

    /// The likeliest first: a package.json often stands beside another language, only for tools.
    pub fn of(root: &Path) -> Vec<Self> {
        let manifests: [(_, &[_]); 4] = [
            (Self::Rust, &["Cargo.toml"]),
            (Self::Go, &["go.mod"]),
            (
                Self::Python,
                &[
                    "pyproject.toml",
                    "setup.py",
                    "setup.cfg",
                    "requirements.txt",
                    "pytest.ini",
                ],
            ),
            (Self::Node, &["package.json"]),
        ];
        let found = manifests
            .into_iter()
            .filter(|(_, files)| files.iter().any(|file| root.join(file).is_file()));
        found.map(|(language, _)| language).collect()
    }

    pub(super) async fn contract(
        self,
        root: &Path,
        with_image: bool,
        environment: &Environment,
        notes: &mut Vec<String>,
    ) -> String {
        let toolchain = self.toolchain(root).await;
        let lent = toolchain.as_ref().filter(|toolchain| {
            !with_image && cfg!(target_os = "linux") && toolchain.can_be_lent(root, environment)
        });
        if lent.is_none() && !with_image {
            notes.push(format!("No {} toolchain here can be lent to a sandbox, so the contract names an image, which needs Docker.", self.name()));
        }
        if self == Self::Python
            && lent.is_some()
            && ask(root, "python3", &["-c", "import ensurepip"])
                .await
                .is_none()
        {
            notes.push("This Python can't make a virtual environment, which `prepare` needs. Install python3-venv.".into());
        }
        let mirrors = MIRRORS
            .iter()
            .filter(|(language, _)| *language == self)
            .flat_map(|(_, names)| *names);
        let mirrors = Vec::from_iter(mirrors.filter(|name| environment.contains_key(**name)));
        let passed = if mirrors.is_empty() {
            String::new()
        } else {
            format!("    pass_env: {}\n", json!(mirrors))
        };
        let template = match self {
            Self::Rust => include_str!("templates/rust.yaml").into(),
            Self::Go => include_str!("templates/go.yaml").into(),
            Self::Python => python(root),
            Self::Node => node(root, notes),
        };
        let image = self.image(
            toolchain
                .as_ref()
                .map(|toolchain| toolchain.version.as_str()),
        );
        template.replace("PASSED\n", &passed).replacen(
            "TOOLCHAIN\n",
            &self.sandbox(root, lent, &image),
            1,
        )
    }

    async fn toolchain(self, root: &Path) -> Option<Toolchain> {
        let (program, folder, version): (_, &[_], _) = match self {
            Self::Rust => ("rustc", &["--print", "sysroot"], "--version"),
            Self::Go => ("go", &["env", "GOROOT"], "version"),
            Self::Python => (
                "python3",
                &["-c", "import sys; print(sys.base_prefix)"],
                "--version",
            ),
            Self::Node => (
                "node",
                &["-p", "path.resolve(process.execPath, '../..')"],
                "--version",
            ),
        };
        let (folder, said) = (
            ask(root, program, folder).await?,
            ask(root, program, &[version]).await?,
        );
        let numbers = said
            .split(|c: char| !c.is_ascii_digit())
            .filter(|number| !number.is_empty());
        let version =
            Vec::from_iter(numbers.take(if self == Self::Node { 1 } else { 2 })).join(".");
        Some(Toolchain {
            folder: folder.into(),
            version,
        })
    }

    fn image(self, version: Option<&str>) -> String {
        let (name, usual) = match self {
            Self::Rust => ("rust", "1"),
            Self::Go => ("golang", "1"),
            Self::Python => ("python", "3"),
            Self::Node => ("node", "lts"),
        };
        format!("{name}:{}", version.unwrap_or(usual))
    }

    fn sandbox(self, root: &Path, lent: Option<&Toolchain>, image: &str) -> String {
        let mut text = match lent {
            Some(_) => format!(
                "  # The checks use this machine's toolchain. To share this file, put `image: {image}` in place of its paths.\n"
            ),
            None => format!("  image: {image}\n"),
        };
        let outside = lent
            .map(|toolchain| &toolchain.folder)
            .filter(|folder| !folder.starts_with("/usr"));
        text.extend(
            outside.map(|folder| format!("  mount: {}\n", json!(folder.to_string_lossy()))),
        );
        let own = lent
            .map(|toolchain| format!("{}/bin:", toolchain.folder.display()))
            .filter(|bin| !["/usr/bin:", "/usr/local/bin:"].contains(&bin.as_str()));
        let venv = (self == Self::Python).then(|| "/gatework/home/venv/bin:".to_string());
        let first = String::from_iter(venv.into_iter().chain(own));
        let mut variables =
            Vec::from_iter((!first.is_empty()).then(|| ("PATH", format!("{first}{SYSTEM_PATH}"))));
        variables
            .extend((self == Self::Python).then(|| ("PIP_DISABLE_PIP_VERSION_CHECK", "1".into())));
        let more: &[_] = match self {
            Self::Rust => &[
                ("CARGO_HOME", "/gatework/home/.cargo"),
                ("CARGO_INCREMENTAL", "0"),
                ("CARGO_PROFILE_DEV_DEBUG", "0"),
            ],
            Self::Go => &[("GOPATH", "/gatework/home/go"), ("GOFLAGS", "-modcacherw")],
            // A view has no .git to take a version from.
            Self::Python if root.join("src").is_dir() => &[
                ("SETUPTOOLS_SCM_PRETEND_VERSION", "0.0.0"),
                ("PYTHONPATH", "/gatework/view/src"),
            ],
            Self::Python => &[("SETUPTOOLS_SCM_PRETEND_VERSION", "0.0.0")],
            Self::Node => &[("CI", "true")],
        };
        variables.extend(more.iter().map(|(name, value)| (*name, value.to_string())));
        text + "  env:\n"
            + &String::from_iter(
                variables
                    .iter()
                    .map(|(name, value)| format!("    {name}: {}\n", json!(value))),
            )
    }
}

impl Toolchain {
    /// A check must see neither the repository nor the user's home.
    fn can_be_lent(&self, root: &Path, environment: &Environment) -> bool {
        let holds_home = environment
            .get("HOME")
            .is_some_and(|home| Path::new(home).join(".local").starts_with(&self.folder));
        self.folder.is_absolute()
            && !holds_home
            && !root.starts_with(&self.folder)
            && !self.folder.starts_with(root)
    }
}

fn python(root: &Path) -> String {
    let (has, read) = (
        |file: &str| root.join(file).is_file(),
        |file: &str| fs::read_to_string(root.join(file)).unwrap_or_default(),
    );
    let (mut install, manifest) = (String::new(), read("pyproject.toml"));
    if has("uv.lock") {
        install += "      python -m pip install --quiet uv\n      UV_PROJECT_ENVIRONMENT=~/venv uv sync --frozen --inexact --no-install-workspace\n";
    }
    if manifest.contains("dependenc") {
        install += include_str!("templates/pyproject.sh");
    }
    let for_tests = [
        "requirements-test.txt",
        "requirements-tests.txt",
        "requirements_test.txt",
        "test-requirements.txt",
        "requirements/test.txt",
        "requirements/tests.txt",
    ];
    let for_work = [
        "requirements-dev.txt",
        "requirements_dev.txt",
        "dev-requirements.txt",
        "requirements/dev.txt",
    ];
    let files = has("requirements.txt")
        .then_some("requirements.txt")
        .into_iter()
        .chain(for_tests.into_iter().chain(for_work).find(|file| has(file)));
    for file in files {
        // A line such as `-e .` is the project itself, which `warm` installs.
        let is_own = |line: &str| line.trim_start_matches("-e").trim_start().starts_with('.');
        if read(file).lines().any(is_own) {
            install += &format!("      sed -i -E '/^(-e *)?[.]/d' {}\n", shell_word(file));
        }
        install += &format!(
            "      python -m pip install --quiet -r {}\n",
            shell_word(file)
        );
    }
    let is_package = has("setup.py")
        || ["[build-system]", "[tool.poetry]"]
            .iter()
            .any(|table| manifest.contains(table));
    let extras = if has("setup.py") {
        "'.[test,tests,testing]'"
    } else {
        "."
    };
    let warm = is_package.then(|| format!("  # The project itself, for its metadata and commands. Its code is always the view's.\n  warm: python -m pip install --quiet --editable {extras}\n"));
    include_str!("templates/python.yaml")
        .replace("INSTALL\n", &install)
        .replace("WARM\n", &warm.unwrap_or_default())
}

fn node(root: &Path, notes: &mut Vec<String>) -> String {
    let manifest = fs::read_to_string(root.join("package.json")).unwrap_or_default();
    let manifest: serde_json::Value =
        serde_json::from_str(manifest.trim_start_matches('\u{feff}')).unwrap_or_default();
    if manifest.is_object()
        && manifest["scripts"]["test"]
            .as_str()
            .is_none_or(|script| script.contains("no test specified"))
    {
        notes.push(
            "package.json has no `test` script, so the gate will fail until it has one.".into(),
        );
    }
    let locks = [
        (
            "pnpm-lock.yaml",
            "corepack pnpm",
            "install --frozen-lockfile --ignore-scripts",
            "corepack pnpm rebuild",
        ),
        (
            ".yarnrc.yml",
            "corepack yarn",
            "install --immutable --mode=skip-build",
            "corepack yarn rebuild",
        ),
        (
            "yarn.lock",
            "corepack yarn",
            "install --frozen-lockfile --ignore-scripts",
            "npm rebuild",
        ),
        (
            "package-lock.json",
            "npm",
            "ci --ignore-scripts --no-audit",
            "npm rebuild",
        ),
    ];
    let unlocked = (
        "",
        "npm",
        "install --ignore-scripts --no-audit",
        "npm rebuild",
    );
    let (_, manager, install, rebuild) = locks
        .into_iter()
        .find(|(file, ..)| root.join(file).is_file())
        .unwrap_or(unlocked);
    include_str!("templates/node.yaml")
        .replace("INSTALL", &format!("{manager} {install}"))
        .replace("REBUILD", rebuild)
        .replace("MANAGER", manager)
}
