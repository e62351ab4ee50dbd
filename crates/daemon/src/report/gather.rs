//! Builds a report from the records.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use bstr::ByteSlice;
use indexmap::IndexSet;

use super::{
    AssemblyReport, AttemptReport, Consumed, GateReport, NodeReport, NodeSummary, OwnerReport,
    Redundancy, Report, Summary,
};
use crate::store::Db;
use gatework_core::plan::advice::{is_test, steers_tests};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{
    Attempt, BoardAction, Change, Charge, Extent, Fault, GoalRecord, NodeName, NodeRecord, Oid,
    Role, Usage, Verdict,
};
use gatework_git::{Mode, ObjectStore, PathChange, show_path};

/// For the diffs of all nodes together, and the least that each gets.
const PATCH_BYTES: usize = 1 << 20;
const LEAST_PATCH_BYTES: usize = 2 << 10;
const MAX_PATHS: usize = 50;
/// How many of a node's attempts are shown with their failure and their difference from the one before.
const DETAILED_ATTEMPTS: usize = 10;

pub struct Sources<'a> {
    pub db: &'a Db,
    pub store: ObjectStore,
    pub plan: &'a Arc<Plan>,
    pub goal: &'a GoalRecord,
    pub nodes: &'a BTreeMap<NodeName, NodeRecord>,
}

type Attempts = [(NodeName, Arc<Attempt>)];

