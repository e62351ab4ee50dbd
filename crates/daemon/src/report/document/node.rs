//! A node's part of a report.

use super::{Block, Mark, Section, facts, failure_text, gate, goal, labelled, some_of};
use crate::report::text::outcome;
use crate::report::{AttemptReport, NodeReport, Summary, cost, duration, spending};
use gatework_core::record::{Handoff, NodeState};
use gatework_core::text::{counted, first_line, short};

pub fn section(node: &NodeReport, goal: &Summary) -> Section {
    let summary = &node.summary;
    let could_not = if summary.state == NodeState::Error {
        "could not check: "
    } else {
        ""
    };
    let mut blocks = vec![facts([
        (
            "Why",
            summary
                .reason
                .as_ref()
                .map(|reason| format!("{could_not}{reason}")),
        ),
        ("Task", Some(first_line(&node.task))),
        (
            "Owner",
            Some(format!(
                "{}, {}",
                summary.agent,
                counted(summary.attempts, "attempt")
            )),
        ),
        ("Planned by", summary.parent.clone()),
        ("Owns", Some(node.owns.join(", "))),
        (
            "Contract",
            Some(
                node.contract
                    .clone()
                    .unwrap_or(format!("in {}", goal.pipeline)),
            ),
        ),
        ("Intent", node.intent.as_deref().map(first_line)),
        (
            "Approved",
            node.approved
                .then(|| "by a person, for this very change".into()),
        ),
        (
            "Sent back",
            node.objection
                .as_deref()
                .map(|reason| format!("by a person: {}", first_line(reason))),
        ),
    ])];
    if first_line(&node.task) != node.task.trim_end() {
        blocks.extend([
            Block::Label("The task"),
            Block::Fold(
                "All of it".into(),
                vec![Block::Code(node.task.trim_end().into())],
            ),
        ]);
    }
    let exchanges = node.exchanges.iter().map(|entry| {
        let who = if entry.by.is_some() {
            "The agent asked"
        } else {
            "A person answered"
        };
        Block::Item(
            Mark::Plain,
            format!("{who}: {}", gatework_core::board::words(&entry.act)),
        )
    });
    blocks.extend(labelled("Questions", exchanges));
    let flags = node.flags.iter().map(|flag| format!("This change {flag}"));
    let risks = node
        .handoff
        .iter()
        .flat_map(|handoff| &handoff.risks)
        .map(|risk| format!("The agent warns: {risk}"));
    let output = node.agent_output.iter().filter(|output| !output.is_empty());
    blocks.extend(labelled(
        "The end of the agent's output",
        output.cloned().map(Block::Code),
    ));
    blocks.extend(labelled(
        "Its plan",
        summary
            .plan
            .iter()
            .map(|plan| Block::Code(plan.trim_end().into())),
    ));
    let mut measured = gate::measured(node.gate.as_ref(), &node.reviews);
    if let Some(Block::Label(label)) = measured
        .first_mut()
        .filter(|_| summary.state == NodeState::Stale && node.gate.iter().any(|gate| gate.passed))
    {
        *label = "Measured on inputs that have since changed";
    }
    match &node.handoff {
        Some(handoff) if !measured.is_empty() => {
            blocks.push(Block::Beside(measured, claims(handoff)))
        }
        handoff => blocks.extend(measured.into_iter().chain(handoff.iter().flat_map(claims))),
    }
    blocks.extend(labelled(
        "Open risks",
        flags
            .chain(risks)
            .map(|line| Block::Item(Mark::Alert, line)),
    ));
    let left_out = node
        .left_out()
        .into_iter()
        .map(|line| Block::Item(Mark::Plain, line));
    blocks.extend(labelled("Left out, as git ignores it", left_out));
    blocks.extend(labelled(
        "Decided with this work",
        node.decides.iter().map(goal::decision),
    ));
    if !node.patch.is_empty() {
        let title = summary
            .diff
            .map_or("Its last try".into(), |diff| diff.to_string());
        blocks.extend([
            Block::Label("The diff"),
            Block::Fold(title, vec![Block::Diff(node.patch.clone())]),
        ]);
    }
    blocks.extend(labelled("Attempts", node.history.iter().flat_map(attempt)));
    blocks.push(basis(node));
    blocks.extend(gate::setting(node.gate.as_ref()));
    Section {
        mark: Mark::of_node(summary.state),
        title: format!("{}: {}", node.name, summary.state.name()),
        gist: outcome(summary),
        position: goal.nodes.get_index_of(&node.name),
        blocks,
    }
}

