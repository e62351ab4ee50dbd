//! Says what a gate measured, and in which sandbox.

use gatework_core::hosts::{HostAsker, describe_refusals};
use gatework_core::record::{CheckEnd, NetworkPolicy};
use gatework_core::text::{counted, first_line, short};

use super::{Block, Mark, facts, first_few, labelled};
use crate::report::{GateReport, duration};
use crate::wire::{CheckResult, Opinion, SandboxFacts};

/// This many lines are shown at each end of a long output. The JSON form has all that was kept.
const OUTPUT_LINES: usize = 80;

/// Lists the results of the checks, and then those of the reviews.
pub fn results(gate: Option<&GateReport>, reviews: &[Opinion]) -> Vec<Block> {
    let mut blocks = gate.map(check_blocks).unwrap_or_default();
    let reviews = reviews.iter().flat_map(review_blocks);
    blocks.extend(labelled("Judged by other agents", reviews));
    blocks
}

fn review_blocks(review: &Opinion) -> Vec<Block> {
    let mark = if review.passed { Mark::Good } else { Mark::Bad };
    let outcome = if review.passed { "passed" } else { "failed" };
    let time = duration(review.millis);
    let line = format!("{}: {outcome}, by {}, {time}", review.name, review.reviewer);
    let mut blocks = vec![Block::Item(mark, line)];
    if !review.findings.is_empty() {
        blocks.push(Block::Code(review.findings.join("\n")));
    }
    blocks
}

fn check_blocks(gate: &GateReport) -> Vec<Block> {
    let mut blocks = Vec::new();
    for check in &gate.checks {
        if check.end == CheckEnd::Passed {
            let remark = if check.tests.is_none() {
                "; only its exit code is known"
            } else {
                ""
            };
            blocks.push(Block::Item(Mark::Good, check_line(check) + remark));
        } else {
            blocks.push(Block::Item(Mark::Bad, check_line(check)));
            blocks.push(Block::Code(failure_text(check)));
        }
    }
    for name in &gate.not_run {
        let line = format!("{}: not run", first_line(name));
        blocks.push(Block::Item(Mark::Plain, line));
    }
    for check in &gate.earlier_failures {
        if gate.passed {
            let line = format!("flaky: in an earlier run, {}", check_line(check));
            blocks.push(Block::Item(Mark::Alert, line));
            blocks.push(Block::Code(failure_text(check)));
        } else {
            let line = format!("in an earlier run too, {}", check_line(check));
            blocks.push(Block::Item(Mark::Bad, line));
        }
    }
    if gate.before {
        labelled("Measured without this node's work", blocks)
    } else {
        labelled("Measured", blocks)
    }
}

/// Describes the sandbox and names the evidence. Returns None if no check ran.
pub fn sandbox_facts(gate: Option<&GateReport>) -> Option<Block> {
    let gate = gate.filter(|gate| !gate.checks.is_empty())?;
    let sandbox = &gate.sandbox;
    let layers = sandbox.layers.iter().map(|layer| {
        let failure = if layer.succeeded {
            ""
        } else {
            " (which failed)"
        };
        format!("{} {}{failure}", layer.kind, layer.id)
    });
    let given = sandbox.layers.iter().flat_map(|layer| {
        layer
            .access
            .iter()
            .map(|phrase| format!("{} may {phrase}", layer.kind))
    });
    let refused = sandbox
        .layers
        .iter()
        .flat_map(|layer| layer.refused_hosts.clone());
    let services = sandbox
        .services
        .iter()
        .map(|(name, image)| format!("{name} ({image})"));
    let prepared = first_few(&sandbox.changed_inputs)
        .map(|paths| format!("from inputs that an agent changed: {paths}"));
    let evidence = format!("{}, on the tree {}", gate.evidence, short(&gate.view));
    Some(facts([
        ("Sandbox", Some(sandbox_line(sandbox))),
        ("Mounts", first_few(&sandbox.unhashed_mounts)),
        ("Layers", first_few(layers)),
        ("Given", first_few(given)),
        (
            "Refused",
            describe_refusals(&Vec::from_iter(refused), HostAsker::Recipe),
        ),
        ("Prepared", prepared),
        ("Services", first_few(services)),
        ("Not enforced", first_few(&sandbox.unenforced)),
        ("Evidence", Some(evidence)),
    ]))
}

pub fn check_line(check: &CheckResult) -> String {
    let name = first_line(&check.name);
    let hidden = if check.hidden { " (hidden)" } else { "" };
    let outcome = check.problem.as_deref().unwrap_or("passed");
    let mut line = format!("{name}{hidden}: {outcome}, {}", duration(check.millis));
    if let Some(tests) = &check.tests {
        line += &format!(", {} passed", counted(tests.passed as u64, "test"));
        let failed = tests.failed + tests.errors;
        if failed > 0 {
            line += &format!(", {failed} failed");
        }
        if tests.skipped > 0 {
            line += &format!(", {} skipped", tests.skipped);
        }
        if tests.known > 0 {
            line += &format!(", {}", counted(tests.known as u64, "known failure"));
        }
    }
    line
}

/// Writes a check's command, its output and its failed tests.
pub fn failure_text(check: &CheckResult) -> String {
    let mut lines: Vec<_> = check.output.lines().map(String::from).collect();
    if lines.len() > 2 * OUTPUT_LINES + 1 {
        let middle = OUTPUT_LINES..lines.len() - OUTPUT_LINES;
        let count = middle.len();
        let note = format!("[… {count} lines left out; `gatework logs` has them …]");
        lines.splice(middle, [note]);
    }
    for test in check.tests.iter().flat_map(|tests| &tests.failures) {
        let message = first_line(&test.message);
        lines.push(format!("failed test {}: {message}", test.full_name()));
    }
    let text = format!("$ {}\n{}", check.command, lines.join("\n"));
    text.trim_end().into()
}

pub fn sandbox_line(sandbox: &SandboxFacts) -> String {
    let mut image = match sandbox.image.as_str() {
        "host" => "the host's programs".to_string(),
        image => image.to_string(),
    };
    if let Some(id) = &sandbox.image_id {
        image += &format!(" ({id})");
    }
    format!("{}, {image}, {}", sandbox.engine, network_text(sandbox))
}

fn network_text(sandbox: &SandboxFacts) -> &'static str {
    if sandbox.network {
        return "with network";
    }
    match sandbox.network_policy {
        None => "no network",
        Some(NetworkPolicy::Enforced) => {
            "behind a deny-all NetworkPolicy that the cluster enforced"
        }
        Some(NetworkPolicy::Unknown) => "behind a deny-all NetworkPolicy that may not hold",
        Some(NetworkPolicy::NotEnforced) => {
            "with network, since the cluster didn't enforce its NetworkPolicy"
        }
    }
}
