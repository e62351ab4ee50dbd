//! Finds where tests are defined in a file.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use gatework_core::record::Digest;
use regex::Regex;
use tree_sitter::Node;

use super::{
    Language, SourceFile, ancestors, attributes_of, descendants, is_comment, parts_of,
    range_with_attributes,
};
use crate::results::{TestResult, pattern};

#[derive(Debug)]
pub struct TestDefinition {
    /// The function's name, or in JavaScript the title without its quotes.
    pub name: String,
    /// This has the test's decorators or attributes too.
    pub range: Range<usize>,
    /// This hashes the test without its name, its comments and its layout.
    pub fingerprint: Digest,
    groups: Vec<String>,
    lines: RangeInclusive<usize>,
    pub(super) name_range: Range<usize>,
    pub(super) function: Range<usize>,
}

impl SourceFile {
    pub fn tests(&self) -> &[TestDefinition] {
        &self.tests
    }

    /// Finds the definition that gave a result, if this file has it.
    pub fn definition_of(&self, result: &TestResult) -> Option<&TestDefinition> {
        let is_at_line =
            |test: &TestDefinition| result.line.is_some_and(|line| test.lines.contains(&line));
        let named = self
            .tests
            .iter()
            .filter(|test| test.name == result.function_name());
        let shared_groups = |test: &TestDefinition| {
            let pairs = test.groups.iter().rev().zip(result.groups.iter().rev());
            pairs.take_while(|(ours, theirs)| ours == theirs).count()
        };
        if let Some(test) = named
            .rev()
            .max_by_key(|test| (is_at_line(test), shared_groups(test)))
        {
            return Some(test);
        }
        match self.language {
            // A macro such as rstest makes a module of the function, with a test for each case.
            Language::Rust => self
                .tests
                .iter()
                .find(|test| result.groups.last() == Some(&test.name)),
            Language::JavaScript => {
                let at_line = self.tests.iter().rfind(|test| is_at_line(test));
                at_line.or_else(|| {
                    self.tests
                        .iter()
                        .find(|test| may_have_title(&test.name, &result.name))
                })
            }
            Language::Python | Language::Go => None,
        }
    }

    pub(super) fn find_tests(&self) -> Vec<TestDefinition> {
        let definition = |node: Node| match (self.language, node.kind()) {
            (Language::Python, "function_definition") => self.python_test(node),
            (Language::Rust, "function_item") => self.rust_test(node),
            (Language::Go, "function_declaration") => self.go_test(node),
            (Language::JavaScript, "call_expression") => self.javascript_test(node),
            _ => None,
        };
        descendants(self.tree.root_node())
            .filter_map(definition)
            .collect()
    }

    pub(super) fn is_test_attribute(&self, attribute: Node) -> bool {
        static TEST: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^#\[\s*(\w+::)*(\w*test|test_case|quickcheck)\b"));
        TEST.is_match(&self.text_of(attribute))
    }

    /// A project chooses which functions pytest collects, so any function may be a test.
    fn python_test(&self, function: Node) -> Option<TestDefinition> {
        let decorated = function
            .parent()
            .filter(|parent| parent.kind() == "decorated_definition");
        let range = decorated.unwrap_or(function).byte_range();
        Some(self.definition(range, function, function.child_by_field_name("name")?))
    }

    fn rust_test(&self, function: Node) -> Option<TestDefinition> {
        attributes_of(function).find(|attribute| self.is_test_attribute(*attribute))?;
        let name = function.child_by_field_name("name")?;
        Some(self.definition(range_with_attributes(function), function, name))
    }

    fn go_test(&self, function: Node) -> Option<TestDefinition> {
        let name = function.child_by_field_name("name")?;
        let is_test = ["Test", "Example", "Fuzz"]
            .iter()
            .any(|start| self.text_of(name).starts_with(start));
        is_test.then(|| self.definition(function.byte_range(), function, name))
    }

    fn javascript_test(&self, call: Node) -> Option<TestDefinition> {
        static CALLEE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^(\w+\.)?[xf]?(test|it|specify)($|\.)"));
        if !CALLEE.is_match(&self.field_text(call, "function")?) {
            return None;
        }
        let arguments = parts_of(call.child_by_field_name("arguments")?);
        let (title, others) = arguments.split_first()?;
        let is_function =
            |node: &&Node| matches!(node.kind(), "arrow_function" | "function_expression");
        let mut test =
            self.definition(call.byte_range(), *others.iter().find(is_function)?, *title);
        test.name = match title.kind() {
            "string" | "template_string" => test.name[1..]
                .strip_suffix(['\'', '"', '`'])?
                .replace('\\', ""),
            _ => String::new(),
        };
        Some(test)
    }

    fn definition(&self, range: Range<usize>, function: Node, name: Node) -> TestDefinition {
        let first_line = name.start_position().row;
        TestDefinition {
            name: self.text_of(name).into(),
            fingerprint: self.fingerprint(function, &range, &name.byte_range()),
            groups: self.scope_of(function),
            lines: first_line..=function.end_position().row + 1,
            range,
            name_range: name.byte_range(),
            function: function.byte_range(),
        }
    }

    fn fingerprint(&self, function: Node, range: &Range<usize>, name: &Range<usize>) -> Digest {
        let mut tops = vec![function];
        if self.language == Language::Rust {
            tops.extend(attributes_of(function));
            tops.reverse();
        } else if let Some(whole) = ancestors(function).find(|node| node.byte_range() == *range) {
            tops = vec![whole];
        }
        let mut words = Vec::new();
        let mut skipped_up_to = 0;
        for node in tops.into_iter().flat_map(descendants) {
            if is_comment(node) || node.byte_range() == *name {
                skipped_up_to = skipped_up_to.max(node.end_byte());
            }
            let is_word = node.child_count() == 0 || node.kind() == "string_content";
            if is_word && node.start_byte() >= skipped_up_to {
                words.push(&self.text[node.byte_range()]);
            }
        }
        Digest::of(words)
    }
}

/// Whether a title with placeholders, as in `adds ${n}` or `adds %d`, could come to this text.
fn may_have_title(template: &str, title: &str) -> bool {
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\$\{[^}]*\}|\$[\w.]+|%[a-z#]"));
    let mut rest = title;
    let pieces: Vec<&str> = PLACEHOLDER.split(template).collect();
    for piece in &pieces {
        let Some((_, after)) = rest.split_once(piece) else {
            return false;
        };
        rest = after;
    }
    pieces.len() > 1 && pieces.iter().any(|piece| !piece.trim().is_empty())
}
