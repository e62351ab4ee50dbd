//! Writes the steps that install a Python project's dependencies, and then the project itself.
//!
//! They read the project's own files as they run, so that a dependency that is added later is installed.

use gatework_core::pipeline::glob::escape;
use gatework_core::text::shell_word;
use indexmap::IndexSet;

use super::PythonProject;
use super::dependencies::{TestDependencies, is_other_tool, normalized, package_name};
use crate::setup::contract::{ContractDraft, texts, with_arguments};
use crate::setup::discovery::outside_paths;
use crate::setup::pattern;

const PIP: &str = "python -m pip install --no-cache-dir";
const UV: &str = "~/uv/bin/uv";
/// This script prints the requirements in those lists of pyproject.toml that its arguments name.
const LIST_REQUIREMENTS: &str = include_str!("../../templates/pyproject.txt");
/// This script prints the version of each package that has just one in pdm.lock.
const LIST_LOCKED_VERSIONS: &str = include_str!("../../templates/pdm-lock.txt");
/// pytest fails at once if its settings have one of these options and the plugin is missing.
const PLUGINS: [(&str, &str); 3] = [
    (r"--cov\b", "pytest-cov"),
    (r#"["' ](-n ?(auto|\d)|--numprocesses)"#, "pytest-xdist"),
    (r"--timeout\b", "pytest-timeout"),
];

struct Installer<'a> {
    draft: &'a mut ContractDraft,
    python: &'a PythonProject<'a>,
    needs: &'a TestDependencies,
    venv: &'a str,
}

pub fn add_steps(
    draft: &mut ContractDraft,
    python: &PythonProject,
    needs: &TestDependencies,
    venv: &str,
) {
    let project = python.files;
    draft.prepare_inputs = project.patterns(&["pyproject.toml"]);
    draft.prepare = vec![format!("python3 -m venv {venv}")];
    let mut installer = Installer {
        draft,
        python,
        needs,
        venv,
    };
    let mut pip = PIP.to_string();
    if project.has("uv.lock") || !python.setting("tool/uv/sources").is_null() {
        installer.add_uv();
        // uv makes the environment anew, with no pip, if the project needs another Python.
        pip = format!("{UV} pip install --no-cache --python {venv}");
    } else if project.has("poetry.lock") || python.setting("tool/poetry/dependencies").is_object() {
        installer.add_poetry();
    } else {
        installer.add_lists();
    }
    installer.add_files(&pip);
    installer.add_packages(&pip);
    installer.add_project(&pip);
}

