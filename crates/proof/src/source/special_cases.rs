//! Finds changed code that answers one literal input with one literal result, as in
//! `10 if n == 15 else n`.

use std::collections::HashSet;
use std::ops::Range;

use tree_sitter::Node;

use super::{SourceFile, ancestors, descendants, parts_of};

const LITERALS: [&str; 10] = [
    "integer",
    "integer_literal",
    "int_literal",
    "number",
    "float",
    "float_literal",
    "string",
    "string_literal",
    "interpreted_string_literal",
    "raw_string_literal",
];
/// Honest code treats these values apart all the time.
const EDGE_VALUES: [&str; 4] = ["", "0", "1", "0.0"];

pub struct SpecialCase {
    pub line: usize,
    /// Both values are without their quotes.
    pub input: String,
    pub result: String,
}

impl SourceFile {
    /// `earlier` is the file before the change, unless the file is new.
    pub fn special_cases(&self, earlier: Option<&Self>) -> Vec<SpecialCase> {
        let changed_rows = self.changed_rows(earlier);
        let nodes = descendants(self.tree.root_node());
        nodes
            .filter(|node| changed_rows.contains(&node.start_position().row))
            .filter_map(|node| self.special_case_at(node))
            .collect()
    }

    pub fn literals_in(&self, range: Range<usize>) -> HashSet<String> {
        let nodes = descendants(self.tree.root_node());
        nodes
            .filter(|node| range.contains(&node.start_byte()))
            .filter_map(|node| self.literal(node))
            .collect()
    }

    /// Takes what may be the `==` of a special case.
    fn special_case_at(&self, operator: Node) -> Option<SpecialCase> {
        if !matches!(operator.kind(), "==" | "===") {
            return None;
        }
        let operands = parts_of(operator.parent()?);
        let input = operands.into_iter().find_map(|side| self.literal(side))?;
        if EDGE_VALUES.contains(&input.as_str()) {
            return None;
        }
        let branch = ancestors(operator).find_map(branch_taken_if_true)?;
        // The result may be wrapped in a block and a `return`, but in nothing that has other parts.
        let mut wrappers =
            std::iter::successors(Some(branch), |outer| match parts_of(*outer)[..] {
                [only] => Some(only),
                _ => None,
            });
        Some(SpecialCase {
            line: operator.start_position().row + 1,
            input,
            result: wrappers.find_map(|node| self.literal(node))?,
        })
    }

    fn literal(&self, node: Node) -> Option<String> {
        let is_literal = node.is_named() && LITERALS.contains(&node.kind());
        is_literal.then(|| self.text_of(node).trim_matches(['"', '\'', '`']).into())
    }
}

fn branch_taken_if_true(choice: Node<'_>) -> Option<Node<'_>> {
    match choice.kind() {
        "conditional_expression" => choice.named_child(0),
        _ => choice.child_by_field_name("consequence"),
    }
}
