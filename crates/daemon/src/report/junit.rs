//! Renders a report as JUnit XML for CI, with a suite for each node and a case for each check.

use std::io;

use anyhow::Result;
use gatework_core::record::{GoalState, NodeState};
use gatework_core::text::{clean, clean_line};
use quick_xml::events::{BytesDecl, BytesText, Event};
use quick_xml::writer::ElementWriter;

use super::document::{failure_text, sandbox_line};
use super::{GateReport, NodeReport, Report, cost};
use crate::wire::Opinion;

type Writer = quick_xml::Writer<Vec<u8>>;

struct Suite<'a> {
    name: &'a str,
    /// This is None in the suite of the assembly.
    node: Option<&'a NodeReport>,
    cases: Vec<Case>,
}

struct Case {
    name: String,
    millis: u64,
    /// This is None if the case passed.
    problem: Option<Problem>,
}

struct Problem {
    kind: ProblemKind,
    message: String,
    details: String,
}

#[derive(Clone, Copy, PartialEq)]
enum ProblemKind {
    Failure,
    Error,
    Skipped,
}

pub fn render(report: &Report) -> Result<String> {
    let suites = suites(report);
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let all_cases: Vec<_> = suites.iter().flat_map(|suite| &suite.cases).collect();
    let root = writer.create_element("testsuites");
    with_totals(root, &report.goal.id, &all_cases).write_inner_content(|writer| {
        for suite in &suites {
            suite.write(writer, &report.goal.id)?;
        }
        Ok(())
    })?;
    Ok(String::from_utf8(writer.into_inner())? + "\n")
}

fn suites(report: &Report) -> Vec<Suite<'_>> {
    let mut suites = Vec::new();
    for node in &report.nodes {
        suites.push(Suite {
            name: &node.name,
            node: Some(node),
            cases: node_cases(node),
        });
    }
    let mut assembly_cases = match &report.assembly {
        Some(assembly) => cases(assembly.gate.as_ref(), &assembly.reviews),
        None => Vec::new(),
    };
    // A viewer must never show all green for a goal that isn't accepted.
    let goal = &report.goal;
    let is_accepted = matches!(goal.state, GoalState::Accepted | GoalState::Landed);
    let all_node_cases = suites.iter().flat_map(|suite| &suite.cases);
    let shows_red = all_node_cases.chain(&assembly_cases).any(Case::is_red);
    if report.has_all_nodes() && !is_accepted && !shows_red {
        let reason = goal.reason.as_deref().unwrap_or_default();
        let message = format!("the goal is {}: {reason}", goal.state.name());
        assembly_cases.push(Case::untimed("goal", ProblemKind::Error, message, ""));
    }
    if !assembly_cases.is_empty() {
        suites.push(Suite {
            name: "assembly",
            node: None,
            cases: assembly_cases,
        });
    }
    suites
}

/// A node that isn't accepted gets a case that says so, unless a failed check shows why.
fn node_cases(node: &NodeReport) -> Vec<Case> {
    let mut cases = cases(node.gate.as_ref(), &node.reviews);
    let state = node.summary.state;
    let kind = match state {
        NodeState::Accepted => return cases,
        NodeState::Rejected if cases.iter().any(Case::is_red) => return cases,
        NodeState::Rejected | NodeState::Stale => ProblemKind::Failure,
        NodeState::Error => ProblemKind::Error,
        _ => ProblemKind::Skipped,
    };
    let reason = node.summary.reason.as_deref().unwrap_or("not finished");
    let message = format!("{}: {reason}", state.name());
    let output = node.agent_output.as_deref().unwrap_or_default();
    cases.push(Case::untimed("acceptance", kind, message, output));
    cases
}

/// A gate that ran for `fails_before` gives no cases, since its checks are meant to fail.
fn cases(gate: Option<&GateReport>, reviews: &[Opinion]) -> Vec<Case> {
    let mut cases = Vec::new();
    if let Some(gate) = gate.filter(|gate| !gate.before) {
        for check in &gate.checks {
            let problem = check.problem.clone().map(|message| Problem {
                kind: ProblemKind::Failure,
                message,
                details: failure_text(check),
            });
            cases.push(Case {
                name: check.name.clone(),
                millis: check.millis,
                problem,
            });
        }
        for name in &gate.not_run {
            let message = "not run, since an earlier check failed".into();
            cases.push(Case::untimed(name, ProblemKind::Skipped, message, ""));
        }
    }
    for review in reviews {
        let problem = (!review.passed).then(|| Problem {
            kind: ProblemKind::Failure,
            message: format!("{} did not pass it", review.reviewer),
            details: review.findings.join("\n"),
        });
        cases.push(Case {
            name: review.name.clone(),
            millis: review.millis,
            problem,
        });
    }
    cases
}

