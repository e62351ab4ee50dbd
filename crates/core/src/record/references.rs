//! Finds what records refer to, so that `gc` keeps it.
//!
//! Each record is taken apart field by field, with no `..`. A field that is added later then fails
//! to compile here until somebody has said whether it refers to anything.

use std::collections::HashSet;

use super::{
    Acceptance, AdoptedBranch, Attempt, Base, Call, Change, Digest, Evidence, Extent, Fault,
    GoalRecord, MemoryUse, NodeRecord, Oid, Provenance, QueueLanding, SpecHashes, Step, Verdict,
    Verified, View,
};

/// Everything that some records of one goal refer to.
#[derive(Debug, Default)]
pub struct References {
    pub objects: HashSet<Oid>,
    /// These are the hashes of stored definitions, tasks, contracts and sandboxes.
    pub documents: HashSet<Digest>,
    /// These are the ids of evidence.
    pub evidence: HashSet<String>,
}

impl References {
    pub fn add_goal(&mut self, goal: &GoalRecord) {
        let GoalRecord {
            definition,
            last_valid_definition,
            base,
            fault,
            verified,
            adopted,
            queued,
            left_out,
            branch_tip: _,
            is_branch_behind: _,
            pull_request: _,
            approving_review: _,
            accepted: _,
            id: _,
            origin,
            toolchains: _,
            run: _,
            refresh: _,
            cancelling: _,
            status: _,
            pipeline_error: _,
            fixes: _,
            revision: _,
            landings: _,
            charges: _,
            binding_decisions: _,
            is_overruled: _,
            tally: _,
            notices: _,
            notified: _,
            started: _,
            ended: _,
        } = goal;
        self.documents.extend([definition, last_valid_definition]);
        self.objects
            .extend(origin.verifies.iter().map(|work| work.tree));
        self.add_base(base);
        self.add_fault(fault);
        if let Some(verified) = verified {
            self.add_verified(verified);
        }
        if let Some(branch) = adopted {
            self.add_adopted_branch(branch);
        }
        if let Some(landing) = queued.as_ref().and_then(|entry| entry.landing.as_ref()) {
            self.add_queue_landing(landing);
        }
        self.evidence
            .extend(left_out.as_ref().and_then(|left| left.evidence.clone()));
    }

    pub fn add_node(&mut self, node: &NodeRecord) {
        let NodeRecord {
            fault,
            call,
            unfinished,
            landed_in,
            acceptance,
            position: _,
            parent: _,
            agent: _,
            status: _,
            attempts: _,
            attempts_at_reset: _,
            attempts_at_last_pass: _,
            calls: _,
            answered: _,
            head: _,
            retired_up_to: _,
            landed: _,
            objection: _,
            objections: _,
            rejected_patch: _,
            delivered: _,
            pending: _,
            approved: _,
            plan: _,
            passed: _,
            calls_saved: _,
        } = node;
        self.add_fault(fault);
        if let Some(call) = call {
            self.add_call(call);
        }
        if let Some(attempt) = unfinished {
            self.add_attempt(attempt);
        }
        if let Some(change) = landed_in {
            self.add_change(change);
        }
        if let Some(acceptance) = acceptance {
            self.add_acceptance(acceptance);
        }
    }

    pub fn add_attempt(&mut self, attempt: &Attempt) {
        let Attempt {
            call,
            output,
            fault,
            memory_use,
            patch: _,
            stat: _,
            handoff: _,
            bad_handoff: _,
            dropped: _,
            left_out: _,
            flags: _,
            edited_tests: _,
            plan: _,
            call_activity: _,
            started: _,
            ended: _,
        } = attempt;
        self.add_call(call);
        self.objects.insert(*output);
        self.add_fault(fault);
        let MemoryUse { failure, hits: _ } = memory_use;
        if let Some((_, tree)) = failure {
            self.objects.insert(*tree);
        }
    }

    pub fn add_evidence(&mut self, evidence: &Evidence) {
        let Evidence {
            verdict,
            view,
            contract,
            sandbox,
            extent,
            node: _,
            ran_in: _,
            checks: _,
            earlier: _,
            started: _,
            ended: _,
        } = evidence;
        self.add_verdict(verdict);
        self.add_view(view);
        if let Extent::Proof { input, scope: _ } = extent {
            self.add_view(input);
        }
        self.documents.extend([contract, sandbox]);
    }