impl Sources<'_> {
    pub async fn report(&self, only: Option<&NodeName>) -> Result<Report> {
        let attempts = self.db.attempts(&self.goal.id, only).await?;
        let log = self.db.contributions(&self.goal.id).await?;
        let redundancy = only.map_or_else(
            || Redundancy::new(self.plan, &attempts, &log),
            |_| Redundancy::default(),
        );
        let mut exchanges = HashMap::<&str, Vec<_>>::new();
        for entry in &log {
            let node = match &entry.act {
                BoardAction::Question { .. } => entry.by.as_ref().map(|by| &by.node),
                BoardAction::Answer { node, .. } => Some(node),
                _ => None,
            };
            node.into_iter()
                .for_each(|node| exchanges.entry(node).or_default().push(entry.clone()));
        }
        let attempts = HashMap::<_, _>::from_iter(
            attempts
                .chunk_by(|a, b| a.0 == b.0)
                .map(|own| (&own[0].0, own)),
        );
        let verdicts = self.db.verdicts(&self.goal.id).await?;
        let verdicts = HashMap::from_iter(
            verdicts
                .iter()
                .filter_map(|verdict| Some((verdict.offered.clone()?, verdict))),
        );
        let charges = self.db.charges(&self.goal.id).await?;
        let goal = Summary::new(self.goal, self.nodes, &charges, false);
        let mut spent = HashMap::<_, Vec<_>>::new();
        for charge in charges.iter().filter(|charge| charge.node.is_some()) {
            spent.entry(charge.node.as_ref()).or_default().push(charge);
        }
        let wanted = self
            .plan
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| only.is_none_or(|only| *only == node.name));
        let limit = (PATCH_BYTES / wanted.clone().count().max(1)).max(LEAST_PATCH_BYTES);
        let mut nodes = Vec::new();
        for (index, node) in wanted {
            if let Some((record, summary)) = self
                .nodes
                .get(&node.name)
                .zip(goal.nodes.get(node.name.as_str()))
            {
                let charges = spent.get(&Some(&node.name)).map_or(&[][..], Vec::as_slice);
                let own = attempts.get(&node.name).copied().unwrap_or_default();
                let report = self
                    .node(index, (record, summary), (own, charges), &verdicts, limit)
                    .await?;
                nodes.push(NodeReport {
                    exchanges: exchanges.remove(node.name.as_str()).unwrap_or_default(),
                    ..report
                });
            }
        }
        let assembly = if only.is_none() {
            self.assembly().await?
        } else {
            None
        };
        Ok(Report {
            goal,
            objective: self.plan.objective.clone(),
            nodes,
            assembly,
            decisions: self.goal.binding_decisions.decisions.clone(),
            redundancy,
        })
    }

    async fn node(
        &self,
        index: usize,
        (record, summary): (&NodeRecord, &NodeSummary),
        (attempts, charges): (&Attempts, &[&Charge]),
        verdicts: &HashMap<(NodeName, u32), &Verdict>,
        limit: usize,
    ) -> Result<NodeReport> {
        let node = &self.plan.nodes[index];
        let accepted = record.acceptance.as_ref().filter(|_| has_passed(record));
        let evidence = match &record.fault {
            Some(fault) => fault.evidence(),
            None => accepted.map(|acceptance| acceptance.verdict.id.as_str()),
        };
        let mut history = Vec::new();
        for (at, (_, attempt)) in attempts.iter().enumerate() {
            // An artifact that repeats an earlier one shares its verdict.
            let mut same = attempts[..=at]
                .iter()
                .rev()
                .filter(|(_, other)| other.output == attempt.output);
            let verdict =
                same.find_map(|(name, other)| verdicts.get(&(name.clone(), other.number())));
            let is_last = record.head == Some(attempt.number()) && !has_passed(record);
            let at_gate = verdict.and_then(|verdict| verdict.fault.as_ref());
            let failure = at_gate
                .or(record.fault.as_ref().filter(|_| is_last))
                .map(ToString::to_string);
            let was_reviewed = charges
                .iter()
                .any(|charge| charge.role == Role::Review && charge.attempt == attempt.number());
            let is_passed_over = was_reviewed
                && attempt.call.repair.is_none()
                && record.head > Some(attempt.number())
                && !record.passed.contains(&attempt.number());
            let failure =
                failure.or(is_passed_over.then(|| "it was sent back after its review".into()));
            let mut report = attempt_report(attempt, failure, charges);
            report.passed = record.passed.contains(&attempt.number());
            if at + DETAILED_ATTEMPTS >= attempts.len() {
                let failed = at_gate
                    .filter(|_| attempt.fault.is_none())
                    .and_then(Fault::evidence)
                    .filter(|id| Some(*id) != evidence);
                // `gc` may have removed the evidence and the files of an attempt that was superseded.
                report.failed_check = self
                    .gate(failed)
                    .await
                    .ok()
                    .flatten()
                    .and_then(|mut gate| gate.checks.pop());
                if let Some((_, earlier)) = attempts[..at].last().filter(|_| attempt.plan.is_none())
                {
                    let (store, earlier, later) =
                        (self.store.clone(), earlier.clone(), attempt.clone());
                    report.delta = tokio::task::spawn_blocking(move || {
                        delta(&store, &earlier, &later, limit / 4).ok()
                    })
                    .await?;
                }
            }
            history.push(report);
        }
        let shown = attempts
            .iter()
            .map(|(_, attempt)| attempt)
            .find(|attempt| Some(attempt.number()) == record.head);
        let (store, changes) = (
            self.store.clone(),
            changes_of(self.goal, &node.name, self.nodes, attempts),
        );
        let described = tokio::task::spawn_blocking(move || {
            let objects = store.objects();
            let files = changes
                .iter()
                .map(|change| objects.diff(*change))
                .collect::<Result<Vec<_>>>()?
                .concat();
            anyhow::Ok((objects.patch(&files, limit)?, flags(&files)))
        });
        let (patch, flags) = described.await??;
        Ok(NodeReport {
            name: node.name.to_string(),
            summary: summary.clone(),
            task: node.task.clone(),
            owns: node.owns.patterns(),
            contract: node.contract.file.clone(),
            intent: node.contract.intent.clone(),
            upstream: self.plan.graph.before[index]
                .iter()
                .map(|earlier| self.plan.nodes[*earlier].name.to_string())
                .collect(),
            view: self
                .plan
                .view_scopes(Subject::Node(index))
                .0
                .keep
                .map(|sets| {
                    IndexSet::<_>::from_iter(sets.iter().flat_map(|set| set.patterns()))
                        .into_iter()
                        .collect()
                }),
            gate: self.gate(evidence).await?,
            reviews: match &record.fault {
                Some(fault) => fault.opinions().to_vec(),
                None => accepted
                    .map(|acceptance| acceptance.opinions.clone())
                    .unwrap_or_default(),
            },
            agent_output: record
                .fault
                .as_ref()
                .and_then(Fault::agent_output)
                .map(Into::into),
            handoff: shown.and_then(|attempt| attempt.handoff.clone()),
            decides: shown
                .map(|attempt| attempt.call_activity.decisions.clone())
                .unwrap_or_default(),
            history,
            approved: accepted
                .is_some_and(|acceptance| record.approved.contains(&acceptance.patch)),
            objection: record.objection.clone(),
            exchanges: Vec::new(),
            flags,
            patch: patch.to_str_lossy().into(),
        })
    }

    async fn gate(&self, id: Option<&str>) -> Result<Option<GateReport>> {
        let Some(id) = id else { return Ok(None) };
        let evidence = self.db.evidence(&self.goal.id, id).await?;
        let named = evidence
            .node
            .as_ref()
            .and_then(|name| self.plan.find(name))
            .map(Subject::Node);
        let subject = named
            .into_iter()
            .chain(self.plan.subjects())
            .find(|subject| self.plan.spec_hashes(*subject).contract == evidence.contract);
        let rest = subject.iter().flat_map(|subject| {
            self.plan
                .contract(*subject)
                .checks
                .iter()
                .filter(|check| evidence.checks.iter().all(|ran| ran.name != check.name))
        });
        Ok(Some(GateReport {
            evidence: id.into(),
            passed: evidence.verdict.fault.is_none(),
            before: evidence.extent == Extent::Before,
            view: evidence.view.widest().to_string(),
            sandbox: evidence.ran_in,
            not_run: rest.map(|check| check.name.clone()).collect(),
            checks: evidence.checks,
            earlier_failures: evidence
                .earlier
                .into_iter()
                .filter_map(|mut run| run.pop())
                .collect(),
        }))
    }

    async fn assembly(&self) -> Result<Option<AssemblyReport>> {
        let Some(fault) = &self.goal.fault else {
            let verified = self.goal.verified_result();
            let gate = self
                .gate(verified.and_then(|verified| Some(verified.verdict.as_ref()?.id.as_str())))
                .await?;
            return Ok(gate.map(|gate| AssemblyReport {
                failure: None,
                gate: Some(gate),
                reviews: verified
                    .map(|verified| verified.opinions.clone())
                    .unwrap_or_default(),
                owners: Vec::new(),
            }));
        };
        let gate = self.gate(fault.evidence()).await?;
        let owners = match gate
            .as_ref()
            .filter(|gate| !gate.passed)
            .and_then(|gate| Some((gate.view.parse::<Oid>().ok()?, gate.checks.last()?)))
        {
            Some((view, check)) => {
                let (store, plan, output) =
                    (self.store.clone(), self.plan.clone(), check.output.clone());
                tokio::task::spawn_blocking(move || owners_named(&store, &plan, view, &output))
                    .await??
            }
            None => Vec::new(),
        };
        Ok(Some(AssemblyReport {
            failure: Some(fault.to_string()),
            gate,
            reviews: fault.opinions().to_vec(),
            owners,
        }))
    }
}

