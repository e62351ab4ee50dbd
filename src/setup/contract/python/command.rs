//! Finds the command that runs a Python project's tests.

use super::tox::filled_in;
use super::{PythonProject, texts_in};
use crate::setup::ci::{commands_in, kept_options};
use crate::setup::contract::with_arguments;
use crate::setup::makefile::Makefile;
use crate::setup::pattern;
use crate::setup::project::Project;

const PYTEST: &str = "python -m pytest -q";
/// These choose the tests. Any other option may need a plugin, or only concerns reports.
const CHOOSING_OPTIONS: [&str; 10] = [
    "-m=",
    "-k=",
    "-c=",
    "--ignore=",
    "--ignore-glob=",
    "--deselect=",
    "--doctest-modules",
    "--doctest-glob=",
    "--import-mode=",
    "--ds=",
];
const SCRIPTS: [&str; 4] = [
    "tool/hatch/envs/test/scripts/test",
    "tool/hatch/envs/default/scripts/test",
    "tool/pdm/scripts/test",
    "tool/pdm/scripts/test/cmd",
];

/// CI often only calls tox, Hatch, PDM or make, so what those run is the next best hint.
pub fn test_command(python: &PythonProject) -> String {
    let project = python.files;
    let makefile = Makefile::of(project);
    let mut scripts = python.tox.commands.clone();
    scripts.extend(SCRIPTS.iter().flat_map(|key| texts_in(python.setting(key))));
    scripts.extend(
        makefile
            .rule("test")
            .map(|rule| rule.recipe.replace("\t@", "")),
    );
    let of_scripts = commands_in(&filled_in(&scripts.join("\n")), "");
    let of_scripts = of_scripts
        .iter()
        .filter(|command| command.folder.is_empty());

    let mut hints = project
        .ci_commands()
        .chain(of_scripts.map(|command| &command.words[..]));
    if let Some(command) = hints.find_map(|words| as_test_command(project, words)) {
        return command;
    }
    let uses_pytest = project.has_text(r"^[^/]*\.(toml|cfg|ini|txt)$|conftest\.py$", "pytest");
    if project.has("manage.py") && !uses_pytest {
        return "python manage.py test".into();
    }
    // pytest looks for neither of these by itself.
    let single_files = ["tests.py", "test.py"].map(String::from);
    let has_usual_files = project.has_match(r"(^|/)(test_[^/]*|[^/]*_test)\.py$");
    let files: Vec<String> = single_files
        .into_iter()
        .filter(|file| project.has(file) && !has_usual_files)
        .collect();
    with_arguments(PYTEST, &files)
}

fn as_test_command(project: &Project, words: &[String]) -> Option<String> {
    let words = after_interpreter(words)?;
    let (program, arguments) = words.split_first()?;
    if ["pytest", "py.test"].contains(&program.as_str()) {
        return pytest_command(project, arguments);
    }
    if words.iter().any(|word| word.contains(['$', '{'])) {
        return None;
    }
    let asks_for_tests = arguments.first().is_some_and(|word| word == "test");
    let is_runner = match program.as_str() {
        "unittest" => true,
        "django" | "manage.py" => asks_for_tests,
        "setup.py" => false,
        name => pattern(r"(^|[./])(run_?)?tests?(\.py)?$|^tests?/test\w*\.py$").is_match(name),
    };
    if !is_runner {
        return None;
    }
    if !program.ends_with(".py") {
        return Some(with_arguments("python -m", words));
    }
    project
        .has_file_or_folder(program)
        .then(|| with_arguments("python", words))
}

/// Returns the module or script that a command has Python run, with its arguments.
fn after_interpreter(words: &[String]) -> Option<&[String]> {
    let interpreter = pattern(r"^(python[\d.]*|coverage)$");
    if !interpreter.is_match(words.first()?) {
        return ["pytest", "py.test"]
            .contains(&words[0].as_str())
            .then_some(words);
    }
    let is_module_flag = pattern(r"^-[bBIsuE]*m$");
    let start = words.iter().enumerate().skip(1).find_map(|(place, word)| {
        let is_module = is_module_flag.is_match(&words[place - 1]) && word != "coverage";
        (is_module || (word.ends_with(".py") && !word.starts_with('-'))).then_some(place)
    })?;
    Some(&words[start..])
}

/// Returns None for a run of something else than the tests, such as the docs.
fn pytest_command(project: &Project, arguments: &[String]) -> Option<String> {
    let has_no_value =
        pattern(r"^-[vqxsl]+$|^-r\w+$|=|^--(doctest-modules|verbose|strict.*|cov-branch|pyargs)$");
    let mut paths = Vec::new();
    for (place, word) in arguments.iter().enumerate() {
        let before = place.checked_sub(1).map(|place| &arguments[place]);
        let is_value = before.is_some_and(|it| it.starts_with('-') && !has_no_value.is_match(it));
        if !is_value && !word.starts_with('-') && project.has_file_or_folder(word) {
            paths.push(word.clone());
        }
    }
    let aside = pattern(r"(?i)bench|doc|example|integration|e2e|typing|README");
    if !paths.is_empty() && paths.iter().all(|path| aside.is_match(path)) {
        return None;
    }
    Some(with_arguments(
        PYTEST,
        &[kept_options(arguments, &CHOOSING_OPTIONS), paths].concat(),
    ))
}