fn claims(handoff: &Handoff) -> Vec<Block> {
    let lists = handoff
        .lists()
        .into_iter()
        .filter(|(title, _)| *title != "Risks");
    let items =
        lists.flat_map(|(title, items)| items.iter().map(move |item| format!("{title}: {item}")));
    let all = [handoff.summary.clone()].into_iter().chain(items);
    labelled(
        "Claimed by the agent, not verified",
        all.map(|claim| Block::Item(Mark::Plain, claim)),
    )
}

fn attempt(attempt: &AttemptReport) -> Vec<Block> {
    let AttemptReport {
        number,
        agent,
        diff,
        ..
    } = attempt;
    let mut line = format!("{number}. {agent}, {}, {diff}", duration(attempt.millis));
    line.extend(cost(&attempt.usage).map(|cost| format!(", {cost}")));
    line.extend(
        attempt
            .bad_handoff
            .iter()
            .map(|problem| format!(" (no handoff: {problem})")),
    );
    line.extend(attempt.repair.then_some(", to mend the assembly"));
    line.extend((attempt.delta.as_deref() == Some("")).then_some(", the same as the one before"));
    line.extend(attempt.failure.iter().map(|failure| format!(": {failure}")));
    line.extend(
        (!attempt.dropped.is_empty())
            .then(|| format!(" (dropped: {})", attempt.dropped.join(", "))),
    );
    let delta = attempt
        .delta
        .iter()
        .filter(|delta| !delta.is_empty())
        .map(|delta| {
            Block::Fold(
                format!("What attempt {number} changed"),
                vec![Block::Diff(delta.clone())],
            )
        });
    let failure = attempt.failed_check.iter().map(|check| {
        Block::Fold(
            format!("How attempt {number} failed"),
            vec![Block::Code(failure_text(check))],
        )
    });
    let mark = match (&attempt.failure, attempt.passed) {
        (Some(_), _) => Mark::Bad,
        (None, true) => Mark::Good,
        (None, false) => Mark::Plain,
    };
    line.extend((mark == Mark::Good).then_some(": passed"));
    [Block::Item(mark, line)]
        .into_iter()
        .chain(delta)
        .chain(failure)
        .collect()
}

/// What the work consumed, and so what would make it stale.
fn basis(node: &NodeReport) -> Block {
    let (last, usage) = (node.history.last(), &node.summary.usage);
    let consumed = last.map(|attempt| {
        let consumed = &attempt.consumed;
        let parts = [
            Some(format!("the base at {}", short(&consumed.base))),
            some_of(&node.upstream).map(|names| format!("the work of {names}")),
            some_of(&consumed.board),
            some_of(&consumed.memory).map(|ids| format!("advice from the memory ({ids})")),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("; ")
    });
    let view = node
        .view
        .as_ref()
        .and_then(some_of)
        .unwrap_or("any file".into());
    let read = last.iter().flat_map(|attempt| &attempt.consumed.board);
    let binding = read.filter(|read| read.starts_with("decision ") || read.starts_with("entry "));
    let board = some_of(binding)
        .map(|reads| format!("; or {reads}"))
        .unwrap_or_default();
    facts([
        ("Consumed", consumed),
        (
            "Stale after",
            Some(format!(
                "a change to {view}; its task, contract or sandbox{board}"
            )),
        ),
        (
            "Isolation",
            last.and_then(|attempt| attempt.isolation.clone()),
        ),
        ("Spent", cost(usage).map(|_| spending(usage))),
    ])
}
