//! One call of a reviewer, on a throwaway copy of the view.

use anyhow::{Context, Result, anyhow};
use bstr::ByteSlice;
use gatework_core::engine::{Event, JobOutcome, ReviewOrder};
use gatework_core::plan::Plan;
use gatework_core::record::{Change, Digest, Oid, Opinion};
use gatework_core::text::last_words;
use gatework_git::{Objects, WorkspaceTrees};
use gatework_sandbox::agent::{
    CallFolder, ExchangeFile, ProcessEnding, ProcessExit, Purpose, ReviewBrief, instructs_agents,
};
use gatework_sandbox::log::Log;

use super::AgentRunner;
use super::capture::fault_of_exit;
use super::limits::AgentSlot;
use super::process::{AgentProcess, ProcessSpec};
use crate::project::trees;
use crate::scheduler::JobContext;

impl AgentRunner {
    pub async fn review(&self, job: JobContext<'_>, order: ReviewOrder) -> Result<JobOutcome> {
        let folder =
            CallFolder::for_review(&self.paths.calls, job.goal, order.call_budget.charge.id);
        let outcome = self.run_reviewer(job, order, &folder).await;
        if let Some((key, opinion)) = opinion_in(&folder) {
            let stored = self
                .scheduler
                .send_event(job.goal, Event::Reviewed(key, opinion))
                .await;
            // An opinion that can't be stored now stays in its folder, for the next daemon.
            if stored.is_err() {
                return outcome;
            }
        }
        tokio::task::spawn_blocking(move || folder.remove()).await?;
        outcome
    }

    async fn run_reviewer(
        &self,
        job: JobContext<'_>,
        order: ReviewOrder,
        folder: &CallFolder,
    ) -> Result<JobOutcome> {
        let review = &job.plan.contract(order.subject).reviews[order.review];
        let purpose = Purpose::Review {
            key: order.key,
            name: review.name.clone(),
        };
        let slot = AgentSlot::take(self, job, order.subject, &review.agent).await?;
        let user = self.user_git(job).await?;
        let spec = ProcessSpec {
            subject: order.subject,
            agent: &review.agent,
            slot: &slot,
            handover: None,
            user: &user,
            budget: order.call_budget.clone(),
            timeout: review.timeout,
            folder: folder.clone(),
            exchange_files: vec![ExchangeFile::Diff, ExchangeFile::Verdict],
            token: None,
        };
        let process = AgentProcess::new(self, job, spec).await?;
        let base = self
            .project
            .db
            .goal(job.goal)
            .await?
            .context("the goal is gone")?
            .base
            .tree;
        let copied = self.project.with_objects({
            let plan = job.plan.clone();
            let folder = folder.clone();
            let directions = process.directions();
            move |objects| {
                write_review_brief(objects, &plan, &order, &folder, &directions)?;
                write_copy_of_view(objects, &plan, order.view, base, &folder)
            }
        });
        copied.await.context("can't make the reviewer's copy")?;

        process.log().title(&format!(
            "review `{}`: agent `{}`",
            review.name, review.agent.name
        ));
        let exit = process.run_with_restarts(purpose).await?;
        if let Some((_, opinion)) = opinion_in(folder) {
            log_opinion(&opinion, &process.log());
            return Ok(JobOutcome::Opinion(opinion));
        }
        if !exit.ending.is_own() {
            return Ok(process
                .trouble(&exit)
                .map_or(JobOutcome::Interrupted, JobOutcome::Trouble));
        }
        // A reviewer that gives no verdict has not passed the work, but that is no fault of the work.
        Err(anyhow!(
            "review `{}` has no verdict: {}",
            review.name,
            why_no_verdict(folder, exit)
        ))
    }
}

/// Returns a review's key and its opinion. A pass counts only from a reviewer that ended well, and a
/// failure counts however the reviewer ended.
pub fn opinion_in(folder: &CallFolder) -> Option<(Digest, Opinion)> {
    let Purpose::Review { key, name } = folder.order()?.purpose else {
        return None;
    };
    let exit = folder.exit()?;
    let verdict = exit.verdict?.ok()?;
    if verdict.pass && exit.ending != ProcessEnding::Code(0) {
        return None;
    }
    let opinion = Opinion {
        name,
        reviewer: exit.charge.agent,
        passed: verdict.pass,
        findings: verdict.findings,
        millis: exit.charge.usage.millis,
    };
    Some((key, opinion))
}

fn why_no_verdict(folder: &CallFolder, exit: ProcessExit) -> String {
    let bad_verdict = exit.verdict.clone().and_then(Result::err);
    let last_words = last_words(&exit.output);
    match folder.order().and_then(|order| fault_of_exit(exit, &order)) {
        Some(fault) => format!("{fault} ({last_words})"),
        None => bad_verdict.unwrap_or_default(),
    }
}

fn log_opinion(opinion: &Opinion, log: &Log) {
    let result = if opinion.passed { "passed" } else { "failed" };
    log.title(&format!("review `{}` {result}", opinion.name));
    for finding in &opinion.findings {
        log.copy(&format!("- {finding}\n"));
    }
}

fn write_review_brief(
    objects: &Objects,
    plan: &Plan,
    order: &ReviewOrder,
    folder: &CallFolder,
    directions: &str,
) -> Result<()> {
    // A person's commits may change hidden files.
    let diff = trees::patch(objects, &order.changes, |path| !plan.is_hidden(path))?;
    let brief = ReviewBrief {
        plan,
        subject: order.subject,
        rubric: &plan.contract(order.subject).reviews[order.review].rubric,
        diff: &diff.to_str_lossy(),
    };
    folder.create(&format!("{brief}{directions}"))?;
    Ok(std::fs::write(
        folder.exchange_file(ExchangeFile::Diff),
        diff,
    )?)
}

/// No agent may instruct its own reviewer, so files such as CLAUDE.md are put back as the base has them.
fn write_copy_of_view(
    objects: &Objects,
    plan: &Plan,
    view: Oid,
    base: Oid,
    folder: &CallFolder,
) -> Result<()> {
    let visible_base = objects.workspace_files(base, &plan.base_scope())?;
    let mut to_undo = objects.diff(Change {
        from: view,
        to: visible_base,
    })?;
    to_undo.retain(|file| instructs_agents(&file.path));
    // Deletions come first, since they may make room.
    to_undo.sort_by_key(|file| file.new.is_some());
    let mut editor = objects.edit(view);
    for file in &to_undo {
        editor.set(&file.path, file.new)?;
    }
    let files = editor.write()?;
    objects.write_workspace(
        &folder.workspace(),
        WorkspaceTrees {
            base: files,
            head: files,
            files,
        },
        None,
        None,
    )?;
    Ok(())
}
