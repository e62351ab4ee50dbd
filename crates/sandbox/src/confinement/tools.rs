//! Finds the files that the programs on a PATH need, without the keys and the work that lie beside them.
//!
//! `~/.cargo/bin` is on many a PATH, and `~/.cargo` holds a token. So the folder around a `bin` is
//! shown whole only where it is known to be one installation, and otherwise only in its usual parts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use gatework_core::environment::Environment;
use gatework_core::sync::lock;
use walkdir::WalkDir;

use crate::host::is_in_system_folder;

const PROGRAM_FOLDER_NAMES: &[&str] = &["bin", "sbin", "shims"];
/// A folder that has one of these is an installation: of a virtual environment, conda, Go, a JDK,
/// Homebrew, a version manager such as pyenv, Volta or Codex.
const INSTALLATION_MARKS: &[&str] = &[
    "pyvenv.cfg",
    "conda-meta",
    "pkg/tool",
    "lib/jvm.cfg",
    "Cellar",
    "shims",
    "tools/image",
    "codex-package.json",
];
const USUAL_PARTS: &[&str] = &[
    "bin",
    "lib",
    "lib32",
    "lib64",
    "libexec",
    "include",
    "share",
    "boot",
    "conf/logging",
];
/// These are below the home, and hold the files of many programs.
const FOLDERS_OF_MANY: &[&str] = &[
    ".local",
    ".local/share",
    ".local/state",
    ".config",
    ".cache",
];
const SHARED_FOLDERS: &[&str] = &[
    "/etc", "/mnt", "/opt", "/run", "/srv", "/tmp", "/var", "/var/tmp",
];
/// A program in one of these may need any other part of it.
const STORES: &[&str] = &["/nix/store", "/gnu/store"];

const MAX_PACKAGE_DEPTH: usize = 8;

/// Returns the paths to show for all the programs on the PATH.
pub fn needed_by_path(variables: &Environment) -> BTreeSet<PathBuf> {
    /// Reading every folder takes longer than all the rest of an agent's start.
    static LAST: Mutex<Option<ToolSearch>> = Mutex::new(None);
    let mut search = ToolSearch::new(variables);
    let mut last = lock(&LAST);
    if let Some(last) = last.as_ref().filter(|last| last.still_holds_for(&search)) {
        return last.found.clone();
    }
    for folder in search.settings.path.clone() {
        search.add_program_folder(&folder);
    }
    last.insert(search).found.clone()
}

/// Returns the paths to show for one program, which need not be on the PATH.
pub fn needed_by_program(file: &Path, variables: &Environment) -> BTreeSet<PathBuf> {
    let mut search = ToolSearch::new(variables);
    if !is_in_system_folder(file) {
        search.add_program(&without_dots(file));
    }
    search.found
}

/// Returns the installation of one program, without those of the programs beside it.
pub fn installation_of(file: &Path, variables: &Environment) -> BTreeSet<PathBuf> {
    let mut search = ToolSearch::new(variables);
    search.follows_neighbours = false;
    search.add_program(&without_dots(file));
    search.add(file);
    search.found
}

/// Returns the machine code that a program is, or that its npm package only starts.
pub fn native_program(name: &str, file: &Path) -> Option<PathBuf> {
    let real = file.canonicalize().ok()?;
    if is_machine_code(&real) {
        return Some(real);
    }
    outermost_node_modules(&real)?;
    let mut folders = real.ancestors();
    let package = folders.find(|folder| folder.join("package.json").is_file())?;
    let entries = WalkDir::new(package)
        .max_depth(MAX_PACKAGE_DEPTH)
        .into_iter();
    let mut files = entries.flatten().map(|entry| entry.into_path());
    files.find(|file| file.ends_with(name) && is_machine_code(file))
}

struct ToolSearch {
    settings: SearchSettings,
    /// Whether a folder of programs brings what each of them needs.
    follows_neighbours: bool,
    /// Each folder that was read, with the time of its last change.
    searched: BTreeMap<PathBuf, Option<SystemTime>>,
    followed: BTreeSet<PathBuf>,
    found: BTreeSet<PathBuf>,
}

#[derive(PartialEq)]
struct SearchSettings {
    path: Vec<PathBuf>,
    home: PathBuf,
    rustup_home: PathBuf,
}

impl ToolSearch {
    fn new(variables: &Environment) -> Self {
        let home = PathBuf::from(variables.get("HOME").map_or("/", String::as_str));
        let path = std::env::split_paths(variables.get("PATH").map_or("", String::as_str));
        let rustup_home = variables.get("RUSTUP_HOME").map(PathBuf::from);
        let settings = SearchSettings {
            path: path
                .filter(|folder| folder.is_absolute())
                .map(|folder| without_dots(&folder))
                .collect(),
            rustup_home: rustup_home.unwrap_or(home.join(".rustup")),
            home: home.canonicalize().unwrap_or(home),
        };
        Self {
            settings,
            follows_neighbours: true,
            searched: BTreeMap::new(),
            followed: BTreeSet::new(),
            found: BTreeSet::new(),
        }
    }

