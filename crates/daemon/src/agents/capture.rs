//! Turns what an agent left in its folder into an attempt. Any daemon can do that, not just the one
//! that started the agent.

use std::sync::Arc;

use anyhow::Result;
use gatework_core::clock::now;
use gatework_core::engine::JobOutcome;
use gatework_core::pipeline::delegation::Delegated;
use gatework_core::pipeline::glob::PathSet;
use gatework_core::pipeline::{Adapter, Node};
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, Call, CallActivity, Change, Digest, Fault, Handoff, LeftOut};
use gatework_core::secrets::Secrets;
use gatework_git::{CaptureRules, Objects, PopulatedWorkspace, UserGit, Workspace};
use gatework_sandbox::agent::{CallFolder, ProcessEnding, ProcessExit, ProcessOrder, Purpose};
use gatework_sandbox::describe_excess;
use gatework_sandbox::log::Log;

use super::AgentRunner;
use super::workspace::is_planning;
use crate::blocking::blocking;
use crate::board::author_of;
use crate::error::one_line;
use crate::project::trees;
use crate::scheduler::JobContext;

/// An empty file of this name in a call's folder tells a later capture that the call is no attempt.
const CUT_SHORT_FILE: &str = "cut-short";

/// What a call has left behind.
struct FinishedCall {
    /// The node's place in the plan.
    node: usize,
    call: Call,
    folder: CallFolder,
    populated: Option<Arc<PopulatedWorkspace>>,
    order: ProcessOrder,
    /// This is None unless the agent came to its own end.
    exit: Option<ProcessExit>,
}

impl AgentRunner {
    /// Finds out what became of a call whose work is not stored yet, such as an earlier daemon's.
    pub async fn capture_earlier_call(
        &self,
        job: JobContext<'_>,
        node: usize,
        call: Call,
    ) -> JobOutcome {
        // What an agent did once its board was gone is no fair attempt.
        let is_cut_short = self.folder_of(job, node, &call).has_lost_daemon();
        self.capture_attempt(job, node, call, is_cut_short).await
    }

    /// `is_cut_short` says that the call is no attempt, however the agent ended.
    ///
    /// This is safe to repeat, since it changes nothing in the workspace but permissions. After any
    /// error the outcome is `Uncollected`, which keeps the workspace for the goal's next run.
    pub(super) async fn capture_attempt(
        &self,
        job: JobContext<'_>,
        node: usize,
        call: Call,
        is_cut_short: bool,
    ) -> JobOutcome {
        let folder = self.folder_of(job, node, &call);
        let log = self
            .project
            .open_log(job.goal, Some(&job.plan.nodes[node].name));
        let cut_short_file = folder.0.join(CUT_SHORT_FILE);
        let is_cut_short = is_cut_short || cut_short_file.exists();
        let exit = folder
            .exit()
            .filter(|exit| exit.ending.is_own() && !is_cut_short);
        let is_attempt = exit.is_some();

        match self.read_work(job, node, call, exit).await {
            Ok(Some(work)) if work.call_activity.question.is_some() => {
                log.title("the agent has asked a person, which uses no attempt");
                JobOutcome::Unfinished {
                    work: Box::new(work),
                    trouble: None,
                }
            }
            Ok(Some(attempt)) if is_attempt => {
                log_attempt(&attempt, &log);
                let memory = self.services.memory.for_goal(job.goal, job.plan);
                memory.remember_attempt(node, &attempt).await;
                JobOutcome::Attempt(Box::new(attempt))
            }
            Ok(work) => {
                log.title("the agent was interrupted, which uses no attempt");
                match work {
                    Some(work) => JobOutcome::Unfinished {
                        work: Box::new(work),
                        trouble: None,
                    },
                    None => JobOutcome::Interrupted,
                }
            }
            Err(error) => {
                if is_cut_short && let Err(error) = std::fs::write(&cut_short_file, "") {
                    tracing::warn!("can't write {}: {error}", cut_short_file.display());
                }
                let trouble = one_line(&error.context("can't store the agent's work"));
                log.title(&format!(
                    "{trouble}; it is kept in {}",
                    folder.workspace().display()
                ));
                JobOutcome::Uncollected(trouble)
            }
        }
    }

