//! One call of a node's owner: make the workspace, and run `setup` and the agent in it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use tokio_util::sync::CancellationToken;

use super::jobs::one_line;
use super::seat::{AgentProcess, ProcessSpec};
use super::{Daemon, blocking};
use gatework_core::engine::JobOutcome;
use gatework_core::pipeline::Command;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{CallOrder, Change, CheckResult, Fault, GoalId, MemoryUse, Oid};
use gatework_core::text::last_words;
use gatework_git::{CaptureRules, Mode, Objects, Workspace, WorkspaceTrees, show_path};
use gatework_memory as memory;
use gatework_sandbox::Stopped;
use gatework_sandbox::agent::{
    Brief, BriefContext, CallFolder, ExchangeFile, ProcessEnding, Purpose,
};

/// For each of the old change and its conflicts, in a brief.
const CONFLICT_BYTES: usize = 32 << 10;

impl Daemon {
    pub(super) async fn call(
        &self,
        goal: &GoalId,
        plan: Arc<Plan>,
        order: CallOrder,
        stop: &CancellationToken,
    ) -> Result<JobOutcome> {
        let (index, call, subject) = (order.node, order.call.clone(), Subject::Node(order.node));
        let node = &plan.nodes[index];
        let folder = CallFolder::new(&self.instance.calls(), goal, &node.name, call.serial);
        let is_lead = node.delegate && call.repair.is_none();
        let papers = [
            Some(ExchangeFile::Handoff),
            is_lead.then_some(ExchangeFile::Plan),
            plan.diff(subject).map(|_| ExchangeFile::Diff),
        ];
        let pass = self.admit(goal, &plan, index, &call, &folder).await?;
        let booking = ProcessSpec {
            token: Some(&pass.token),
            goal,
            plan: &plan,
            subject,
            agent: &node.agents[order.agent],
            call_budget: order.call_budget.clone(),
            timeout: node.timeout,
            folder: folder.clone(),
            papers: papers.into_iter().flatten().collect(),
        };
        let mut seat = self.seat(booking, stop).await?;
        if let Some((desk, window)) = pass.member.desk.as_ref().zip(seat.window()) {
            desk.window.get_or_init(|| window);
        }
        let board = self.digest(&pass.member, &order).await;
        let mut briefed = BriefContext {
            board: board.map_err(|problem| {
                if self.stopping.is_cancelled() {
                    Stopped.into()
                } else {
                    anyhow::Error::from(problem)
                }
            })?,
            ..BriefContext::default()
        };
        for fault in order
            .faults
            .iter()
            .chain(order.children.iter().map(|(_, fault)| fault))
        {
            briefed.checks.push(self.failed_check(goal, fault).await?);
        }
        let failed = briefed
            .checks
            .iter()
            .take(order.faults.len())
            .flatten()
            .next();
        let failure = failed
            .filter(|check| !check.hidden && plan.remembers)
            .map(memory::failure);
        let advice = stop
            .run_until_cancelled(self.advise(goal, &plan, index, failure.as_deref()))
            .await
            .ok_or(Stopped)?;
        seat.note_hits(!advice.hits.is_empty());
        briefed.memory = advice.text;
        let (store, its_plan, its_folder, directions) = (
            self.project.store(),
            plan.clone(),
            folder.clone(),
            seat.directions(),
        );
        let has_earlier_work = order.start.is_some() && !is_lead;
        // A cure is all that was done since the failure first showed, in however many calls.
        let earlier = order
            .start
            .as_ref()
            .filter(|start| start.call.input == call.input);
        let earlier = earlier
            .and_then(|start| start.recall.failure.clone())
            .filter(|(old, _)| Some(old) == failure.as_ref());
        let spares = self.spares.clone();
        let user = Arc::new(self.user_git(goal, stop).await?);
        let its_user = user.clone();
        let prepared = blocking(move || {
            let objects = store.objects();
            let (contents, start) = prepare(
                &objects,
                &its_plan,
                &order,
                briefed,
                &its_folder,
                &directions,
            )?;
            spares.populate(&objects, &its_folder, contents)?;
            its_user.share_ignores(&its_folder.workspace())?;
            Ok((contents.files, start))
        });
        let (mut given, start) = prepared.await.context("can't make the workspace")?;
        if let Some(setup) = &node.setup {
            set_up(&seat, setup, has_earlier_work).await?;
            // What it wrote isn't the agent's work.
            let (store, workspace, secrets) = (
                self.project.store(),
                folder.workspace(),
                self.secrets(goal, &plan),
            );
            let populated = self.spares.populated(&folder);
            let plan = plan.clone();
            let snapshot = blocking(move || {
                let objects = store.objects();
                let terms = CaptureRules {
                    base: objects.tree_of(call.base)?,
                    start: Change {
                        from: call.input,
                        to: start,
                    },
                    rules: &plan.rules(index, call.repair.is_some()),
                    drop_strays: false,
                    secrets: &secrets,
                    user: &user,
                };
                objects.snapshot(
                    Workspace {
                        root: &workspace,
                        given,
                        populated: populated.as_deref(),
                    },
                    &terms,
                )
            });
            given = snapshot.await.context("after `setup`")?;
        }
        let recall = MemoryUse {
            hits: advice.hits,
            failure: earlier.or(failure.map(|failure| (failure, start))),
        };
        let purpose = if call.repair.is_some() {
            ", to mend the assembly"
        } else {
            ""
        };
        seat.log().title(&format!(
            "attempt {}: agent `{}`{purpose}",
            call.attempt, call.agent
        ));
        let (trouble, has_ended) = match seat
            .converse(Purpose::Work {
                given,
                start,
                recall,
            })
            .await
        {
            Ok(exit) => (seat.trouble(&exit), exit.ending.is_own()),
            Err(error) if error.is::<Stopped>() => (None, false),
            Err(error) => (Some(one_line(&error)), false),
        };
        if let Some(trouble) = &trouble {
            seat.log().title(trouble);
        }
        drop(seat);
        let _table = pass.member.table.clone();
        drop(pass);
        let has_ended = has_ended && !(self.stopping.is_cancelled() && folder.has_lost_daemon());
        let collected = self
            .collect_call(goal, plan, index, call, !has_ended, stop)
            .await;
        Ok(match (collected, trouble) {
            (JobOutcome::Unfinished { work, .. }, trouble) => {
                JobOutcome::Unfinished { work, trouble }
            }
            // Only this outcome keeps the workspace.
            (JobOutcome::Uncollected(error), Some(trouble)) => {
                JobOutcome::Uncollected(format!("{trouble}; and {error}"))
            }
            (_, Some(trouble)) => JobOutcome::Trouble(trouble),
            (outcome, None) => outcome,
        })
    }

