//! Expands a pipeline with the plans that its agents delegated, and holds each plan to its parent's
//! task and paths.

use std::collections::BTreeMap;

use super::{Overlap, SpecValues, overlap};
use crate::pipeline::delegation::{Delegated, DelegatedPlans, Plans};
use crate::pipeline::glob::{Glob, PathSet, Segment};
use crate::pipeline::{Definition, Diagnostics, Node, Pipeline};
use crate::record::NodeName;

/// Parses the definition with the plans added, and removes from `plans` those that weren't used.
/// Returns the pipeline, and the problems of each plan that has any.
pub fn expand(
    definition: &Definition,
    plans: &mut Plans,
) -> Result<(Pipeline, BTreeMap<NodeName, Diagnostics>), Diagnostics> {
    let mut delegated = DelegatedPlans {
        plans,
        validate,
        refused: BTreeMap::new(),
    };
    let pipeline = definition.parse_with(Some(&mut delegated))?;
    let refused = delegated.refused;
    plans.retain(|name, _| {
        let mut nodes = pipeline.nodes.iter();
        nodes.any(|node| node.name == *name && node.delegated.is_some())
    });
    Ok((pipeline, refused))
}

fn validate(
    pipeline: &Pipeline,
    parent: &Node,
    plan: &Delegated,
    children: &[Node],
) -> Vec<String> {
    let task = SpecValues::of_task(parent, pipeline.objective.as_deref(), &pipeline.params);
    if task.digest() != plan.task {
        return vec!["it was made for another task".into()];
    }
    let problems = children
        .iter()
        .filter_map(|child| ownership_problem(child, parent));
    problems.collect()
}

/// A child may own only what its parent owns.
fn ownership_problem(child: &Node, parent: &Node) -> Option<String> {
    let everything = Glob {
        segments: vec![Segment::AnyDepth],
    };
    let not_included = PathSet {
        include: [everything].into(),
        exclude: parent.owns.include.clone(),
    };
    let excluded = PathSet {
        include: parent.owns.exclude.clone(),
        exclude: [].into(),
    };
    let claimed = PathSet {
        include: child.owns.include.iter().map(narrow_to_file).collect(),
        exclude: child.owns.exclude.clone(),
    };
    for outside in [not_included, excluded] {
        let problem = match overlap(&claimed, &outside) {
            Overlap::Disjoint => continue,
            Overlap::At(path) => format!("but `{}` doesn't own {path}", parent.name),
            Overlap::Undecided => "which is too intricate to hold against its parent's".into(),
        };
        let owned = child.owns.patterns().join(", ");
        return Some(format!("`{}` owns {owned}, {problem}", child.name));
    }
    None
}

/// Takes a name with an extension to mean one file. As a pattern, `src/a.py` also covers all below
/// it, and so wouldn't lie within `src/*.py`. Nothing gets through by this, since a child's changes
/// are held to its parent's paths as well.
fn narrow_to_file(glob: &Glob) -> Glob {
    let mut narrowed = glob.clone();
    if let [.., Segment::Literal(name), Segment::AnyDepth] = &glob.segments[..]
        && name.rfind('.').is_some_and(|dot| dot > 0)
    {
        narrowed.segments.pop();
    }
    narrowed
}