impl Suite<'_> {
    fn write(&self, writer: &mut Writer, goal: &str) -> io::Result<()> {
        let class = clean_line(&format!("{goal}.{}", self.name));
        let cases: Vec<_> = self.cases.iter().collect();
        let element = writer.create_element("testsuite");
        with_totals(element, self.name, &cases).write_inner_content(|writer| {
            if let Some(node) = self.node {
                write_properties(writer, node)?;
            }
            for case in &self.cases {
                case.write(writer, &class)?;
            }
            Ok(())
        })?;
        Ok(())
    }
}

fn write_properties(writer: &mut Writer, node: &NodeReport) -> io::Result<()> {
    let gate = node.gate.as_ref();
    let isolation = node.history.last().and_then(|last| last.isolation.clone());
    let left_out = node.left_out().join("; ");
    let risks = node.summary.risks.join("; ");
    let properties = [
        (
            "proof",
            node.summary.proof.as_ref().map(ToString::to_string),
        ),
        ("open_risks", (!risks.is_empty()).then_some(risks)),
        ("owner", Some(node.summary.agent.clone())),
        ("attempts", Some(node.summary.attempts.to_string())),
        ("contract", node.contract.clone()),
        ("sandbox", gate.map(|gate| sandbox_line(&gate.sandbox))),
        ("evidence", gate.map(|gate| gate.evidence.clone())),
        ("isolation", isolation),
        ("left_out", (!left_out.is_empty()).then_some(left_out)),
        ("cost", cost(&node.summary.usage)),
    ];
    let element = writer.create_element("properties");
    element.write_inner_content(|writer| {
        for (name, value) in properties {
            let Some(value) = value else { continue };
            writer
                .create_element("property")
                .with_attribute(("name", name))
                .with_attribute(("value", clean_line(&value).as_str()))
                .write_empty()?;
        }
        Ok(())
    })?;
    Ok(())
}

impl Case {
    /// Makes a case that didn't pass, and that stands for nothing that ran.
    fn untimed(name: &str, kind: ProblemKind, message: String, details: &str) -> Self {
        Self {
            name: name.into(),
            millis: 0,
            problem: Some(Problem {
                kind,
                message,
                details: details.into(),
            }),
        }
    }

    fn has(&self, kind: ProblemKind) -> bool {
        self.problem
            .as_ref()
            .is_some_and(|problem| problem.kind == kind)
    }

    fn is_red(&self) -> bool {
        self.has(ProblemKind::Failure) || self.has(ProblemKind::Error)
    }

    fn write(&self, writer: &mut Writer, class: &str) -> io::Result<()> {
        let element = writer
            .create_element("testcase")
            .with_attribute(("classname", class))
            .with_attribute(("name", clean_line(&self.name).as_str()))
            .with_attribute(("time", seconds(self.millis).as_str()));
        match &self.problem {
            Some(problem) => element.write_inner_content(|writer| problem.write(writer))?,
            None => element.write_empty()?,
        };
        Ok(())
    }
}

impl Problem {
    fn write(&self, writer: &mut Writer) -> io::Result<()> {
        let tag = match self.kind {
            ProblemKind::Failure => "failure",
            ProblemKind::Error => "error",
            ProblemKind::Skipped => "skipped",
        };
        writer
            .create_element(tag)
            .with_attribute(("message", clean_line(&self.message).as_str()))
            .write_text_content(BytesText::new(&clean(&self.details)))?;
        Ok(())
    }
}

/// Gives an element its name, and the attributes that count its cases.
fn with_totals<'a>(
    element: ElementWriter<'a, Vec<u8>>,
    name: &str,
    cases: &[&Case],
) -> ElementWriter<'a, Vec<u8>> {
    let count = |kind| cases.iter().filter(|case| case.has(kind)).count();
    let totals = [
        ("name", clean_line(name)),
        ("tests", cases.len().to_string()),
        ("failures", count(ProblemKind::Failure).to_string()),
        ("errors", count(ProblemKind::Error).to_string()),
        ("skipped", count(ProblemKind::Skipped).to_string()),
        ("time", seconds(cases.iter().map(|case| case.millis).sum())),
    ];
    element.with_attributes(totals.iter().map(|(name, value)| (*name, value.as_str())))
}

fn seconds(millis: u64) -> String {
    format!("{:.3}", millis as f64 / 1000.0)
}
