//! Asks git what it can see in the repositories of workspaces and views.

use std::path::PathBuf;

use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::Scope;
use gatework_core::record::Base;
use tempfile::TempDir;

use super::{BaseHistory, ViewBase};
use crate::test_support::sh;
use crate::{ObjectStore, Objects, Repo, WorkspaceTrees};

const COMMIT: &str = r#"git config user.name a; git config user.email a@localhost
    commit() { git add -A; git commit -q --allow-empty -m "$1"; }"#;
const ALL_OBJECTS: &str = "git cat-file --batch --batch-all-objects | tr -d '\\000'";

/// A repository that a script has made, with the commit that it left checked out as the base.
struct Fixture {
    folder: TempDir,
    objects: Objects,
    base: Base,
}

impl Fixture {
    fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("git init -qb main user; cd user; {COMMIT}\n{script}");
        let root = PathBuf::from(sh(folder.path(), &format!("{script}\npwd")).trim());
        let repo = Repo::discover(&root).unwrap();
        let store = ObjectStore::of_repository(&folder.path().join("store"), &repo).unwrap();
        let objects = store.objects();
        let (commit, _) = repo.resolve("HEAD").unwrap().unwrap();
        let base = objects.import(&repo, commit, commit).unwrap();
        Self {
            folder,
            objects,
            base,
        }
    }

    fn in_workspace(&self, hidden: &[PathSet], script: &str) -> String {
        let scope = Scope {
            drop: hidden.iter().collect(),
            ..Scope::default()
        };
        let files = self.objects.filter(self.base.tree, &scope).unwrap();
        let trees = WorkspaceTrees {
            base: files,
            head: files,
            files,
        };
        let history = BaseHistory {
            commit: self.base.commit,
            hidden,
        };
        let root = tempfile::tempdir_in(&self.folder).unwrap();
        self.objects
            .write_workspace(root.path(), trees, Some(history), None)
            .unwrap();
        run_in_sound_repository(root.path(), script)
    }

    /// The view has only the base's folder `app`.
    fn in_view(&self, script: &str) -> String {
        let app = PathSet::of(&["app"]);
        let scope = Scope {
            keep: Some(vec![&app]),
            ..Scope::default()
        };
        let files = self.objects.filter(self.base.tree, &scope).unwrap();
        let base = ViewBase {
            commit: self.base.commit,
            files,
        };
        let root = tempfile::tempdir_in(&self.folder).unwrap();
        self.objects.write_folder(files, root.path(), None).unwrap();
        let git_dir = self.objects.view_repository(base, files, true).unwrap();
        std::fs::rename(git_dir.keep(), root.path().join(".git")).unwrap();
        run_in_sound_repository(root.path(), script)
    }
}

fn run_in_sound_repository(root: &std::path::Path, script: &str) -> String {
    sh(
        root,
        r#"git fsck --strict; git diff --exit-code; test -z "$(git status --porcelain)""#,
    );
    sh(root, script)
}

#[test]
fn an_agent_has_the_real_history_of_its_base() {
    let fixture = Fixture::new(
        "echo 1 > a; commit first; git tag -am v1 v1; git checkout -qb side; echo 2 > b; commit second
        git checkout -q main; echo 3 >> a; commit third; git merge -q --no-edit side",
    );
    let look = "git log --format='%H %s'; git blame -s a; git describe";
    let of_user = sh(&fixture.folder.path().join("user"), look);
    assert_eq!(fixture.in_workspace(&[], look), of_user);
}

#[test]
fn an_agent_has_no_other_branch_and_no_later_commit() {
    let fixture = Fixture::new(
        "echo past > a; commit first; echo answer > a; commit later; git tag answer
        git checkout -qb side HEAD~; echo answer > b; commit aside; git checkout -q main~",
    );
    let seen = fixture.in_workspace(&[], &format!("{ALL_OBJECTS}; git show-ref"));
    assert!(seen.contains("past") && !seen.contains("answer"), "{seen}");
}

