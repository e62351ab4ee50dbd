//! A pipeline with the plans that its agents delegated.

use std::collections::BTreeMap;

use super::{Overlap, SpecValues, overlap};
use crate::pipeline::delegation::{Delegated, Graft, Plans};
use crate::pipeline::glob::{Glob, PathSet, Segment};
use crate::pipeline::{Definition, Diagnostics, Node, Pipeline};
use crate::record::NodeName;

/// Takes out of `plans` those that no longer stand, and returns the mistakes of those that have any.
pub fn expand(
    definition: &Definition,
    plans: &mut Plans,
) -> Result<(Pipeline, BTreeMap<NodeName, Diagnostics>), Diagnostics> {
    let mut graft = Graft {
        plans,
        vet: &vet,
        refused: BTreeMap::new(),
    };
    let pipeline = definition.parse_with(Some(&mut graft))?;
    let refused = graft.refused;
    plans.retain(|name, _| {
        pipeline
            .nodes
            .iter()
            .any(|node| node.name == *name && node.delegated.is_some())
    });
    Ok((pipeline, refused))
}

fn vet(pipeline: &Pipeline, parent: &Node, plan: &Delegated, children: &[Node]) -> Vec<String> {
    if SpecValues::of_task(parent, pipeline.objective.as_deref(), &pipeline.params).digest()
        != plan.task
    {
        return vec!["it was made for another task".into()];
    }
    let not_included = PathSet {
        include: [Glob(vec![Segment::Any])].into(),
        exclude: parent.owns.include.clone(),
    };
    let excluded = PathSet {
        include: parent.owns.exclude.clone(),
        exclude: [].into(),
    };
    let problems = children.iter().filter_map(|child| {
        let (own, name) = (child.owns.patterns().join(", "), &child.name);
        let meant = PathSet {
            include: child.owns.include.iter().map(as_meant).collect(),
            ..child.owns.clone()
        };
        [&not_included, &excluded]
            .into_iter()
            .find_map(|outside| match overlap(&meant, outside) {
                Overlap::Disjoint => None,
                Overlap::At(path) => Some(format!(
                    "`{name}` owns {own}, but `{}` doesn't own {path}",
                    parent.name
                )),
                Overlap::Undecided => Some(format!(
                    "`{name}` owns {own}, which is too intricate to hold against its parent's"
                )),
            })
    });
    problems.collect()
}

/// `src/a.py` also covers all below it, which `src/*.py` doesn't, but a name like that means a
/// file. A child's changes are held to its parent's paths as well, so nothing gets through by this.
fn as_meant(glob: &Glob) -> Glob {
    match &glob.0[..] {
        [file @ .., Segment::Any] if matches!(file.last(), Some(Segment::Literal(name)) if name.rfind('.') > Some(0)) => {
            Glob(file.to_vec())
        }
        _ => glob.clone(),
    }
}
