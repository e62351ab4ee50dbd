//! Gives the rules of the proof their files from the object store, and runs their trials in sandboxes.
//! All of it blocks.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::record::{Change, Oid, View};
use gatework_git::{Mode, Objects, TreeEntry};
use gatework_proof::rules::{Edit, Side, Trees, Trial, TrialRun, Workbench};
use gatework_sandbox::gate::{TrialOrder, TrialSandboxes};
use tokio::runtime::Handle;

pub struct GitTrees<'a> {
    objects: &'a Objects,
    input: Files,
    work: Files,
    changed_paths: Vec<String>,
}

/// The files of one view. A path is any bytes, and the rules know it as text.
struct Files {
    view: View,
    paths: Vec<String>,
    entries: HashMap<String, (Vec<u8>, TreeEntry)>,
}

pub struct SandboxWorkbench<'a> {
    pub trees: &'a GitTrees<'a>,
    pub sandboxes: TrialSandboxes<'a>,
    pub runtime: &'a Handle,
}

impl<'a> GitTrees<'a> {
    pub fn new(objects: &'a Objects, input: View, work: View) -> Result<Self> {
        let changed = objects.diff(Change {
            from: input.widest(),
            to: work.widest(),
        })?;
        Ok(Self {
            objects,
            input: Files::list(objects, input)?,
            work: Files::list(objects, work)?,
            changed_paths: changed
                .iter()
                .map(|file| file.path.to_str_lossy().into())
                .collect(),
        })
    }

    fn of(&self, side: Side) -> &Files {
        match side {
            Side::Input => &self.input,
            Side::Work => &self.work,
        }
    }

    /// A hidden file is edited only in the tree of the hidden checks.
    fn edited(&self, side: Side, edits: &BTreeMap<String, Edit>) -> Result<View> {
        let view = self.of(side).view;
        let mut changes = Vec::new();
        for (path, edit) in edits {
            let known = self.work.entries.get(path).or(self.input.entries.get(path));
            let Some((raw_path, present)) = known else {
                continue;
            };
            let entry = match edit {
                Edit::TakeFrom(other) => self.of(*other).entries.get(path).map(|(_, entry)| *entry),
                Edit::Write(text) => Some(TreeEntry {
                    id: self.objects.write_blob(text)?,
                    ..*present
                }),
            };
            let is_in =
                |tree| Ok::<_, anyhow::Error>(self.objects.lookup(tree, raw_path)?.is_some());
            let is_visible =
                view.full.is_none() || is_in(self.input.view.open)? || is_in(self.work.view.open)?;
            changes.push((raw_path, entry, is_visible));
        }
        // A file may take the place of a folder, so the removals come first.
        changes.sort_by_key(|(_, entry, _)| entry.is_some());
        let apply = |tree: Oid, with_hidden: bool| {
            let mut editor = self.objects.edit(tree);
            for (path, entry, _) in changes
                .iter()
                .filter(|(_, _, is_visible)| *is_visible || with_hidden)
            {
                editor.set(path, *entry)?;
            }
            editor.write()
        };
        Ok(View {
            open: apply(view.open, false)?,
            full: view.full.map(|full| apply(full, true)).transpose()?,
            ..view
        })
    }
}

impl Trees for GitTrees<'_> {
    fn paths(&self, side: Side) -> &[String] {
        &self.of(side).paths
    }

    fn changed_paths(&self) -> &[String] {
        &self.changed_paths
    }

    fn read(&self, side: Side, path: &str) -> Result<Option<Vec<u8>>> {
        match self.of(side).entries.get(path) {
            Some((_, entry)) if matches!(entry.mode, Mode::Blob | Mode::BlobExecutable) => {
                Ok(Some(self.objects.read(entry.id)?))
            }
            _ => Ok(None),
        }
    }
}

impl Files {
    fn list(objects: &Objects, view: View) -> Result<Self> {
        let mut entries = HashMap::new();
        objects.walk(view.widest(), &mut |path, entry| {
            if entry.mode != Mode::Tree {
                entries.insert(path.to_str_lossy().to_string(), (path.to_vec(), entry));
            }
            Ok(())
        })?;
        let mut paths: Vec<String> = entries.keys().cloned().collect();
        paths.sort_unstable();
        Ok(Self {
            view,
            paths,
            entries,
        })
    }
}

impl Workbench for SandboxWorkbench<'_> {
    fn run(&mut self, trial: &Trial) -> Result<TrialRun> {
        let order = TrialOrder {
            title: &trial.title,
            view: self.trees.edited(trial.side, &trial.edits)?,
            tests: &trial.tests,
            selects_tests: !trial.is_whole,
            needs_new_sandbox: trial.is_whole || trial.side == Side::Input,
            timeout: trial.timeout,
        };
        let run = self.runtime.block_on(self.sandboxes.run(&order));
        if trial.side == Side::Input {
            // That sandbox has the input's dependencies, which may not be those of the work.
            self.runtime.block_on(self.sandboxes.remove());
        }
        run
    }
}
