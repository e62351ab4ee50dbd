//! A report as JUnit XML, for CI: a suite for each node, and a case for each check.

use std::collections::HashMap;

use anyhow::Result;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::document::{failure_text, sandbox_line};
use super::{GateReport, NodeReport, Report, cost};
use gatework_core::record::{GoalState, NodeState, Opinion};
use gatework_core::text::{clean, clean_line};

struct Case {
    name: String,
    millis: u64,
    /// The element that says why it didn't pass, its message and its text.
    problem: Option<(&'static str, String, String)>,
}

pub fn render(report: &Report) -> Result<String> {
    let mut suites = Vec::from_iter(
        report
            .nodes
            .iter()
            .map(|node| (node.name.as_str(), node_cases(node))),
    );
    let mut assembly = cases(
        report
            .assembly
            .as_ref()
            .and_then(|assembly| assembly.gate.as_ref()),
    );
    assembly.extend(
        report
            .assembly
            .iter()
            .flat_map(|assembly| &assembly.reviews)
            .map(review_case),
    );
    // A viewer must never show all green for a goal that isn't accepted.
    let all = suites.iter().flat_map(|(_, cases)| cases).chain(&assembly);
    if report.is_whole()
        && !matches!(report.goal.state, GoalState::Accepted | GoalState::Landed)
        && !all.into_iter().any(Case::is_bad)
    {
        let message = report.goal.reason.clone().unwrap_or_default();
        let message = format!("the goal is {}: {message}", report.goal.state.name());
        assembly.push(Case {
            name: "goal".into(),
            millis: 0,
            problem: Some(("error", message, String::new())),
        });
    }
    suites.extend((!assembly.is_empty()).then_some(("assembly", assembly)));

    let nodes =
        HashMap::<_, _>::from_iter(report.nodes.iter().map(|node| (node.name.as_str(), node)));
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let totals = attributes(
        &report.goal.id,
        Vec::from_iter(suites.iter().flat_map(|(_, cases)| cases)),
    );
    writer
        .create_element("testsuites")
        .with_attributes(borrowed(&totals))
        .write_inner_content(|writer| {
            suites.iter().try_for_each(|(name, cases)| {
                let (totals, class) = (
                    attributes(name, Vec::from_iter(cases)),
                    clean_line(&format!("{}.{name}", report.goal.id)),
                );
                let suite = writer
                    .create_element("testsuite")
                    .with_attributes(borrowed(&totals));
                suite
                    .write_inner_content(|writer| {
                        nodes
                            .get(name)
                            .into_iter()
                            .try_for_each(|node| properties(writer, node))?;
                        cases.iter().try_for_each(|case| case.write(writer, &class))
                    })
                    .map(drop)
            })
        })?;
    Ok(String::from_utf8(writer.into_inner())? + "\n")
}

fn properties(writer: &mut Writer<Vec<u8>>, node: &NodeReport) -> std::io::Result<()> {
    let gate = node.gate.as_ref();
    let known = [
        ("owner", Some(node.summary.agent.clone())),
        ("attempts", Some(node.summary.attempts.to_string())),
        ("contract", node.contract.clone()),
        ("sandbox", gate.map(|gate| sandbox_line(&gate.sandbox))),
        ("evidence", gate.map(|gate| gate.evidence.clone())),
        (
            "isolation",
            node.history
                .last()
                .and_then(|attempt| attempt.isolation.clone()),
        ),
        (
            "left_out",
            Some(node.left_out().join("; ")).filter(|text| !text.is_empty()),
        ),
        ("cost", cost(&node.summary.usage)),
    ];
    let mut known = known
        .into_iter()
        .filter_map(|(name, value)| Some([("name", name.into()), ("value", clean_line(&value?))]));
    let inner = |writer: &mut Writer<_>| {
        known.try_for_each(|pair| {
            writer
                .create_element("property")
                .with_attributes(borrowed(&pair))
                .write_empty()
                .map(drop)
        })
    };
    writer
        .create_element("properties")
        .write_inner_content(inner)
        .map(drop)
}

fn node_cases(node: &NodeReport) -> Vec<Case> {
    let (mut cases, state) = (cases(node.gate.as_ref()), node.summary.state);
    cases.extend(node.reviews.iter().map(review_case));
    let element = match state {
        NodeState::Accepted => return cases,
        NodeState::Rejected if cases.iter().any(Case::is_bad) => return cases,
        NodeState::Rejected | NodeState::Stale => "failure",
        NodeState::Error => "error",
        _ => "skipped",
    };
    let message = format!(
        "{}: {}",
        state.name(),
        node.summary.reason.as_deref().unwrap_or("not finished")
    );
    let problem = Some((
        element,
        message,
        node.agent_output.clone().unwrap_or_default(),
    ));
    cases.push(Case {
        name: "acceptance".into(),
        millis: 0,
        problem,
    });
    cases
}

fn review_case(opinion: &Opinion) -> Case {
    let failure = (
        "failure",
        format!("{} did not pass it", opinion.reviewer),
        opinion.findings.join("\n"),
    );
    Case {
        name: opinion.name.clone(),
        millis: opinion.millis,
        problem: (!opinion.pass).then_some(failure),
    }
}

fn cases(gate: Option<&GateReport>) -> Vec<Case> {
    let Some(gate) = gate.filter(|gate| !gate.before) else {
        return Vec::new();
    };
    let ran = gate.checks.iter().map(|check| Case {
        name: check.name.clone(),
        millis: check.millis,
        problem: check
            .problem
            .clone()
            .map(|problem| ("failure", problem, failure_text(check))),
    });
    let skipped = (
        "skipped",
        "not run, since an earlier check failed".to_string(),
        String::new(),
    );
    ran.chain(gate.not_run.iter().map(|name| Case {
        name: name.clone(),
        millis: 0,
        problem: Some(skipped.clone()),
    }))
    .collect()
}

impl Case {
    fn is(&self, element: &str) -> bool {
        self.problem
            .as_ref()
            .is_some_and(|(own, ..)| *own == element)
    }

    fn is_bad(&self) -> bool {
        self.is("failure") || self.is("error")
    }

    fn write(&self, writer: &mut Writer<Vec<u8>>, class: &str) -> std::io::Result<()> {
        let own = [
            ("classname", class.into()),
            ("name", clean_line(&self.name)),
            ("time", seconds(self.millis)),
        ];
        let element = writer
            .create_element("testcase")
            .with_attributes(borrowed(&own));
        match &self.problem {
            None => element.write_empty().map(drop),
            Some((name, message, text)) => {
                let inner = |writer: &mut Writer<_>| {
                    let problem = writer
                        .create_element(*name)
                        .with_attribute(("message", clean_line(message).as_str()));
                    problem
                        .write_text_content(BytesText::new(&clean(text)))
                        .map(drop)
                };
                element.write_inner_content(inner).map(drop)
            }
        }
    }
}

fn attributes(name: &str, cases: Vec<&Case>) -> [(&'static str, String); 6] {
    let count = |element| {
        cases
            .iter()
            .filter(|case| case.is(element))
            .count()
            .to_string()
    };
    [
        ("name", clean_line(name)),
        ("tests", cases.len().to_string()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
        ("time", seconds(cases.iter().map(|case| case.millis).sum())),
    ]
}

fn borrowed<'a>(
    attributes: &'a [(&'static str, String)],
) -> impl Iterator<Item = (&'a str, &'a str)> {
    attributes
        .iter()
        .map(|(name, value)| (*name, value.as_str()))
}

fn seconds(millis: u64) -> String {
    format!("{:.3}", millis as f64 / 1000.0)
}
