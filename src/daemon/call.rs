//! One agent call: make the workspace, run the agent, collect what it left.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gix::bstr::ByteSlice;
use tokio_util::sync::CancellationToken;

use super::jobs::one_line;
use super::{Daemon, blocking};
use crate::agent::{self, Brief, Briefed, CallFolder, Ending, Exit, Order};
use crate::engine::Outcome;
use crate::plan::{Plan, Subject};
use crate::record::{Attempt, Call, CallOrder, Change, CheckResult, Fault, GoalId};
use crate::store::{Log, ensure_room, last_words};
use crate::workspace::{Objects, show_path};

/// For each of the old change and its conflicts, in a brief.
const CONFLICT_BYTES: usize = 32 << 10;

impl Daemon {
    pub(super) async fn call(
        &self,
        goal: &GoalId,
        plan: Arc<Plan>,
        order: CallOrder,
        stop: &CancellationToken,
    ) -> Result<Outcome> {
        let (index, call) = (order.node, order.call.clone());
        let node = &plan.nodes[index];
        let folder = CallFolder::new(&self.instance.calls(), goal, &node.name, call.serial);
        let environment =
            agent::environment(&plan, index, call.attempt, &folder, &self.environment(goal))?;
        let mut briefed = Briefed::default();
        for fault in &order.faults {
            briefed.checks.push(self.failed_check(goal, fault).await?);
        }
        let log = self.project.layout.log(goal, Some(&node.name));
        let (store, its_plan, its_folder, its_log) =
            (self.project.store(), plan.clone(), folder.clone(), log.clone());
        let has_earlier_work = order.start.is_some();
        let mut order = blocking(move || {
            prepare(&store.objects(), &its_plan, &order, briefed, &its_folder, its_log)
        })
        .await
        .context("can't make the workspace")?;
        if stop.is_cancelled() {
            return Ok(Outcome::Interrupted);
        }
        if let Some(setup) = &node.setup {
            Log::open(&log).title(&format!("setup `{setup}`"));
            folder.place(&Order { argv: setup.argv(), is_setup: true, ..order.clone() })?;
            folder.run(&environment, stop).await?;
            match folder.exit().map(|exit| (exit.ending, exit.output)) {
                _ if stop.is_cancelled() => return Ok(Outcome::Interrupted),
                Some((Ending::Code(0), _)) => {}
                // The agent's own earlier work may have broken it, and only the agent can mend that.
                _ if has_earlier_work => Log::open(&log).title("setup failed"),
                Some((Ending::Code(code), output)) => {
                    bail!("`setup` exited with {code} ({})", last_words(&output))
                }
                Some((Ending::Timeout, output)) => {
                    bail!("`setup` timed out ({})", last_words(&output))
                }
                Some((Ending::NotStarted(trouble), _)) => bail!("`setup`: {trouble}"),
                _ => bail!("`setup` was killed"),
            }
            // What it wrote isn't the agent's work.
            let (store, workspace, given) = (self.project.store(), folder.workspace(), order.given);
            order.given = blocking(move || store.objects().snapshot(&workspace, given, call.input))
                .await
                .context("after `setup`")?;
        }
        folder.place(&order)?;
        let purpose = if call.repair.is_some() { ", to mend the assembly" } else { "" };
        Log::open(&log)
            .title(&format!("attempt {}: agent `{}`{purpose}", call.attempt, call.agent));
        folder.run(&environment, stop).await?;

        match folder.exit().map(|exit| exit.ending) {
            None | Some(Ending::Stopped) if stop.is_cancelled() => return Ok(Outcome::Interrupted),
            None | Some(Ending::Stopped) => bail!("the agent's supervisor was ended from outside"),
            Some(Ending::NotStarted(trouble)) => bail!(trouble),
            Some(Ending::Code(0)) => {}
            Some(ending) => {
                ensure_room(&folder.0)?;
                if matches!(ending, Ending::Code(126 | 127))
                    && let Some(trouble) =
                        agent::why_it_cannot_start(&node.agent, &folder.workspace(), &environment)
                {
                    bail!(trouble);
                }
            }
        }
        Ok(self.collect_call(goal, plan, index, call).await)
    }

    /// Safe to repeat: it changes nothing in the workspace but permissions.
    pub(super) async fn collect_call(
        &self,
        goal: &GoalId,
        plan: Arc<Plan>,
        index: usize,
        call: Call,
    ) -> Outcome {
        let name = &plan.nodes[index].name;
        let folder = CallFolder::new(&self.instance.calls(), goal, name, call.serial);
        let (store, log) =
            (self.project.store(), Log::open(&self.project.layout.log(goal, Some(name))));
        let collected = blocking(move || {
            let Some((order, exit)) =
                folder.order().zip(folder.exit()).filter(|_| has_finished(&folder))
            else {
                log.title("the agent was interrupted, which uses no attempt");
                return Ok(Outcome::Interrupted);
            };
            let attempt =
                collect(&store.objects(), &plan, index, call, &folder, (order, exit), &log)?;
            log.title(&match &attempt.fault {
                Some(fault) => format!("attempt {} failed: {fault}", attempt.number()),
                None => format!("attempt {} changed {}", attempt.number(), attempt.stat),
            });
            Ok(Outcome::Attempt(attempt.into()))
        });
        collected.await.unwrap_or_else(|error| {
            Outcome::Uncollected(one_line(&error.context("can't store the agent's work")))
        })
    }

