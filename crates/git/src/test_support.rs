//! A fixture for tests, in this crate and in others.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{
    CaptureRules, ObjectStore, Objects, PathChange, UserGit, Workspace, WorkspaceTrees, capture,
    remove_folder, show_path,
};
use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::{Rules, Scope};
use gatework_core::record::{Change, Oid};

/// An object store, and trees made by running shell scripts.
pub struct Bench {
    pub folder: TempDir,
    pub store: ObjectStore,
    pub objects: Objects,
}

pub fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

impl Default for Bench {
    fn default() -> Self {
        Self::new()
    }
}

impl Bench {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store =
            ObjectStore::open(&folder.path().join("a:b.git"), gix::hash::Kind::Sha1).unwrap();
        Self {
            objects: store.objects(),
            store,
            folder,
        }
    }

    pub fn tree(&self, script: &str) -> Oid {
        self.after(self.objects.empty_tree(), script)
    }

    pub fn after(&self, input: Oid, script: &str) -> Oid {
        let captured = self.capture(input, script, &["**"], &[], false);
        assert_eq!(captured.fault, None);
        captured.output
    }

    pub fn capture(
        &self,
        input: Oid,
        script: &str,
        owns: &[&str],
        hidden: &[&str],
        drop_strays: bool,
    ) -> capture::Captured {
        let (workspace, hidden) = (
            tempfile::tempdir_in(&self.folder).unwrap().keep(),
            [PathSet::of(hidden)],
        );
        let given = self
            .objects
            .filter(
                input,
                &Scope {
                    drop: vec![&hidden[0]],
                    ..Scope::default()
                },
            )
            .unwrap();
        let populated = self
            .objects
            .write_workspace(
                &workspace,
                WorkspaceTrees {
                    base: given,
                    head: given,
                    files: given,
                },
                None,
            )
            .unwrap();
        sh(&workspace, script);
        let owns = PathSet::of(owns);
        let rules = Rules {
            owns: vec![&owns],
            protected: Vec::new(),
            hidden: &hidden,
            outputs: &PathSet::default(),
            all_outputs: &[],
        };
        let captured = self
            .objects
            .capture(
                Workspace {
                    root: &workspace,
                    given,
                    populated: populated.as_ref(),
                },
                &CaptureRules {
                    base: self.objects.empty_tree(),
                    start: Change {
                        from: input,
                        to: input,
                    },
                    rules: &rules,
                    drop_strays,
                    secrets: &Default::default(),
                    user: &UserGit::default(),
                },
            )
            .unwrap();
        remove_folder(&workspace).unwrap();
        captured
    }

    pub fn changed(&self, from: Oid, to: Oid) -> Vec<String> {
        let sign = |file: &PathChange| file.old.map_or('+', |_| file.new.map_or('-', |_| '~'));
        self.objects
            .diff(Change { from, to })
            .unwrap()
            .iter()
            .map(|file| format!("{}{}", sign(file), show_path(&file.path)))
            .collect()
    }

    pub fn text(&self, tree: Oid, path: &str) -> String {
        let entry = self.objects.lookup(tree, path.as_bytes()).unwrap().unwrap();
        String::from_utf8(self.objects.read(entry.id).unwrap()).unwrap()
    }
}
