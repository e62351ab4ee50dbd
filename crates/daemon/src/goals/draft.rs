//! Puts a goal's latest work on its branch, verified or not, so that a person can go on with it.

use std::sync::Arc;

use gatework_core::engine::{Event, SealOrder};
use gatework_core::environment::Environment;
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, Base, GoalRecord, GoalState, NodeName, Oid, Step};
use gatework_git::{BranchMove, Objects, Repo, UserGit};
use tokio_util::sync::CancellationToken;

use super::GoalGuard;
use crate::RequestError;
use crate::project::{find_attempt, latest_work};
use crate::store::Nodes;

impl GoalGuard<'_> {
    /// The branch of an accepted or stale goal has its work already, and stays as it is.
    pub async fn publish_draft(
        &self,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        let project = &self.goals.project;
        self.update_staleness().await?;
        let (goal, nodes) = project.snapshot(&self.id).await?;
        check_can_be_edited(&goal)?;
        let repo = project.repo();
        let branch = goal.branch();
        if goal.status.state.has_commit()
            && let Some(tip) = goal.known_branch_tip()
        {
            let restoring = move |objects: &Objects| restore_branch(objects, &repo, &goal, tip);
            return Ok(project.with_objects(restoring).await?);
        }

        let plan = project.plan_of(&goal).await?;
        let attempts = project.db.attempts(&self.id, None).await?;
        let steps = draft_steps(&goal, &plan, &nodes, &attempts);
        let environment = self.goals.environments.or_own(environment);
        let publishing = project.with_objects(move |objects| {
            let identities =
                UserGit::read(&repo, environment, CancellationToken::new())?.identities();
            let order = SealOrder {
                base: base_of_draft(objects, goal.base, &steps)?,
                steps,
                adopted: goal.adopted.clone(),
            };
            let commit = objects.seal(&order, &identities, &plan)?.commit;
            objects.export(&repo, order.base.commit, commit)?;
            let wanted = BranchMove {
                branch: &branch,
                to: commit,
                known_tip: goal.branch_tip,
                yields_to_person: false,
            };
            repo.publish(objects, &wanted)?;
            Ok(commit)
        });
        let commit = publishing.await?;
        self.send_event(Event::DraftPublished(commit)).await
    }
}

/// The branch may have been deleted, and a fresh clone with a copied state never had it.
fn restore_branch(
    objects: &Objects,
    repo: &Repo,
    goal: &GoalRecord,
    tip: Oid,
) -> anyhow::Result<()> {
    let branch = goal.branch();
    if repo.has_branch(&branch)? {
        return Ok(());
    }
    if repo.tip(&tip.to_string())?.is_none() {
        let base = match (&goal.verified, &goal.adopted) {
            (Some(verified), _) if verified.commit == tip => verified.base,
            (_, Some(adopted)) if adopted.tip.commit == tip => adopted.fork,
            _ => goal.base,
        };
        objects.export(repo, base.commit, tip)?;
    }
    let wanted = BranchMove {
        branch: &branch,
        to: tip,
        known_tip: None,
        yields_to_person: true,
    };
    repo.publish(objects, &wanted)?;
    Ok(())
}

fn check_can_be_edited(goal: &GoalRecord) -> Result<(), RequestError> {
    let id = &goal.id;
    let reason = match (&goal.origin.verifies, goal.status.state) {
        (Some(work), _) => format!(
            "{id} only judged {}; edit that, and verify it again",
            work.name
        ),
        (None, GoalState::Landed) => format!("{id} has landed, so its work is in its base"),
        (None, GoalState::Running) => format!(
            "{id} is running; `gatework wait {id}` waits for it, and `gatework cancel {id}` stops it"
        ),
        _ => return Ok(()),
    };
    Err(RequestError::Refused(reason))
}

fn draft_steps(
    goal: &GoalRecord,
    plan: &Plan,
    nodes: &Nodes,
    attempts: &[(NodeName, Arc<Attempt>)],
) -> Vec<(Step, Arc<Attempt>)> {
    let artifacts = plan.nodes.iter().filter_map(|node| {
        let work = latest_work(&node.name, nodes.get(&node.name)?, attempts)?;
        Some((&node.name, work))
    });
    let fixes = goal.fixes.iter().filter_map(|fix| {
        let work = find_attempt(attempts, &fix.node, fix.attempt)?;
        Some((&fix.node, work))
    });
    let as_step = |(node, attempt): (&NodeName, &Arc<Attempt>)| {
        // With its evidence, work that only waits for approval makes the commit that it will keep.
        let passed = nodes
            .get(node)
            .and_then(|record| record.acceptance.as_ref());
        let passed = passed.filter(|work| work.attempt == attempt.number());
        let step = Step {
            node: node.clone(),
            attempt: attempt.number(),
            fix: attempt.call.repair.is_some(),
            landed: false,
            change: attempt.change(),
            evidence: passed
                .map(|work| work.verdict.id.clone())
                .unwrap_or_default(),
        };
        (step, attempt.clone())
    };
    artifacts.chain(fixes).map(as_step).collect()
}

/// Work that conflicts with the base of the last run goes on the base that it was made for.
fn base_of_draft(
    objects: &Objects,
    last_base: Base,
    steps: &[(Step, Arc<Attempt>)],
) -> anyhow::Result<Base> {
    let changes: Vec<_> = steps.iter().map(|(step, _)| step.change).collect();
    let fits = |base: Base| {
        let merged = objects.merge(base.tree, &changes, &|_| true)?;
        anyhow::Ok(merged.conflicts.is_empty())
    };
    if fits(last_base)? {
        return Ok(last_base);
    }
    for (_, attempt) in steps {
        let commit = attempt.call.base;
        let tree = objects.tree_of(commit)?;
        if fits(Base { commit, tree })? {
            return Ok(Base { commit, tree });
        }
    }
    Ok(last_base)
}