    /// The check behind a fault, if a command found it.
    pub(super) async fn failed_check(
        &self,
        goal: &GoalId,
        fault: &Fault,
    ) -> Result<Option<CheckResult>> {
        let Some(id) = fault.evidence().filter(|_| fault.opinions().is_empty()) else {
            return Ok(None);
        };
        Ok(self.db.evidence(goal, id).await?.checks.pop())
    }
}

async fn set_up(seat: &AgentProcess<'_>, setup: &Command, has_earlier_work: bool) -> Result<()> {
    seat.log().title(&format!("setup `{setup}`"));
    let exit = seat.set_up(setup).await.context("`setup`")?;
    match exit.ending {
        ProcessEnding::Code(0) => {}
        ProcessEnding::Stopped => return Err(Stopped.into()),
        // The agent's own earlier work may have broken it, and only the agent can mend that.
        _ if has_earlier_work => seat.log().title("setup failed"),
        ProcessEnding::Code(code) => {
            bail!("`setup` exited with {code} ({})", last_words(&exit.output))
        }
        ProcessEnding::Timeout => bail!("`setup` timed out ({})", last_words(&exit.output)),
        _ => bail!("`setup` was killed"),
    }
    Ok(())
}

/// Returns what the workspace is to hold, and the input tree with the earlier work.
fn prepare(
    objects: &Objects,
    plan: &Plan,
    order: &CallOrder,
    mut briefed: BriefContext,
    folder: &CallFolder,
    directions: &str,
) -> Result<(WorkspaceTrees, Oid)> {
    let input = order.call.input;
    let rules = plan.rules(order.node, order.call.repair.is_some());
    let earlier = Vec::from_iter(order.start.iter().map(|attempt| attempt.change()));
    // What was stored under another filter than its path has now is of no use.
    let mut outdated = HashSet::new();
    for change in earlier.iter().filter(|change| change.from != input) {
        outdated.extend(objects.with_other_filter(&objects.diff(*change)?, change.from, input)?);
    }
    outdated.retain(|path| !rules.outputs.matches(path));
    let is_kept = |path: &[u8]| rules.breach(path).is_none() && !outdated.contains(path);
    let start = objects.merge(input, &earlier, &is_kept)?;
    let attributes = objects.lookup(objects.tree_of(order.call.base)?, b".gitattributes")?;
    if let Some(file) = attributes.filter(|file| file.mode == Mode::Blob) {
        briefed.has_filters = objects.read(file.id)?.contains_str("filter=");
    }
    if let Some(change) = earlier.first().filter(|_| !start.conflicts.is_empty()) {
        let mut files = objects.diff(*change)?;
        files.retain(|file| {
            start
                .conflicts
                .iter()
                .any(|conflict| conflict.path == file.path)
        });
        briefed.conflicts = start.conflicting_paths();
        briefed.old_change = objects.patch(&files, CONFLICT_BYTES)?.to_str_lossy().into();
        let marked = start
            .conflicts
            .iter()
            .filter_map(|conflict| Some((show_path(&conflict.path), conflict.marked.as_ref()?)));
        briefed.marked = marked
            .take(8)
            .map(|(path, text)| (path, conflict_regions(&text.to_str_lossy())))
            .collect();
    }
    let scope = plan.workspace_scope();
    let [base, head, files] = [objects.tree_of(order.call.base)?, input, start.tree]
        .map(|tree| objects.filter(tree, &scope));
    folder.create(&format!(
        "{}{directions}",
        Brief {
            plan,
            order,
            briefed: &briefed
        }
    ))?;
    if let Some(diff) = plan.diff(Subject::Node(order.node)) {
        std::fs::write(folder.paper(ExchangeFile::Diff), objects.read(diff)?)?;
    }
    Ok((
        WorkspaceTrees {
            base: base?,
            head: head?,
            files: files?,
        },
        start.tree,
    ))
}

/// Only the lines from each opening marker to its closing one.
fn conflict_regions(marked: &str) -> String {
    let mut is_inside = false;
    let text = String::from_iter(marked.split_inclusive('\n').filter(|line| {
        let was_inside = is_inside;
        is_inside = line.starts_with("<<<<<<<") || is_inside && !line.starts_with(">>>>>>>");
        was_inside || is_inside
    }));
    text[..text.floor_char_boundary(CONFLICT_BYTES / 8)].into()
}
