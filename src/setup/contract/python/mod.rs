//! Drafts the contract of a Python project.

mod command;
mod dependencies;
mod install;
mod tox;

use gatework_core::environment::Environment;
use gatework_core::pipeline::glob::escape;
use gatework_core::plan::advice::NAMES_OF_PYTEST;
use serde_json::Value;

use self::dependencies::TestDependencies;
use self::tox::Tox;
use super::{CheckDraft, ContractDraft, texts};
use crate::setup::project::Project;
use crate::setup::{find_on_path, program_output};

const START_UP_FILES: [&str; 2] = ["sitecustomize.py", "usercustomize.py"];

/// A project, with its settings read.
struct PythonProject<'a> {
    files: &'a Project<'a>,
    /// This is null if the file is missing or has a mistake.
    pyproject: Value,
    tox: Tox,
}

/// `name` tells the project's virtual environment from those of others.
pub fn draft(project: &Project, name: &str) -> ContractDraft {
    let pyproject: Value = toml::from_str(&project.read("pyproject.toml")).unwrap_or_default();
    let python = PythonProject {
        tox: Tox::of(project, &pyproject),
        files: project,
        pyproject,
    };
    let mut venv = String::from("/gatework/home/venv");
    if !project.folder.is_empty() {
        venv += &format!("-{name}");
    }
    let mut draft = ContractDraft {
        intent: "The whole test suite passes.",
        approval: texts(&[
            "**/{pyproject.toml,setup.cfg,setup.py,tox.ini,pytest.ini,.pytest.ini,pytest.toml,.pytest.toml}",
            "**/{uv.lock,poetry.lock,pdm.lock,*requirements*.txt,requirements/*.txt}",
            "**/conftest.py",
        ]),
        protect: stand_ins_for_runner(project),
        tools: vec!["python3"],
        path: vec![format!("{venv}/bin")],
        env: vec![("PIP_DISABLE_PIP_VERSION_CHECK", "1".into())],
        ..ContractDraft::default()
    };
    if project.has_match(r"^src/.*\.py$") && !project.has("src/__init__.py") {
        let source = format!("/gatework/view/{}", project.repository_path("src"));
        draft.env.push(("PYTHONPATH", source));
    }
    if let Some(module) = &python.tox.django_settings {
        draft.env.push(("DJANGO_SETTINGS_MODULE", module.clone()));
    }
    install::add_steps(&mut draft, &python, &TestDependencies::of(&python), &venv);

    let mut test = CheckDraft {
        name: "tests",
        run: command::test_command(&python),
        junit: None,
    };
    if test.run.starts_with("python -m pytest") {
        // Collecting the tests compiles them and what they import, which each gate would do again.
        if let Some(warm) = &mut draft.warm {
            let collect = format!("{} --collect-only > /dev/null || true", test.run);
            *warm = format!("set -e\n{warm}\n{collect}");
        }
        test.run += " --junitxml=report.xml";
        test.junit = project.patterns(&["report.xml"]).pop();
    }
    draft.checks.push(test);
    draft
}

pub async fn lacks_venv(project: &Project<'_>, environment: &Environment) -> bool {
    find_on_path("python3", environment).is_some()
        && program_output(&project.path(), "python3", &["-Ic", "import ensurepip"])
            .await
            .is_none()
}

/// Lists the paths from which Python would load code in place of its start-up or of pytest. A project
/// may have such a name for its own source, as pluggy has, and that is left out.
fn stand_ins_for_runner(project: &Project) -> Vec<String> {
    let mut patterns = vec!["**/{sitecustomize,usercustomize}.py".to_string()];
    for file in &project.checkout.files {
        if file
            .rsplit('/')
            .next()
            .is_some_and(|name| START_UP_FILES.contains(&name))
        {
            patterns.push(format!("!{}", escape(file)));
        }
    }
    let is_own = |name: &&str| {
        project.has_file_or_folder(name) || project.has_file_or_folder(&format!("src/{name}"))
    };
    let names: Vec<&str> = NAMES_OF_PYTEST
        .iter()
        .copied()
        .filter(|name| !is_own(name))
        .collect();
    patterns.extend(project.patterns(&[&format!("{{,src/}}{{{}}}", names.join(","))]));
    patterns
}

impl PythonProject<'_> {
    /// Returns the value at a path of keys with slashes between them.
    fn setting(&self, path: &str) -> &Value {
        self.pyproject
            .pointer(&format!("/{path}"))
            .unwrap_or(&Value::Null)
    }
}

/// Returns the texts of a list, or a text alone.
fn texts_in(value: &Value) -> Vec<String> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    items
        .iter()
        .filter_map(Value::as_str)
        .map(Into::into)
        .collect()
}
