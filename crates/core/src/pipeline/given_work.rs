//! Makes an ad hoc goal into one that judges work from outside gatework, for `gatework verify`.

use std::sync::Arc;

use super::glob::PathSet;
use super::reader::Reader;
use super::{Adapter, Agent, Command, Pipeline};
use crate::record::Oid;
use crate::text::first_line;

/// Reports show this name as the owner of the work.
const AUTHOR: &str = "author";

/// Keeps what the defaults say about checks, and drops all that they say about agents.
pub(super) fn adapt(reader: &mut Reader, pipeline: &mut Pipeline, tree: Oid) {
    pipeline.remembers = false;
    pipeline.budget = None;
    pipeline.notify = None;

    // A node must have an owner. The engine never starts this one.
    let author = Agent::with_defaults(AUTHOR, Adapter::Script, Command::Shell("false".into()));
    let author = Arc::new(author);
    for node in &mut pipeline.nodes {
        node.given_work = Some(tree);
        node.agents = vec![author.clone()];
        node.inputs = None;
        node.outputs = PathSet::default();
        node.diff_from = None;
        node.budget = None;
        node.approval = false;
        node.redo_on_stale = false;
        node.delegate = false;
        node.decides.clear();
    }

    let of_nodes = pipeline.nodes.iter_mut().map(|node| &mut node.contract);
    for contract in of_nodes.chain(&mut pipeline.assembly) {
        let contract = Arc::make_mut(contract);
        contract.needs_handoff = false;
        for review in contract.reviews.drain(..) {
            let name = first_line(&review.name);
            reader.warn(&format!(
                "the review `{name}` is left out, since it needs an agent"
            ));
        }
    }
    if pipeline
        .nodes
        .iter()
        .any(|node| node.contract.checks.is_empty())
    {
        reader.report(None, super::NO_CHECK);
    }
}
