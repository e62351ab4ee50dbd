//! Compares what a capture keeps with what `git status` shows, on random files and patterns.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use gatework_core::environment::Environment;
use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::Rules;
use gatework_core::record::{Change, Oid};
use gix::bstr::ByteSlice;

use crate::test_support::{Bench, sh};
use crate::{CaptureRules, Objects, Repo, UserGit, Workspace, WorkspaceTrees};

const FOLDERS: [&str; 6] = ["", "d/", "d/e/", "Out/", "Out/d/", "lib/"];
const FILES: [&str; 8] = ["a", "b.o", "C.O", ".env", "e", "x y", "#h", "!n"];
const PATTERNS: [&str; 32] = [
    "*",
    "a",
    "/a",
    "A",
    "*.o",
    "*.O",
    "?.o",
    "[a-c]*",
    "[!a]",
    ".*",
    ".gitignore",
    "d",
    "d/",
    "/d",
    "d/*",
    "d/**",
    "**/e",
    "**/e/",
    "d/e",
    "d/**/a",
    "*/a",
    "*/",
    "out",
    "Out/d",
    "e",
    "x y",
    "a  ",
    "a\\ ",
    "#h",
    "\\#h",
    "\\!n",
    "",
];

fn pick<'a>(rng: &mut Rng, from: &[&'a str]) -> &'a str {
    from[rng.usize(..from.len())]
}

fn random_patterns(rng: &mut Rng) -> String {
    let mut text = String::from(pick(rng, &["", "", "\u{feff}"]));
    let line_end = pick(rng, &["\n", "\r\n"]);
    for _ in 0..rng.usize(..4) {
        text += pick(rng, &["", "", "!"]);
        text += pick(rng, &PATTERNS);
        text += line_end;
    }
    if rng.bool() {
        text.pop();
    }
    text
}

/// Writes the same random files into each folder.
fn write_random_files(rng: &mut Rng, roots: &[&Path], content: &str) {
    for folder in FOLDERS {
        let mut files = Vec::new();
        for name in FILES {
            // The path `d/e` is taken by a folder.
            if rng.usize(..3) == 0 && [folder, name] != ["d/", "e"] {
                files.push((name, content.to_string()));
            }
        }
        if rng.usize(..3) == 0 {
            files.push((".gitignore", random_patterns(rng)));
        }
        for root in roots {
            fs::create_dir_all(root.join(folder)).unwrap();
            for (name, content) in &files {
                fs::write(root.join(folder).join(name), content).unwrap();
            }
        }
    }
}

fn status(user: &UserGit, folder: &Path) -> BTreeSet<String> {
    let listed = user
        .git_in(folder)
        .args(["status", "--porcelain", "-z", "-uall"])
        .run()
        .unwrap();
    listed
        .split_str("\0")
        .filter_map(|entry| Some(entry.get(3..)?.to_str_lossy().into()))
        .collect()
}

/// Sets the user up with random lists, in a random one of the places that git looks in.
fn random_user(rng: &mut Rng, home: &Path, root: &Path) -> UserGit {
    let mut environment = Environment::from([
        ("HOME".into(), home.display().to_string()),
        ("GIT_CONFIG_NOSYSTEM".into(), "1".into()),
    ]);
    for list in [".config/git/ignore", "xdg/git/ignore", "named"] {
        fs::create_dir_all(home.join(list).parent().unwrap()).unwrap();
        fs::write(home.join(list), random_patterns(rng)).unwrap();
    }
    if rng.bool() {
        environment.insert(
            "XDG_CONFIG_HOME".into(),
            home.join("xdg").display().to_string(),
        );
    }
    let mut config = format!("[core]\nignoreCase = {}\n", pick(rng, &["no", "no", "yes"]));
    config += pick(
        rng,
        &[
            "",
            "",
            "excludesFile = ~/named\n",
            "excludesFile = ../home/named\n",
        ],
    );
    fs::write(home.join(".gitconfig"), config).unwrap();
    fs::create_dir_all(root.join(".git/info")).unwrap();
    fs::write(root.join(".git/info/exclude"), random_patterns(rng)).unwrap();
    let repo = Repo::discover(root).unwrap();
    UserGit::read(&repo, Arc::new(environment), Default::default()).unwrap()
}

/// Commits all the files in a folder, and copies that commit's tree into the store.
fn commit_all(objects: &Objects, checkout: &Path) -> Oid {
    let script = "git init -q; git add -Af
        git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a; git rev-parse HEAD";
    let commit = sh(checkout, script).parse().unwrap();
    let repo = Repo::discover(checkout).unwrap();
    objects.import(&repo, commit, commit).unwrap().tree
}

/// Captures the workspace of a node that owns everything.
fn capture(objects: &Objects, workspace: Workspace, input: Oid, user: &UserGit) -> Oid {
    let everything = PathSet::of(&["**"]);
    let rules = CaptureRules {
        base: input,
        start: Change {
            from: input,
            to: workspace.given,
        },
        rules: &Rules {
            owns: vec![&everything],
            protected: Vec::new(),
            hidden: &[],
            outputs: &PathSet::default(),
            all_outputs: &[],
            test_reports: Vec::new(),
        },
        drop_strays: false,
        secrets: &Default::default(),
        user,
    };
    objects.capture(workspace, &rules).unwrap().output
}

/// Writes the same files into the user's checkout and into a workspace, over two attempts.
fn check_seed(fixture: &Bench, seed: u64) {
    let objects = &fixture.objects;
    let mut rng = Rng::with_seed(seed);
    let top = tempfile::tempdir().unwrap();
    let checkout = top.path().join("checkout");
    let root = top.path().join("workspace");
    write_random_files(&mut rng, &[&checkout], "tracked");
    let input = commit_all(objects, &checkout);
    let user = random_user(&mut rng, &top.path().join("home"), &checkout);

    // The second attempt starts from the work of the first.
    let mut work = input;
    for attempt in ["first", "second"] {
        let trees = WorkspaceTrees {
            base: input,
            head: input,
            files: work,
        };
        let populated = objects.write_workspace(&root, trees, None, None).unwrap();
        user.share_ignores(&root).unwrap();
        sh(&checkout, "git clean -qfdx");
        objects.write_folder(work, &checkout, None).unwrap();
        write_random_files(&mut rng, &[&checkout, &root], attempt);
        if rng.usize(..4) == 0 && attempt == "second" {
            for folder in [&checkout, &root] {
                sh(folder, "ln -sf ../d/.gitignore lib/.gitignore");
            }
        }

        let workspace = Workspace {
            root: &root,
            given: work,
            populated: populated.as_ref(),
        };
        work = capture(objects, workspace, input, &user);
        let kept: BTreeSet<String> = fixture
            .changed(input, work)
            .iter()
            .map(|change| change[1..].to_string())
            .collect();
        let shown_to_user = status(&user, &checkout);
        let shown_to_agent = status(&user, &root);
        assert_eq!(kept, shown_to_user, "seed {seed}, {attempt} attempt");
        assert_eq!(kept, shown_to_agent, "seed {seed}, {attempt} attempt");
        fs::remove_dir_all(&root).unwrap();
    }
}

#[test]
fn a_capture_keeps_exactly_what_git_status_shows() {
    let seeds = std::env::var("GATEWORK_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let fixture = Bench::new();
    for seed in 0..seeds {
        check_seed(&fixture, seed);
    }
}
