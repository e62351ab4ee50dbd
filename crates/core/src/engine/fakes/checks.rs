//! Stands in for a sandbox. A check is one of these commands:
//!
//! | Command | It passes if |
//! |---|---|
//! | `has F`, `lacks F` | the file F is there, or is not |
//! | `F is N` | the file F holds the number N |
//! | `F implies G` | the file G is there, or the file F is not |
//! | `F excludes G` | the files F and G are not both there |
//! | `sum F N INPUTS...` | the file F holds the number that `wanted_sum` gives |
//! | `tests` | no test fails, as the module `proof` describes |

use super::{FakeFiles, FakeTrees, proof};
use crate::engine::GateOrder;
use crate::pipeline::{Check, Image};
use crate::plan::{Plan, Subject};
use crate::record::{
    CheckEnd, Evidence, Extent, Fault, Opinion, Toolchain, Toolchains, Verdict, View,
};

/// Runs a gate with the tools of this version, and gives its evidence this id.
pub fn run_gate(
    trees: &FakeTrees,
    plan: &Plan,
    order: &GateOrder,
    tools: u32,
    id: String,
) -> Evidence {
    let spec_hashes = plan.spec_hashes(order.subject);
    let node = plan.name_of(order.subject).cloned();
    let programs = (Toolchain::PROGRAMS.to_string(), tools.to_string());
    let runs_tests = proof::runs_tests(plan, order.subject);
    let (fault, proof) = match order.extent {
        Extent::Input => (None, None),
        Extent::Proof { input, scope } => match proof::prove(trees, input, order.view, scope) {
            Ok(proof) => (None, Some(proof.into())),
            Err(fault) => (Some(fault), None),
        },
        _ => (gate_fault(trees, plan, order, &id), None),
    };
    let mut failing = Vec::new();
    if runs_tests {
        failing = proof::failing_tests(plan, trees.get(order.view.open));
    }
    let verdict = Verdict {
        fault,
        kind: order.extent.verdict_kind(),
        runs_tests,
        failing,
        proof,
        id,
        key: order.key,
        run: order.run,
        artifact_of: node.clone().zip(order.attempt),
        image: image_id(plan, order.subject, tools),
        toolchain: [programs].into_iter().collect(),
        tests: None,
        flaky: false,
    };
    Evidence {
        verdict,
        node,
        view: order.view,
        extent: order.extent,
        contract: spec_hashes.contract,
        sandbox: spec_hashes.sandbox,
        ran_in: Default::default(),
        checks: Vec::new(),
        earlier: Vec::new(),
        started: 0,
        ended: 0,
    }
}

fn gate_fault(trees: &FakeTrees, plan: &Plan, order: &GateOrder, id: &str) -> Option<Fault> {
    let checks = &plan.contract(order.subject).checks;
    if order.extent == Extent::Before {
        let is_vacuous =
            |check: &&Check| check.fails_before && passes(trees, plan, check, order.view);
        return Some(Fault::Vacuous {
            evidence: id.into(),
            name: checks.iter().find(is_vacuous)?.name.clone(),
        });
    }
    let index = first_failing_check(trees, plan, order.subject, order.view)?;
    if matches!(order.extent, Extent::UpTo(last) if index > last) {
        return None;
    }
    Some(Fault::Check {
        evidence: id.into(),
        index,
        name: checks[index].name.clone(),
        hidden: checks[index].hidden,
        end: CheckEnd::Failed,
        problem: "failed".into(),
        failed_before: false,
    })
}

pub fn first_failing_check(
    trees: &FakeTrees,
    plan: &Plan,
    subject: Subject,
    view: View,
) -> Option<usize> {
    let mut checks = plan.contract(subject).checks.iter();
    checks.position(|check| !passes(trees, plan, check, view))
}

fn passes(trees: &FakeTrees, plan: &Plan, check: &Check, view: View) -> bool {
    let tree = if check.hidden {
        view.widest()
    } else {
        view.open
    };
    let files = trees.get(tree);
    let command = check.run.to_string();
    let words: Vec<&str> = command.split_whitespace().collect();
    match words[..] {
        [proof::TESTS_CHECK] => proof::failing_tests(plan, files).is_empty(),
        ["has", file] => files.contains_key(file),
        ["lacks", file] => !files.contains_key(file),
        [file, "is", number] => files.get(file) == Some(&number.parse().unwrap()),
        [file, "implies", other] => !files.contains_key(file) || files.contains_key(other),
        [file, "excludes", other] => !files.contains_key(file) || !files.contains_key(other),
        ["sum", file, ..] => files.get(file) == Some(&wanted_sum(&command, files)),
        _ => panic!("`{command}` is not a known check"),
    }
}

/// Returns the number that a `sum` check wants: its own number plus those in its inputs, modulo 3.
pub fn wanted_sum(command: &str, files: &FakeFiles) -> u32 {
    const MISSING_FILE: u32 = 100;
    let mut words = command.split_whitespace().skip(2);
    let own: u32 = words.next().unwrap().parse().unwrap();
    let inputs: u32 = words
        .map(|file| files.get(file).copied().unwrap_or(MISSING_FILE))
        .sum();
    (own + inputs) % 3
}

/// Returns what each sandbox of the plan holds while the tools have this version.
pub fn toolchains(plan: &Plan, tools: u32) -> Toolchains {
    let mut toolchains = Toolchains::new();
    for subject in plan.sandboxes() {
        let mut parts = vec![(Toolchain::PROGRAMS.to_string(), tools.to_string())];
        if let Some(id) = image_id(plan, subject, tools) {
            parts.push((Toolchain::IMAGE.to_string(), id));
        }
        let sandbox = plan.spec_hashes(subject).sandbox;
        toolchains.insert(sandbox, parts.into_iter().collect());
    }
    toolchains
}

/// Returns the version of the tools that a toolchain was made from.
pub fn tools_version(toolchain: &Toolchain) -> u32 {
    let parts = serde_json::to_value(toolchain).unwrap();
    parts[Toolchain::PROGRAMS]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

fn image_id(plan: &Plan, subject: Subject, tools: u32) -> Option<String> {
    let has_image = plan.contract(subject).sandbox.image != Image::Host;
    has_image.then(|| format!("image {tools}"))
}

pub fn opinion(passed: bool) -> Opinion {
    Opinion {
        name: "judge".into(),
        reviewer: "judge".into(),
        passed,
        findings: Vec::new(),
        millis: 0,
    }
}
