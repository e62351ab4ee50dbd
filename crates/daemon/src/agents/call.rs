//! One call of a node's owner: make its workspace, run `setup` and the agent there, and capture the work.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gatework_core::engine::{CallOrder, JobOutcome};
use gatework_core::pipeline::Command;
use gatework_core::plan::Subject;
use gatework_core::record::{Call, Change, MemoryUse, Oid};
use gatework_core::text::last_words;
use gatework_git::{BaseHistory, CaptureRules, UserGit, Workspace};
use gatework_sandbox::Stopped;
use gatework_sandbox::agent::{BriefContext, ExchangeFile, ProcessEnding, Purpose};

use super::AgentRunner;
use super::limits::AgentSlot;
use super::process::{AgentProcess, ProcessSpec, refused_hosts_hint};
use super::workspace::{StartingPoint, is_planning, write_brief};
use crate::board::BoardClient;
use crate::error::one_line;
use crate::scheduler::JobContext;

/// What was looked up for a brief.
struct Briefing {
    context: BriefContext,
    /// The ids of the memory's solutions that the brief shows.
    hits: Vec<String>,
    /// The failure of a visible check that the agent is to cure.
    failure: Option<String>,
}

/// How the agent's process ended.
struct CallEnd {
    /// Whether the agent came to its own end, so that the call counts as an attempt.
    is_attempt: bool,
    /// Why the call can't go on without a person.
    trouble: Option<String>,
}

impl AgentRunner {
    pub async fn call(&self, job: JobContext<'_>, order: CallOrder) -> Result<JobOutcome> {
        let node = order.node;
        let mut call = order.call.clone();
        let agent = &job.plan.nodes[node].agents[order.agent];
        let slot = AgentSlot::take(self, job, Subject::Node(node), agent).await?;
        let folder = self.folder_of(job, node, &call);
        let pass = self.services.board.admit(job, node, &call, &folder).await?;
        let user = Arc::new(self.user_git(job).await?);
        let spec = ProcessSpec {
            subject: Subject::Node(node),
            agent,
            slot: &slot,
            handover: order.handover,
            user: &user,
            budget: order.call_budget.clone(),
            timeout: job.plan.nodes[node].timeout,
            folder: folder.clone(),
            exchange_files: exchange_files(job, &order),
            token: Some(&pass.token),
        };
        let process = AgentProcess::new(self, job, spec).await?;
        let end = self.work(job, order, process, &pass.client, &user).await?;
        slot.give_up();

        // The token ends before the capture, which reads the board, so that is kept in memory.
        let _board = pass.client.board.clone();
        drop(pass);
        // What an agent did once its board was gone is no fair attempt.
        let has_lost_board = self.stopping.is_cancelled() && folder.has_lost_daemon();
        let is_cut_short = !end.is_attempt || has_lost_board;
        call.is_over_budget |= is_cut_short && slot.daily_limit_reached().is_some();
        let outcome = self.capture_attempt(job, node, call, is_cut_short).await;
        Ok(with_trouble(outcome, end.trouble))
    }

    async fn work(
        &self,
        job: JobContext<'_>,
        order: CallOrder,
        mut process: AgentProcess<'_>,
        client: &BoardClient,
        user: &Arc<UserGit>,
    ) -> Result<CallEnd> {
        if let (Some(call), Some(reader)) = (&client.call, process.workspace_reader()) {
            call.remote_workspace.get_or_init(|| reader);
        }
        let order = Arc::new(order);
        let Briefing {
            context,
            hits,
            failure,
        } = self.look_up_briefing(job, &order, client).await?;
        process.set_had_hit(!hits.is_empty());
        let made = self
            .make_workspace(job, &order, context, &process, user)
            .await;
        let mut start = made.context("can't make the workspace")?;

        let mut from_layer = Vec::new();
        if process.has_gate_tools() {
            from_layer = self.give_layer(job, &order, start.tree).await?;
        }
        let node = &job.plan.nodes[order.node];
        if let Some(setup) = &node.setup {
            let has_earlier_work = order.start.is_some() && !is_planning(node, &order.call);
            run_setup(&mut process, setup, has_earlier_work).await?;
        }
        // What the layer brought and what `setup` wrote are not the agent's work.
        if node.setup.is_some() || !from_layer.is_empty() {
            let snapshot = self
                .snapshot_workspace(job, &order, &start, user.clone())
                .await;
            let origin = if node.setup.is_some() {
                "after `setup`"
            } else {
                "with what `prepare` and `warm` made"
            };
            start.files = snapshot.context(origin)?;
        }

        let failure = failure.map(|failure| first_sight_of(failure, &order, start.tree));
        let purpose = Purpose::Work {
            given: start.files,
            start: start.tree,
            recall: MemoryUse { hits, failure },
            from_layer,
        };
        Ok(run_agent(&process, &order.call, purpose).await)
    }

    async fn look_up_briefing(
        &self,
        job: JobContext<'_>,
        order: &CallOrder,
        client: &BoardClient,
    ) -> Result<Briefing> {
        let board = match self.services.board.brief_section(client, order).await {
            Ok(section) => section,
            Err(_) if self.stopping.is_cancelled() => return Err(Stopped.into()),
            Err(error) => return Err(error.into()),
        };
        let mut context = BriefContext {
            board,
            ..BriefContext::default()
        };
        for fault in &order.faults {
            context
                .checks
                .push(self.project.failed_check(job.goal, fault).await?);
        }
        let failure = match context.checks.iter().flatten().next() {
            Some(check) if !check.hidden && job.plan.remembers => {
                Some(gatework_memory::failure(check))
            }
            _ => None,
        };
        for (_, fault) in &order.children {
            context
                .checks
                .push(self.project.failed_check(job.goal, fault).await?);
        }
        let memory = self.services.memory.for_goal(job.goal, job.plan);
        let advice = job
            .stop
            .run_until_cancelled(memory.advise(order.node, failure.as_deref()));
        let advice = advice.await.ok_or(Stopped)?;
        context.memory = advice.text;
        Ok(Briefing {
            context,
            hits: advice.hits,
            failure,
        })
    }