    pub fn add_provenance(&mut self, provenance: &Provenance) {
        let Provenance { steps, evidence } = provenance;
        self.evidence.extend(evidence.iter().cloned());
        for step in steps {
            let Step {
                change,
                evidence,
                node: _,
                attempt: _,
                fix: _,
                landed: _,
            } = step;
            self.add_change(change);
            self.evidence.insert(evidence.clone());
        }
    }

    fn add_adopted_branch(&mut self, branch: &AdoptedBranch) {
        let AdoptedBranch {
            fork,
            tip,
            commits,
            person: _,
            time: _,
            has_run: _,
            is_published: _,
        } = branch;
        self.add_base(fork);
        self.add_base(tip);
        self.objects.extend(commits);
    }

    fn add_queue_landing(&mut self, landing: &QueueLanding) {
        let QueueLanding {
            change,
            evidence,
            commit: _,
            tip: _,
        } = landing;
        self.add_change(change);
        self.evidence.extend(evidence.iter().cloned());
    }

    fn add_verified(&mut self, verified: &Verified) {
        let Verified {
            commit,
            tree,
            base,
            definition,
            verdict,
            key: _,
            opinions: _,
            gates: _,
            landed_copy: _,
            queue_landing,
        } = verified;
        if let Some(landing) = queue_landing {
            self.add_queue_landing(landing);
        }
        self.objects.extend([commit, tree]);
        self.add_base(base);
        self.documents.insert(*definition);
        if let Some(verdict) = verdict {
            self.add_verdict(verdict);
        }
    }

    fn add_acceptance(&mut self, acceptance: &Acceptance) {
        let Acceptance {
            artifact,
            outside_work,
            change,
            view,
            spec_hashes,
            verdict,
            attempt: _,
            patch: _,
            stat: _,
            opinions: _,
            reads: _,
            proof: _,
            risks: _,
            approval_paths: _,
        } = acceptance;
        self.add_change(artifact);
        if let Some(change) = outside_work {
            self.add_change(change);
        }
        self.add_change(change);
        self.add_view(view);
        self.add_spec_hashes(spec_hashes);
        self.add_verdict(verdict);
    }

    fn add_call(&mut self, call: &Call) {
        let Call {
            base,
            input,
            view,
            spec_hashes,
            outside_work,
            is_outside_work: _,
            serial: _,
            attempt: _,
            run: _,
            agent: _,
            repair: _,
            is_over_budget: _,
            runs_tests: _,
            is_for_proof: _,
        } = call;
        self.objects.extend([base, input]);
        if let Some(change) = outside_work {
            self.add_change(change);
        }
        self.add_view(view);
        self.add_spec_hashes(spec_hashes);
    }

    fn add_verdict(&mut self, verdict: &Verdict) {
        let Verdict {
            id,
            fault,
            key: _,
            run: _,
            artifact_of: _,
            image: _,
            toolchain: _,
            tests: _,
            flaky: _,
            kind: _,
            runs_tests: _,
            failing: _,
            proof: _,
        } = verdict;
        self.evidence.insert(id.clone());
        self.add_fault(fault);
    }

    fn add_fault(&mut self, fault: &Option<Fault>) {
        if let Some(id) = fault.as_ref().and_then(Fault::evidence) {
            self.evidence.insert(id.into());
        }
    }

    fn add_view(&mut self, view: &View) {
        let View {
            open,
            full,
            removed,
            skipped: _,
        } = view;
        self.objects.insert(*open);
        self.objects.extend(full.iter().chain(removed));
    }

    fn add_spec_hashes(&mut self, hashes: &SpecHashes) {
        let SpecHashes {
            task,
            contract,
            sandbox,
        } = hashes;
        self.documents.extend([task, contract, sandbox]);
    }

    fn add_change(&mut self, change: &Change) {
        let Change { from, to } = change;
        self.objects.extend([from, to]);
    }

    fn add_base(&mut self, base: &Base) {
        let Base { commit, tree } = base;
        self.objects.extend([commit, tree]);
    }
}
