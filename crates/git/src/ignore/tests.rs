//! Holds what a capture keeps against what `git status` shows, on random files and patterns.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use gix::bstr::ByteSlice;

use crate::test_support::{Bench, sh};
use crate::{CaptureRules, Repo, UserGit, Workspace, WorkspaceTrees};
use gatework_core::environment::Environment;
use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::Rules;
use gatework_core::record::Change;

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

fn patterns(rng: &mut Rng) -> String {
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
fn scatter(rng: &mut Rng, roots: &[&Path], content: &str) {
    for folder in FOLDERS {
        let mut files = Vec::new();
        for name in FILES {
            // `d/e` is a folder.
            if rng.usize(..3) == 0 && [folder, name] != ["d/", "e"] {
                files.push((name, content.to_string()));
            }
        }
        if rng.usize(..3) == 0 {
            files.push((".gitignore", patterns(rng)));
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
        fs::write(home.join(list), patterns(rng)).unwrap();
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
    fs::write(root.join(".git/info/exclude"), patterns(rng)).unwrap();
    let repo = Repo::discover(root).unwrap();
    UserGit::read(&repo, Arc::new(environment), Default::default()).unwrap()
}

#[test]
fn a_capture_keeps_exactly_what_git_status_shows_the_user_and_the_agent() {
    let seeds = std::env::var("GATEWORK_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let bench = Bench::new();
    let objects = &bench.objects;
    let everything = PathSet::of(&["**"]);
    let rules = Rules {
        owns: vec![&everything],
        protected: Vec::new(),
        hidden: &[],
        outputs: &PathSet::default(),
        all_outputs: &[],
    };
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let top = tempfile::tempdir().unwrap();
        let [home, checkout, workspace] =
            ["home", "checkout", "workspace"].map(|name| top.path().join(name));
        scatter(&mut rng, &[&checkout], "tracked");
        let commit = "git init -q; git add -Af; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a; git rev-parse HEAD";
        let commit = sh(&checkout, commit).parse().unwrap();
        let input = objects
            .import(&Repo::discover(&checkout).unwrap(), commit, commit)
            .unwrap()
            .tree;
        let user = random_user(&mut rng, &home, &checkout);

        // The second attempt starts from the work of the first.
        let mut start = input;
        for attempt in ["first", "second"] {
            let contents = WorkspaceTrees {
                base: input,
                head: input,
                files: start,
            };
            let populated = objects.write_workspace(&workspace, contents, None).unwrap();
            user.share_ignores(&workspace).unwrap();
            sh(&checkout, "git clean -qfdx");
            objects.write_folder(start, &checkout, None).unwrap();
            scatter(&mut rng, &[&checkout, &workspace], attempt);
            if rng.usize(..4) == 0 {
                let link = "ln -sf ../d/.gitignore lib/.gitignore";
                for root in [&checkout, &workspace]
                    .into_iter()
                    .filter(|_| attempt == "second")
                {
                    sh(root, link);
                }
            }

            let terms = CaptureRules {
                base: input,
                start: Change {
                    from: input,
                    to: start,
                },
                rules: &rules,
                drop_strays: false,
                secrets: &Default::default(),
                user: &user,
            };
            let given = Workspace {
                root: &workspace,
                given: start,
                populated: populated.as_ref(),
            };
            start = objects.capture(given, &terms).unwrap().output;
            let kept = bench
                .changed(input, start)
                .into_iter()
                .map(|change| change[1..].to_string());
            let shown = status(&user, &checkout);
            assert_eq!(
                BTreeSet::from_iter(kept),
                shown,
                "seed {seed}, {attempt} attempt"
            );
            assert_eq!(
                status(&user, &workspace),
                shown,
                "seed {seed}, {attempt} attempt"
            );
            fs::remove_dir_all(&workspace).unwrap();
        }
    }
}
