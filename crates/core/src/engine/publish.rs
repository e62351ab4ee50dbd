//! Turns an assembly that has passed into commits, records its provenance, and moves the goal's branch.

use super::acceptance_rules::{assembly_key, has_landed};
use super::assembly::{Assembled, AssemblyPart};
use super::conclusion::count_gates;
use super::job_requests::JobKey;
use super::step::{GoalStep, Wait};
use super::{Question, SealOrder, Work};
use crate::record::{Base, Opinion, Provenance, Row, Step, Verdict, Verified};

impl GoalStep<'_> {
    /// `verdicts` are those on the assembled tree: each node's, and then the assembly's if it has a
    /// contract. Returns `Ok` once the branch has moved.
    pub fn publish(
        &mut self,
        assembled: &Assembled,
        verdicts: &[Verdict],
        opinions: Vec<Opinion>,
    ) -> Result<(), Wait> {
        let steps = self.provenance_steps(assembled, verdicts);
        let sealed = self.seal(assembled, &steps)?;
        let question = Question::Publish(sealed.commit);
        let key = JobKey::Question(question.clone());
        if self.await_job(&key)?.is_none() {
            // What was verified is stored before the branch moves.
            self.goal.record.verified = Some(self.verified(assembled, sealed, verdicts, opinions));
            let evidence = verdicts.iter().map(|verdict| verdict.id.clone()).collect();
            self.save(Row::Provenance(Provenance { steps, evidence }));
            self.ask(question)?;
        }
        self.goal.record.set_branch_tip(sealed.commit);
        let reused_gates = self.goal.count_reused_gates(self.all_verdicts(verdicts));
        self.goal.record.tally.reused_gates = reused_gates;
        Ok(())
    }

    /// An artifact rests on its node's own gate, and a fix on that node's gate in the assembly.
    fn provenance_steps(&self, assembled: &Assembled, verdicts: &[Verdict]) -> Vec<Step> {
        let goal = &*self.goal;
        let step = |part: &AssemblyPart, verdict: &Verdict| Step {
            node: goal.plan.nodes[part.node].name.clone(),
            attempt: part.attempt.number(),
            fix: part.attempt.call.repair.is_some(),
            landed: has_landed(&goal.nodes[part.node].record, part.attempt.number()),
            change: part.change,
            evidence: verdict.id.clone(),
        };
        let mut steps = Vec::new();
        for artifact in &assembled.artifacts {
            let verdict = match goal.delivered(artifact.node) {
                Some(acceptance) => &acceptance.verdict,
                None => &verdicts[artifact.node],
            };
            steps.push(step(artifact, verdict));
        }
        for fix in &assembled.fixes {
            steps.push(step(fix, &verdicts[fix.node]));
        }
        steps
    }

    /// Has one commit made for each step, and returns the last of them.
    fn seal(&mut self, assembled: &Assembled, steps: &[Step]) -> Result<Base, Wait> {
        let base = self.goal.record.base;
        let adopted = self.goal.record.adopted.clone();
        let work = || {
            let attempts = assembled.parts().map(|part| part.attempt.clone());
            let steps = steps.iter().cloned().zip(attempts).collect();
            Work::Seal(Box::new(SealOrder {
                base,
                steps,
                adopted,
            }))
        };
        Ok(self.answer_or_start(JobKey::Seal, work)?.into_sealed())
    }

    fn verified(
        &self,
        assembled: &Assembled,
        sealed: Base,
        verdicts: &[Verdict],
        opinions: Vec<Opinion>,
    ) -> Verified {
        let record = &self.goal.record;
        let attempts = assembled.artifacts.iter().map(|part| part.attempt.number());
        Verified {
            commit: sealed.commit,
            tree: sealed.tree,
            base: record.base,
            definition: record.definition,
            key: assembly_key(&self.goal.plan, record.base, attempts, record),
            verdict: verdicts.get(self.goal.nodes.len()).cloned(),
            opinions,
            gates: count_gates(self.all_verdicts(verdicts)),
            landed_copy: None,
            queue_landing: None,
        }
    }

    /// Lists the verdicts on the assembled tree, and then that of each node on its own input.
    fn all_verdicts<'v>(&'v self, assembled: &'v [Verdict]) -> impl Iterator<Item = &'v Verdict> {
        let goal = &*self.goal;
        let own = (0..goal.nodes.len())
            .filter_map(|index| goal.delivered(index))
            .map(|acceptance| &acceptance.verdict);
        assembled.iter().chain(own)
    }
}
