//! Names jobs in the few words by which tests know them, such as "call a" or "gate a".

use crate::engine::{Job, Question, Work};
use crate::record::Extent;

pub(super) fn label_with_goal(job: &Job) -> Option<String> {
    let label = label(job)?;
    if job.goal.as_str() == "goal" {
        return Some(label);
    }
    Some(format!("{}: {label}", job.goal))
}

pub(super) fn label(job: &Job) -> Option<String> {
    let node_name = |index: usize| job.plan.nodes[index].name.as_str();
    let subject_name = |subject| {
        job.plan
            .name_of(subject)
            .map_or("assembly", |it| it.as_str())
    };
    Some(match &job.work {
        Work::Call(order) if order.call.repair.is_some() => {
            format!("fix {}", node_name(order.node))
        }
        Work::Call(order) => format!("call {}", node_name(order.node)),
        Work::Collect { node, .. } => format!("collect {}", node_name(*node)),
        Work::Review(order) => {
            let reviewer = &job.plan.contract(order.subject).reviews[order.review].agent;
            format!("{} reviews {}", reviewer.name, subject_name(order.subject))
        }
        Work::Gate(order) => {
            let name = subject_name(order.subject);
            match order.extent {
                Extent::Before => format!("gate {name} before"),
                Extent::Input => format!("input {name}"),
                Extent::Proof { scope, .. } => format!("prove {name} as {}", scope.name()),
                Extent::UpTo(check) => format!("gate {name} up to check {check}"),
                Extent::Whole if order.assembled && order.subject.node().is_some() => {
                    format!("gate {name} assembled")
                }
                Extent::Whole => format!("gate {name}"),
            }
        }
        Work::Ask(Question::Remember { culprit, .. }) => {
            format!("remember {}", node_name(*culprit))
        }
        Work::Ask(Question::Publish(_)) => "publish".into(),
        Work::Ask(_) | Work::Seal { .. } => return None,
    })
}
