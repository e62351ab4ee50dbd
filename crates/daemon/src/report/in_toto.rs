//! Renders a report as an in-toto statement of a test result, for a signing tool to sign.

use gatework_core::record::{CheckEnd, GoalState};
use serde_json::{Value, json};

use super::document::open_risks;
use super::{GateReport, NodeReport, Report};
use crate::RequestError;
use crate::wire::{Opinion, VERSION};

/// The names of the checks, and of the proofs, by their outcome.
#[derive(Default)]
struct Outcomes {
    passed: Vec<String>,
    warned: Vec<String>,
    failed: Vec<String>,
}

pub fn render(report: &Report) -> Result<String, RequestError> {
    let goal = &report.goal;
    if !report.has_all_nodes() {
        let reason = "an in-toto statement is about a whole goal, so name no node";
        return Err(RequestError::Invalid(reason.into()));
    }
    let Some(subject) = &report.subject else {
        return Err(RequestError::Refused(format!(
            "{} is {}, so it has no verified commit to make a statement about",
            goal.id,
            goal.state.name()
        )));
    };
    let mut digest = json!({"gitTree": subject.tree});
    if let Some(commit) = &subject.commit {
        digest["gitCommit"] = json!(commit);
    }

    let mut outcomes = Outcomes::default();
    let mut configuration = Vec::new();
    for node in &report.nodes {
        outcomes.add_checks(&node.name, node.gate.as_ref(), &node.reviews);
        outcomes.add_proof(node);
        configuration.push(configuration_of(node));
    }
    if let Some(assembly) = &report.assembly {
        outcomes.add_checks("assembly", assembly.gate.as_ref(), &assembly.reviews);
    }
    let result = match goal.state {
        GoalState::Rejected => "FAILED",
        GoalState::Accepted | GoalState::Stale | GoalState::Landed
            if outcomes.warned.is_empty() =>
        {
            "PASSED"
        }
        _ => "WARNED",
    };
    let mut statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{
            "name": goal.branch,
            "digest": digest,
            "annotations": {"base": goal.base_commit, "risks": open_risks(report), "gatework": VERSION},
        }],
        "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
        "predicate": {
            "result": result,
            "configuration": configuration,
            "passedTests": outcomes.passed,
            "warnedTests": outcomes.warned,
            "failedTests": outcomes.failed,
        },
    });
    if let Some(url) = goal
        .pull_request
        .as_ref()
        .and_then(|pull| pull.url.as_ref())
    {
        statement["predicate"]["url"] = json!(url);
    }
    Ok(format!("{statement:#}\n"))
}

impl Outcomes {
    fn add_checks(&mut self, owner: &str, gate: Option<&GateReport>, reviews: &[Opinion]) {
        let checks = gate.iter().flat_map(|gate| &gate.checks);
        let checks = checks.map(|check| (&check.name, check.end == CheckEnd::Passed));
        let reviews = reviews.iter().map(|review| (&review.name, review.passed));
        for (name, has_passed) in checks.chain(reviews) {
            let list = if has_passed {
                &mut self.passed
            } else {
                &mut self.failed
            };
            list.push(format!("{owner}: {name}"));
        }
    }

    fn add_proof(&mut self, node: &NodeReport) {
        let Some(proof) = &node.summary.proof else {
            return;
        };
        let list = if proof.proven {
            &mut self.passed
        } else {
            &mut self.warned
        };
        list.push(format!("{}: the proof", node.name));
    }
}

/// Describes a node's gate, which is known by the git tree that its checks saw.
fn configuration_of(node: &NodeReport) -> Value {
    let mut descriptor = json!({
        "name": node.contract.as_ref().unwrap_or(&node.name),
        "annotations": {"node": node.name, "proof": node.summary.proof, "approved": node.approved},
    });
    let Some(gate) = &node.gate else {
        descriptor["uri"] = json!(format!("urn:gatework:node:{}", node.name));
        return descriptor;
    };
    let commands = gate
        .checks
        .iter()
        .filter(|check| !check.hidden)
        .map(|check| &check.command);
    descriptor["digest"] = json!({"gitTree": gate.view});
    let annotations = &mut descriptor["annotations"];
    annotations["evidence"] = json!(gate.evidence);
    annotations["commands"] = commands.map(|command| json!(command)).collect();
    annotations["sandbox"] = json!({
        "engine": gate.sandbox.engine,
        "image": gate.sandbox.image,
        "imageId": gate.sandbox.image_id,
        "network": gate.sandbox.network,
    });
    descriptor
}