    async fn make_workspace(
        &self,
        job: JobContext<'_>,
        order: &Arc<CallOrder>,
        context: BriefContext,
        process: &AgentProcess<'_>,
        user: &Arc<UserGit>,
    ) -> Result<StartingPoint> {
        let plan = job.plan.clone();
        let order = order.clone();
        let folder = self.folder_of(job, order.node, &order.call);
        let directions = process.directions();
        let workspaces = self.workspaces.clone();
        let user = user.clone();
        self.project
            .with_objects(move |objects| {
                let (start, trees) =
                    write_brief(objects, &plan, &order, context, &folder, &directions)?;
                let history = BaseHistory {
                    commit: order.call.base,
                    hidden: plan.hidden(),
                };
                workspaces.populate(objects, &folder, trees, history)?;
                user.share_ignores(&folder.workspace())?;
                Ok(start)
            })
            .await
    }

    /// Returns the tree of the files that the workspace has now.
    async fn snapshot_workspace(
        &self,
        job: JobContext<'_>,
        order: &Arc<CallOrder>,
        start: &StartingPoint,
        user: Arc<UserGit>,
    ) -> Result<Oid> {
        let plan = job.plan.clone();
        let order = order.clone();
        let StartingPoint { tree, files } = *start;
        let folder = self.folder_of(job, order.node, &order.call);
        let populated = self.workspaces.populated(&folder);
        let secrets = self.environments.secrets(job.goal, job.plan);
        self.project
            .with_objects(move |objects| {
                let rules = CaptureRules {
                    base: objects.tree_of(order.call.base)?,
                    start: Change {
                        from: order.call.input,
                        to: tree,
                    },
                    rules: &plan.rules(order.node, order.call.repair.is_some()),
                    drop_strays: false,
                    secrets: &secrets,
                    user: &user,
                };
                let workspace = Workspace {
                    root: &folder.workspace(),
                    given: files,
                    populated: populated.as_deref(),
                };
                objects.snapshot(workspace, &rules)
            })
            .await
    }
}

fn exchange_files(job: JobContext<'_>, order: &CallOrder) -> Vec<ExchangeFile> {
    let mut files = vec![ExchangeFile::Handoff];
    if is_planning(&job.plan.nodes[order.node], &order.call) {
        files.push(ExchangeFile::Plan);
    }
    if job.plan.diff(Subject::Node(order.node)).is_some() {
        files.push(ExchangeFile::Diff);
    }
    files
}

async fn run_setup(
    process: &mut AgentProcess<'_>,
    setup: &Command,
    has_earlier_work: bool,
) -> Result<()> {
    process.log().title(&format!("setup `{setup}`"));
    let exit = process.run_setup(setup).await.context("`setup`")?;
    match exit.ending {
        ProcessEnding::Code(0) => {}
        ProcessEnding::Stopped => return Err(Stopped.into()),
        // The agent's own earlier work may have broken it, and only the agent can mend that.
        _ if has_earlier_work => process.log().title("setup failed"),
        ProcessEnding::Code(code) => {
            let hint = refused_hosts_hint(&exit.charge);
            bail!(
                "`setup` exited with {code} ({}){hint}",
                last_words(&exit.output)
            )
        }
        ProcessEnding::Timeout => bail!("`setup` timed out ({})", last_words(&exit.output)),
        _ => bail!("`setup` was killed"),
    }
    Ok(())
}

async fn run_agent(process: &AgentProcess<'_>, call: &Call, purpose: Purpose) -> CallEnd {
    let why = if call.repair.is_some() {
        ", to mend the assembly"
    } else {
        ""
    };
    process.log().title(&format!(
        "attempt {}: agent `{}`{why}",
        call.attempt, call.agent
    ));
    let end = match process.run_with_restarts(purpose).await {
        Ok(exit) => CallEnd {
            is_attempt: exit.ending.is_own(),
            trouble: process.trouble(&exit),
        },
        Err(error) if error.is::<Stopped>() => CallEnd {
            is_attempt: false,
            trouble: None,
        },
        Err(error) => CallEnd {
            is_attempt: false,
            trouble: Some(one_line(&error)),
        },
    };
    if let Some(trouble) = &end.trouble {
        process.log().title(trouble);
    }
    end
}

/// Pairs a failure with the tree on which it first showed. Its cure is all that was done since then,
/// in however many calls.
fn first_sight_of(failure: String, order: &CallOrder, tree: Oid) -> (String, Oid) {
    if let Some(earlier) = &order.start
        && earlier.call.input == order.call.input
        && let Some((old_failure, old_tree)) = &earlier.memory_use.failure
        && *old_failure == failure
    {
        return (failure, *old_tree);
    }
    (failure, tree)
}

fn with_trouble(outcome: JobOutcome, trouble: Option<String>) -> JobOutcome {
    let Some(trouble) = trouble else {
        return outcome;
    };
    match outcome {
        JobOutcome::Unfinished { work, .. } => JobOutcome::Unfinished {
            work,
            trouble: Some(trouble),
        },
        // Only this outcome keeps the workspace, so it must stay.
        JobOutcome::Uncollected(error) => {
            JobOutcome::Uncollected(format!("{trouble}; and {error}"))
        }
        _ => JobOutcome::Trouble(trouble),
    }
}
