//! Reads the commands in a repository's CI files, which are the best hint at how its tests are run.

use serde_json::Value;

use super::pattern;
use super::project::Checkout;

/// The keys under which GitHub, Gitea, GitLab, CircleCI, Travis, Azure and Woodpecker have scripts.
const SCRIPT_KEYS: [&str; 6] = [
    "run",
    "script",
    "command",
    "commands",
    "install",
    "before_script",
];

pub struct CiCommand {
    pub folder: String,
    pub words: Vec<String>,
}

/// Those of the files that most likely run the tests come first.
pub fn commands(checkout: &Checkout) -> Vec<CiCommand> {
    let ci_file = pattern(concat!(
        r"^(\.(github|gitea|forgejo)/workflows/[^/]+|\.gitlab-ci|\.circleci/config",
        r"|\.travis|azure-pipelines|\.woodpecker(/[^/]+)?)\.ya?ml$",
    ));
    let for_tests = pattern(r"(?i)(test|ci|main|build)[^/]*$");
    let for_more =
        pattern(r"(?i)(release|publish|deploy|bench|codspeed|fuzz|docs|nightly|cron)[^/]*$");
    let mut ci_files: Vec<&String> = checkout
        .files
        .iter()
        .filter(|file| ci_file.is_match(file))
        .collect();
    ci_files.retain(|file| !for_more.is_match(file) || file.contains("test"));
    ci_files.sort_by_key(|file| !for_tests.is_match(file));

    let mut commands = Vec::new();
    for file in ci_files {
        // A file that can't be read gives no hint, and is CI's own concern.
        if let Ok(document) = serde_saphyr::from_str::<Value>(&checkout.text_of(file)) {
            collect(&document, "", &mut commands);
        }
    }
    commands
}

fn collect(value: &Value, outer_folder: &str, commands: &mut Vec<CiCommand>) {
    let folder = [
        &value["working-directory"],
        &value["defaults"]["run"]["working-directory"],
    ]
    .into_iter()
    .find_map(Value::as_str)
    .unwrap_or(outer_folder);
    match value {
        Value::Array(items) => {
            for item in items {
                collect(item, folder, commands);
            }
        }
        Value::Object(fields) if !is_unusual_job(value) => {
            for (key, inner) in fields {
                match script_in(inner).filter(|_| SCRIPT_KEYS.contains(&key.as_str())) {
                    Some(script) => commands.extend(commands_in(&script, folder)),
                    // An action's arguments are not run as they stand.
                    None if key == "with" => {}
                    None => collect(inner, folder, commands),
                }
            }
        }
        _ => {}
    }
}

/// Such a job has another system or compiler than the user, and so may pass other flags.
fn is_unusual_job(job: &Value) -> bool {
    if job["steps"].is_null() {
        return false;
    }
    let text = job.to_string();
    let is_other_system = job["runs-on"]
        .as_str()
        .is_some_and(|system| system.starts_with("windows") || system.starts_with("macos"));
    is_other_system || (text.contains("nightly") && !text.contains("stable"))
}

fn script_in(value: &Value) -> Option<String> {
    match value {
        Value::String(script) => Some(script.clone()),
        Value::Array(lines) => {
            let lines: Option<Vec<&str>> = lines.iter().map(Value::as_str).collect();
            Some(lines?.join("\n"))
        }
        _ => None,
    }
}

/// Splits a script into its commands. A word with a variable in it has a `$`.
pub fn commands_in(script: &str, start: &str) -> Vec<CiCommand> {
    let script = script.replace("\\\n", " ");
    let script = pattern(r"\$\{\{.*?\}\}").replace_all(&script, "$$VALUE");
    let mut folder = plain_folder(start);
    let mut commands = Vec::new();
    for part in pattern(r"\n|&&|\|\||;| \| | 2?>").split(&script) {
        let words = without_wrappers(shlex::split(part).unwrap_or_default());
        match &words[..] {
            [] => {}
            [cd, inner] if cd == "cd" => folder = plain_folder(&format!("{folder}/{inner}")),
            _ => commands.push(CiCommand {
                folder: folder.clone(),
                words,
            }),
        }
    }
    commands
}

fn plain_folder(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => names.truncate(names.len().saturating_sub(1)),
            _ => names.push(name),
        }
    }
    names.join("/")
}

/// Takes away variables, and programs that only start the command in their environment.
fn without_wrappers(mut words: Vec<String>) -> Vec<String> {
    let assignment = pattern(r"^[A-Z_][A-Z_0-9]*=");
    let runner = pattern(r"^(python[\d.]*|pytest|py\.test|coverage|tox|make)$");
    loop {
        let texts: Vec<&str> = words.iter().map(String::as_str).collect();
        let count = match texts[..] {
            [first, ..] if assignment.is_match(first) => 1,
            ["env" | "time" | "exec" | "xvfb-run", ..] => 1,
            [
                "poetry" | "pdm" | "uv" | "hatch" | "pipenv" | "rye",
                "run",
                ..,
            ] => {
                let found = texts.iter().position(|word| runner.is_match(word));
                found.unwrap_or(0)
            }
            _ => 0,
        };
        if count == 0 {
            return words;
        }
        words.drain(..count);
    }
}

/// Keeps those of a command's options that are listed. An option that takes a value is listed with a
/// `=` at its end. One whose value has a variable is dropped.
pub fn kept_options(words: &[String], listed: &[&str]) -> Vec<String> {
    let mut kept = Vec::new();
    for (place, word) in words.iter().enumerate() {
        let (name, joined) = word
            .split_once('=')
            .map_or((&word[..], None), |(a, b)| (a, Some(b)));
        let value = joined.or(words.get(place + 1).map(String::as_str));
        if listed.contains(&word.as_str()) {
            kept.push(word.clone());
        } else if listed.contains(&format!("{name}=").as_str())
            && let Some(value) = value.filter(|value| !value.contains(['$', '{']))
        {
            kept.extend([name.into(), value.into()]);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands_of(workflow: &str) -> Vec<String> {
        let mut commands = Vec::new();
        collect(
            &serde_saphyr::from_str(workflow).unwrap(),
            "",
            &mut commands,
        );
        let show = |command: &CiCommand| format!("{}: {}", command.folder, command.words.join("|"));
        commands.iter().map(show).collect()
    }

    #[test]
    fn each_command_is_found_with_its_folder() {
        let workflow = r#"
on: push
jobs:
  test:
    defaults: {run: {working-directory: ./api}}
    steps:
      - run: CI=1 uv run --group test pytest -m "not slow" ${{ matrix.flags }}
      - {run: cd app && npm test, working-directory: web}
"#;
        assert_eq!(
            commands_of(workflow),
            ["api: pytest|-m|not slow|$VALUE", "web/app: npm|test"]
        );
    }

    #[test]
    fn a_job_on_another_compiler_gives_no_hint() {
        let workflow =
            "jobs: {a: {steps: [{uses: rust@nightly}, {run: cargo test --all-features}]}}";
        assert_eq!(commands_of(workflow), [""; 0]);
    }

    #[test]
    fn only_listed_options_are_kept() {
        let words = shlex::split("-race -tags=db -short -tags $X -count 3").unwrap();
        assert_eq!(
            kept_options(&words, &["-tags=", "-short"]),
            ["-tags", "db", "-short"]
        );
    }
}