    /// The check behind a fault, if a check found it.
    pub(super) async fn failed_check(
        &self,
        goal: &GoalId,
        fault: &Fault,
    ) -> Result<Option<CheckResult>> {
        let Some(id) = fault.evidence() else { return Ok(None) };
        Ok(self.db.evidence(goal, id).await?.checks.pop())
    }
}

/// Whether the agent came to its own end, so that its work is paid for and must be kept.
pub fn has_finished(folder: &CallFolder) -> bool {
    folder.order().is_some_and(|order| !order.is_setup)
        && folder
            .exit()
            .is_some_and(|exit| !matches!(exit.ending, Ending::Stopped | Ending::NotStarted(_)))
}

fn prepare(
    objects: &Objects,
    plan: &Plan,
    order: &CallOrder,
    mut briefed: Briefed,
    folder: &CallFolder,
    log: std::path::PathBuf,
) -> Result<Order> {
    let (node, input) = (&plan.nodes[order.node], order.call.input);
    let rules = plan.rules(order.node, order.call.repair.is_some());
    let earlier = Vec::from_iter(order.start.iter().map(|attempt| attempt.change()));
    let start = objects.merge(input, &earlier, &|path| rules.breach(path).is_none())?;
    if let Some(change) = earlier.first().filter(|_| !start.conflicts.is_empty()) {
        let mut files = objects.diff(*change)?;
        files.retain(|file| start.conflicts.iter().any(|conflict| conflict.path == file.path));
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
    let (given, files) = (objects.filter(input, &scope)?, objects.filter(start.tree, &scope)?);
    let brief = Brief { plan, order, briefed: &briefed }.to_string();
    folder.create(&brief)?;
    if let Some(diff) = plan.diff(Subject::Node(order.node)) {
        std::fs::write(folder.diff(), objects.read(diff)?)?;
    }
    objects.write_workspace(&folder.workspace(), given, files)?;
    Ok(Order {
        argv: node.agent.run.argv(),
        timeout: node.timeout,
        log,
        is_setup: false,
        given: files,
        start: start.tree,
    })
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

fn collect(
    objects: &Objects,
    plan: &Plan,
    index: usize,
    call: Call,
    folder: &CallFolder,
    (order, exit): (Order, Exit),
    log: &Log,
) -> Result<Attempt> {
    let (node, rules) = (&plan.nodes[index], plan.rules(index, call.repair.is_some()));
    let start = Change { from: call.input, to: order.start };
    let captured =
        objects.capture(&folder.workspace(), order.given, start, &rules, node.drop_strays)?;
    if !captured.dropped.is_empty() {
        log.title(&format!("dropped, as outside `owns`: {}", captured.dropped.join(", ")));
    }
    let handoff = folder.handoff();
    let bad_handoff = match &handoff {
        Some(Ok(_)) => None,
        Some(Err(problem)) => {
            log.title(&format!("the handoff can't be used: {problem}"));
            Some(problem.clone())
        }
        None => Some("none was written to $GATEWORK_HANDOFF".into()),
    };
    let output = exit.output;
    let bad_ending = match exit.ending {
        Ending::Code(code) if code != 0 => {
            Some(Fault::Exit { how: format!("exited with {code}"), output })
        }
        Ending::Signal(signal) => {
            Some(Fault::Exit { how: format!("was killed by signal {signal}"), output })
        }
        Ending::Timeout => Some(Fault::Timeout {
            limit: humantime::format_duration(order.timeout).to_string(),
            output,
        }),
        _ => None,
    };
    let fault = bad_ending
        .or(captured.fault)
        .or((captured.output == call.input && !node.allow_empty)
            .then_some(Fault::Empty { ignored: captured.ignored }))
        .or(bad_handoff
            .filter(|_| node.contract.needs_handoff)
            .map(|problem| Fault::Handoff { problem }));
    Ok(Attempt {
        call,
        output: captured.output,
        patch: captured.patch,
        stat: captured.stat,
        fault,
        bad_handoff: handoff.clone().and_then(Result::err),
        handoff: handoff.and_then(Result::ok),
        dropped: captured.dropped,
        started: exit.started,
        ended: exit.ended,
    })
}
