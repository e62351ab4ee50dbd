//! What a report says and in what order, apart from how text, Markdown or HTML show it.

use super::{
    AssemblyReport, GateReport, NodeReport, Report, Summary, cost, counted, duration, spending,
};
use crate::record::{CheckEnd, CheckResult, Decision, GoalState, NodeState, Opinion, SandboxFacts};

/// Of a long output, this many lines are shown at each end. The JSON form has all that was kept.
const OUTPUT_LINES: usize = 80;

pub enum Block {
    Title(Mark, String),
    Heading(Mark, String),
    /// Rows of a label and a value.
    Facts(Vec<(&'static str, String)>),
    Label(&'static str),
    Item(Mark, String),
    Code(String),
    Diff(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Good,
    Bad,
    /// Needs a person, or can't be told.
    Alert,
    Busy,
    Plain,
}

impl Mark {
    pub fn symbol(self) -> char {
        match self {
            Self::Good => '✓',
            Self::Bad => '✗',
            Self::Alert => '!',
            Self::Busy => '▸',
            Self::Plain => '·',
        }
    }

    pub fn of_node(state: NodeState) -> Self {
        match state {
            NodeState::Accepted => Self::Good,
            NodeState::Rejected => Self::Bad,
            NodeState::Paused | NodeState::Stale | NodeState::Error => Self::Alert,
            NodeState::Running | NodeState::Verifying => Self::Busy,
            NodeState::Waiting | NodeState::Blocked | NodeState::Cancelled => Self::Plain,
        }
    }

    pub fn of_goal(state: GoalState) -> Self {
        match state {
            GoalState::Accepted | GoalState::Landed => Self::Good,
            GoalState::Rejected => Self::Bad,
            GoalState::Paused | GoalState::Stale | GoalState::Error => Self::Alert,
            GoalState::Running => Self::Busy,
            GoalState::Cancelled => Self::Plain,
        }
    }
}

pub fn blocks(report: &Report) -> Vec<Block> {
    let mut blocks = Vec::new();
    verdict(&mut blocks, &report.goal);
    if let Some(assembly) = report.assembly.as_ref().filter(|assembly| assembly.failure.is_some()) {
        assembled(&mut blocks, assembly);
    }
    // What went wrong comes first.
    let mut nodes = Vec::from_iter(&report.nodes);
    nodes.sort_by_key(|node| !matches!(node.summary.state, NodeState::Rejected | NodeState::Error));
    nodes.into_iter().for_each(|report| node(&mut blocks, report));
    if let Some(assembly) = report.assembly.as_ref().filter(|assembly| assembly.failure.is_none()) {
        assembled(&mut blocks, assembly);
    }
    shared(&mut blocks, report);
    blocks
}

fn shared(blocks: &mut Vec<Block>, report: &Report) {
    if report.nodes.len() == report.goal.nodes.len() && !report.decisions.is_empty() {
        blocks.push(Block::Heading(Mark::Plain, "Decisions".into()));
        blocks.extend(
            report
                .decisions
                .iter()
                .map(|(key, decision)| Block::Item(Mark::Plain, decision_line(key, decision))),
        );
    }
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
    let items = Vec::from_iter(repeated.chain(unlocked).chain(saved));
    blocks.extend((!items.is_empty()).then(|| Block::Heading(Mark::Plain, "Redundancy".into())));
    blocks.extend(items.into_iter().map(|(mark, text)| Block::Item(mark, text)));
}

fn decision_line(key: &str, decision: &Decision) -> String {
    let why =
        decision.why.as_deref().map(|why| format!(": {}", first_line(why))).unwrap_or_default();
    format!(
        "{key} is {}, by {}{why}",
        first_line(&decision.value),
        decision.by.as_deref().unwrap_or("a person")
    )
}

fn facts<const N: usize>(rows: [(&'static str, Option<String>); N]) -> Block {
    Block::Facts(rows.into_iter().filter_map(|(label, value)| Some((label, value?))).collect())
}

fn verdict(blocks: &mut Vec<Block>, goal: &Summary) {
    let short = |commit: &str| commit.chars().take(10).collect::<String>();
    let accepted = goal.nodes.values().filter(|node| node.state == NodeState::Accepted).count();
    blocks.push(Block::Title(
        Mark::of_goal(goal.state),
        format!("{}: {}", goal.id, goal.state.name()),
    ));
    blocks.push(facts([
        ("Why", goal.reason.clone()),
        ("Warning", goal.warnings.first().cloned()),
        (
            "Result",
            goal.commit.as_ref().map(|commit| format!("{} at {}", goal.branch, short(commit))),
        ),
        (
            "Base",
            Some(format!(
                "{} at {}",
                goal.base.as_deref().unwrap_or("detached"),
                short(&goal.base_commit)
            )),
        ),
        ("Pipeline", Some(goal.pipeline.clone())),
        ("Nodes", Some(format!("{accepted} of {} accepted", goal.nodes.len()))),
        ("Last run", goal.millis().map(duration)),
        ("Spent", (goal.usage.calls > 0).then(|| spending(&goal.usage))),
    ]));
    if goal.agents.len() > 1 && cost(&goal.usage).is_some() {
        blocks.extend(
            goal.agents.iter().map(|(name, usage)| {
                Block::Item(Mark::Plain, format!("{name}: {}", spending(usage)))
            }),
        );
    }
}

fn node(blocks: &mut Vec<Block>, node: &NodeReport) {
    let summary = &node.summary;
    let could_not = if summary.state == NodeState::Error { "could not check: " } else { "" };
    blocks.push(Block::Heading(
        Mark::of_node(summary.state),
        format!("{}: {}", node.name, summary.state.name()),
    ));
    blocks.push(facts([
        ("Why", summary.reason.as_ref().map(|reason| format!("{could_not}{reason}"))),
        ("Task", Some(first_line(&node.task))),
        ("Owner", Some(format!("{}, {}", summary.agent, counted(summary.attempts, "attempt")))),
        ("Isolation", node.history.last().and_then(|attempt| attempt.isolation.clone())),
        ("Spent", cost(&summary.usage).map(|_| spending(&summary.usage))),
        ("Planned by", summary.parent.clone()),
        ("Owns", Some(node.owns.join(", "))),
        ("Contract", node.contract.clone()),
        ("Intent", node.intent.as_deref().map(first_line)),
    ]));
    blocks.extend(
        node.flags.iter().map(|flag| Block::Item(Mark::Alert, format!("This change {flag}"))),
    );
    if let Some(output) = node.agent_output.as_ref().filter(|output| !output.is_empty()) {
        blocks.extend([Block::Label("The end of the agent's output"), Block::Code(output.clone())]);
    }
    if let Some(plan) = &summary.plan {
        blocks.extend([Block::Label("Its plan"), Block::Code(plan.trim_end().into())]);
    }
    if let Some(report) = &node.gate {
        gate(blocks, report);
    }
    reviews(blocks, &node.reviews);
    blocks.extend((!node.decides.is_empty()).then_some(Block::Label("Decided with this work")));
    blocks.extend(
        node.decides
            .iter()
            .map(|(key, decision)| Block::Item(Mark::Plain, decision_line(key, decision))),
    );
    if let Some(handoff) = &node.handoff {
        blocks.extend([
            Block::Label("Claimed by the agent, not verified"),
            Block::Item(Mark::Plain, handoff.summary.clone()),
        ]);
        for (title, items) in handoff.lists() {
            let mark = if title == "Risks" { Mark::Alert } else { Mark::Plain };
            blocks.extend(items.iter().map(|item| Block::Item(mark, format!("{title}: {item}"))));
        }
    }
    blocks.extend((!node.history.is_empty()).then_some(Block::Label("Attempts")));
    for attempt in &node.history {
        let mut line = format!(
            "{}. {}, {}, {}",
            attempt.number,
            attempt.agent,
            duration(attempt.millis),
            attempt.diff
        );
        line.extend(cost(&attempt.usage).map(|cost| format!(", {cost}")));
        line.extend(attempt.bad_handoff.iter().map(|problem| format!(" (no handoff: {problem})")));
        line.extend(attempt.repair.then_some(", to mend the assembly"));
        line.extend(attempt.failure.iter().map(|failure| format!(": {failure}")));
        line.extend(
            (!attempt.dropped.is_empty())
                .then(|| format!(" (dropped: {})", attempt.dropped.join(", "))),
        );
        blocks.push(Block::Item(
            if attempt.failure.is_some() { Mark::Bad } else { Mark::Plain },
            line,
        ));
    }
    blocks.extend((!node.patch.is_empty()).then(|| Block::Diff(node.patch.clone())));
}

fn assembled(blocks: &mut Vec<Block>, assembly: &AssemblyReport) {
    let (mark, word) =
        if assembly.failure.is_some() { (Mark::Bad, "failed") } else { (Mark::Good, "passed") };
    blocks.extend([
        Block::Heading(mark, format!("The assembly {word}")),
        facts([("Why", assembly.failure.clone())]),
    ]);
    if let Some(report) = &assembly.gate {
        gate(blocks, report);
    }
    reviews(blocks, &assembly.reviews);
    blocks.extend(
        (!assembly.owners.is_empty())
            .then_some(Block::Label("Owners of the files that the output names")),
    );
    let owners =
        assembly.owners.iter().map(|owner| format!("{}: {}", owner.path, owner.nodes.join(", ")));
    blocks.extend(owners.map(|line| Block::Item(Mark::Plain, line)));
}

fn reviews(blocks: &mut Vec<Block>, opinions: &[Opinion]) {
    blocks.extend((!opinions.is_empty()).then_some(Block::Label("Judged by other agents")));
    for opinion in opinions {
        let (mark, word) =
            if opinion.pass { (Mark::Good, "passed") } else { (Mark::Bad, "failed") };
        blocks.push(Block::Item(
            mark,
            format!(
                "{}: {word}, by {}, {}",
                opinion.name,
                opinion.reviewer,
                duration(opinion.millis)
            ),
        ));
        blocks.extend(
            (!opinion.findings.is_empty()).then(|| Block::Code(opinion.findings.join("\n"))),
        );
    }
}

fn gate(blocks: &mut Vec<Block>, gate: &GateReport) {
    if gate.checks.is_empty() {
        return;
    }
    blocks.push(Block::Label(if gate.before {
        "Measured without this node's work"
    } else {
        "Measured"
    }));
    for check in &gate.checks {
        let has_passed = check.end == CheckEnd::Passed;
        blocks
            .push(Block::Item(if has_passed { Mark::Good } else { Mark::Bad }, check_line(check)));
        if !has_passed {
            blocks.push(Block::Code(failure_text(check)));
        }
    }
    blocks.extend(
        gate.not_run
            .iter()
            .map(|name| Block::Item(Mark::Plain, format!("{}: not run", first_line(name)))),
    );
    for check in &gate.earlier_failures {
        let (mark, word) = if gate.passed {
            (Mark::Alert, "flaky: in an earlier run")
        } else {
            (Mark::Bad, "in an earlier run too")
        };
        blocks.push(Block::Item(mark, format!("{word}, {}", check_line(check))));
        blocks.extend(gate.passed.then(|| Block::Code(failure_text(check))));
    }
    let layers = gate.sandbox.layers.iter().map(|layer| {
        format!(
            "{} {}{}",
            layer.kind,
            layer.id,
            if layer.succeeded { "" } else { " (which failed)" }
        )
    });
    let services = gate.sandbox.services.iter().map(|(name, image)| format!("{name} ({image})"));
    let list = |items: &[String]| (!items.is_empty()).then(|| items.join(", "));
    blocks.push(facts([
        ("Sandbox", Some(sandbox_line(&gate.sandbox))),
        (
            "Not hashed",
            list(&gate.sandbox.unhashed_mounts).map(|mounts| format!("the mounts {mounts}")),
        ),
        ("Layers", list(&Vec::from_iter(layers))),
        (
            "Prepared",
            list(&gate.sandbox.changed_inputs)
                .map(|paths| format!("from inputs that an agent changed: {paths}")),
        ),
        ("Services", list(&Vec::from_iter(services))),
        ("Not enforced", list(&gate.sandbox.unenforced)),
        (
            "Evidence",
            Some(format!(
                "{}, on the tree {}",
                gate.evidence,
                &gate.view[..10.min(gate.view.len())]
            )),
        ),
    ]));
}

fn check_line(check: &CheckResult) -> String {
    let hidden = if check.hidden { " (hidden)" } else { "" };
    let mut line = format!(
        "{}{hidden}: {}, {}",
        first_line(&check.name),
        check.problem.as_deref().unwrap_or("passed"),
        duration(check.millis)
    );
    if let Some(tests) = &check.tests {
        line += &format!(", {} passed", counted(tests.passed as u64, "test"));
        let others = [(tests.failed + tests.errors, "failed"), (tests.skipped, "skipped")];
        line.extend(
            others
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, word)| format!(", {count} {word}")),
        );
    }
    line
}

/// The command, its failed tests and its output.
pub fn failure_text(check: &CheckResult) -> String {
    let mut lines = Vec::from_iter(check.output.lines().map(String::from));
    if lines.len() > 2 * OUTPUT_LINES + 1 {
        let middle = OUTPUT_LINES..lines.len() - OUTPUT_LINES;
        let note = format!("[… {} lines left out; `gatework logs` has them …]", middle.len());
        lines.splice(middle, [note]);
    }
    let failures = check.tests.iter().flat_map(|tests| &tests.failures);
    lines
        .extend(failures.map(|test| {
            format!("failed test {}: {}", test.full_name(), first_line(&test.message))
        }));
    format!("$ {}\n{}", check.command, lines.join("\n")).trim_end().into()
}

fn sandbox_line(sandbox: &SandboxFacts) -> String {
    let image = if sandbox.image == "host" { "the host's programs" } else { &sandbox.image };
    let id = sandbox.image_id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
    format!(
        "{}, {image}{id}, {}",
        sandbox.engine,
        if sandbox.network { "with network" } else { "no network" }
    )
}

fn first_line(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let line = &line[..line.floor_char_boundary(300)];
    if line.len() < text.trim_end().len() { format!("{line} …") } else { line.into() }
}
