//! The parts of a report that are about the goal as a whole.

use super::{Block, Mark, Section, TableRow, facts, gate, labelled, some_of};
use crate::report::text::outcome;
use crate::report::{AssemblyReport, NodeReport, Report, cost, duration, next_steps, spending};
use gatework_core::record::{CheckEnd, Decision, GoalState, NodeState};
use gatework_core::text::{counted, first_line, short};

const MAX_CAUTIONS: usize = 15;

pub fn verdict(report: &Report) -> Section {
    let (goal, is_whole) = (&report.goal, report.is_whole());
    let accepted = goal
        .nodes
        .values()
        .filter(|node| node.state == NodeState::Accepted)
        .count();
    let base = goal.base.as_deref().unwrap_or("detached");
    let mut blocks = vec![facts([
        ("Why", goal.reason.clone()),
        ("Verified", verified(report)),
        ("Warning", goal.warnings.first().cloned()),
        ("Objective", report.objective.as_deref().map(first_line)),
        (
            if goal.state == GoalState::Stale {
                "Was verified"
            } else {
                "Result"
            },
            goal.commit
                .as_ref()
                .map(|commit| format!("{} at {}", goal.branch, short(commit))),
        ),
        (
            "Base",
            Some(format!("{base} at {}", short(&goal.base_commit))),
        ),
        ("Pipeline", Some(goal.pipeline.clone())),
        (
            "Nodes",
            Some(format!("{accepted} of {} accepted", goal.nodes.len())),
        ),
        ("Last run", goal.millis().map(duration)),
        (
            "Spent",
            (goal.usage.calls > 0).then(|| spending(&goal.usage)),
        ),
    ])];
    let steps = next_steps(goal)
        .filter(|_| goal.state != GoalState::Landed)
        .unwrap_or_default();
    let steps = steps.lines().filter(|step| {
        step.contains(": git")
            || step.contains(": gatework ") && !step.contains(": gatework report ")
    });
    blocks.extend(labelled(
        "Next",
        steps.map(|step| Block::Item(Mark::Plain, step.trim().into())),
    ));
    if goal.agents.len() > 1 && cost(&goal.usage).is_some() {
        let agents = goal
            .agents
            .iter()
            .map(|(name, usage)| format!("{name}: {}", spending(usage)));
        blocks.extend(labelled(
            "By agent",
            agents.map(|line| Block::Item(Mark::Plain, line)),
        ));
    }
    if is_whole {
        blocks.extend(labelled(
            "Open risks",
            cautions(report)
                .into_iter()
                .map(|line| Block::Item(Mark::Alert, line)),
        ));
    }
    if is_whole && goal.nodes.len() > 1 {
        let rows = goal
            .nodes
            .iter()
            .enumerate()
            .map(|(position, (name, node))| {
                let (state, spent) = (
                    node.state.name().into(),
                    cost(&node.usage).unwrap_or_default(),
                );
                let cells = [
                    name.clone(),
                    state,
                    node.agent.clone(),
                    node.attempts.to_string(),
                    spent,
                    outcome(node),
                ];
                TableRow {
                    mark: Mark::of_node(node.state),
                    position,
                    cells,
                }
            });
        blocks.push(Block::Nodes(rows.collect()));
    }
    let title = format!("{}: {}", goal.id, goal.state.name());
    Section {
        mark: Mark::of_goal(goal.state),
        title,
        gist: String::new(),
        position: None,
        blocks,
    }
}

/// How much an acceptance rests on. Tests are counted for each gate, since gates may share them.
fn verified(report: &Report) -> Option<String> {
    if !report.is_whole() || !matches!(report.goal.state, GoalState::Accepted | GoalState::Landed) {
        return None;
    }
    let nodes = report.nodes.iter().map(|node| (&node.gate, &node.reviews));
    let parts = nodes.chain(
        report
            .assembly
            .iter()
            .map(|assembly| (&assembly.gate, &assembly.reviews)),
    );
    let reviews = parts
        .clone()
        .map(|(_, reviews)| reviews.len() as u64)
        .sum::<u64>();
    let checks = parts
        .flat_map(|(gate, _)| gate)
        .flat_map(|gate| &gate.checks)
        .filter(|check| check.end == CheckEnd::Passed);
    let most = checks
        .clone()
        .filter_map(|check| Some(check.tests.as_ref()?.passed as u64))
        .max();
    let mut text = counted(checks.count() as u64, "check");
    text.extend((reviews > 0).then(|| format!(" and {}", counted(reviews, "review"))));
    text += " passed, out of the agents' reach";
    text.extend(most.map(|tests| format!("; the largest suite has {}", counted(tests, "test"))));
    Some(text)
}

