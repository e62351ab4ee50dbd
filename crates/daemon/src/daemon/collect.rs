//! Turns what an agent left in its folder into an attempt. Any daemon can, not just the one that
//! started it.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use super::jobs::one_line;
use super::members::author;
use super::{Daemon, blocking};
use gatework_core::clock::now;
use gatework_core::engine::JobOutcome;
use gatework_core::pipeline::Adapter;
use gatework_core::pipeline::delegation::Delegated;
use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, Call, Change, Digest, Fault, GoalId, NodeRecord};
use gatework_core::secrets::Secrets;
use gatework_git::{CaptureRules, Objects, PopulatedWorkspace, Repo, UserGit, Workspace};
use gatework_sandbox::agent::{CallFolder, ProcessEnding, ProcessExit, ProcessOrder, Purpose};
use gatework_sandbox::log::Log;

/// An empty file in a call's folder. It tells a later try at collecting that the call is no attempt.
const CUT_SHORT: &str = "cut-short";

impl Daemon {
    /// Safe to repeat: it changes nothing in the workspace but permissions. `is_cut_short` says
    /// that this is no attempt, however the agent ended.
    ///
    /// After any error the outcome is `Uncollected`. That keeps the workspace and stops the node, and
    /// the goal's next run tries again.
    pub(super) async fn collect_call(
        &self,
        goal: &GoalId,
        plan: Arc<Plan>,
        index: usize,
        call: Call,
        is_cut_short: bool,
        stop: &CancellationToken,
    ) -> JobOutcome {
        let name = plan.nodes[index].name.clone();
        let folder = CallFolder::new(&self.instance.calls(), goal, &name, call.serial);
        let (store, secrets) = (self.project.store(), self.secrets(goal, &plan));
        let log = Log::open(&self.project.layout().log(goal, Some(&name)));
        let workspace = folder.workspace();
        let mark = folder.0.join(CUT_SHORT);
        let is_cut_short = is_cut_short || mark.exists();
        let exit = folder
            .exit()
            .filter(|exit| exit.ending.is_own() && !is_cut_short);
        let has_ended = exit.is_some();
        // Of a script's unfinished work, only what a budget stopped is kept.
        let has_budget = call.is_over_budget
            || plan.budget.is_some()
            || plan
                .lineage(index)
                .any(|node| plan.nodes[node].budget.is_some());
        let order = folder.order().filter(|order| {
            matches!(order.purpose, Purpose::Work { .. })
                && (has_ended || has_budget || order.adapter != Adapter::Script)
        });
        let collected = async {
            let Some(order) = order else {
                return anyhow::Ok(None);
            };
            let mut call_activity = self
                .table(goal)
                .await?
                .settled()
                .await
                .call_activity(&author(&plan, index, &call));
            call_activity
                .decisions
                .retain(|key, _| plan.nodes[index].decides.contains_key(key));
            call_activity.tools = folder.tools();
            let (its_plan, populated) = (plan.clone(), self.spares.populated(&folder));
            let user = self.user_git(goal, stop).await?;
            let attempt = blocking(move || {
                let left = Left {
                    index,
                    call,
                    folder,
                    populated,
                    order,
                    exit,
                };
                collect(&store.objects(), &its_plan, left, &secrets, &user)
            });
            let Some(mut attempt) = attempt.await? else {
                return Ok(None);
            };
            // To approve or reject the work is to do so with its decisions.
            if !call_activity.decisions.is_empty() && attempt.plan.is_none() {
                let decided = Digest::of(
                    call_activity
                        .decisions
                        .iter()
                        .flat_map(|(key, decision)| [key, &decision.value]),
                );
                attempt.patch = Digest::of([attempt.patch, decided]);
            }
            if has_ended
                && attempt.fault.is_none()
                && call_activity.question.is_none()
                && attempt.call.repair.is_none()
            {
                for key in plan.nodes[index].decides.keys() {
                    if !call_activity.decisions.contains_key(key)
                        && !call_activity.reads.decisions.contains_key(key)
                    {
                        self.note(goal, format!("{name} has left `{key}` undecided"));
                    }
                }
            }
            attempt.call_activity = call_activity;
            if let Some(text) = attempt.plan.clone().filter(|_| attempt.fault.is_none())
                && let Some(record) = self.db.goal(goal).await?
            {
                let delegated = Delegated {
                    attempt: attempt.number(),
                    task: attempt.call.spec_hashes.task,
                    text,
                };
                attempt.fault = self
                    .project
                    .replan(goal, record.definition, &plan, index, Some(delegated))
                    .await?
                    .err();
            }
            Ok(Some(attempt))
        };
        match collected.await {
            Ok(Some(work)) if work.call_activity.question.is_some() => {
                log.title("the agent has asked a person, which uses no attempt");
                JobOutcome::Unfinished {
                    work: work.into(),
                    trouble: None,
                }
            }
            Ok(Some(attempt)) if has_ended => {
                tell_of(&attempt, &log);
                self.remember_fault(goal, &plan, index, &attempt).await;
                JobOutcome::Attempt(attempt.into())
            }
            Ok(work) => {
                log.title("the agent was interrupted, which uses no attempt");
                work.map_or(JobOutcome::Interrupted, |work| JobOutcome::Unfinished {
                    work: work.into(),
                    trouble: None,
                })
            }
            Err(error) => {
                if is_cut_short && let Err(error) = std::fs::write(&mark, "") {
                    tracing::warn!("can't write {}: {error}", mark.display());
                }
                let trouble = one_line(&error.context("can't store the agent's work"));
                log.title(&format!("{trouble}; it is kept in {}", workspace.display()));
                JobOutcome::Uncollected(trouble)
            }
        }
    }

