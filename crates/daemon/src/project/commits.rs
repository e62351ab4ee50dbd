//! Finds out whether a person has committed on a goal's branch, and what that makes of each node's work.

use std::sync::Arc;

use anyhow::Result;
use gatework_core::engine::{Adoption, OutsideWork};
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, GoalRecord, GoalState, NodeName, NodeRecord, Oid};
use gatework_git::EarlierWork;

use super::{Project, trees};
use crate::blocking::blocking;
use crate::report::has_passed;
use crate::store::Nodes;

impl Project {
    /// Returns the tip of the goal's branch, if it is not where gatework last knew it to be.
    pub(crate) async fn moved_branch_tip(&self, goal: &GoalRecord) -> Result<Option<Oid>> {
        let Some(known) = goal.known_branch_tip() else {
            return Ok(None);
        };
        let is_idle = !matches!(goal.status.state, GoalState::Running | GoalState::Landed);
        // Adopting the branch would drop that work. The commits are carried over once it is published.
        let has_newer_work = goal.is_branch_behind && goal.status.state != GoalState::Rejected;
        if !is_idle || has_newer_work || goal.origin.verifies.is_some() {
            return Ok(None);
        }
        let repo = self.repo();
        let name = format!("refs/heads/{}", goal.branch());
        let tip = blocking(move || repo.tip(&name)).await?;
        Ok(tip.filter(|tip| *tip != known))
    }

    /// `base` is the commit that a run would build on now.
    pub(crate) async fn new_commits(
        &self,
        goal: &GoalRecord,
        base: Oid,
    ) -> Result<Option<Adoption>> {
        let Some(tip) = self.moved_branch_tip(goal).await? else {
            return Ok(None);
        };
        let Some((goal, nodes)) = self.db.snapshot(&goal.id).await? else {
            return Ok(None);
        };
        // The next run collects that work, and its attempt has its number already.
        if nodes.values().any(|node| node.call.is_some()) {
            return Ok(None);
        }
        let plan = self.plan_of(&goal).await?;
        let attempts = self.db.attempts(&goal.id, None).await?;
        let works = earlier_works(&goal, &plan, &nodes, &attempts);
        let mut bases = vec![goal.base.commit, base];
        bases.extend(goal.verified.iter().map(|verified| verified.base.commit));

        let repo = self.repo_at(&goal.origin);
        self.with_objects(move |objects| {
            if !repo.was_moved_by_person(objects, &goal.branch(), tip)? {
                return Ok(None);
            }
            let Some(mut branch) = objects.import_branch(&repo, tip, &bases)? else {
                return Ok(None);
            };
            branch.is_published = goal.open_pull_request().is_some();
            for tree in [branch.fork.tree, branch.tip.tree] {
                objects.import_content(&repo, tree, &|path| plan.is_in_any_view(path))?;
            }
            let ask = |question| trees::answer(objects, &plan, branch.fork.tree, question);
            let mut shares = Vec::new();
            for (node, change) in objects.divide(branch.change(), &plan, &works)? {
                let work = OutsideWork::describe(node, change, ask)?;
                shares.push((plan.nodes[node].name.clone(), work));
            }
            Ok(Some(Adoption {
                revision: goal.revision,
                branch,
                shares,
            }))
        })
        .await
    }
}

/// Returns the node's latest work on its own task, whether or not it has passed.
pub(crate) fn latest_work<'a>(
    name: &NodeName,
    record: &'a NodeRecord,
    attempts: &'a [(NodeName, Arc<Attempt>)],
) -> Option<&'a Arc<Attempt>> {
    let unfinished = record.unfinished.as_ref();
    let unfinished = unfinished.filter(|work| work.call.repair.is_none());
    let head = record.head.filter(|head| Some(*head) != record.landed);
    unfinished.or_else(|| find_attempt(attempts, name, head?))
}

pub(crate) fn find_attempt<'a>(
    attempts: &'a [(NodeName, Arc<Attempt>)],
    name: &NodeName,
    number: u32,
) -> Option<&'a Arc<Attempt>> {
    let mut newest_first = attempts.iter().rev();
    let found = newest_first.find(|(node, attempt)| node == name && attempt.number() == number);
    found.map(|(_, attempt)| attempt)
}

fn earlier_works(
    goal: &GoalRecord,
    plan: &Plan,
    nodes: &Nodes,
    attempts: &[(NodeName, Arc<Attempt>)],
) -> Vec<EarlierWork> {
    let work_of = |name: &NodeName| {
        let Some(record) = nodes.get(name) else {
            return EarlierWork::default();
        };
        let fixes = goal.fixes.iter().filter(|fix| fix.node == *name);
        let fixes = fixes.filter_map(|fix| find_attempt(attempts, name, fix.attempt));
        EarlierWork {
            artifact: latest_work(name, record, attempts).map(|attempt| attempt.change()),
            fixes: fixes.map(|attempt| attempt.change()).collect(),
            has_passed: has_passed(record),
        }
    };
    plan.nodes.iter().map(|node| work_of(&node.name)).collect()
}
