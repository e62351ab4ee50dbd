//! Reads what tox's default environment installs and runs.

use serde_json::Value;

use super::texts_in;
use crate::setup::pattern;
use crate::setup::project::Project;

#[derive(Default)]
pub struct Tox {
    /// These are lines of a requirements file.
    pub deps: Vec<String>,
    pub extras: Vec<String>,
    pub groups: Vec<String>,
    pub commands: Vec<String>,
    pub django_settings: Option<String>,
}

impl Tox {
    pub fn of(project: &Project, pyproject: &Value) -> Self {
        let own_file: Value = toml::from_str(&project.read("tox.toml")).unwrap_or_default();
        let in_pyproject = &pyproject["tool"]["tox"];
        for table in [&own_file["env_run_base"], &in_pyproject["env_run_base"]] {
            if table.is_object() {
                return Self::of_table(table);
            }
        }
        let legacy = in_pyproject["legacy_tox_ini"].as_str().unwrap_or_default();
        Self::of_ini(&[&project.read("tox.ini"), legacy, &project.read("setup.cfg")].join("\n"))
    }

    fn of_table(table: &Value) -> Self {
        let commands = table["commands"].as_array().into_iter().flatten();
        let as_line = |words: &Value| {
            // An item such as `{replace = "posargs", default = ["tests"]}` stands for its default.
            let word = |item: &Value| [texts_in(item), texts_in(&item["default"])].concat();
            let words: Vec<String> = words.as_array()?.iter().flat_map(word).collect();
            shlex::try_join(words.iter().map(String::as_str)).ok()
        };
        Self {
            deps: texts_in(&table["deps"]),
            extras: texts_in(&table["extras"]),
            groups: texts_in(&table["dependency_groups"]),
            commands: commands
                .filter_map(as_line)
                .map(|line| filled_in(&line))
                .collect(),
            django_settings: table["set_env"]["DJANGO_SETTINGS_MODULE"]
                .as_str()
                .map(Into::into),
        }
    }

    fn of_ini(text: &str) -> Self {
        let section = pattern(r"(?m)^\[testenv\].*\n((?:(?:[^\[\n].*)?(?:\n|$))*)").captures(text);
        let section = section
            .as_ref()
            .map_or("", |found| &found[1])
            .replace("\\\n", " ");
        let names = |key: &str| {
            let lines = ini_lines(&section, key).join(",");
            lines
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect()
        };
        let settings = pattern(r"DJANGO_SETTINGS_MODULE\s*=\s*([\w.]+)").captures(&section);
        Self {
            deps: ini_lines(&section, "deps"),
            extras: names("extras"),
            groups: names("dependency_groups"),
            commands: ini_lines(&section, "commands"),
            django_settings: settings.map(|found| found[1].into()),
        }
    }
}

/// Returns the lines of a key that hold in every environment.
fn ini_lines(section: &str, key: &str) -> Vec<String> {
    let value = pattern(&format!(r"(?m)^{key}\s*[=:](.*(?:\n(?:[ \t#].*)?)*)")).captures(section);
    let conditional = pattern(r"^[\w!,.{}-]+:\s");
    let comment = pattern(r"(^|\s)#.*");
    let lines = value.iter().flat_map(|found| found[1].lines());
    lines
        .map(|line| filled_in(comment.replace(line, "").trim()))
        .filter(|line| !line.is_empty() && !conditional.is_match(line))
        .collect()
}

/// Fills in those of tox's placeholders that have a plain meaning. Hatch has them too.
pub fn filled_in(line: &str) -> String {
    let line = pattern(r"\{tox_?(inidir|root)\}(/|\{/\})").replace_all(line, "");
    let line = pattern(r"\{(pos)?args(:([^{}]*))?\}").replace_all(&line, "$3");
    pattern(r"\{env_?python\}")
        .replace_all(&line, "python")
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_every_environment_has_is_read() {
        let tox = Tox::of_ini(
            "[tox]\nenvlist = py\n[testenv]\ndeps =\n  six # old\n\n  py27: mock\n  -r{toxinidir}/r.txt\n\
             extras = a, b\ncommands = pytest \\\n {posargs:tests}\n[testenv:lint]\ndeps = ruff\n",
        );
        assert_eq!(tox.deps, ["six", "-rr.txt"]);
        assert_eq!(tox.extras, ["a", "b"]);
        assert_eq!(tox.commands, ["pytest   tests"]);
    }
}