    fn still_holds_for(&self, other: &Self) -> bool {
        let mut searched = self.searched.iter();
        self.settings == other.settings && searched.all(|(folder, time)| changed(folder) == *time)
    }

    fn add_program_folder(&mut self, folder: &Path) {
        if self
            .searched
            .insert(folder.into(), changed(folder))
            .is_some()
        {
            return;
        }
        let Ok(real) = folder.canonicalize() else {
            return;
        };
        let is_system = is_in_system_folder(&real);
        let is_distributions = is_system && !real.starts_with("/usr/local");
        let holds_more = self.is_folder_of_many(&real) || real.join(".git").exists();
        if !holds_more && !is_in_system_folder(folder) {
            self.add(folder);
            self.add_installation_around(folder);
        }
        if !holds_more && !is_system {
            self.add_installation_around(&real);
        }
        if !self.follows_neighbours {
            return;
        }
        if folder.join("rustup").is_file() {
            self.found.insert(self.settings.rustup_home.clone());
        }
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let file = entry.path();
            if (is_distributions && !is_link) || !is_executable(&file) {
                continue;
            }
            if holds_more {
                self.add(&file);
            }
            self.add_what_it_leads_to(&file);
        }
    }

    fn add_installation_around(&mut self, folder: &Path) {
        if let Some(modules) = outermost_node_modules(folder) {
            return self.add(modules);
        }
        let Some(around) = folder.parent().filter(|_| is_program_folder(folder)) else {
            return;
        };
        let real = around.canonicalize().unwrap_or(around.into());
        if self.is_folder_of_many(&real) {
            // `pip install --user` puts a program's modules there.
            if real.ends_with(".local") {
                self.add(&around.join("lib"));
            }
        } else if INSTALLATION_MARKS
            .iter()
            .any(|mark| around.join(mark).exists())
        {
            self.add(around);
            self.add(&self.settings.home.join(".tool-versions"));
        } else {
            for part in USUAL_PARTS {
                self.add(&around.join(part));
            }
        }
    }

    /// Adds a program that a link or a `#!` line leads to.
    fn add_program(&mut self, file: &Path) {
        if !self.followed.insert(file.into()) {
            return;
        }
        self.add_what_it_leads_to(file);
        let folder = file.parent().unwrap_or(file);
        if is_in_system_folder(file) || file.starts_with("/etc/alternatives") {
            return;
        }
        if let Some(modules) = outermost_node_modules(folder) {
            self.add(modules);
        } else if is_program_folder(folder) {
            self.add_program_folder(folder);
        } else if self.is_folder_of_one_program(folder) {
            self.add(folder);
        } else {
            self.add(file);
        }
    }

    fn add_what_it_leads_to(&mut self, file: &Path) {
        if let Ok(target) = fs::read_link(file) {
            let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
            self.add_program(&without_dots(&folder.unwrap_or_default().join(target)));
        } else if let Some(interpreter) = interpreter_of(file) {
            self.add_program(&interpreter);
        }
    }

    fn add(&mut self, path: &Path) {
        let real = path.canonicalize().unwrap_or_default();
        if let Some(store) = STORES.iter().find(|store| real.starts_with(store)) {
            self.found.insert(store.into());
        }
        if path.exists() {
            self.found.insert(path.into());
        }
    }

    /// Whether a real path is the home, lies above it, or holds the files of many programs.
    fn is_folder_of_many(&self, folder: &Path) -> bool {
        let home = &self.settings.home;
        home.starts_with(folder)
            || SHARED_FOLDERS
                .iter()
                .any(|shared| folder == Path::new(shared))
            || FOLDERS_OF_MANY.iter().any(|name| folder == home.join(name))
    }

    /// A folder such as `~/Downloads` is not one, nor is a part of a git repository.
    fn is_folder_of_one_program(&self, folder: &Path) -> bool {
        let Ok(real) = folder.canonicalize() else {
            return false;
        };
        let mut around = real
            .ancestors()
            .take_while(|folder| !self.is_folder_of_many(folder));
        !self.is_folder_of_many(&real)
            && real.parent() != Some(&self.settings.home)
            && !around.any(|folder| folder.join(".git").exists())
    }
}

fn changed(folder: &Path) -> Option<SystemTime> {
    folder.metadata().and_then(|found| found.modified()).ok()
}