    /// Git as the goal's submitter has it, in the work tree that they submitted from.
    pub(super) async fn user_git(
        &self,
        goal: &GoalId,
        stop: &CancellationToken,
    ) -> Result<UserGit> {
        let record = self
            .db
            .goal(goal)
            .await?
            .with_context(|| format!("there is no goal {goal}"))?;
        let main = self.project.repo();
        let environment = self.environment(goal);
        let stop = stop.clone();
        blocking(move || {
            // A linked work tree may have been removed since.
            let linked = record
                .origin
                .worktree
                .filter(|root| root.join(".git").exists());
            let repo = match linked {
                Some(root) => Repo {
                    root,
                    is_linked: true,
                    ..main
                },
                None => main,
            };
            UserGit::read(&repo, environment, stop)
        })
        .await
    }
}

/// Whether the folder of the node's call has work that is paid for, and that a later call or the gate
/// can use.
pub fn is_worth_keeping(folder: &CallFolder, node: &NodeRecord) -> bool {
    folder.order().is_some_and(|order| {
        matches!(order.purpose, Purpose::Work { .. })
            && (order.adapter != Adapter::Script
                || node.call.as_ref().is_some_and(|call| call.is_over_budget)
                || folder.exit().is_some_and(|exit| exit.ending.is_own()))
    })
}

fn tell_of(attempt: &Attempt, log: &Log) {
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
    log.title(&match (&attempt.fault, &attempt.plan) {
        (Some(fault), _) => format!("attempt {} failed: {fault}", attempt.number()),
        (None, Some(_)) => format!("attempt {} made a plan", attempt.number()),
        (None, None) => format!("attempt {} changed {}", attempt.number(), attempt.stat),
    });
}

/// What a call has left behind.
struct Left {
    /// Its node's place in the plan.
    index: usize,
    call: Call,
    folder: CallFolder,
    populated: Option<Arc<PopulatedWorkspace>>,
    order: ProcessOrder,
    /// None unless the agent came to its own end.
    exit: Option<ProcessExit>,
}

