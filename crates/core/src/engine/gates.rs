//! Gets a verdict on a view: from the goal's records if one still holds, and otherwise from a gate.
//! It also keeps to the limits on how many gates run at once.

use std::collections::BTreeSet;

use super::acceptance_rules::changed_tools;
use super::job_requests::JobKey;
use super::queues::Actor;
use super::step::{GoalStep, Wait};
use super::{GateOrder, HeldLocks, Work};
use crate::pipeline::EngineChoice;
use crate::plan::Subject;
use crate::record::{Digest, Extent, NodeState, Status, Toolchain, Verdict, View};

/// A goal may run this many gates at once in a cluster, however low its `concurrency` is.
const MIN_CLUSTER_GATES: usize = 4;

/// Says where a gate runs. Each site has its own limit on gates at once.
#[derive(Clone, Copy)]
pub(super) enum GateSite {
    Local,
    Cluster,
}

impl GoalStep<'_> {
    /// `attempt` is given only where a node's artifact is put to that node's own gate.
    pub fn verdict(
        &mut self,
        subject: Subject,
        view: View,
        extent: Extent,
        attempt: Option<u32>,
    ) -> Result<Verdict, Wait> {
        let key = self.goal.plan.gate_key(subject, view, extent);
        if let Some(verdict) = self.goal.verdicts.get(&key)
            && self.still_holds(subject, verdict)
        {
            return Ok(verdict.clone());
        }
        self.mark_actor_as_verifying();
        self.await_job(&JobKey::Gate(key))?;
        let locks = self.admit_gate(subject, key)?;
        let order = GateOrder {
            subject,
            view,
            extent,
            key,
            run: self.goal.record.run,
            attempt,
            assembled: self.actor == Actor::Assembly,
            toolchain: self.toolchain_of(subject),
        };
        self.start_job(JobKey::Gate(key), Work::Gate(order.into()), locks);
        Err(Wait::Job)
    }

    /// A pass holds for as long as its key and its toolchain do. A failure holds for one run only:
    /// what isn't hashed, such as the network, may have been fixed, and a gate costs less than an agent.
    fn still_holds(&self, subject: Subject, verdict: &Verdict) -> bool {
        let record = &self.goal.record;
        if verdict.run == record.run {
            return true;
        }
        verdict.fault.is_none()
            && changed_tools(&self.goal.plan, &record.toolchains, subject, verdict).is_empty()
    }

    pub fn mark_actor_as_verifying(&mut self) {
        if let Actor::Node(index) = self.actor {
            self.goal
                .set_status(index, Status::plain(NodeState::Verifying));
        }
    }

    fn toolchain_of(&self, subject: Subject) -> Toolchain {
        let sandbox = self.goal.plan.spec_hashes(subject).sandbox;
        let toolchain = self.goal.record.toolchains.get(&sandbox);
        toolchain.cloned().unwrap_or_default()
    }

    /// Takes room for a gate, and the locks of the node whose contract it checks.
    fn admit_gate(&mut self, subject: Subject, key: Digest) -> Result<HeldLocks, Wait> {
        let site = self.site_of(subject);
        if !self.has_room_for_gate(site) {
            let actor = self.actor;
            self.gate_queue(site).insert(actor);
            return Err(Wait::Queue);
        }
        let locks = match subject.node() {
            Some(index) => self.take_locks(index)?,
            None => HeldLocks::default(),
        };
        match site {
            GateSite::Cluster => self.goal.gates_on_cluster.push(key),
            GateSite::Local => self.shared.free_gates -= 1,
        }
        Ok(locks)
    }

    pub fn free_room_of_gate(&mut self, key: &Digest) {
        let on_cluster = &mut self.goal.gates_on_cluster;
        if let Some(position) = on_cluster.iter().position(|other| other == key) {
            on_cluster.swap_remove(position);
        } else {
            self.shared.free_gates += 1;
        }
    }

    /// The site follows the contract that is checked, since each contract of an assembly may have its
    /// own engine.
    fn site_of(&self, subject: Subject) -> GateSite {
        let is_on_cluster = match self.goal.plan.contract(subject).sandbox.engine {
            EngineChoice::Kubernetes => true,
            EngineChoice::Auto => self.shared.goals_on_cluster.contains(&self.goal.record.id),
            _ => false,
        };
        if is_on_cluster {
            GateSite::Cluster
        } else {
            GateSite::Local
        }
    }

    /// A gate in a cluster needs none of this machine's cores, so the goal's `concurrency` limits those.
    pub fn has_room_for_gate(&self, site: GateSite) -> bool {
        match site {
            GateSite::Cluster => {
                let limit = self.goal.plan.concurrency.max(MIN_CLUSTER_GATES);
                self.goal.gates_on_cluster.len() < limit
            }
            GateSite::Local => self.shared.free_gates > 0,
        }
    }

    pub fn gate_queue(&mut self, site: GateSite) -> &mut BTreeSet<Actor> {
        match site {
            GateSite::Cluster => &mut self.goal.queues.cluster_gate,
            GateSite::Local => &mut self.goal.queues.local_gate,
        }
    }
}
