//! Answers the engine's questions about trees, from gatework's object store. All of it blocks.

use std::sync::Arc;

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::engine::{Answer, ChangeFacts, Fitted, TreeQuestion};
use gatework_core::pipeline::Contract;
use gatework_core::plan::advice::{is_test, steers_tests};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Change, Fault, Oid, SkippedContracts, View};
use gatework_git::{Objects, PathChange, patch_id, show_path};
use gatework_proof::rules::{Role, role_of};
use gatework_sandbox::gate::checks_with_tests;

const MAX_FLAGS: usize = 50;

/// `base` is the tree that the goal builds on.
pub fn answer(objects: &Objects, plan: &Plan, base: Oid, question: TreeQuestion) -> Result<Answer> {
    let view_of = |subject, tree| {
        view(
            objects,
            plan,
            subject,
            Change {
                from: base,
                to: tree,
            },
        )
    };
    match question {
        TreeQuestion::Compose { onto, changes } => {
            let merged = objects.merge(onto, &changes, &|_| true)?;
            if merged.conflicts.is_empty() {
                return Ok(Answer::Composed(Ok(merged.tree)));
            }
            let paths = merged.conflicting_paths();
            Ok(Answer::Composed(Err(Fault::Collision { paths })))
        }
        TreeQuestion::Fit {
            node,
            input,
            artifact,
            outside_work,
            repair,
            landed,
        } => {
            let rules = plan.rules(node, repair);
            let fitted = objects.fit(input, artifact, outside_work, &rules, landed)?;
            let output = match fitted {
                Ok(output) => output,
                Err(fault) => return Ok(Answer::Fitted(Err(fault))),
            };
            let subject = if landed {
                plan.finished(node)
            } else {
                Subject::Node(node)
            };
            let view = view_of(subject, output)?;
            Ok(Answer::Fitted(Ok(Fitted { output, view })))
        }
        TreeQuestion::View { subject, tree } => Ok(Answer::View(view_of(subject, tree)?)),
        TreeQuestion::Views { tree } => {
            let views = plan
                .assembled()
                .into_iter()
                .map(|subject| view_of(subject, tree));
            Ok(Answer::Views(views.collect::<Result<_>>()?))
        }
        TreeQuestion::RunsTests { subject, view } => {
            let checks = checks_with_tests(objects, plan.contract(subject), view);
            Ok(Answer::RunsTests(!checks.is_empty()))
        }
        TreeQuestion::ApprovalPaths {
            changes,
            protected_from,
        } => {
            let needs_approval = |path: &[u8]| plan.needs_approval_of(path, protected_from);
            let paths = changed_paths(objects, &changes, needs_approval)?;
            Ok(Answer::Paths(paths))
        }
        TreeQuestion::Describe { subject, change } => {
            let files = objects.diff(change)?;
            Ok(Answer::Described(Arc::new(ChangeFacts {
                patch: patch_id(&files),
                stat: objects.diff_stat(&files)?,
                flags: flags(&files),
                edited_tests: edited_tests(&files, plan.contract(subject)),
            })))
        }
        TreeQuestion::UncoveredCode { subject, changes } => {
            let is_uncovered_code = |path: &[u8]| {
                matches!(role_of(&path.to_str_lossy()), Role::Code | Role::Test)
                    && !plan.contract(subject).is_covered(path)
            };
            Ok(Answer::Paths(changed_paths(
                objects,
                &changes,
                is_uncovered_code,
            )?))
        }
    }
}

/// Returns the files that a subject's gate gets. `work` leads from the goal's base to the tree to check.
pub fn view(objects: &Objects, plan: &Plan, subject: Subject, work: Change) -> Result<View> {
    let (open, full) = plan.view_scopes(subject);
    let contract = plan.contract(subject);
    let mut skipped = SkippedContracts::default();
    if contract.covers.len() > 1 {
        let changed: Vec<_> = objects
            .diff(work)?
            .into_iter()
            .map(|file| file.path)
            .collect();
        skipped =
            contract.skipped_for(&changed, |path| role_of(&path.to_str_lossy()) == Role::Docs);
    }
    Ok(View {
        open: objects.checked_out(work.to, &open)?,
        full: full
            .map(|full| objects.checked_out(work.to, &full))
            .transpose()?,
        removed: if contract.sandbox.warm.is_some() {
            objects.removed_by(work)?
        } else {
            None
        },
        skipped,
    })
}

/// Returns the changes to the paths that are shown, one after the other, as a unified diff.
pub fn patch(
    objects: &Objects,
    changes: &[Change],
    is_shown: impl Fn(&[u8]) -> bool,
) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for change in changes {
        let mut files = objects.diff(*change)?;
        files.retain(|file| is_shown(&file.path));
        text.extend(objects.patch(&files, usize::MAX)?);
    }
    Ok(text)
}

/// Lists what a reviewer should look at in some files. Each line completes "this change …".
pub fn flags(files: &[PathChange]) -> Vec<String> {
    let flag = |file: &PathChange| {
        let path = show_path(&file.path);
        if steers_tests(&path) {
            Some(format!("touches {path}, which can steer its own tests"))
        } else if file.new.is_none() && is_test(&path) {
            Some(format!("deletes the test file {path}"))
        } else {
            None
        }
    };
    files.iter().filter_map(flag).take(MAX_FLAGS).collect()
}

/// A script that a check runs counts as a test, wherever it is.
pub fn edited_tests(files: &[PathChange], contract: &Contract) -> Vec<String> {
    let edited = files
        .iter()
        .filter(|file| file.old.is_some() && file.new.is_some());
    let paths = edited.map(|file| show_path(&file.path));
    paths
        .filter(|path| role_of(path) == Role::Test || contract.runs_script(path))
        .take(MAX_FLAGS)
        .collect()
}

fn changed_paths(
    objects: &Objects,
    changes: &[Change],
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Result<Vec<String>> {
    let paths = objects.changed_paths(changes.iter().copied())?;
    let wanted = paths.iter().filter(|path| is_wanted(path));
    Ok(wanted.map(|path| show_path(path)).collect())
}
