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
        blocks.extend(miss.tests.iter().take(MAX_LISTED).flat_map(missed_test));
        if miss.tests.len() > MAX_LISTED {
            blocks.push(Block::Item(
                Mark::Bad,
                format!("and {} more", miss.tests.len() - MAX_LISTED),
            ));
        }
    }
    labelled("Unproven", blocks)
}

fn missed_test(test: &MissedTest) -> Vec<Block> {
    let mut blocks = vec![Block::Item(
        Mark::Bad,
        format!("{} {}", first_line(&test.name), test.problem),
    )];
    let version = |label, source: &Option<String>| labelled(label, source.clone().map(Block::Code));
    if test.before == test.after {
        blocks.extend(test.before.clone().map(Block::Code));
    } else {
        blocks.push(Block::Beside(
            version("Before", &test.before),
            version("After", &test.after),
        ));
    }
    blocks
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
