//! Stands in for git's trees. A file holds one number, so two changes to a file always conflict.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use std::sync::Arc;

use gix_hash::ObjectId;

use super::proof::runs_tests;
use crate::engine::{Answer, ChangeFacts, Fitted, TreeQuestion};
use crate::plan::{Plan, Scope, Subject};
use crate::record::{Base, Change, Digest, Fault, Oid, View, Violation};

#[derive(Clone, Default)]
pub struct FakeTrees(HashMap<Oid, Arc<FakeFiles>>);

pub type FakeFiles = BTreeMap<String, u32>;

impl FakeTrees {
    pub fn put(&mut self, files: FakeFiles) -> Oid {
        let mut content = Vec::new();
        for (path, number) in &files {
            content.extend_from_slice(path.as_bytes());
            content.push(0);
            content.extend_from_slice(&number.to_le_bytes());
        }
        let id = object_id(content);
        self.0.entry(id).or_insert_with(|| Arc::new(files));
        id
    }

    pub fn get(&self, id: Oid) -> &FakeFiles {
        &self.0[&id]
    }

    /// `version` tells apart commits that have the same files.
    pub fn commit(&mut self, files: FakeFiles, version: u32) -> Base {
        let tree = self.put(files);
        Base {
            commit: object_id(format!("{tree} {version}")),
            tree,
        }
    }

    pub fn changed_paths(&self, change: Change) -> Vec<String> {
        let from = self.get(change.from);
        let to = self.get(change.to);
        let paths: BTreeSet<&String> = from.keys().chain(to.keys()).collect();
        paths
            .into_iter()
            .filter(|path| from.get(*path) != to.get(*path))
            .cloned()
            .collect()
    }

    /// Identifies a change, whatever tree it was made on.
    pub fn patch(&self, change: Change) -> Digest {
        let from = self.get(change.from);
        let to = self.get(change.to);
        let line = |path: &String| format!("{path} {:?} {:?}", from.get(path), to.get(path));
        Digest::of(self.changed_paths(change).iter().map(line))
    }

    /// The error names the paths that are in conflict.
    pub fn merge(&mut self, onto: Oid, changes: &[Change]) -> Result<Oid, Vec<String>> {
        let mut files = self.get(onto).clone();
        let mut conflicts = Vec::new();
        for change in changes {
            for path in self.changed_paths(*change) {
                let old = self.get(change.from).get(&path);
                let new = self.get(change.to).get(&path);
                let present = files.get(&path);
                if present != old && present != new {
                    conflicts.push(path);
                } else if let Some(value) = new {
                    files.insert(path, *value);
                } else {
                    files.remove(&path);
                }
            }
        }
        if !conflicts.is_empty() {
            return Err(conflicts);
        }
        Ok(self.put(files))
    }

    pub fn answer(&mut self, plan: &Plan, question: TreeQuestion) -> Answer {
        match question {
            TreeQuestion::Compose { onto, changes } => {
                let merged = self.merge(onto, &changes);
                Answer::Composed(merged.map_err(|paths| Fault::Collision { paths }))
            }
            TreeQuestion::Fit {
                node,
                input,
                landed: true,
                ..
            } => Answer::Fitted(Ok(Fitted {
                output: input,
                view: self.view(plan, plan.finished(node), input),
            })),
            TreeQuestion::Fit {
                node,
                input,
                artifact,
                outside_work,
                repair,
                landed: false,
            } => Answer::Fitted(self.fit(plan, node, input, artifact, outside_work, repair)),
            TreeQuestion::View { subject, tree } => Answer::View(self.view(plan, subject, tree)),
            TreeQuestion::Views { tree } => {
                let subjects = plan.assembled().into_iter();
                let views = subjects.map(|subject| self.view(plan, subject, tree));
                Answer::Views(views.collect())
            }
            TreeQuestion::RunsTests { subject, .. } => Answer::RunsTests(runs_tests(plan, subject)),
            TreeQuestion::ApprovalPaths {
                changes,
                protected_from,
            } => {
                let mut paths: Vec<String> = changes
                    .iter()
                    .flat_map(|change| self.changed_paths(*change))
                    .collect();
                paths.retain(|path| plan.needs_approval_of(path.as_bytes(), protected_from));
                Answer::Paths(paths)
            }
            TreeQuestion::Describe { change, .. } => Answer::Described(Arc::new(ChangeFacts {
                patch: self.patch(change),
                stat: Default::default(),
                flags: Vec::new(),
                edited_tests: Vec::new(),
            })),
            TreeQuestion::UncoveredCode { subject, changes } => {
                let mut paths: Vec<String> = changes
                    .iter()
                    .flat_map(|change| self.changed_paths(*change))
                    .collect();
                paths.retain(|path| !plan.contract(subject).is_covered(path.as_bytes()));
                Answer::Paths(paths)
            }
        }
    }

    pub fn view(&mut self, plan: &Plan, subject: Subject, tree: Oid) -> View {
        let (open, full) = plan.view_scopes(subject);
        View {
            skipped: Default::default(),
            open: self.cut(tree, &open),
            full: full.map(|scope| self.cut(tree, &scope)),
            removed: None,
        }
    }

    fn cut(&mut self, tree: Oid, scope: &Scope) -> Oid {
        let mut files = self.get(tree).clone();
        files.retain(|path, _| scope.matches(path.as_bytes()));
        self.put(files)
    }

    pub fn fit(
        &mut self,
        plan: &Plan,
        node: usize,
        input: Oid,
        artifact: Change,
        outside_work: Option<Change>,
        repair: bool,
    ) -> Result<Fitted, Fault> {
        let merged = self.merge(input, &[artifact]);
        let output = merged.map_err(|paths| Fault::Conflict { paths })?;
        let change = Change {
            from: input,
            to: output,
        };
        let rules = plan.rules(node, repair);
        let mut violations = Vec::new();
        let exempt = outside_work.map_or(Vec::new(), |work| self.changed_paths(work));
        for path in self.changed_paths(change) {
            if let Some(breach) = rules.breach(path.as_bytes())
                && !exempt.contains(&path)
            {
                violations.push(Violation { path, breach });
            }
        }
        if let Some(fault) = Fault::ownership(violations) {
            return Err(fault);
        }
        let view = self.view(plan, Subject::Node(node), output);
        Ok(Fitted { output, view })
    }
}

pub fn object_id(content: impl AsRef<[u8]>) -> Oid {
    const SHA1_BYTES: usize = 20;
    let digest = Digest::of([content]);
    Oid(ObjectId::from_bytes_or_panic(
        &digest.as_ref()[..SHA1_BYTES],
    ))
}
