//! Builds the part of a report that is about the assembly.

use std::collections::BTreeSet;

use anyhow::Result;
use gatework_core::plan::Plan;
use gatework_core::record::{Fault, Oid};
use gatework_core::text::clean;
use gatework_git::{Mode, ObjectStore, show_path};

use super::{MAX_PATHS, Sources};
use crate::blocking::blocking;
use crate::report::{AssemblyReport, GateReport, OwnerReport};
use crate::wire::from_records;

impl Sources<'_> {
    /// Returns None unless the assembly failed, or passed a contract of its own.
    pub(super) async fn assembly_report(&self) -> Result<Option<AssemblyReport>> {
        if let Some(fault) = &self.goal.fault {
            return Ok(Some(self.failed_assembly(fault).await?));
        }
        let Some(verified) = self.goal.verified_result() else {
            return Ok(None);
        };
        let Some(verdict) = &verified.verdict else {
            return Ok(None);
        };
        Ok(Some(AssemblyReport {
            failure: None,
            gate: self.gate_report(Some(&verdict.id)).await?,
            reviews: from_records(verified.opinions.clone()),
            owners: Vec::new(),
        }))
    }

    async fn failed_assembly(&self, fault: &Fault) -> Result<AssemblyReport> {
        let gate = self.gate_report(fault.evidence()).await?;
        let owners = match &gate {
            Some(gate) if !gate.passed => self.owners_in_failure(gate).await?,
            _ => Vec::new(),
        };
        Ok(AssemblyReport {
            failure: Some(fault.to_string()),
            gate,
            reviews: from_records(fault.opinions().to_vec()),
            owners,
        })
    }

    async fn owners_in_failure(&self, gate: &GateReport) -> Result<Vec<OwnerReport>> {
        let Some(failed_check) = gate.checks.last() else {
            return Ok(Vec::new());
        };
        let view = gate.view.parse()?;
        let store = self.store.clone();
        let plan = self.plan.clone();
        let output = failed_check.output.clone();
        blocking(move || owners_of_named_files(&store, &plan, view, &output)).await
    }
}

/// Finds the files of the view that a check's output names, and the nodes that own them.
fn owners_of_named_files(
    store: &ObjectStore,
    plan: &Plan,
    view: Oid,
    output: &str,
) -> Result<Vec<OwnerReport>> {
    let output = clean(output);
    let words = possible_paths(&output);
    let mut owners = Vec::new();
    store.objects().walk(view, &mut |raw_path, entry| {
        if entry.mode == Mode::Tree || owners.len() >= MAX_PATHS {
            return Ok(());
        }
        let path = show_path(raw_path);
        if is_named(&path, &words, &output) {
            let nodes = plan.nodes.iter().filter(|node| node.owns.matches(raw_path));
            let nodes = nodes.map(|node| node.name.to_string()).collect();
            owners.push(OwnerReport { path, nodes });
        }
        Ok(())
    })?;
    owners.retain(|owner| !owner.nodes.is_empty());
    owners.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(owners)
}

/// Splits output into words, and takes off each the sandbox's folder and a leading `./`.
fn possible_paths(output: &str) -> BTreeSet<&str> {
    let is_separator = |c: char| c.is_whitespace() || "\"'`:,;()[]<>=".contains(c);
    let mut paths = BTreeSet::new();
    for word in output.split(is_separator) {
        let word = word.trim_end_matches('.');
        let in_view = word.rsplit_once("/view/").map_or(word, |(_, rest)| rest);
        paths.insert(in_view.trim_start_matches("./"));
    }
    paths
}

/// Output may name a file by its whole path, or by its path from some folder.
fn is_named(path: &str, words: &BTreeSet<&str>, output: &str) -> bool {
    // A bare name such as `test` could be any word, so it needs a dot or a slash to count.
    let mut endings = path
        .match_indices('/')
        .map(|(slash, _)| &path[slash + 1..])
        .filter(|ending| ending.contains(['.', '/']));
    words.contains(path)
        || endings.any(|ending| words.contains(ending))
        || (path.contains(' ') && output.contains(path))
}