/// None where the agent never started.
fn collect(
    objects: &Objects,
    plan: &Plan,
    left: Left,
    secrets: &Secrets,
    user: &UserGit,
) -> Result<Option<Attempt>> {
    let Left {
        index,
        call,
        folder,
        populated,
        order,
        exit,
    } = left;
    let Purpose::Work {
        given,
        start,
        recall,
    } = order.purpose.clone()
    else {
        return Ok(None);
    };
    let (node, nothing) = (&plan.nodes[index], PathSet::default());
    let (is_lead, mut rules) = (
        node.delegate && call.repair.is_none(),
        plan.rules(index, call.repair.is_some()),
    );
    rules.owns.extend(is_lead.then_some(&nothing));
    let terms = CaptureRules {
        base: objects.tree_of(call.base)?,
        start: Change {
            from: call.input,
            to: start,
        },
        rules: &rules,
        drop_strays: node.drop_strays || is_lead,
        secrets,
        user,
    };
    let workspace = Workspace {
        root: &folder.workspace(),
        given,
        populated: populated.as_deref(),
    };
    let captured = objects.capture(workspace, &terms)?;
    let handoff = folder.handoff(secrets);
    let bad_handoff = handoff.clone().and_then(Result::err);
    let no_handoff = handoff
        .is_none()
        .then(|| "none was written to $GATEWORK_HANDOFF".into())
        .or(bad_handoff.clone());
    let (text, bad_work) = match is_lead.then(|| folder.plan()) {
        Some(Ok(text)) => {
            let leak = secrets.found(text.as_bytes()).next();
            (
                Some(secrets.mask(&text)),
                leak.map(|variable| Fault::Secret {
                    path: "the plan".into(),
                    variable: variable.into(),
                }),
            )
        }
        Some(Err(problem)) => (
            None,
            Some(Fault::Plan {
                problem,
                details: String::new(),
            }),
        ),
        None => {
            let is_empty = captured.output == call.input && !node.allow_empty;
            let ignored = captured.left_out.iter().map(ToString::to_string).collect();
            (
                None,
                captured
                    .fault
                    .or(is_empty.then_some(Fault::Empty { ignored })),
            )
        }
    };
    let (started, ended) = exit
        .as_ref()
        .map_or((now(), now()), |exit| (exit.started, exit.ended));
    let fault = exit
        .and_then(|exit| fault_of(exit, &order))
        .or(bad_work)
        .or(no_handoff
            .filter(|_| node.contract.needs_handoff)
            .map(|problem| Fault::Handoff { problem }));
    Ok(Some(Attempt {
        call,
        output: captured.output,
        patch: text
            .as_ref()
            .map_or(captured.patch, |text| Digest::of([text])),
        stat: captured.stat,
        fault,
        bad_handoff,
        handoff: handoff.and_then(Result::ok),
        dropped: captured.dropped,
        left_out: captured.left_out,
        plan: text.map(Into::into),
        call_activity: Default::default(),
        recall,
        started,
        ended,
    }))
}

/// Of an agent that came to its own end.
pub fn fault_of(
    ProcessExit { ending, output, .. }: ProcessExit,
    order: &ProcessOrder,
) -> Option<Fault> {
    let shown = |limit| humantime::format_duration(limit).to_string();
    Some(match ending {
        ProcessEnding::Code(code) if code != 0 => Fault::Exit {
            how: format!("exited with {code}"),
            output,
        },
        ProcessEnding::Signal(signal) => Fault::Exit {
            how: format!("was killed by signal {signal}"),
            output,
        },
        ProcessEnding::Failed(how) => Fault::Exit { how, output },
        ProcessEnding::Timeout => Fault::Timeout {
            limit: shown(order.timeout),
            output,
        },
        ProcessEnding::Silent => Fault::Silent {
            limit: shown(order.silence?),
            output,
        },
        _ => return None,
    })
}