fn is_program_folder(folder: &Path) -> bool {
    PROGRAM_FOLDER_NAMES
        .iter()
        .any(|name| folder.ends_with(name))
}

fn outermost_node_modules(path: &Path) -> Option<&Path> {
    let folders = path.ancestors();
    folders
        .filter(|folder| folder.file_name() == Some(OsStr::new("node_modules")))
        .last()
}

fn is_executable(file: &Path) -> bool {
    file.metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn is_machine_code(file: &Path) -> bool {
    is_executable(file) && start_of(file).starts_with(b"\x7fELF")
}

pub fn is_script(file: &Path) -> bool {
    start_of(file).starts_with(b"#!")
}

/// Returns the program of a script's `#!` line.
fn interpreter_of(file: &Path) -> Option<PathBuf> {
    let start = start_of(file);
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let program = Path::new(line.split_whitespace().next()?);
    (program.is_absolute() && is_executable(program)).then(|| without_dots(program))
}

fn start_of(file: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if let Ok(file) = File::open(file) {
        let _ = file.take(256).read_to_end(&mut start);
    }
    start
}

/// Takes `.` and `..` out of a path without resolving its links.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Runs a script in a new home, and returns what is shown for a PATH of these folders of that home.
    fn shown(script: &str, folders: &[&str]) -> Vec<String> {
        let home = tempfile::tempdir().unwrap();
        let functions = r#"
            file() { mkdir -p "$(dirname "$1")"; printf '%s\n' "${2:-}" > "$1"; }
            program() { file "$@"; chmod +x "$1"; }
            link() { mkdir -p "$(dirname "$1")"; ln -s "$2" "$1"; }"#;
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{functions}\n{script}")]);
        assert!(shell.current_dir(&home).status().unwrap().success());
        let path = std::env::join_paths(folders.iter().map(|folder| home.path().join(folder)));
        let variables = Environment::from([
            ("HOME".into(), home.path().display().to_string()),
            ("PATH".into(), path.unwrap().into_string().unwrap()),
        ]);
        let found = needed_by_path(&variables);
        let below_home = found.iter().map(|path| path.strip_prefix(&home).unwrap());
        below_home.map(|path| path.display().to_string()).collect()
    }

    #[test]
    fn cargo_comes_with_its_toolchains_but_without_its_token() {
        let script = "program .cargo/bin/rustup; file .cargo/credentials.toml; file .rustup/a";
        assert_eq!(shown(script, &[".cargo/bin"]), [".cargo/bin", ".rustup"]);
    }

    #[test]
    fn a_link_brings_the_installation_that_it_leads_into() {
        let script = "
            link .local/bin/tool ../share/venvs/tool/bin/tool; file .local/share/keyrings/a
            program .local/share/venvs/tool/bin/tool; file .local/share/venvs/tool/pyvenv.cfg
            link .local/share/venvs/tool/bin/python $PWD/pythons/3/bin/python
            program pythons/3/bin/python; file pythons/3/lib/os.py; file pythons/3/notes";
        assert_eq!(
            shown(script, &[".local/bin"]),
            [
                ".local/bin",
                ".local/share/venvs/tool",
                ".local/share/venvs/tool/bin",
                "pythons/3/bin",
                "pythons/3/lib"
            ]
        );
    }

    #[test]
    fn a_script_brings_its_interpreter() {
        let script =
            "program bin/tool \"#!$PWD/opt/ruby/ruby -w\"; program opt/ruby/ruby; file lib/a";
        assert_eq!(shown(script, &["bin"]), ["bin", "opt/ruby"]);
    }

    #[test]
    fn a_link_into_a_repository_brings_only_its_own_file() {
        let script =
            "link bin/tool ../code/app/out/tool; program code/app/out/tool; file code/app/.git/a";
        assert_eq!(shown(script, &["bin"]), ["bin", "code/app/out/tool"]);
    }

    #[test]
    fn of_a_home_on_the_path_only_the_programs_are_shown() {
        let script = "program tool; file .ssh/key; link key .ssh/key";
        assert_eq!(shown(script, &[""]), ["tool"]);
    }

    #[test]
    fn the_machine_code_behind_an_npm_launcher_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let package = folder.path().join("node_modules/coder");
        fs::create_dir_all(package.join("vendor/linux")).unwrap();
        fs::write(package.join("package.json"), "{}").unwrap();
        fs::write(package.join("start.js"), "#!/usr/bin/env node").unwrap();
        fs::copy("/bin/true", package.join("vendor/linux/coder")).unwrap();
        let found = native_program("coder", &package.join("start.js"));
        assert_eq!(found, Some(package.join("vendor/linux/coder")));
    }
}