    /// Returns None if the agent never started, or if its unfinished work is of no use.
    async fn read_work(
        &self,
        job: JobContext<'_>,
        node: usize,
        call: Call,
        exit: Option<ProcessExit>,
    ) -> Result<Option<Attempt>> {
        let folder = self.folder_of(job, node, &call);
        let is_attempt = exit.is_some();
        let Some(order) = folder
            .order()
            .filter(|order| matches!(order.purpose, Purpose::Work { .. }))
        else {
            return Ok(None);
        };
        // A script can't be told how far it had got, so its work is kept only if a budget stopped it.
        if !is_attempt
            && order.adapter == Adapter::Script
            && !may_be_over_budget(job.plan, node, &call)
        {
            return Ok(None);
        }
        let spec = &job.plan.nodes[node];
        let activity = self.activity_of(job, spec, &call, &folder).await?;
        let user = self.user_git(job).await?;
        let secrets = self.environments.secrets(job.goal, job.plan);
        let workspaces = self.workspaces.clone();
        let inspected = folder.clone();
        let populated = blocking(move || Ok(workspaces.inspected(&inspected))).await?;
        let finished = FinishedCall {
            node,
            call,
            folder,
            populated,
            order,
            exit,
        };
        let plan = job.plan.clone();
        let captured = self
            .project
            .with_objects(move |objects| finished.capture(objects, &plan, &secrets, &user));
        let Some(mut attempt) = captured.await? else {
            return Ok(None);
        };

        add_activity(&mut attempt, activity);
        if is_attempt {
            self.note_undecided_keys(job, spec, &attempt);
        }
        if attempt.fault.is_none() {
            attempt.fault = self.fault_of_plan(job, spec, &attempt).await?;
        }
        Ok(Some(attempt))
    }

    async fn activity_of(
        &self,
        job: JobContext<'_>,
        node: &Node,
        call: &Call,
        folder: &CallFolder,
    ) -> Result<CallActivity> {
        let board = self.services.board.board_of(job.goal).await?;
        let mut activity = board
            .read_settled()
            .await
            .call_activity(&author_of(node, call));
        activity
            .decisions
            .retain(|key, _| node.decides.contains_key(key));
        activity.tools = folder.tools();
        Ok(activity)
    }

    fn note_undecided_keys(&self, job: JobContext<'_>, node: &Node, attempt: &Attempt) {
        let activity = &attempt.call_activity;
        if attempt.fault.is_some() || activity.question.is_some() || attempt.call.repair.is_some() {
            return;
        }
        for key in node.decides.keys() {
            if !activity.decisions.contains_key(key) && !activity.reads.decisions.contains_key(key)
            {
                self.scheduler.note(
                    job.goal,
                    format!("{} has left `{key}` undecided", node.name),
                );
            }
        }
    }

    /// Returns why a lead's plan can't be used, if the attempt has a plan that can't.
    async fn fault_of_plan(
        &self,
        job: JobContext<'_>,
        lead: &Node,
        attempt: &Attempt,
    ) -> Result<Option<Fault>> {
        let Some(text) = attempt.plan.clone() else {
            return Ok(None);
        };
        let Some(goal) = self.project.db.goal(job.goal).await? else {
            return Ok(None);
        };
        let delegated = Delegated {
            attempt: attempt.number(),
            task: attempt.call.spec_hashes.task,
            text,
        };
        let replanned = self.project.replan(
            job.goal,
            goal.definition,
            lead.name.clone(),
            Some(delegated),
        );
        Ok(replanned.await?.err())
    }
}

impl FinishedCall {
    /// Returns None if the folder is not that of an owner's call. It blocks.
    fn capture(
        self,
        objects: &Objects,
        plan: &Plan,
        secrets: &Secrets,
        user: &UserGit,
    ) -> Result<Option<Attempt>> {
        let Self {
            node,
            call,
            folder,
            populated,
            order,
            exit,
        } = self;
        let Purpose::Work {
            given,
            start,
            recall,
            from_layer,
        } = order.purpose.clone()
        else {
            return Ok(None);
        };
        let spec = &plan.nodes[node];
        let is_lead = is_planning(spec, &call);
        let no_paths = PathSet::default();
        let mut rules = plan.rules(node, call.repair.is_some());
        if is_lead {
            // A lead only plans, so it owns nothing, and whatever it changed is dropped.
            rules.owns.push(&no_paths);
        }
        let capture_rules = CaptureRules {
            base: objects.tree_of(call.base)?,
            start: Change {
                from: call.input,
                to: start,
            },
            rules: &rules,
            drop_strays: spec.drop_strays || is_lead,
            secrets,
            user,
        };
        let workspace = Workspace {
            root: &folder.workspace(),
            given,
            populated: populated.as_deref(),
        };
        let captured = objects.capture(workspace, &capture_rules)?;

        let (handoff, bad_handoff) = read_handoff(&folder, secrets);
        let change = Change {
            from: call.input,
            to: captured.output,
        };
        let files = objects.diff(change)?;
        let mut attempt = Attempt {
            call,
            output: captured.output,
            patch: captured.patch,
            stat: captured.stat,
            fault: captured.fault,
            handoff,
            bad_handoff,
            dropped: captured.dropped,
            left_out: without_paths(captured.left_out, &from_layer),
            flags: trees::flags(&files),
            edited_tests: trees::edited_tests(&files, &spec.contract),
            plan: None,
            call_activity: CallActivity::default(),
            memory_use: recall,
            started: exit.as_ref().map_or_else(now, |exit| exit.started),
            ended: exit.as_ref().map_or_else(now, |exit| exit.ended),
        };
        if is_lead {
            add_plan(&mut attempt, &folder, secrets);
        } else if attempt.fault.is_none() && attempt.change().is_empty() && !spec.allow_empty {
            let ignored = attempt.left_out.iter().map(ToString::to_string).collect();
            attempt.fault = Some(Fault::Empty { ignored });
        }
        // How the agent ended counts before what is wrong with its work, and that before its handoff.
        let bad_exit = exit.and_then(|exit| fault_of_exit(exit, &order));
        let no_handoff = missing_handoff(spec, &attempt);
        attempt.fault = bad_exit.or(attempt.fault).or(no_handoff);
        Ok(Some(attempt))
    }
}

