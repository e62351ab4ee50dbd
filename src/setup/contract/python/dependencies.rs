//! Works out which of a project's lists of dependencies its tests need.

use indexmap::IndexSet;
use serde_json::Value;

use super::{PythonProject, texts_in};
use crate::setup::ci::kept_options;
use crate::setup::pattern;

const EXTRAS: &str = "project/optional-dependencies";
const GROUPS: &str = "dependency-groups";
const POETRY_GROUPS: &str = "tool/poetry/group";
const PDM_GROUPS: &str = "tool/pdm/dev-dependencies";
const HATCH_ENVIRONMENTS: &str = "tool/hatch/envs";
/// Each of these is a group named `dev`, in an older spelling.
const OLD_DEV_LISTS: [&str; 3] = [
    "tool/uv/dev-dependencies",
    "tool/poetry/dev-dependencies",
    "tool/rye/dev-dependencies",
];

const TEST_FILES: &str = r"^(requirements[-_.]tests?(ing)?|tests?[-_]requirements|requirements/tests?(ing)?|tests?/requirements)\.txt$";
const DEV_FILES: &str = r"^(requirements[-_.]dev\w*|dev[-_]requirements|requirements/dev\w*)\.txt$";
/// Tests need none of these, though a list for development often has them.
const OTHER_TOOLS: &str = r"(?x) ^(
    ruff | black | isort | flake8.* | pyflakes | pycodestyle | pydocstyle | pylint.* | autopep8 | yapf | bandit |
    mypy | types-.* | .*-stubs | pyright | basedpyright | ty | pyrefly | pre-commit.* | prek | codespell |
    tox.* | nox | twine | bump.?.?version | check-manifest | codecov | coveralls | ipython | ipdb |
    sphinx.* | furo | myst-parser | mkdocs.* | pip | pip-tools | uv | poetry | pdm | hatch
)$";

/// A table or list in pyproject.toml.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct DependencyList {
    pub name: String,
    /// The keys that lead to it, with slashes between them.
    pub key: String,
}

#[derive(Default)]
pub struct TestDependencies {
    pub lists: IndexSet<DependencyList>,
    /// These are for a project that declares its extras in setup.py or setup.cfg.
    pub other_extras: IndexSet<String>,
    pub files: IndexSet<String>,
    /// These are requirements that only tox or CI names.
    pub packages: IndexSet<String>,
}

impl DependencyList {
    pub fn is_extra(&self) -> bool {
        self.key.starts_with(EXTRAS)
    }
}

impl TestDependencies {
    pub fn of(python: &PythonProject) -> Self {
        let mut found = Self::default();
        let all = all_lists(python);
        found.add_named(&all, &python.tox.extras, &python.tox.groups);
        for line in python.tox.deps.iter().filter(|line| !line.contains('{')) {
            match line.strip_prefix("-r") {
                Some(file) => found.add_file(python, file.trim()),
                None => found.add_package(line),
            }
        }
        found.lists.extend(lists_for_tests(python, &all));
        if found.files.is_empty() {
            found.add_first_file(python, TEST_FILES);
        }
        found.add_from_ci(python, &all);
        if !found.mentions_pytest(python) {
            found.add_for_development(python, &all);
        }
        let has_own_list = !python.setting("project/dependencies").is_null()
            || !python.setting("tool/poetry/dependencies").is_null();
        if !has_own_list {
            found.add_file(python, "requirements.txt");
        }
        found.add_included(python, &all);
        found
    }

    fn add_named(&mut self, all: &[DependencyList], extras: &[String], groups: &[String]) {
        for list in all {
            let names = if list.is_extra() { extras } else { groups };
            if names
                .iter()
                .any(|name| normalized(name) == normalized(&list.name))
            {
                self.lists.insert(list.clone());
            }
        }
        self.other_extras.extend(extras.iter().cloned());
    }

    fn add_file(&mut self, python: &PythonProject, file: &str) {
        let file = file.trim_start_matches("./");
        if python.files.has(file) {
            self.files.insert(file.into());
        }
    }

    fn add_first_file(&mut self, python: &PythonProject, paths: &str) {
        let paths = pattern(paths);
        self.files.extend(
            python
                .files
                .files()
                .find(|file| paths.is_match(file))
                .map(Into::into),
        );
    }

    fn add_package(&mut self, requirement: &str) {
        let is_plain = pattern(r"^\w[\w.-]*($|[\s\[<>=!~;])").is_match(requirement);
        if is_plain
            && !requirement.contains(['$', '/'])
            && !is_other_tool(&package_name(requirement))
        {
            self.packages.insert(requirement.into());
        }
    }

    /// Takes the extras that CI installs along with a test runner, or with no purpose of their own.
    /// Where the project declares nothing for its tests, what CI installs beside pytest counts too.
    fn add_from_ci(&mut self, python: &PythonProject, all: &[DependencyList]) {
        let installs =
            pattern(r"^((python[\d.]* -m |uv )?pip3? install|(poetry|pdm) install|uv sync)\b");
        let own_extras = pattern(r"^\.\[([\w, -]+)\]$");
        let has_declared = self.mentions_pytest(python);
        for words in python
            .files
            .ci_commands()
            .filter(|words| installs.is_match(&words.join(" ")))
        {
            let mut extras = kept_options(words, &["--extra=", "--extras=", "-E="]);
            extras.extend(
                words
                    .iter()
                    .filter_map(|word| Some(own_extras.captures(word)?[1].into())),
            );
            if words.iter().any(|word| word == "--all-extras") {
                extras.extend(
                    all.iter()
                        .filter(|list| list.is_extra())
                        .map(|list| list.name.clone()),
                );
            }
            let names = extras.iter().flat_map(|text| text.split([',', ' ']));
            let is_wanted = |name: &&str| {
                !name.is_empty() && !name.starts_with('-') && !is_for_more(name) && *name != "dev"
            };
            let names: Vec<String> = names.filter(is_wanted).map(Into::into).collect();
            self.add_named(all, &names, &[]);
            if !has_declared && words.iter().any(|word| word.starts_with("pytest")) {
                let arguments = words.iter().skip_while(|word| *word != "install").skip(1);
                for word in arguments.filter(|word| !python.files.has_file_or_folder(word)) {
                    self.add_package(word);
                }
            }
        }
    }

