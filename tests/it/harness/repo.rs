//! A throwaway repository, and the ways to run gatework and shell scripts in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Printed, expect_exit, states_of};

/// The path of the gatework program under test. Scripts have it as `$GATEWORK`.
pub const BINARY: &str = env!("CARGO_BIN_EXE_gatework");

/// Every value of `gatework report --format`.
pub const REPORT_FORMATS: [&str; 5] = ["text", "markdown", "html", "junit", "json"];

/// A git repository with a home folder and a daemon of its own. Dropping it removes them all.
pub struct Repo {
    /// The work tree, where commands run.
    pub root: PathBuf,
    /// The folder that scripts know as `$S`.
    pub scratch: PathBuf,
    /// All the variables that commands get.
    pub env: BTreeMap<String, String>,
    /// The folder that holds the work tree, the scratch folder and the home folder.
    pub folder: TempDir,
}

impl Repo {
    /// Makes a repository whose branch `main` has one commit, with a `README.md`.
    pub fn new() -> Self {
        Self::at("repo", "")
    }

    /// Like `new`, at a path within the test's folder, and with more flags for `git init`.
    pub fn at(path: &str, init_flags: &str) -> Self {
        let repo = Self::without_commit(path, init_flags);
        repo.commit("echo hello > README.md");
        repo
    }

    /// Like `at`, but leaves the repository empty.
    pub fn without_commit(path: &str, init_flags: &str) -> Self {
        let folder = tempfile::Builder::new()
            .prefix("gatework-test-")
            .tempdir()
            .unwrap();
        let root = folder.path().join(path);
        let scratch = folder.path().join("scratch");
        let home = folder.path().join("home");
        for path in [&root, &scratch, &home] {
            fs::create_dir_all(path).unwrap();
        }

        let mut repo = Self {
            root,
            scratch: scratch.clone(),
            env: BTreeMap::new(),
            folder,
        };
        repo.inherit_env(|name| name == "PATH" || name.starts_with("DOCKER_"));
        repo.set_env("HOME", home.to_str().unwrap());
        repo.set_env("S", scratch.to_str().unwrap());
        repo.set_env("GATEWORK", BINARY);
        repo.set_env("GATEWORK_ENGINE", "bubblewrap");
        repo.set_env("GIT_CONFIG_NOSYSTEM", "1");
        repo.set_env("HF_HUB_OFFLINE", "1");
        let config = repo.folder.path().join("config.yaml");
        repo.set_env("GATEWORK_CONFIG", config.to_str().unwrap());
        repo.configure(json!({}));
        repo.sh(&format!(
            "git config --global user.name Test
            git config --global user.email test@example.com
            git init -qb main {init_flags}"
        ));
        repo
    }

    /// Makes a repository whose goal `p` is accepted. Its one node, `a`, made the empty file `a`.
    pub fn with_accepted_goal() -> Self {
        let repo = Self::new();
        repo.commit_one_node("touch a", "true", "");
        repo.run(0);
        repo
    }

    /// Writes the user's own settings. Whatever else they say, agents may write to `$S`.
    pub fn configure(&self, mut settings: Value) {
        let writable = &mut settings["access"]["write"];
        let mut paths = writable.as_array().cloned().unwrap_or_default();
        paths.push(json!(self.scratch));
        *writable = paths.into();
        fs::write(&self.env["GATEWORK_CONFIG"], settings.to_string()).unwrap();
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
    }

    /// Gives every later command those of the test's own variables whose names are wanted.
    pub fn inherit_env(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.env
            .extend(std::env::vars().filter(|(name, _)| is_wanted(name)));
    }

    /// Prepares a command that runs in the work tree, with only this repository's variables.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null());
        command
    }

    /// Runs a script that must succeed. Returns its output without trailing whitespace.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        expect_exit(output, 0, script).out.trim_end().into()
    }

    /// Runs a script, and then commits everything in the work tree.
    #[track_caller]
    pub fn commit(&self, script: &str) {
        self.sh(&format!(
            "{script}\ngit add -A; git commit -q --allow-empty -m Change"
        ));
    }

    /// Starts gatework without waiting for it. The arguments are split at each space.
    pub fn spawn(&self, args: &str) -> Child {
        self.command(BINARY)
            .args(args.split(' '))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// Runs gatework, which must exit with `code`. The arguments are split at each space.
    #[track_caller]
    pub fn cli(&self, args: &str, code: i32) -> Printed {
        expect_exit(self.spawn(args).wait_with_output().unwrap(), code, args)
    }

    /// Like `cli`, but adds `--json` and parses the output.
    #[track_caller]
    pub fn json(&self, args: &str, code: i32) -> Value {
        serde_json::from_str(&self.cli(&format!("{args} --json"), code).out).unwrap()
    }

    /// Runs `p.yaml` until it ends or pauses, and returns the goal.
    #[track_caller]
    pub fn run(&self, code: i32) -> Value {
        self.json("run p.yaml", code)
    }

    /// Returns the present states of a goal and its nodes, in the form of [`states_of`].
    #[track_caller]
    pub fn status(&self, goal: &str) -> String {
        states_of(&self.json(&format!("status {goal}"), 0))
    }

    /// Returns the text of a file on the branch of the goal `p`.
    #[track_caller]
    pub fn goal_file(&self, path: &str) -> String {
        self.sh(&format!("git show gatework/p:{path}"))
    }
}

impl Drop for Repo {
    fn drop(&mut self) {
        let _ = self.command(BINARY).args(["daemon", "stop"]).output();
        for image in self.layer_images().lines() {
            let _ = self
                .command("docker")
                .args(["rmi", "--force", image])
                .output();
        }
    }
}