/// What weakens the evidence, and then what the agents themselves warn of.
fn cautions(report: &Report) -> Vec<String> {
    let named = |test: &dyn Fn(&NodeReport) -> bool, what: &str| {
        let names = some_of(
            report
                .nodes
                .iter()
                .filter(|node| test(node))
                .map(|node| &node.name),
        )?;
        Some(format!("{names}: {what}"))
    };
    let is_unconfined = |node: &NodeReport| {
        node.history
            .iter()
            .any(|attempt| attempt.isolation.as_deref() == Some("none"))
    };
    let shared = [
        named(
            &|node| node.summary.flaky,
            "passed only after failing on the same files",
        ),
        named(&is_unconfined, "the agent ran with no isolation"),
        named(
            &|node| node.gate.iter().any(|gate| gate.sandbox.network),
            "the checks had the network",
        ),
        named(
            &|node| {
                node.gate
                    .iter()
                    .any(|gate| !gate.sandbox.changed_inputs.is_empty())
            },
            "the checks ran on dependencies that an agent changed",
        ),
    ];
    let flags = report.nodes.iter().flat_map(|node| {
        node.flags
            .iter()
            .map(|flag| format!("{} {flag}", node.name))
    });
    let risks = report.nodes.iter().flat_map(|node| {
        let risks = node.handoff.iter().flat_map(|handoff| &handoff.risks);
        risks.map(|risk| format!("{}'s agent warns: {}", node.name, first_line(risk)))
    });
    let mut all = Vec::from_iter(shared.into_iter().flatten().chain(flags).chain(risks));
    if all.len() > MAX_CAUTIONS + 1 {
        let more = all.drain(MAX_CAUTIONS..).count();
        all.push(format!("and {more} more, each with its node"));
    }
    all
}

pub fn assembly(assembly: &AssemblyReport) -> Section {
    let (mark, word) = if assembly.failure.is_some() {
        (Mark::Bad, "failed")
    } else {
        (Mark::Good, "passed")
    };
    let owners = assembly.owners.iter().map(|owner| {
        Block::Item(
            Mark::Plain,
            format!("{}: {}", owner.path, owner.nodes.join(", ")),
        )
    });
    let mut blocks = vec![facts([("Why", assembly.failure.clone())])];
    blocks.extend(gate::measured(assembly.gate.as_ref(), &assembly.reviews));
    blocks.extend(labelled(
        "Owners of the files that the output names",
        owners,
    ));
    blocks.extend(gate::setting(assembly.gate.as_ref()));
    let gist = assembly.failure.clone().unwrap_or_default();
    Section {
        mark,
        title: format!("The assembly {word}"),
        gist,
        position: None,
        blocks,
    }
}

pub fn decisions(report: &Report) -> Option<Section> {
    let decisions = report.decisions.iter().filter(|_| report.is_whole());
    Section::plain("Decisions", decisions.map(decision).collect())
}

pub fn decision((key, decision): (&String, &Decision)) -> Block {
    let why = decision
        .why
        .as_deref()
        .map(|why| format!(": {}", first_line(why)))
        .unwrap_or_default();
    let by = decision.by.as_deref().unwrap_or("a person");
    Block::Item(
        Mark::Plain,
        format!("{key} is {}, by {by}{why}", first_line(&decision.value)),
    )
}

pub fn redundancy(report: &Report) -> Option<Section> {
    let redundancy = &report.redundancy;
    let repeated = redundancy.repeated.iter().map(|same| {
        let saving = format!(
            "{} and {}",
            counted(same.spare_runs as u64, "run"),
            duration(same.spare_millis)
        );
        (
            Mark::Alert,
            format!(
                "{} each did `{}`: one `fetch` would have saved {saving}",
                same.nodes.join(", "),
                first_line(&same.text)
            ),
        )
    });
    let unlocked = redundancy.unlocked.iter().map(|shared| {
        let overlaps = counted(shared.overlaps as u64, "overlap");
        (
            Mark::Alert,
            format!(
                "{} touched {} with no lock: a `lock` would have prevented {overlaps}",
                shared.nodes.join(", "),
                shared.resource
            ),
        )
    });
    let saved = (redundancy.fetches_saved > 0).then(|| {
        (
            Mark::Good,
            format!(
                "`fetch` saved {} and {}",
                counted(redundancy.fetches_saved as u64, "run"),
                duration(redundancy.millis_saved)
            ),
        )
    });
    let items = repeated
        .chain(unlocked)
        .chain(saved)
        .map(|(mark, text)| Block::Item(mark, text));
    Section::plain("Redundancy", items.collect())
}