/// Only the paths that either attempt changed count, since their inputs may differ in any other.
fn delta(store: &ObjectStore, earlier: &Attempt, later: &Attempt, limit: usize) -> Result<String> {
    let objects = store.objects();
    let mut files = objects.diff(later.change())?;
    if later.call.repair.is_none() || earlier.call.repair.is_some() {
        let own = BTreeSet::from_iter(
            files
                .into_iter()
                .chain(objects.diff(earlier.change())?)
                .map(|file| file.path),
        );
        files = objects.diff(Change {
            from: earlier.output,
            to: later.output,
        })?;
        files.retain(|file| own.contains(&file.path));
    }
    Ok(objects.patch(&files, limit)?.to_str_lossy().into())
}

fn flags(files: &[PathChange]) -> Vec<String> {
    let flags = files.iter().filter_map(|file| match show_path(&file.path) {
        path if steers_tests(&path) => {
            Some(format!("touches {path}, which can steer its own tests"))
        }
        path if file.new.is_none() && is_test(&path) => {
            Some(format!("deletes the test file {path}"))
        }
        _ => None,
    });
    flags.take(MAX_PATHS).collect()
}

fn has_passed(record: &NodeRecord) -> bool {
    record.is_paused_on_work()
        || record.delivered && record.head == record.acceptance.as_ref().map(|a| a.attempt)
}

