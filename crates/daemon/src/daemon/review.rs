//! One call of a reviewer, on a throwaway copy of the view.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use tokio_util::sync::CancellationToken;

use super::collect::fault_of;
use super::seat::ProcessSpec;
use super::{Daemon, blocking};
use gatework_core::engine::{Event, JobOutcome, ReviewOrder};
use gatework_core::plan::Plan;
use gatework_core::record::{Change, Digest, GoalId, Oid, Opinion};
use gatework_core::text::last_words;
use gatework_git::Objects;
use gatework_git::WorkspaceTrees;
use gatework_sandbox::agent::{
    CallFolder, ExchangeFile, ProcessEnding, Purpose, ReviewBrief, instructs_agents,
};

impl Daemon {
    pub(super) async fn review(
        &self,
        goal: &GoalId,
        plan: Arc<Plan>,
        order: ReviewOrder,
        stop: &CancellationToken,
    ) -> Result<JobOutcome> {
        let folder =
            CallFolder::for_review(&self.instance.calls(), goal, order.call_budget.charge.id);
        let outcome = self.run_reviewer(goal, plan, order, &folder, stop).await;
        // A verdict that can't be stored now stays in its folder, for the next daemon.
        if let Some((key, opinion)) = opinion_in(&folder)
            && self
                .tell(goal, Event::Reviewed(key, opinion))
                .await
                .is_err()
        {
            return outcome;
        }
        tokio::task::spawn_blocking(move || folder.remove()).await?;
        outcome
    }

    async fn run_reviewer(
        &self,
        goal: &GoalId,
        plan: Arc<Plan>,
        order: ReviewOrder,
        folder: &CallFolder,
        stop: &CancellationToken,
    ) -> Result<JobOutcome> {
        let review = &plan.contract(order.subject).reviews[order.review];
        let purpose = Purpose::Review {
            key: order.key,
            name: review.name.clone(),
        };
        let booking = ProcessSpec {
            token: None,
            goal,
            plan: &plan,
            subject: order.subject,
            agent: &review.agent,
            call_budget: order.call_budget.clone(),
            timeout: review.timeout,
            folder: folder.clone(),
            papers: vec![ExchangeFile::Diff, ExchangeFile::Verdict],
        };
        let seat = self.seat(booking, stop).await?;
        let base = self
            .db
            .goal(goal)
            .await?
            .context("the goal is gone")?
            .base
            .tree;
        let (store, its_plan, its_folder, directions) = (
            self.project.store(),
            plan.clone(),
            folder.clone(),
            seat.directions(),
        );
        let prepared = blocking(move || {
            prepare(
                &store.objects(),
                &its_plan,
                &order,
                base,
                &its_folder,
                &directions,
            )
        });
        prepared.await.context("can't make the reviewer's copy")?;

        seat.log().title(&format!(
            "review `{}`: agent `{}`",
            review.name, review.agent.name
        ));
        let exit = seat.converse(purpose).await?;
        if let Some((_, opinion)) = opinion_in(folder) {
            seat.log().title(&format!(
                "review `{}` {}",
                review.name,
                if opinion.pass { "passed" } else { "failed" }
            ));
            seat.log().copy(&String::from_iter(
                opinion
                    .findings
                    .iter()
                    .map(|finding| format!("- {finding}\n")),
            ));
            return Ok(JobOutcome::Opinion(opinion));
        }
        if !exit.ending.is_own() {
            return Ok(seat
                .trouble(&exit)
                .map_or(JobOutcome::Interrupted, JobOutcome::Trouble));
        }
        // That is no pass, but no fault of the work's either.
        let (unwritten, words) = (
            exit.verdict.clone().and_then(Result::err),
            last_words(&exit.output),
        );
        let fault = folder.order().and_then(|order| fault_of(exit, &order));
        let why = fault
            .map(|fault| format!("{fault} ({words})"))
            .or(unwritten)
            .unwrap_or_default();
        bail!("review `{}` has no verdict: {why}", review.name)
    }
}

/// A pass counts only from a reviewer that ended well. A failure counts however it ended.
pub fn opinion_in(folder: &CallFolder) -> Option<(Digest, Opinion)> {
    let (Purpose::Review { key, name }, exit) = (folder.order()?.purpose, folder.exit()?) else {
        return None;
    };
    let said = exit
        .verdict?
        .ok()
        .filter(|said| !said.pass || exit.ending == ProcessEnding::Code(0))?;
    let (reviewer, millis) = (exit.charge.agent, exit.charge.usage.millis);
    Some((
        key,
        Opinion {
            name,
            reviewer,
            pass: said.pass,
            findings: said.findings,
            millis,
        },
    ))
}

fn prepare(
    objects: &Objects,
    plan: &Plan,
    order: &ReviewOrder,
    base: Oid,
    folder: &CallFolder,
    directions: &str,
) -> Result<()> {
    let patches = order
        .changes
        .iter()
        .map(|change| objects.patch(&objects.diff(*change)?, usize::MAX));
    let diff = patches.collect::<Result<Vec<_>>>()?.concat();
    let rubric = &plan.contract(order.subject).reviews[order.review].rubric;
    let brief = ReviewBrief {
        plan,
        subject: order.subject,
        rubric,
        diff: &diff.to_str_lossy(),
    };
    folder.create(&format!("{brief}{directions}"))?;
    std::fs::write(folder.paper(ExchangeFile::Diff), diff)?;

    // No agent may instruct its own reviewer.
    let mut undone = objects.diff(Change {
        from: order.view,
        to: objects.filter(base, &plan.base_scope())?,
    })?;
    undone.retain(|file| instructs_agents(&file.path));
    undone.sort_by_key(|file| file.new.is_some());
    let mut files = objects.edit(order.view);
    undone
        .iter()
        .try_for_each(|file| files.set(&file.path, file.new).map(drop))?;
    let files = files.write()?;
    objects
        .write_workspace(
            &folder.workspace(),
            WorkspaceTrees {
                base: files,
                head: files,
                files,
            },
            None,
        )
        .map(drop)
}
