//! Writes a node's section of a report.

use gatework_core::hosts::{HostAsker, describe_refusals};
use gatework_core::record::NodeState;
use gatework_core::text::{counted, first_line, short};

use super::goal::decision_line;
use super::{Block, Mark, Section, facts, failure_text, first_few, gate, list, proof};
use crate::report::text::outcome;
use crate::report::{AttemptReport, Consumed, NodeReport, Summary, cost, duration, spending};
use crate::wire::{Contribution, Handoff};

pub fn section(node: &NodeReport, goal: &Summary) -> Section {
    let summary = &node.summary;
    let mut blocks = vec![main_facts(node, goal)];
    blocks.extend(proof::misses(&node.unproven));
    blocks.extend(list(
        "Open risks",
        Mark::Alert,
        summary.risks.iter().map(|risk| capitalized(risk)),
    ));
    blocks.extend(
        summary
            .proof
            .as_deref()
            .into_iter()
            .flat_map(proof::details),
    );
    let task = node.task.trim_end();
    if first_line(&node.task) != task {
        blocks.push(Block::Label("The task"));
        blocks.push(fold("All of it".into(), Block::Code(task.into())));
    }
    if let Some(objection) = &node.objection
        && first_line(objection) != *objection
    {
        blocks.push(Block::Label("Why it was sent back"));
        blocks.push(Block::Code(objection.clone()));
    }
    blocks.extend(list(
        "Sent back earlier, by a person",
        Mark::Plain,
        node.earlier_objections.iter().cloned(),
    ));
    let exchanges = node.exchanges.iter().map(exchange_line);
    blocks.extend(list("Questions", Mark::Plain, exchanges));
    if let Some(output) = &node.agent_output
        && !output.is_empty()
    {
        blocks.push(Block::Label("The end of the agent's output"));
        blocks.push(Block::Code(output.clone()));
    }
    if let Some(plan) = &summary.plan {
        blocks.push(Block::Label("Its plan"));
        blocks.push(Block::Code(plan.trim_end().into()));
    }
    blocks.extend(results_and_claims(node));
    let left_out = node.left_out();
    blocks.extend(list("Left out, as git ignores it", Mark::Plain, left_out));
    let decisions = node
        .decides
        .iter()
        .map(|(key, decision)| decision_line(key, decision));
    blocks.extend(list("Decided with this work", Mark::Plain, decisions));
    if !node.patch.is_empty() {
        let title = match summary.diff {
            Some(diff) => diff.to_string(),
            None => "Its last try".into(),
        };
        blocks.push(Block::Label("The diff"));
        blocks.push(fold(title, Block::Diff(node.patch.clone())));
    }
    if !node.history.is_empty() {
        blocks.push(Block::Label("Attempts"));
        blocks.extend(node.history.iter().flat_map(attempt_blocks));
    }
    blocks.push(input_facts(node));
    blocks.extend(gate::sandbox_facts(node.gate.as_ref()));
    Section {
        mark: Mark::of_node(summary.state),
        title: format!("{}: {}", node.name, summary.state.name()),
        gist: outcome(summary),
        position: goal.nodes.get_index_of(&node.name),
        blocks,
    }
}

fn fold(title: String, content: Block) -> Block {
    Block::Fold(title, vec![content])
}

fn main_facts(node: &NodeReport, goal: &Summary) -> Block {
    let summary = &node.summary;
    let why = summary.reason.as_ref().map(|reason| match summary.state {
        NodeState::Error => format!("could not check: {reason}"),
        _ => reason.clone(),
    });
    let attempts = counted(summary.attempts, "attempt");
    let contract = match &node.contract {
        Some(file) => file.clone(),
        None => format!("in {}", goal.pipeline),
    };
    let approved = node
        .approved
        .then(|| "by a person, for this very change".into());
    let sent_back = node
        .objection
        .as_ref()
        .map(|reason| format!("by a person: {}", first_line(reason)));
    facts([
        ("Why", why),
        ("Proof", summary.proof.as_ref().map(ToString::to_string)),
        ("Task", Some(first_line(&node.task))),
        ("Owner", Some(format!("{}, {attempts}", summary.agent))),
        ("Planned by", summary.parent.clone()),
        ("Owns", Some(node.owns.join(", "))),
        ("Contract", Some(contract)),
        ("Intent", node.intent.as_deref().map(first_line)),
        ("Approved", approved),
        ("Sent back", sent_back),
    ])
}

fn exchange_line(exchange: &Contribution) -> String {
    let text = exchange.action.text();
    match exchange.by {
        Some(_) => format!("The agent asked: {text}"),
        None => format!("A person answered: {text}"),
    }
}