/// Returns the fault of an agent that came to its own end, if it ended badly.
pub fn fault_of_exit(exit: ProcessExit, order: &ProcessOrder) -> Option<Fault> {
    let ProcessExit { ending, output, .. } = exit;
    let shown = |limit| humantime::format_duration(limit).to_string();
    match ending {
        ProcessEnding::Code(0) => None,
        ProcessEnding::Code(code) => Some(Fault::Exit {
            how: format!("exited with {code}"),
            output,
        }),
        ProcessEnding::Signal(signal) => Some(Fault::Exit {
            how: format!("was killed by signal {signal}"),
            output,
        }),
        ProcessEnding::OutOfDisk(limit) => Some(Fault::Exit {
            how: describe_excess(limit),
            output,
        }),
        ProcessEnding::Failed(how) => Some(Fault::Exit { how, output }),
        ProcessEnding::Timeout => Some(Fault::Timeout {
            limit: shown(order.timeout),
            output,
        }),
        ProcessEnding::Silent => Some(Fault::Silent {
            limit: shown(order.silence?),
            output,
        }),
        _ => None,
    }
}

/// What came from the layer is no file of the agent's that was left out.
fn without_paths(mut folders: Vec<LeftOut>, paths: &[String]) -> Vec<LeftOut> {
    for folder in &mut folders {
        folder.paths.retain(|listed| {
            !paths
                .iter()
                .any(|path| path == listed.trim_end_matches('/'))
        });
    }
    folders.retain(|folder| !folder.paths.is_empty());
    folders
}

fn may_be_over_budget(plan: &Plan, node: usize, call: &Call) -> bool {
    call.is_over_budget
        || plan.budget.is_some()
        || plan
            .lineage(node)
            .any(|node| plan.nodes[node].budget.is_some())
}

/// Returns the handoff, or else why the one that was written can't be used.
fn read_handoff(folder: &CallFolder, secrets: &Secrets) -> (Option<Handoff>, Option<String>) {
    match folder.handoff(secrets) {
        Some(Ok(handoff)) => (Some(handoff), None),
        Some(Err(problem)) => (None, Some(problem)),
        None => (None, None),
    }
}

fn missing_handoff(node: &Node, attempt: &Attempt) -> Option<Fault> {
    if !node.contract.needs_handoff || attempt.handoff.is_some() {
        return None;
    }
    let problem = attempt
        .bad_handoff
        .as_deref()
        .unwrap_or("none was written to $GATEWORK_HANDOFF");
    Some(Fault::Handoff {
        problem: problem.into(),
    })
}

/// A lead's work is its plan, so only the plan can be at fault.
fn add_plan(attempt: &mut Attempt, folder: &CallFolder, secrets: &Secrets) {
    match folder.plan() {
        Ok(text) => {
            let leaked = secrets.found(text.as_bytes()).next();
            attempt.fault = leaked.map(|variable| Fault::Secret {
                path: "the plan".into(),
                variable: variable.into(),
            });
            let masked = secrets.mask(&text);
            attempt.patch = Digest::of([&masked]);
            attempt.plan = Some(masked.into());
        }
        Err(problem) => {
            attempt.fault = Some(Fault::Plan {
                problem,
                details: String::new(),
            })
        }
    }
}

/// To approve or reject work is to do so with its decisions, so they become part of its hash.
fn add_activity(attempt: &mut Attempt, activity: CallActivity) {
    if !activity.decisions.is_empty() && attempt.plan.is_none() {
        let decisions = activity
            .decisions
            .iter()
            .flat_map(|(key, decision)| [key, &decision.value]);
        attempt.patch = Digest::of([attempt.patch, Digest::of(decisions)]);
    }
    attempt.call_activity = activity;
}

fn log_attempt(attempt: &Attempt, log: &Log) {
    if !attempt.dropped.is_empty() {
        let why = if attempt.plan.is_some() {
            "since a lead only plans"
        } else {
            "as outside `owns`"
        };
        log.title(&format!("dropped, {why}: {}", attempt.dropped.join(", ")));
    }
    for folder in &attempt.left_out {
        log.title(&format!("left out, as git ignores it: {folder}"));
    }
    if let Some(problem) = &attempt.bad_handoff {
        log.title(&format!("the handoff can't be used: {problem}"));
    }
    let result = match (&attempt.fault, &attempt.plan) {
        (Some(fault), _) => format!("failed: {fault}"),
        (None, Some(_)) => "made a plan".into(),
        (None, None) => format!("changed {}", attempt.stat),
    };
    log.title(&format!("attempt {} {result}", attempt.number()));
}