#[test]
fn a_shallow_clone_gives_what_history_it_has() {
    let fixture = Fixture::new(
        "for n in 1 2 3; do echo $n > a; commit $n; done
        git clone -q --depth 2 file://$PWD ../shallow; cd ../shallow",
    );
    assert_eq!(fixture.in_workspace(&[], "git log --format=%s"), "3\n2\n");
}

#[test]
fn no_version_of_a_hidden_file_is_in_the_history_under_any_name() {
    let fixture = Fixture::new(
        "mkdir holdout; echo secret-0 > holdout/a; echo secret-1 > moved; echo s > copied
        printf 'stays visible\\n  secret line\\n' > split; echo old > code; commit first; git tag v1
        git mv moved holdout/b; echo secret-2 | tee holdout/a >> holdout/b; cp copied holdout/c
        printf 'stays visible\\nsecret line\\n' > holdout/d; commit second
        echo stays visible > split; echo other > copied; echo new >> code; commit third",
    );
    let hidden = [PathSet::of(&["holdout"])];
    let seen = fixture.in_workspace(&hidden, ALL_OBJECTS);
    for trace in ["secret", "holdout", "\ns\n"] {
        assert!(!seen.contains(trace), "{trace}: {seen}");
    }
    let look = "git log --format=%s; git log --format=%s -- code; git describe --tags --abbrev=0";
    assert_eq!(
        fixture.in_workspace(&hidden, look),
        "third\nsecond\nfirst\nthird\nfirst\nv1\n"
    );
}

#[test]
fn a_view_is_described_as_its_base_is() {
    let start = "mkdir app; touch app/a; commit 1; git tag -am v1 v1; commit 2; git tag light";
    let look =
        "git describe --tags --long --dirty | cut -d- -f1,2,4; git describe --abbrev=0; git tag";
    for more in [
        "",
        "commit 3; commit 4",
        "git tag -am v2 v2",
        "commit 3; git tag later; git checkout -q HEAD~",
    ] {
        let fixture = Fixture::new(&format!("{start}; {more}"));
        let of_user = sh(
            &fixture.folder.path().join("user"),
            &format!("{look} --merged"),
        );
        assert_eq!(fixture.in_view(look), of_user, "{more}");
    }
}

#[test]
fn a_view_has_no_file_beyond_itself() {
    for count in [1, 100] {
        let fixture = Fixture::new(&format!(
            "mkdir app; echo outside | tee other app/gone > /dev/null; commit outside; git tag v1
            rm app/gone; for n in $(seq {count}); do echo inside $n > app/$n; done; commit 2"
        ));
        let seen = fixture.in_view(ALL_OBJECTS);
        assert!(
            seen.contains("inside") && !seen.contains("outside"),
            "{seen}"
        );
        assert_eq!(
            fixture.in_view("git ls-files | wc -l").trim(),
            count.to_string()
        );
    }
}

#[test]
fn a_view_gets_no_file_of_an_earlier_view_that_shared_most_of_its_files() {
    let fixture =
        Fixture::new("for at in $(seq 45); do echo file-$at > f$at; done; commit 'Add files'");
    let objects = &fixture.objects;
    let base = ViewBase {
        commit: fixture.base.commit,
        files: objects.empty_tree(),
    };
    let files_without = |patterns: &[&str]| {
        let left_out = PathSet::of(patterns);
        let scope = Scope {
            drop: vec![&left_out],
            ..Scope::default()
        };
        let view = objects.filter(fixture.base.tree, &scope).unwrap();
        let git_dir = objects.view_repository(base, view, true).unwrap();
        let all = sh(git_dir.path(), &format!("export GIT_DIR=.; {ALL_OBJECTS}"));
        all.matches("\nfile-").count()
    };
    assert_eq!(files_without(&["f1", "f2"]), 43);
    assert_eq!(files_without(&["f1"]), 44);
    assert_eq!(files_without(&["f3", "f4", "f5"]), 42);
}
