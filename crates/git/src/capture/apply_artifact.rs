//! Applies a recorded artifact to a node's input as it is now, and holds it to the rules again.

use std::collections::BTreeSet;

use anyhow::Result;
use gatework_core::plan::Rules;
use gatework_core::record::{Breach, Change, Fault, Oid, Violation};

use crate::filter::MAX_FAULT_PATHS;
use crate::{Objects, PathChange, TreeEntry, show_path};

impl Objects {
    /// Merges an artifact onto an input tree. Returns a fault if it conflicts there or breaks a rule.
    /// The rules don't apply to the paths that `outside_work` changes.
    pub fn fit(
        &self,
        input: Oid,
        artifact: Change,
        outside_work: Option<Change>,
        rules: &Rules,
        only_outputs: bool,
    ) -> Result<Result<Oid, Fault>> {
        let mut output = artifact.to;
        if artifact.from != input || only_outputs {
            let keep = |path: &[u8]| !only_outputs || rules.outputs.matches(path);
            let merged = self.merge(input, &[artifact], &keep)?;
            if !merged.conflicts.is_empty() {
                let paths = merged.conflicting_paths();
                return Ok(Err(Fault::Conflict { paths }));
            }
            output = merged.tree;
        }
        let changes = self.diff(Change {
            from: input,
            to: output,
        })?;

        let paths: Vec<String> = self
            .with_other_filter(&changes, artifact.from, input)?
            .iter()
            .filter(|path| !rules.outputs.matches(path))
            .take(MAX_FAULT_PATHS)
            .map(|path| show_path(path))
            .collect();
        if !paths.is_empty() {
            return Ok(Err(Fault::Refiltered { paths }));
        }
        let exempt = self.changed_paths(outside_work)?;
        match Fault::ownership(self.violations(&changes, output, rules, &exempt)?) {
            Some(fault) => Ok(Err(fault)),
            None => Ok(Ok(output)),
        }
    }

    pub fn changed_paths(
        &self,
        changes: impl IntoIterator<Item = Change>,
    ) -> Result<BTreeSet<Vec<u8>>> {
        let mut paths = BTreeSet::new();
        for change in changes {
            paths.extend(self.diff(change)?.into_iter().map(|file| file.path));
        }
        Ok(paths)
    }

    fn violations(
        &self,
        changes: &[PathChange],
        output: Oid,
        rules: &Rules,
        exempt: &BTreeSet<Vec<u8>>,
    ) -> Result<Vec<Violation>> {
        let mut violations = Vec::new();
        for change in changes.iter().filter(|file| !exempt.contains(&file.path)) {
            let is_symlink = change.new.is_some_and(TreeEntry::is_symlink);
            let breach = if let Some(breach) = rules.breach(&change.path) {
                breach
            } else if is_symlink
                && self.link_escapes(output, &change.path)?
                && !self.is_moved_link(change, changes)?
            {
                Breach::Symlink
            } else {
                continue;
            };
            let path = show_path(&change.path);
            violations.push(Violation { path, breach });
        }
        Ok(violations)
    }
}
