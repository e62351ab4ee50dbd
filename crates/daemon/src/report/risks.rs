//! Lists the open risks of a goal's nodes, for its summary and for its report.

use gatework_core::record::Acceptance;
use gatework_core::text::first_line;

use super::document::first_few;

const MAX_RISKS: usize = 15;

/// Lists the risks of some work that has passed its gate.
pub fn risks_of(acceptance: &Acceptance) -> Vec<String> {
    let of_proof = acceptance.proof.iter().flat_map(|proof| &proof.risks);
    of_proof.chain(&acceptance.risks).cloned().collect()
}

/// Takes each node's name with its risks, and returns a line for each of the first few.
pub fn risk_lines<'a>(nodes: impl Iterator<Item = (&'a str, &'a [String])>) -> Vec<String> {
    let mut all = nodes.flat_map(|(name, risks)| risks.iter().map(move |risk| (name, risk)));
    let shown = all.by_ref().take(MAX_RISKS);
    let mut lines: Vec<String> = shown
        .map(|(name, risk)| format!("{name}: {}", first_line(risk)))
        .collect();
    let more = all.count();
    if more > 0 {
        lines.push(format!("and {more} more, each in the report of its node"));
    }
    lines
}

/// Takes the nodes whose checks gave no results by test.
pub fn exit_code_risk<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let names = first_few(names)?;
    Some(format!(
        "{names}: no check gave results by test, so only exit codes are known"
    ))
}
