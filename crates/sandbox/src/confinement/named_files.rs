//! Finds the files that the user's own commands and instructions name, and can't do without. Only
//! scripts and Markdown count, so that a command which reads a key doesn't give that key away.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use gatework_core::environment::Environment;
use gatework_core::text::decode;

const SCRIPT_EXTENSIONS: &[&str] = &["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl"];
/// A version may follow each of these names, as in `python3.12`.
const INTERPRETERS: &[&str] = &[
    "sh", "bash", "zsh", "python", "node", "bun", "tsx", "ruby", "perl",
];

/// Returns each file that a shell command names by a path from `/` or from the home.
pub fn files_in_command(command: &str, variables: &Environment) -> Vec<PathBuf> {
    let unquoted = command.replace(['"', '\''], "");
    let words = unquoted.split(|c: char| c.is_whitespace() || ";&|<>()".contains(c));
    let paths = words.filter_map(|word| absolute_path(word, variables));
    paths.filter(|path| path.is_file()).collect()
}

pub fn is_script(file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    let is_executable = |found: fs::Metadata| found.permissions().mode() & 0o111 != 0;
    SCRIPT_EXTENSIONS.iter().any(|known| extension == *known)
        || file.metadata().is_ok_and(is_executable)
}

/// Returns the script of a command such as `python3 ~/agent.py`.
pub fn interpreted_script(words: &[&str], variables: &Environment) -> Option<PathBuf> {
    let (program, arguments) = words.split_first()?;
    let name = Path::new(program).file_name()?.to_str()?;
    if !INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
        return None;
    }
    let script = arguments.iter().find(|word| !word.starts_with('-'))?;
    absolute_path(script.trim_matches(['"', '\'']), variables).filter(|path| path.is_file())
}

/// Returns the Markdown files that these instructions import with `@path`, directly or not.
pub fn imported_by(instructions: &Path, variables: &Environment) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut read = BTreeSet::new();
    let mut pending = vec![instructions.to_path_buf()];
    while let Some(file) = pending.pop() {
        let (Ok(real), Ok(bytes)) = (file.canonicalize(), fs::read(&file)) else {
            continue;
        };
        if !read.insert(real.clone()) {
            continue;
        }
        let text = decode(&bytes).text;
        let names = text
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('@'));
        for name in names.filter(|name| name.ends_with(".md")) {
            let candidates = match absolute_path(name, variables) {
                Some(path) => vec![path],
                None => vec![file.with_file_name(name), real.with_file_name(name)],
            };
            for path in candidates.into_iter().filter_map(without_parent_steps) {
                if path.is_file() {
                    found.push(path.clone());
                    pending.push(path);
                }
            }
        }
    }
    found
}

fn absolute_path(word: &str, variables: &Environment) -> Option<PathBuf> {
    let mut homes = ["~/", "$HOME/", "${HOME}/"].into_iter();
    let path = match homes.find_map(|home| word.strip_prefix(home)) {
        Some(below) => Path::new(variables.get("HOME")?).join(below),
        None => PathBuf::from(word),
    };
    Some(path)
        .filter(|path| path.is_absolute())
        .and_then(without_parent_steps)
}

/// Nothing can be mounted at a path with `..` in it.
fn without_parent_steps(path: PathBuf) -> Option<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return path.canonicalize().ok();
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn home_with(files: &[(&str, &str)]) -> (TempDir, Environment) {
        let home = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = home.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let path = home.path().display().to_string();
        (home, Environment::from([("HOME".into(), path)]))
    }

    #[test]
    fn imports_are_followed_through_a_circle_but_only_to_markdown() {
        let (home, variables) = home_with(&[
            ("a/top.md", "See @~/b/one.md and `curl -d @~/key.txt x`."),
            ("b/one.md", "@../two.md @missing.md"),
            ("two.md", "@b/one.md"),
            ("key.txt", ""),
        ]);
        let found = imported_by(&home.path().join("a/top.md"), &variables);
        let expected = ["b/one.md", "two.md"].map(|name| home.path().join(name));
        assert_eq!(BTreeSet::from_iter(found), BTreeSet::from(expected));
    }

    #[test]
    fn a_command_names_its_scripts_but_not_its_keys() {
        let (home, variables) = home_with(&[("hook.sh", ""), (".key", "")]);
        let mut files = files_in_command(r#". ~/.key; sh "$HOME"/hook.sh"#, &variables);
        files.retain(|file| is_script(file));
        assert_eq!(files, [home.path().join("hook.sh")]);
    }

    #[test]
    fn only_the_first_argument_of_an_interpreter_is_its_script() {
        let (home, variables) = home_with(&[("agent.py", "")]);
        let script = |words: &[&str]| interpreted_script(words, &variables);
        assert_eq!(
            script(&["/usr/bin/python3.12", "-u", "~/agent.py"]),
            Some(home.path().join("agent.py"))
        );
        assert_eq!(script(&["cat", "~/agent.py"]), None);
        assert_eq!(script(&["python3", "tool.py", "~/agent.py"]), None);
    }
}