/// Puts what the gate measured beside what the agent claims.
fn results_and_claims(node: &NodeReport) -> Vec<Block> {
    let mut results = gate::results(node.gate.as_ref(), &node.reviews);
    if node.summary.state == NodeState::Stale
        && node.gate.as_ref().is_some_and(|gate| gate.passed)
        && let Some(Block::Label(label)) = results.first_mut()
    {
        *label = "Measured on inputs that have since changed";
    }
    match &node.handoff {
        None => results,
        Some(handoff) if results.is_empty() => claims(handoff),
        Some(handoff) => vec![Block::Beside(results, claims(handoff))],
    }
}

/// The handoff's risks aren't here, since they are listed with the node's open risks.
fn claims(handoff: &Handoff) -> Vec<Block> {
    let mut lines = vec![handoff.summary.clone()];
    for (title, items) in [
        ("Interfaces", &handoff.interfaces),
        ("Checks", &handoff.checks),
        ("Evidence", &handoff.evidence),
    ] {
        lines.extend(items.iter().map(|item| format!("{title}: {item}")));
    }
    list("Claimed by the agent, not verified", Mark::Plain, lines)
}

fn capitalized(text: &str) -> String {
    let mut text = text.to_string();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

fn attempt_blocks(attempt: &AttemptReport) -> Vec<Block> {
    let number = attempt.number;
    let line = attempt_line(attempt);
    let item = if attempt.failure.is_some() {
        Block::Item(Mark::Bad, line)
    } else if attempt.unproven {
        Block::Item(Mark::Alert, line + ": passed its checks, but is unproven")
    } else if attempt.passed {
        Block::Item(Mark::Good, line + ": passed")
    } else {
        Block::Item(Mark::Plain, line)
    };
    let mut blocks = vec![item];
    if let Some(delta) = &attempt.delta
        && !delta.is_empty()
    {
        let title = format!("What attempt {number} changed");
        blocks.push(fold(title, Block::Diff(delta.clone())));
    }
    if let Some(check) = &attempt.failed_check {
        let title = format!("How attempt {number} failed");
        blocks.push(fold(title, Block::Code(failure_text(check))));
    }
    blocks
}

fn attempt_line(attempt: &AttemptReport) -> String {
    let time = duration(attempt.millis);
    let mut line = format!(
        "{}. {}, {time}, {}",
        attempt.number, attempt.agent, attempt.diff
    );
    if let Some(cost) = cost(&attempt.usage) {
        line += &format!(", {cost}");
    }
    if let Some(problem) = &attempt.bad_handoff {
        line += &format!(" (no handoff: {problem})");
    }
    if attempt.repair {
        line += ", to mend the assembly";
    }
    if attempt.delta.as_deref() == Some("") {
        line += ", the same as the one before";
    }
    if let Some(failure) = &attempt.failure {
        line += &format!(": {failure}");
    }
    if !attempt.dropped.is_empty() {
        line += &format!(" (dropped: {})", attempt.dropped.join(", "));
    }
    line
}

/// Says what the work consumed, and so what would make it stale.
fn input_facts(node: &NodeReport) -> Block {
    let last = node.history.last();
    let consumed = last.map(|attempt| consumed_line(&attempt.consumed, &node.upstream));
    let isolation = last.and_then(|attempt| attempt.isolation.clone());
    let usage = &node.summary.usage;
    facts([
        ("Consumed", consumed),
        ("Stale after", Some(stale_after_line(node))),
        ("Isolation", isolation),
        ("Given", first_few(&node.access)),
        (
            "Refused",
            describe_refusals(&node.refused_hosts, HostAsker::Agent),
        ),
        ("Spent", cost(usage).is_some().then(|| spending(usage))),
    ])
}

fn consumed_line(consumed: &Consumed, upstream: &[String]) -> String {
    let mut parts = vec![format!("the base at {}", short(&consumed.base))];
    if let Some(names) = first_few(upstream) {
        parts.push(format!("the work of {names}"));
    }
    parts.extend(first_few(&consumed.board));
    if let Some(ids) = first_few(&consumed.memory) {
        parts.push(format!("advice from the memory ({ids})"));
    }
    parts.join("; ")
}

fn stale_after_line(node: &NodeReport) -> String {
    let view = node.view.as_ref().and_then(first_few);
    let view = view.as_deref().unwrap_or("any file");
    let mut line = format!("a change to {view}; its task, contract or sandbox");
    if let Some(last) = node.history.last() {
        let reads = last.consumed.board.iter();
        let binding =
            reads.filter(|read| read.starts_with("decision ") || read.starts_with("entry "));
        if let Some(reads) = first_few(binding) {
            line += &format!("; or {reads}");
        }
    }
    line
}
