//! Makes trees from shell scripts, for the tests of this crate and of others.

use std::path::Path;
use std::process::Command;

use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::{Rules, Scope};
use gatework_core::record::{Change, Oid};
use tempfile::TempDir;

use crate::capture::Captured;
use crate::{
    CaptureRules, ObjectStore, Objects, UserGit, Workspace, WorkspaceTrees, remove_folder,
};

/// An object store in a temporary folder.
pub struct Bench {
    pub folder: TempDir,
    pub store: ObjectStore,
    pub objects: Objects,
}

/// The rules of the node that a script plays. By default it owns and sees everything.
pub(crate) struct ScriptRules<'a> {
    pub owns: &'a [&'a str],
    pub hidden: &'a [&'a str],
    pub drop_strays: bool,
}

impl Bench {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // The colon checks that the path is quoted wherever git reads a list of paths.
        let store_folder = folder.path().join("a:b.git");
        let store = ObjectStore::open(&store_folder, gix::hash::Kind::Sha1).unwrap();
        Self {
            objects: store.objects(),
            store,
            folder,
        }
    }

    /// Returns the files that the script writes into an empty folder.
    pub fn tree(&self, script: &str) -> Oid {
        self.after(self.objects.empty_tree(), script)
    }

    /// Returns the files of `input` after the script has run on them.
    pub(crate) fn after(&self, input: Oid, script: &str) -> Oid {
        let captured = self.capture(input, script, ScriptRules::default());
        assert_eq!(captured.fault, None);
        captured.output
    }

    /// Runs the script in a workspace, as an agent would, and captures the result.
    pub(crate) fn capture(&self, input: Oid, script: &str, node: ScriptRules) -> Captured {
        let objects = &self.objects;
        let owns = PathSet::of(node.owns);
        let hidden = [PathSet::of(node.hidden)];
        let visible = Scope {
            drop: vec![&hidden[0]],
            ..Scope::default()
        };
        let given = objects.workspace_files(input, &visible).unwrap();
        let trees = WorkspaceTrees {
            base: given,
            head: given,
            files: given,
        };
        let root = tempfile::tempdir_in(&self.folder).unwrap().keep();
        let populated = objects.write_workspace(&root, trees, None, None).unwrap();
        sh(&root, script);

        let workspace = Workspace {
            root: &root,
            given,
            populated: populated.as_ref(),
        };
        let rules = CaptureRules {
            base: objects.empty_tree(),
            start: Change {
                from: input,
                to: input,
            },
            rules: &Rules {
                owns: vec![&owns],
                protected: Vec::new(),
                hidden: &hidden,
                outputs: &PathSet::default(),
                all_outputs: &[],
                test_reports: Vec::new(),
            },
            drop_strays: node.drop_strays,
            secrets: &Default::default(),
            user: &UserGit::default(),
        };
        let captured = objects.capture(workspace, &rules).unwrap();
        remove_folder(&root).unwrap();
        captured
    }

    /// Lists the paths that differ, each after `+` if added, `-` if deleted or `~` if changed.
    #[cfg(test)]
    pub(crate) fn changed(&self, from: Oid, to: Oid) -> Vec<String> {
        let mut changed = Vec::new();
        for file in self.objects.diff(Change { from, to }).unwrap() {
            let sign = match (file.old, file.new) {
                (None, _) => '+',
                (_, None) => '-',
                _ => '~',
            };
            changed.push(format!("{sign}{}", crate::show_path(&file.path)));
        }
        changed
    }

    #[cfg(test)]
    pub(crate) fn text(&self, tree: Oid, path: &str) -> String {
        let entry = self.objects.lookup(tree, path.as_bytes()).unwrap().unwrap();
        String::from_utf8(self.objects.read(entry.id).unwrap()).unwrap()
    }
}

impl Default for Bench {
    fn default() -> Self {
        Self::new()
    }
}

impl Default for ScriptRules<'_> {
    fn default() -> Self {
        Self {
            owns: &["**"],
            hidden: &[],
            drop_strays: false,
        }
    }
}

/// Runs a script that must succeed, and returns what it printed.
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
