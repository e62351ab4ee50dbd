//! Says what the tests prove of a node's work, and shows the tests that keep it from being proven.

use gatework_core::text::first_line;

use super::{Block, Mark, labelled, list};
use crate::wire::{Miss, MissedTest, Proof};

/// A list names at most this many tests. The JSON form has them all.
const MAX_LISTED: usize = 20;

pub fn details(proof: &Proof) -> Vec<Block> {
    let mut blocks = list("Turned green", Mark::Good, shortened(&proof.turned_green));
    blocks.extend(list(
        "Wrong versions that no test caught",
        Mark::Alert,
        shortened(&proof.uncaught),
    ));
    blocks
}

pub fn misses(misses: &[Miss]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for miss in misses {
        if miss.tests.is_empty() {
            blocks.push(Block::Item(Mark::Bad, miss.reason.clone()));
        }
        let listed = &miss.tests[..miss.tests.len().min(MAX_LISTED)];
        // The cases of one test function share its source, which is shown once.
        for cases in listed.chunk_by(|a, b| a.before == b.before && a.after == b.after) {
            blocks.extend(cases.iter().map(problem_of));
            blocks.extend(source_of(&cases[0]));
        }
        if miss.tests.len() > MAX_LISTED {
            blocks.push(Block::Item(
                Mark::Bad,
                format!("and {} more", miss.tests.len() - MAX_LISTED),
            ));
        }
    }
    labelled("Unproven", blocks)
}

fn problem_of(test: &MissedTest) -> Block {
    let name = first_line(&test.name);
    Block::Item(Mark::Bad, format!("{name} {}", test.problem))
}

fn source_of(test: &MissedTest) -> Option<Block> {
    let version = |label, source: &Option<String>| labelled(label, source.clone().map(Block::Code));
    if test.before == test.after {
        return test.before.clone().map(Block::Code);
    }
    Some(Block::Beside(
        version("Before", &test.before),
        version("After", &test.after),
    ))
}

fn shortened(items: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = items
        .iter()
        .take(MAX_LISTED)
        .map(|item| first_line(item))
        .collect();
    if items.len() > MAX_LISTED {
        lines.push(format!("and {} more", items.len() - MAX_LISTED));
    }
    lines
}
