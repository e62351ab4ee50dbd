//! Adds to the memory what a goal has learnt: cures, handoffs, violations and collisions.

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::pipeline::Node;
use gatework_core::plan::Subject;
use gatework_core::record::{
    Attempt, Change, Digest, Fault, Handoff, MemoryUse, NodeName, Verdict,
};
use gatework_memory::{MemoryNote, NoteKind};

use super::GoalMemory;

const MAX_CURE_BYTES: usize = 6 << 10;
const MAX_NOTE_PATHS: usize = 50;

impl GoalMemory<'_> {
    /// Learns from an attempt that has just ended, before any gate. `node` is a place in the plan.
    pub async fn remember_attempt(&self, node: usize, attempt: &Attempt) {
        self.or_go_without(async {
            let Some(fault) = &attempt.fault else {
                return Ok(());
            };
            self.record_use(attempt, false).await?;
            self.keep_violation(node, attempt, fault).await
        })
        .await
    }

    /// Learns from a verdict on an attempt. None stands for a fix of the assembly that has been
    /// sealed. It is safe to repeat.
    pub async fn remember_gate(&self, node: usize, number: u32, verdict: Option<&Verdict>) {
        if !self.plan.remembers {
            return;
        }
        self.or_go_without(async {
            let spec = &self.plan.nodes[node];
            let attempts = self
                .service
                .project
                .db
                .attempts(self.goal, Some(&spec.name))
                .await?;
            let Some((_, attempt)) = attempts
                .iter()
                .find(|(_, attempt)| attempt.number() == number)
            else {
                return Ok(());
            };
            if attempt.memory_use == MemoryUse::default() && attempt.handoff.is_none() {
                return Ok(());
            }
            let Some(passed) =
                verdict.map_or(Some(true), |verdict| verdict.final_word_on(&attempt.call))
            else {
                return Ok(());
            };
            self.record_use(attempt, passed).await?;
            // What a person has had forgotten must not come back when the work is verified again.
            if !passed || self.has_passed_before(&spec.name, attempt).await? {
                return Ok(());
            }
            if let Some(handoff) = &attempt.handoff
                && !may_tell_of_hidden_check(spec, attempt)
            {
                self.keep_handoff(spec, attempt, handoff).await?;
            }
            self.keep_cure(node, attempt).await
        })
        .await
    }

    /// Keeps a note that the work of `culprit` broke a check of `subject` in the assembly.
    pub async fn remember_collision(&self, culprit: usize, subject: Subject, check: usize) {
        let check = &self.plan.contract(subject).checks[check];
        if check.hidden {
            return;
        }
        self.or_go_without(async {
            let paths = self.accepted_paths(culprit).await?;
            let other_paths = match subject.node() {
                Some(node) => self.accepted_paths(node).await?,
                None => Vec::new(),
            };
            let text = format!(
                "the work of {} broke the check `{:.200}` of {}, once all the nodes' work was put \
                 together",
                self.plan.nodes[culprit].name,
                check.name,
                self.plan
                    .name_of(subject)
                    .map_or("the assembly", NodeName::as_str),
            );
            self.keep_note(NoteKind::Collision, &text, paths, other_paths)
                .await
        })
        .await
    }

    async fn has_passed_before(&self, node: &NodeName, attempt: &Attempt) -> Result<bool> {
        let verdicts = self.service.project.db.verdicts(self.goal).await?;
        let offered = Some((node.clone(), attempt.number()));
        let mut own = verdicts
            .iter()
            .filter(|verdict| verdict.artifact_of == offered);
        Ok(own.any(|verdict| verdict.final_word_on(&attempt.call) == Some(true)))
    }

    async fn keep_violation(&self, node: usize, attempt: &Attempt, fault: &Fault) -> Result<()> {
        let Fault::Ownership { violations, .. } = fault else {
            return Ok(());
        };
        let hidden = self.plan.rules(node, false).hidden;
        let mut visible = violations.clone();
        visible.retain(|violation| {
            !hidden
                .iter()
                .any(|set| set.matches(violation.path.as_bytes()))
        });
        let paths = visible
            .iter()
            .map(|violation| violation.path.clone())
            .collect();
        let Some(fault) = Fault::ownership(visible) else {
            return Ok(());
        };
        let node = &self.plan.nodes[node];
        let text = format!(
            "{}, which owned {}, {fault}",
            node.name,
            node.owns.patterns().join(", ")
        );
        let other_paths = self.paths_of(attempt.change()).await?;
        self.keep_note(NoteKind::Violation, &text, paths, other_paths)
            .await
    }

    async fn keep_handoff(&self, node: &Node, attempt: &Attempt, handoff: &Handoff) -> Result<()> {
        let mut text = format!("{} handed over: {}", node.name, handoff.summary);
        for (title, items) in handoff.lists() {
            if matches!(title, "Interfaces" | "Risks") {
                text += &format!("\n{title}: {}", items.join("; "));
            }
        }
        let paths = self.paths_of(attempt.change()).await?;
        self.keep_note(NoteKind::Handoff, &text, paths, Vec::new())
            .await
    }

    /// Keeps the failure that an attempt was to cure, with the change that cured it.
    async fn keep_cure(&self, node: usize, attempt: &Attempt) -> Result<()> {
        let Some((problem, failing_tree)) = &attempt.memory_use.failure else {
            return Ok(());
        };
        let cure = Change {
            from: *failing_tree,
            to: attempt.output,
        };
        if cure.is_empty() {
            return Ok(());
        }
        let Some(memory) = self.open_or_create().await? else {
            return Ok(());
        };
        let diff = self
            .service
            .project
            .with_objects(move |objects| objects.patch(&objects.diff(cure)?, MAX_CURE_BYTES));
        let mut solution = match &attempt.handoff {
            Some(handoff) => format!("{:.2000}\n\n", handoff.summary),
            None => String::new(),
        };
        solution += &diff.await?.to_str_lossy();

        let secrets = self.service.environments.secrets(self.goal, self.plan);
        let author = self.author(node, &attempt.call.agent);
        let memory = self.with_model(memory).await?;
        memory
            .add(
                &author,
                secrets.mask(problem),
                Some(secrets.mask(&solution)),
                true,
            )
            .await?;
        Ok(())
    }

    /// Records whether the entries in an attempt's brief led to work that passed.
    async fn record_use(&self, attempt: &Attempt, passed: bool) -> Result<()> {
        if !attempt.memory_use.hits.is_empty()
            && let Some(memory) = self.open_if_it_exists().await?
        {
            let key = Digest::of([
                self.repository(),
                self.goal.to_string(),
                attempt.started.to_string(),
                attempt.output.to_string(),
            ]);
            memory
                .record_use(&attempt.memory_use.hits, &key.short(), passed)
                .await?;
        }
        Ok(())
    }

    /// A note is found by its paths, so one that has none is not kept.
    async fn keep_note(
        &self,
        kind: NoteKind,
        text: &str,
        paths: Vec<String>,
        other_paths: Vec<String>,
    ) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let Some(memory) = self.open_or_create().await? else {
            return Ok(());
        };
        let masked = self
            .service
            .environments
            .secrets(self.goal, self.plan)
            .mask(text);
        let note = MemoryNote {
            id: String::new(),
            kind,
            goal: self.goal.to_string(),
            text: format!("{masked:.1000}"),
            paths,
            other_paths,
        };
        memory.note(&self.repository(), note).await
    }

    async fn accepted_paths(&self, node: usize) -> Result<Vec<String>> {
        let (_, records) = self.service.project.snapshot(self.goal).await?;
        let record = records.get(&self.plan.nodes[node].name);
        match record.and_then(|record| record.acceptance.as_ref()) {
            Some(acceptance) => self.paths_of(acceptance.change).await,
            None => Ok(Vec::new()),
        }
    }

    async fn paths_of(&self, change: Change) -> Result<Vec<String>> {
        let files = self
            .service
            .project
            .with_objects(move |objects| objects.diff(change))
            .await?;
        let listed = files.iter().take(MAX_NOTE_PATHS);
        Ok(listed.map(|file| file.path.to_str_lossy().into()).collect())
    }
}

/// After a hidden check has failed, the agent's words may be about that check.
fn may_tell_of_hidden_check(node: &Node, attempt: &Attempt) -> bool {
    let has_hidden_check = node.contract.checks.iter().any(|check| check.hidden);
    attempt.number() > 1 && (has_hidden_check || attempt.call.repair.is_some())
}
