//! Plants a test that must fail. It is a copy of a real test, right beside that one, with one more
//! assertion.

use std::sync::LazyLock;

use regex::Regex;
use tree_sitter::Node;

use super::assertions::FailingStatement;
use super::{
    Language, Replacement, SourceFile, TestDefinition, attributes_of, descendants, parts_of,
};
use crate::results::pattern;

pub struct Plant {
    /// The name that the copy gets. No other test has it.
    pub name: String,
    pub failure: FailingStatement,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FailurePlace {
    /// The copy fails at once, so it shows only that its assertion works.
    First,
    /// The copy fails once the code under test has run.
    Last,
}

impl SourceFile {
    /// Returns a plant for each kind of assertion in the test.
    pub fn plants_for(&self, test: &TestDefinition) -> Vec<Plant> {
        let Some(function) = self.function_of(test) else {
            return Vec::new();
        };
        let tester = self.first_parameter(function).unwrap_or_default();
        if self.language == Language::Go && !test.name.starts_with("Test") {
            return Vec::new();
        }
        let mut failures = Vec::new();
        for failure in descendants(function).filter_map(|node| self.failure_like(node, &tester)) {
            if !failures.contains(&failure) {
                failures.push(failure);
            }
        }
        if failures.is_empty() {
            failures.push(self.plain_failure(&tester));
        }
        let as_plant = |failure| Plant {
            name: self.new_name(test),
            failure,
        };
        failures.into_iter().map(as_plant).collect()
    }

    /// Returns what puts the plant beside the test.
    pub fn plant(
        &self,
        test: &TestDefinition,
        plant: &Plant,
        place: FailurePlace,
    ) -> Option<Vec<Replacement>> {
        let function = self.function_of(test)?;
        let name = match self.language {
            Language::JavaScript => serde_json::json!(plant.name).to_string(),
            _ => plant.name.clone(),
        };
        let mut edits = vec![
            Replacement::new(0..test.range.start, ""),
            Replacement::new(test.name_range.clone(), name),
            self.add_failure(function, &plant.failure.text, place)?,
            Replacement::new(test.range.end..self.text.len(), ""),
        ];
        let expects_panic = |attribute: &Node| self.text_of(*attribute).contains("should_panic");
        let attributes = attributes_of(function).filter(expects_panic);
        edits.extend(attributes.map(|attribute| Replacement::new(attribute.byte_range(), "")));
        let copy = self.with(edits);

        let indentation = self.indentation_at(test.range.start).unwrap_or_default();
        let separator = match self.language {
            // The test is an expression, which may stand anywhere.
            Language::JavaScript => ", ".into(),
            _ => format!("\n\n{indentation}"),
        };
        let text = [separator.as_bytes(), &copy].concat();
        let mut insertions = vec![Replacement::insertion(test.range.end, text)];
        if self.language == Language::JavaScript && !self.is_statement(test) {
            insertions.push(Replacement::insertion(test.range.start, "("));
            insertions.push(Replacement::insertion(test.range.end, ")"));
        }
        Some(insertions)
    }

    /// The name starts as the test's does, so that a check's own filter is likely to select it too.
    fn new_name(&self, test: &TestDefinition) -> String {
        let suffix: String = std::iter::repeat_with(fastrand::lowercase)
            .take(8)
            .collect();
        match self.language {
            Language::JavaScript => {
                let title = test
                    .name
                    .replace(|c: char| !c.is_alphanumeric() && c != '_', " ");
                format!("{} {suffix}", title.trim()).trim().into()
            }
            _ => format!("{}_{suffix}", test.name),
        }
    }

    fn function_of(&self, test: &TestDefinition) -> Option<Node<'_>> {
        let root = self.tree.root_node();
        root.descendant_for_byte_range(test.function.start, test.function.end)
    }

    fn is_statement(&self, test: &TestDefinition) -> bool {
        let root = self.tree.root_node();
        let call = root.descendant_for_byte_range(test.range.start, test.range.end);
        let parent = call.and_then(|call| call.parent());
        parent.is_some_and(|parent| parent.kind() == "expression_statement")
    }

    /// Returns the name of a function's first parameter, other than `self`.
    pub(super) fn first_parameter(&self, function: Node) -> Option<String> {
        let parameters = function.child_by_field_name("parameters");
        let parameters = parameters.or(function.child_by_field_name("parameter"))?;
        let names = descendants(parameters).filter(|node| node.kind() == "identifier");
        let mut names = names.map(|name| self.text_of(name).to_string());
        names.find(|name| name != "self" && name != "cls")
    }

    fn add_failure(
        &self,
        function: Node,
        failure: &str,
        place: FailurePlace,
    ) -> Option<Replacement> {
        let body = function.child_by_field_name("body")?;
        if !body.kind().ends_with("block") {
            let expression = self.text_of(body);
            let text = match place {
                FailurePlace::First => format!("{{ {failure}; }}"),
                FailurePlace::Last => format!("{{ ({expression}); {failure}; }}"),
            };
            return Some(Replacement::new(body.byte_range(), text));
        }
        let mut statements = parts_of(body);
        if let [list] = statements[..]
            && list.kind() == "statement_list"
        {
            statements = parts_of(list);
        }
        let has_result = self.language == Language::Rust
            && function.child_by_field_name("return_type").is_some();
        let follower = match place {
            FailurePlace::First => statements.first(),
            FailurePlace::Last => {
                let exit = statements
                    .iter()
                    .find(|statement| self.may_end_test(**statement));
                exit.or(statements.last().filter(|_| has_result))
            }
        };
        Some(match (self.language, follower) {
            (Language::Python, Some(follower)) => {
                let separator = self.python_separator(*follower);
                Replacement::insertion(follower.start_byte(), format!("{failure}{separator}"))
            }
            (Language::Python, None) => {
                let separator = self.python_separator(*statements.first()?);
                Replacement::insertion(
                    statements.last()?.end_byte(),
                    format!("{separator}{failure}"),
                )
            }
            (Language::Go, Some(follower)) => {
                Replacement::insertion(follower.start_byte(), format!("{failure}\n"))
            }
            (Language::Go, None) => {
                Replacement::insertion(body.end_byte() - 1, format!("\n{failure}\n"))
            }
            (_, Some(follower)) => {
                Replacement::insertion(follower.start_byte(), format!("{failure};\n"))
            }
            (_, None) => Replacement::insertion(body.end_byte() - 1, format!("\n;{failure};\n")),
        })
    }

    /// An assertion after such a statement might never be reached, or come after the test has passed.
    fn may_end_test(&self, statement: Node) -> bool {
        static CALLBACK: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"\b(done|cb|callback)\b|\.end\("));
        let has_return = descendants(statement).any(|node| node.kind() == "return");
        has_return
            || (self.language == Language::JavaScript
                && CALLBACK.is_match(&self.text_of(statement)))
    }

    fn python_separator(&self, statement: Node) -> String {
        match self.indentation_at(statement.start_byte()) {
            Some(indentation) => format!("\n{indentation}"),
            None => "; ".into(),
        }
    }
}
