//! Writes the sections of a report that are about the goal as a whole.

use gatework_core::hosts::{HostAsker, describe_refusals};
use gatework_core::record::{CheckEnd, GoalState, NodeState};
use gatework_core::text::{counted, first_line, short};

use super::{Block, Mark, Section, TableRow, facts, first_few, gate, list};
use crate::report::risks::{exit_code_risk, risk_lines};
use crate::report::text::outcome;
use crate::report::{
    AssemblyReport, NodeReport, NodeSummary, Report, Summary, cost, duration, next_steps, spending,
};
use crate::wire::Decision;

pub fn verdict(report: &Report) -> Section {
    let goal = &report.goal;
    let mut blocks = vec![main_facts(report)];
    if report.has_all_nodes() {
        blocks.extend(list("Open risks", Mark::Alert, open_risks(report)));
    }
    blocks.extend(list("Next", Mark::Plain, next_commands(goal)));
    if goal.agents.len() > 1 && cost(&goal.usage).is_some() {
        let agents = goal
            .agents
            .iter()
            .map(|(name, usage)| format!("{name}: {}", spending(usage)));
        blocks.extend(list("By agent", Mark::Plain, agents));
    }
    if report.has_all_nodes() && goal.nodes.len() > 1 {
        blocks.push(node_table(goal));
    }
    Section {
        mark: Mark::of_goal(goal.state),
        title: format!("{}: {}", goal.id, goal.state.name()),
        gist: String::new(),
        position: None,
        blocks,
    }
}

fn main_facts(report: &Report) -> Block {
    let goal = &report.goal;
    let result_label = match goal.state {
        GoalState::Stale => "Was verified",
        _ => "Result",
    };
    let result = goal
        .commit
        .as_ref()
        .map(|commit| format!("{} at {}", goal.branch, short(commit)));
    let unnamed = if goal.verifies.is_some() {
        "the merge base"
    } else {
        "detached"
    };
    let base_name = goal.base.as_deref().unwrap_or(unnamed);
    let base = format!("{base_name} at {}", short(&goal.base_commit));
    let accepted = goal
        .nodes
        .values()
        .filter(|node| node.state == NodeState::Accepted);
    let nodes = format!("{} of {} accepted", accepted.count(), goal.nodes.len());
    let spent = (goal.usage.calls > 0).then(|| spending(&goal.usage));
    facts([
        ("Why", goal.reason.clone()),
        ("Proof", proof_line(goal)),
        ("Verified", what_passed(report)),
        ("Warning", goal.warnings.first().cloned()),
        ("Objective", report.objective.as_deref().map(first_line)),
        (result_label, result),
        ("Edited by", goal.edited_by.clone()),
        (
            "Pull request",
            goal.pull_request.as_ref().and_then(|pull| pull.url.clone()),
        ),
        (
            "Landed in",
            goal.landed_in
                .as_deref()
                .map(|commit| format!("{}, on which its contracts passed again", short(commit))),
        ),
        ("Base", Some(base)),
        ("Pipeline", Some(goal.pipeline.clone())),
        ("Nodes", Some(nodes)),
        ("Last run", goal.millis().map(duration)),
        ("Spent", spent),
    ])
}

/// Nodes may run the same tests, so their proofs aren't summed.
fn proof_line(goal: &Summary) -> Option<String> {
    let line_of = |(name, node): (&String, &NodeSummary)| {
        let proof = node.proof.as_ref()?;
        Some(if goal.nodes.len() == 1 {
            proof.to_string()
        } else {
            format!("{name}: {proof}")
        })
    };
    first_few(goal.nodes.iter().filter_map(line_of))
}

/// Returns the next steps that name a command, except for reading this very report.
fn next_commands(goal: &Summary) -> Vec<String> {
    if goal.state == GoalState::Landed {
        return Vec::new();
    }
    let is_command = |step: &&str| {
        step.contains(": git")
            || (step.contains(": gatework ") && !step.contains(": gatework report "))
    };
    let steps = next_steps(goal).unwrap_or_default();
    let commands = steps.lines().filter(is_command);
    commands.map(|step| step.trim().into()).collect()
}

fn node_table(goal: &Summary) -> Block {
    let mut rows = Vec::new();
    for (position, (name, node)) in goal.nodes.iter().enumerate() {
        rows.push(TableRow {
            mark: Mark::of_node(node.state),
            position,
            cells: [
                name.clone(),
                node.state.name().into(),
                node.agent.clone(),
                node.attempts.to_string(),
                cost(&node.usage).unwrap_or_default(),
                outcome(node),
            ],
        });
    }
    Block::Nodes(rows)
}

/// Says how much an accepted goal rests on. Gates may run the same tests, so those aren't summed.
fn what_passed(report: &Report) -> Option<String> {
    let is_accepted = matches!(report.goal.state, GoalState::Accepted | GoalState::Landed);
    if !report.has_all_nodes() || !is_accepted {
        return None;
    }
    let mut gates: Vec<_> = report.nodes.iter().flat_map(|node| &node.gate).collect();
    let mut reviews: usize = report.nodes.iter().map(|node| node.reviews.len()).sum();
    if let Some(assembly) = &report.assembly {
        gates.extend(&assembly.gate);
        reviews += assembly.reviews.len();
    }
    let checks = gates.iter().flat_map(|gate| &gate.checks);
    let passed: Vec<_> = checks
        .filter(|check| check.end == CheckEnd::Passed)
        .collect();

    let mut text = counted(passed.len() as u64, "check");
    if reviews > 0 {
        text += &format!(" and {}", counted(reviews as u64, "review"));
    }
    text += " passed, out of the agents' reach";
    let suites = passed.iter().flat_map(|check| &check.tests);
    if let Some(largest) = suites.map(|tests| tests.passed as u64).max() {
        text += &format!("; the largest suite has {}", counted(largest, "test"));
    }
    Some(text)
}

