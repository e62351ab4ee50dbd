//! What a gate measured, and where.

use super::{Block, Mark, facts, labelled, some_of};
use crate::report::{GateReport, duration};
use gatework_core::record::{CheckEnd, CheckResult, NetworkPolicy, Opinion, SandboxFacts};
use gatework_core::text::{counted, first_line, short};

/// Of a long output, this many lines are shown at each end. The JSON form has all that was kept.
const OUTPUT_LINES: usize = 80;

/// The checks, then the reviews.
pub fn measured(gate: Option<&GateReport>, opinions: &[Opinion]) -> Vec<Block> {
    let reviews = opinions.iter().flat_map(|opinion| {
        let (mark, word) = if opinion.pass {
            (Mark::Good, "passed")
        } else {
            (Mark::Bad, "failed")
        };
        let Opinion {
            name,
            reviewer,
            findings,
            millis,
            ..
        } = opinion;
        let line = Block::Item(
            mark,
            format!("{name}: {word}, by {reviewer}, {}", duration(*millis)),
        );
        [line]
            .into_iter()
            .chain((!findings.is_empty()).then(|| Block::Code(findings.join("\n"))))
    });
    gate.into_iter()
        .flat_map(checks)
        .chain(labelled("Judged by other agents", reviews))
        .collect()
}

fn checks(gate: &GateReport) -> Vec<Block> {
    let mut blocks = Vec::new();
    for check in &gate.checks {
        let has_passed = check.end == CheckEnd::Passed;
        blocks.push(Block::Item(
            if has_passed { Mark::Good } else { Mark::Bad },
            check_line(check),
        ));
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
    labelled(
        if gate.before {
            "Measured without this node's work"
        } else {
            "Measured"
        },
        blocks,
    )
}

pub fn setting(gate: Option<&GateReport>) -> Option<Block> {
    let gate = gate.filter(|gate| !gate.checks.is_empty())?;
    let sandbox = &gate.sandbox;
    let layers = sandbox.layers.iter().map(|layer| {
        format!(
            "{} {}{}",
            layer.kind,
            layer.id,
            if layer.succeeded {
                ""
            } else {
                " (which failed)"
            }
        )
    });
    let services = sandbox
        .services
        .iter()
        .map(|(name, image)| format!("{name} ({image})"));
    let changed = some_of(&sandbox.changed_inputs);
    Some(facts([
        ("Sandbox", Some(sandbox_line(sandbox))),
        ("Mounts", some_of(&sandbox.unhashed_mounts)),
        ("Layers", some_of(layers)),
        (
            "Prepared",
            changed.map(|paths| format!("from inputs that an agent changed: {paths}")),
        ),
        ("Services", some_of(services)),
        ("Not enforced", some_of(&sandbox.unenforced)),
        (
            "Evidence",
            Some(format!(
                "{}, on the tree {}",
                gate.evidence,
                short(&gate.view)
            )),
        ),
    ]))
}

pub fn check_line(check: &CheckResult) -> String {
    let hidden = if check.hidden { " (hidden)" } else { "" };
    let mut line = format!(
        "{}{hidden}: {}, {}",
        first_line(&check.name),
        check.problem.as_deref().unwrap_or("passed"),
        duration(check.millis)
    );
    if let Some(tests) = &check.tests {
        line += &format!(", {} passed", counted(tests.passed as u64, "test"));
        let others = [
            (tests.failed + tests.errors, "failed"),
            (tests.skipped, "skipped"),
        ];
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
        let note = format!(
            "[… {} lines left out; `gatework logs` has them …]",
            middle.len()
        );
        lines.splice(middle, [note]);
    }
    let failures = check.tests.iter().flat_map(|tests| &tests.failures);
    lines.extend(failures.map(|test| {
        format!(
            "failed test {}: {}",
            test.full_name(),
            first_line(&test.message)
        )
    }));
    format!("$ {}\n{}", check.command, lines.join("\n"))
        .trim_end()
        .into()
}

pub fn sandbox_line(sandbox: &SandboxFacts) -> String {
    let image = if sandbox.image == "host" {
        "the host's programs"
    } else {
        &sandbox.image
    };
    let id = sandbox
        .image_id
        .as_ref()
        .map(|id| format!(" ({id})"))
        .unwrap_or_default();
    format!(
        "{}, {image}{id}, {}",
        sandbox.engine,
        match sandbox.network_policy {
            _ if sandbox.network => "with network",
            None => "no network",
            Some(NetworkPolicy::Enforced) =>
                "behind a deny-all NetworkPolicy that the cluster enforced",
            Some(NetworkPolicy::Unknown) => "behind a deny-all NetworkPolicy that may not hold",
            Some(NetworkPolicy::NotEnforced) =>
                "with network, since the cluster didn't enforce its NetworkPolicy",
        }
    )
}