/// A node's work as a person should see it: what passed its gate and its fixes, or else its last try.
/// That of a node which delegated is its children's.
pub fn changes_of(
    goal: &GoalRecord,
    name: &NodeName,
    nodes: &BTreeMap<NodeName, NodeRecord>,
    attempts: &Attempts,
) -> Vec<Change> {
    let Some(record) = nodes.get(name) else {
        return Vec::new();
    };
    let below = nodes
        .range(name..)
        .take_while(|(other, _)| other.as_str().starts_with(name.as_str()));
    let mut children = Vec::from_iter(below.filter(|(other, child)| {
        other.is_below(name)
            && child.parent.is_some()
            && child.position.is_some()
            && child.delivered
    }));
    children.sort_by_key(|(_, child)| child.position);
    let delegated = children
        .into_iter()
        .filter_map(|(_, child)| Some(child.acceptance.as_ref()?.change));
    let attempt = |number| {
        attempts
            .iter()
            .map(|(_, attempt)| attempt)
            .find(|attempt| attempt.number() == number)
    };
    match record.acceptance.as_ref().filter(|_| has_passed(record)) {
        Some(acceptance) => {
            let fixes = goal
                .fixes
                .iter()
                .filter(|fix| fix.node == *name)
                .filter_map(|fix| attempt(fix.attempt));
            delegated
                .chain([acceptance.change])
                .chain(fixes.map(|fix| fix.change()))
                .collect()
        }
        None => delegated
            .chain(
                record
                    .unfinished
                    .as_ref()
                    .or(record.head.and_then(attempt))
                    .map(|attempt| attempt.change()),
            )
            .collect(),
    }
}

fn attempt_report(
    attempt: &Attempt,
    failure: Option<String>,
    charges: &[&Charge],
) -> AttemptReport {
    let call = &attempt.call;
    let own = charges
        .iter()
        .copied()
        .filter(|charge| charge.role != Role::Review && charge.attempt == call.attempt);
    AttemptReport {
        number: call.attempt,
        agent: call.agent.clone(),
        repair: call.repair.is_some(),
        millis: attempt
            .ended
            .saturating_sub(attempt.started)
            .max(own.clone().sum::<Usage>().millis),
        usage: own.clone().sum(),
        isolation: own
            .clone()
            .next_back()
            .and_then(|charge| charge.isolation.clone()),
        diff: attempt.stat,
        failure: attempt.fault.as_ref().map(ToString::to_string).or(failure),
        passed: false,
        failed_check: None,
        delta: None,
        bad_handoff: attempt.bad_handoff.clone(),
        dropped: attempt.dropped.clone(),
        left_out: attempt.left_out.clone(),
        consumed: Consumed {
            base: call.base.to_string(),
            input: call.input.to_string(),
            view: call.view.widest().to_string(),
            task: call.spec_hashes.task.to_string(),
            contract: call.spec_hashes.contract.to_string(),
            sandbox: call.spec_hashes.sandbox.to_string(),
            board: gatework_core::board::versions(&attempt.call_activity.reads).collect(),
            memory: attempt.recall.hits.clone(),
        },
    }
}

/// Output names a file by its whole path, by its path in the sandbox, or from some folder.
fn owners_named(
    store: &ObjectStore,
    plan: &Plan,
    view: Oid,
    output: &str,
) -> Result<Vec<OwnerReport>> {
    let output = gatework_core::text::clean(output);
    let words = output.split(|c: char| c.is_whitespace() || "\"'`:,;()[]<>=".contains(c));
    let words = BTreeSet::from_iter(words.map(|word| {
        word.trim_end_matches('.')
            .rsplit("/view/")
            .next()
            .unwrap_or(word)
            .trim_start_matches("./")
    }));
    let mut owners = Vec::new();
    store.objects().walk(view, &mut |path, entry| {
        let path_text = show_path(path);
        let mut endings = path_text
            .match_indices('/')
            .map(|(at, _)| &path_text[at + 1..])
            .filter(|end| end.contains(['.', '/']));
        let is_named = words.contains(path_text.as_str())
            || endings.any(|ending| words.contains(ending))
            || path_text.contains(' ') && output.contains(&path_text);
        if entry.mode != Mode::Tree && is_named && owners.len() < MAX_PATHS {
            let nodes = plan
                .nodes
                .iter()
                .filter(|node| node.owns.matches(path))
                .map(|node| node.name.to_string());
            owners.push(OwnerReport {
                nodes: nodes.collect(),
                path: path_text,
            });
        }
        Ok(())
    })?;
    owners.retain(|owner| !owner.nodes.is_empty());
    owners.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(owners)
}