    fn add_for_development(&mut self, python: &PythonProject, all: &[DependencyList]) {
        let is_needed = |list: &&DependencyList| {
            let has_pytest = python.setting(&list.key).to_string().contains("pytest");
            ["dev", "develop", "default"].contains(&list.name.as_str())
                && (has_pytest || self.lists.is_empty())
        };
        let lists: Vec<_> = all.iter().filter(is_needed).cloned().collect();
        self.lists.extend(lists);
        if self.lists.is_empty() && self.files.is_empty() {
            self.add_first_file(python, DEV_FILES);
        }
    }

    fn mentions_pytest(&self, python: &PythonProject) -> bool {
        let lists = self
            .lists
            .iter()
            .map(|list| python.setting(&list.key).to_string());
        let files = self.files.iter().map(|file| python.files.read(file));
        lists
            .chain(files)
            .chain(self.packages.clone())
            .any(|text| text.contains("pytest"))
    }

    /// Adds the groups that a list includes, and the project's own extras that it names.
    fn add_included(&mut self, python: &PythonProject, all: &[DependencyList]) {
        let own_name = normalized(python.setting("project/name").as_str().unwrap_or_default());
        let extras_of = pattern(r"\[(.*?)\]");
        let mut next = 0;
        while let Some(list) = self.lists.get_index(next).cloned() {
            let value = python.setting(&list.key);
            let items = value.as_array().into_iter().flatten();
            let groups: Vec<String> = items
                .flat_map(|item| texts_in(&item["include-group"]))
                .collect();
            let mut extras = Vec::new();
            for item in texts_in(value)
                .iter()
                .filter(|item| package_name(item) == own_name)
            {
                let names = extras_of.captures(item).map(|found| found[1].to_string());
                extras.extend(
                    names
                        .unwrap_or_default()
                        .split(',')
                        .map(|name| name.trim().to_string()),
                );
            }
            if let Some((environment, _)) = list
                .key
                .rsplit_once('/')
                .filter(|_| list.key.starts_with(HATCH_ENVIRONMENTS))
            {
                extras.extend(texts_in(python.setting(&format!("{environment}/features"))));
            }
            extras.retain(|name| !is_for_more(name));
            let groups: Vec<String> = groups
                .into_iter()
                .filter(|name| !is_for_more(name))
                .collect();
            self.add_named(all, &extras, &groups);
            next += 1;
        }
    }

    /// Names the linters and the like that the chosen lists have.
    pub fn other_tools(&self, python: &PythonProject) -> IndexSet<String> {
        let items = self.lists.iter().filter(|list| !is_for_tests(&list.name));
        let items = items.flat_map(|list| texts_in(python.setting(&list.key)));
        items
            .map(|item| package_name(&item))
            .filter(|name| is_other_tool(name))
            .collect()
    }
}

fn all_lists(python: &PythonProject) -> Vec<DependencyList> {
    let mut lists = Vec::new();
    let mut add = |name: &str, key: String| {
        if !python.setting(&key).is_null() {
            lists.push(DependencyList {
                name: name.into(),
                key,
            });
        }
    };
    for (table, inner_keys) in [
        (GROUPS, &[""][..]),
        (EXTRAS, &[""]),
        (PDM_GROUPS, &[""]),
        (POETRY_GROUPS, &["/dependencies"]),
        (
            HATCH_ENVIRONMENTS,
            &["/dependencies", "/extra-dependencies"],
        ),
    ] {
        for name in python
            .setting(table)
            .as_object()
            .into_iter()
            .flat_map(|it| it.keys())
        {
            for inner in inner_keys {
                add(name, format!("{table}/{name}{inner}"));
            }
        }
    }
    for key in OLD_DEV_LISTS {
        add("dev", key.into());
    }
    lists
}

/// A list with the plain name wins over those such as `tests-slow`.
fn lists_for_tests(python: &PythonProject, all: &[DependencyList]) -> Vec<DependencyList> {
    let mut lists = all.to_vec();
    lists.retain(|list| is_for_tests(&list.name));
    if lists.is_empty() {
        let has_pytest = |value: &Value| value.to_string().contains("pytest");
        let is_likely = |list: &&DependencyList| {
            list.name.contains("test")
                && !is_for_more(&list.name)
                && has_pytest(python.setting(&list.key))
        };
        lists.extend(all.iter().find(is_likely).cloned());
    }
    lists
}

fn is_for_tests(name: &str) -> bool {
    ["test", "tests", "testing", "hatch-test"].contains(&name)
}

fn is_for_more(name: &str) -> bool {
    pattern(r"doc|lint|typ(e|ing)|mypy|format|style|bench|release|publish|build|pre.?commit")
        .is_match(name)
}

pub fn is_other_tool(name: &str) -> bool {
    pattern(OTHER_TOOLS).is_match(name)
}

pub fn package_name(requirement: &str) -> String {
    let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    normalized(
        requirement
            .split(|c| !is_in_name(c))
            .next()
            .unwrap_or_default(),
    )
}

pub fn normalized(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}