impl Installer<'_> {
    fn add_inputs(&mut self, patterns: &[&str]) {
        self.draft
            .prepare_inputs
            .extend(self.python.files.patterns(patterns));
    }

    /// A dependency in another folder of the repository is installed from its files.
    fn add_outside_inputs(&mut self, text: &str) {
        let paths = outside_paths(self.python.files, text);
        self.draft
            .prepare_inputs
            .extend(paths.iter().map(|path| escape(path)));
    }

    fn names_of(&self, extras: bool) -> Vec<String> {
        let lists = self
            .needs
            .lists
            .iter()
            .filter(|list| !list.key.starts_with("tool/hatch"));
        let names = lists
            .filter(|list| list.is_extra() == extras)
            .map(|list| list.name.clone());
        names.collect::<IndexSet<_>>().into_iter().collect()
    }

    fn add_uv(&mut self) {
        let python = self.python;
        let mut options = texts(&["--no-cache", "--inexact", "--no-default-groups"]);
        if python.files.has("uv.lock") {
            // Without its settings, uv takes the sandbox's Python even where .python-version names another.
            options.extend(texts(&["--frozen", "--no-config"]));
        }
        self.add_inputs(&["uv.lock"]);
        if !python.setting("tool/uv/workspace").is_null() {
            options.push("--all-packages".into());
            self.add_inputs(&["**/pyproject.toml"]);
        }
        self.add_outside_inputs(&python.setting("tool/uv/sources").to_string());
        options.extend(
            self.names_of(false)
                .iter()
                .map(|name| format!("--group={name}")),
        );
        options.extend(
            self.names_of(true)
                .iter()
                .map(|name| format!("--extra={name}")),
        );
        let skipped = self.needs.other_tools(python);
        options.extend(
            skipped
                .iter()
                .map(|name| format!("--no-install-package={name}")),
        );
        let sync = with_arguments(
            &format!("UV_PROJECT_ENVIRONMENT={} {UV} sync", self.venv),
            &options,
        );
        self.draft
            .prepare
            .push(format!("test -d ~/uv || {PIP} --target ~/uv uv"));
        self.draft
            .prepare
            .push(format!("{sync} --no-install-workspace"));
        self.draft.warm = Some(sync);
    }

    /// Poetry refuses the name of this group in a project that has no dependencies of its own.
    fn has_main_group(&self) -> bool {
        let setting = |path| self.python.setting(path);
        setting("tool/poetry/dependencies").is_object()
            || setting("project/dependencies")
                .as_array()
                .is_some_and(|list| !list.is_empty())
            || setting("project/optional-dependencies")
                .as_object()
                .is_some_and(|table| !table.is_empty())
    }

    fn add_poetry(&mut self) {
        self.add_inputs(&["poetry.lock"]);
        self.add_outside_inputs(&self.python.setting("tool/poetry").to_string());
        let mut groups = self.names_of(false);
        if self.has_main_group() {
            groups.insert(0, "main".into());
        }
        let mut options = Vec::new();
        if !groups.is_empty() {
            options.push(format!("--only={}", groups.join(",")));
        }
        let mut extras: IndexSet<String> = self.names_of(true).into_iter().collect();
        let of_poetry = self
            .python
            .setting("tool/poetry/extras")
            .as_object()
            .into_iter()
            .flatten();
        let is_needed =
            |name: &&String| self.needs.other_extras.contains(*name) || name.starts_with("test");
        extras.extend(of_poetry.map(|(name, _)| name).filter(is_needed).cloned());
        options.extend(extras.iter().map(|name| format!("--extras={name}")));
        let install = format!(
            "VIRTUAL_ENV={} /tmp/poetry/bin/poetry install --no-root --no-cache --no-interaction",
            self.venv
        );
        // Poetry gets an environment of its own, since its dependencies aren't the project's.
        self.draft.prepare.extend([
            "python3 -m venv /tmp/poetry".into(),
            "/tmp/poetry/bin/pip install --no-cache-dir --quiet poetry".into(),
            with_arguments(&install, &options),
            "rm -rf /tmp/poetry".into(),
        ]);
    }

    fn add_lists(&mut self) {
        let python = self.python;
        if !python.pyproject["project"].is_object() && self.needs.lists.is_empty() {
            return;
        }
        let mut keys = texts(&["project/dependencies"]);
        keys.extend(self.needs.lists.iter().map(|list| list.key.clone()));
        let mut skipped = self.needs.other_tools(python);
        skipped.extend(python.setting("project/name").as_str().map(normalized));
        let skipped = serde_json::json!(skipped).to_string().replace(',', ", ");
        self.draft.prepare.extend([
            format!("python -c 'import tomllib' 2> /dev/null || {PIP} --quiet tomli"),
            format!(
                "{} > /tmp/wanted.txt << 'END'",
                with_arguments("python -", &keys)
            ),
            LIST_REQUIREMENTS.replace("SKIPPED", &skipped) + "END",
        ]);
        let mut install = format!("{PIP} -r /tmp/wanted.txt");
        if python.files.has("pdm.lock") {
            self.add_inputs(&["pdm.lock"]);
            self.draft.prepare.push(format!(
                "python - > /tmp/locked.txt << 'END'\n{LIST_LOCKED_VERSIONS}END"
            ));
            install += " -c /tmp/locked.txt";
        }
        self.draft.prepare.push(install);
    }

    fn add_files(&mut self, pip: &str) {
        let project = self.python.files;
        let included = pattern(r"(?m)^(?:-[rc]|--requirement|--constraint)[ =]*(\S+)");
        let mut files = self.needs.files.clone();
        let mut next = 0;
        while let Some(file) = files.get_index(next).cloned() {
            let text = project.read(&file);
            let folder = file
                .rsplit_once('/')
                .map_or(String::new(), |(folder, _)| format!("{folder}/"));
            for found in included.captures_iter(&text) {
                let path = project
                    .resolve(&format!("{folder}{}", &found[1]))
                    .unwrap_or_default();
                let inner = path
                    .strip_prefix(&project.repository_path(""))
                    .filter(|it| project.has(it));
                files.extend(inner.map(Into::into));
            }
            self.add_inputs(&[&escape(&file)]);
            self.add_outside_inputs(&text);
            self.remove_unneeded_lines(&file, &text);
            next += 1;
        }
        if !self.needs.files.is_empty() {
            let options = self
                .needs
                .files
                .iter()
                .flat_map(|file| ["-r".into(), file.clone()]);
            self.draft
                .prepare
                .push(with_arguments(pip, &options.collect::<Vec<_>>()));
        }
    }

    /// A line such as `-e .` names the project itself, which is left for `warm` to install.
    fn remove_unneeded_lines(&mut self, file: &str, text: &str) {
        const OWN_PROJECT: &str = r"(-e *)?(file:)?[.]/?([[ ]|$)";
        let own_project = pattern(r"^(-e *)?(file:)?\./?([\[ ]|$)");
        // A requirement with hashes takes several lines, and what it pins may be needed by another.
        let is_filtered =
            !text.contains("--hash") && !file.contains("test") && file != "requirements.txt";
        let mut starts = IndexSet::new();
        for line in text.lines() {
            let name = package_name(line);
            if own_project.is_match(line) {
                starts.insert(OWN_PROJECT.to_string());
            } else if is_filtered && is_other_tool(&name) {
                let as_written: String = line.chars().take(name.chars().count()).collect();
                starts.insert(format!("{as_written}([^-_a-z0-9]|$)"));
            }
        }
        if !starts.is_empty() {
            let script = format!(r"\#^({})#d", Vec::from_iter(starts).join("|"));
            self.draft.prepare.push(format!(
                "sed -i -E {} {}",
                shell_word(&script),
                shell_word(file)
            ));
        }
    }

    fn add_packages(&mut self, pip: &str) {
        let project = self.python.files;
        let mut packages = IndexSet::from(["pytest".to_string()]);
        packages.extend(self.needs.packages.iter().cloned());
        let settings = ["pytest.ini", "tox.ini", "setup.cfg"]
            .map(|file| project.read(file))
            .concat();
        let in_ini = pattern(r"(?m)^addopts.*(\n[ \t].*)*")
            .find(&settings)
            .map_or("", |found| found.as_str());
        let options = format!("{in_ini} {}", self.python.setting("tool/pytest"));
        for (option, plugin) in PLUGINS {
            if pattern(option).is_match(&options) {
                packages.insert(plugin.into());
            }
        }
        let is_only_pytest = packages.len() == 1;
        let mut install = with_arguments(pip, &Vec::from_iter(packages));
        // pip takes a second to find that the project's own lists had pytest.
        if is_only_pytest {
            install = format!("test -x {}/bin/pytest || {install}", self.venv);
        }
        self.draft.prepare.push(install);
    }

    /// The project is installed for its metadata and commands, and for dependencies that only it can tell.
    fn add_project(&mut self, pip: &str) {
        let python = self.python;
        let project = python.files;
        let has_setup = project.has("setup.py") || project.read("setup.cfg").contains("[metadata]");
        let is_package = has_setup || python.pyproject["build-system"].is_object();
        if !is_package || python.setting("tool/poetry/package-mode") == false {
            return;
        }
        if self.draft.warm.is_none() {
            let target = shell_word(&format!(".{}", self.extras_of_setup()));
            self.draft.warm = Some(format!("{pip} --editable {target}"));
        }
        let setup = project.read("setup.py") + &python.setting("build-system").to_string();
        let is_compiled =
            pattern(r"ext_modules|cythonize|maturin|mesonpy|scikit.build").is_match(&setup);
        if is_compiled && project.has_match(r"\.(c|cc|cpp|pyx|rs)$") {
            self.add_rebuild(pip);
        }
    }

    fn extras_of_setup(&self) -> String {
        let project = self.python.files;
        let text = project.read("setup.py") + &project.read("setup.cfg");
        let declares = |name: &str| {
            let name = regex::escape(name);
            pattern(&format!(r#"(?m)["']{name}["']\s*[:\]]|^\s*{name}\s*="#)).is_match(&text)
        };
        let mut extras: IndexSet<&str> =
            self.needs.other_extras.iter().map(String::as_str).collect();
        extras.extend(["test", "tests", "testing"]);
        extras.retain(|name| declares(name));
        let has_nothing = self.needs.files.is_empty()
            && self.needs.packages.is_empty()
            && self.needs.lists.is_empty();
        if extras.is_empty() && has_nothing && declares("dev") {
            extras.insert("dev");
        }
        if extras.is_empty() {
            return String::new();
        }
        format!("[{}]", Vec::from_iter(extras).join(","))
    }

    /// Without this, the tests would run the extension that `warm` built from the base.
    fn add_rebuild(&mut self, pip: &str) {
        let mut needed = super::texts_in(self.python.setting("build-system/requires"));
        if needed.is_empty() {
            needed = texts(&["setuptools", "wheel"]);
        }
        self.draft.prepare.push(with_arguments(pip, &needed));
        self.draft.add_check(
            "build",
            format!("{pip} --quiet --no-build-isolation --no-deps --editable ."),
        );
    }
}