/// Lists what weakens the evidence, and then the risks of each node's work.
pub fn open_risks(report: &Report) -> Vec<String> {
    let mut risks = weaknesses_of_evidence(&report.nodes);
    for node in &report.nodes {
        let refusals = describe_refusals(&node.refused_hosts, HostAsker::Agent);
        risks.extend(refusals.map(|refusals| format!("{}: {refusals}", node.name)));
    }
    risks.extend(risk_lines(
        report
            .nodes
            .iter()
            .map(|node| (node.name.as_str(), node.summary.risks.as_slice())),
    ));
    let nodes = report
        .nodes
        .iter()
        .filter(|node| node.has_only_exit_codes());
    risks.extend(exit_code_risk(nodes.map(|node| node.name.as_str())));
    risks
}

/// Returns a line for each weakness that some nodes have, which starts with their names.
fn weaknesses_of_evidence(nodes: &[NodeReport]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add = |weakness: &str, has_it: fn(&NodeReport) -> bool| {
        let affected = nodes.iter().filter(|node| has_it(node));
        if let Some(names) = first_few(affected.map(|node| &node.name)) {
            lines.push(format!("{names}: {weakness}"));
        }
    };
    add("passed only after failing on the same files", |node| {
        node.summary.flaky
    });
    add("the agent ran with no isolation", |node| {
        let mut attempts = node.history.iter();
        attempts.any(|attempt| attempt.isolation.as_deref() == Some("none"))
    });
    add("the agent could reach every host", |node| {
        node.access
            .iter()
            .any(|phrase| phrase.starts_with("reach every host"))
    });
    add("the checks had the network", |node| {
        node.gate.as_ref().is_some_and(|gate| gate.sandbox.network)
    });
    add(
        "the checks ran on dependencies that an agent changed",
        |node| {
            let gate = node.gate.as_ref();
            gate.is_some_and(|gate| !gate.sandbox.changed_inputs.is_empty())
        },
    );
    lines
}

pub fn assembly(assembly: &AssemblyReport) -> Section {
    let mut blocks = vec![facts([("Why", assembly.failure.clone())])];
    blocks.extend(gate::results(assembly.gate.as_ref(), &assembly.reviews));
    let owners = assembly
        .owners
        .iter()
        .map(|owner| format!("{}: {}", owner.path, owner.nodes.join(", ")));
    let label = "Owners of the files that the output names";
    blocks.extend(list(label, Mark::Plain, owners));
    blocks.extend(gate::sandbox_facts(assembly.gate.as_ref()));
    let has_failed = assembly.failure.is_some();
    let outcome = if has_failed { "failed" } else { "passed" };
    Section {
        mark: if has_failed { Mark::Bad } else { Mark::Good },
        title: format!("The assembly {outcome}"),
        gist: assembly.failure.clone().unwrap_or_default(),
        position: None,
        blocks,
    }
}

pub fn left_out(report: &Report) -> Option<Section> {
    let reason = report.goal.left_out.clone()?;
    let mut blocks = vec![facts([("Why", Some(reason.clone()))])];
    blocks.extend(gate::results(report.queue_gate.as_ref(), &[]));
    Some(Section {
        mark: Mark::Bad,
        title: "Left out of the landing queue".into(),
        gist: reason,
        position: None,
        blocks,
    })
}

pub fn decisions(report: &Report) -> Option<Section> {
    if !report.has_all_nodes() {
        return None;
    }
    let items = report
        .decisions
        .iter()
        .map(|(key, decision)| Block::Item(Mark::Plain, decision_line(key, decision)));
    Section::plain("Decisions", items.collect())
}

pub fn decision_line(key: &str, decision: &Decision) -> String {
    let by = decision.by.as_deref().unwrap_or("a person");
    let mut line = format!("{key} is {}, by {by}", first_line(&decision.value));
    if let Some(why) = &decision.why {
        line += &format!(": {}", first_line(why));
    }
    line
}

pub fn redundancy(report: &Report) -> Option<Section> {
    let redundancy = &report.redundancy;
    let mut items = Vec::new();
    for repeated in &redundancy.repeated {
        let nodes = repeated.nodes.join(", ");
        let lookup = first_line(&repeated.text);
        let saving = saving(repeated.spare_runs, repeated.spare_millis);
        let line = format!("{nodes} each did `{lookup}`: one `fetch` would have saved {saving}");
        items.push(Block::Item(Mark::Alert, line));
    }
    for unlocked in &redundancy.unlocked {
        let nodes = unlocked.nodes.join(", ");
        let resource = &unlocked.resource;
        let overlaps = counted(unlocked.overlaps as u64, "overlap");
        let line = format!(
            "{nodes} touched {resource} with no lock: a `lock` would have prevented {overlaps}"
        );
        items.push(Block::Item(Mark::Alert, line));
    }
    if redundancy.fetches_saved > 0 {
        let saving = saving(redundancy.fetches_saved, redundancy.millis_saved);
        items.push(Block::Item(Mark::Good, format!("`fetch` saved {saving}")));
    }
    Section::plain("Redundancy", items)
}

fn saving(runs: usize, millis: u64) -> String {
    format!("{} and {}", counted(runs as u64, "run"), duration(millis))
}
