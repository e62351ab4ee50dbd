//! Tells apart the code and the tests of a file that holds both, as files of Rust often do.

use std::ops::Range;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex::Regex;
use tree_sitter::Node;

use super::{
    Language, Replacement, SourceFile, ancestors, attributes_of, descendants, is_comment, parts_of,
    preamble_of, range_with_attributes,
};
use crate::results::pattern;

static ONLY_FOR_TESTS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^#!?\[cfg\((all\((.*, *)?)?test\b"));

/// A module of the file that is no test itself, with the tests that stand right in it.
struct Module {
    path: Vec<String>,
    tests: Vec<Range<usize>>,
    /// More items can go in at this byte.
    end: usize,
}

/// The documentation of one item. It is empty where an item of Rust has none.
struct Documentation {
    owner: Vec<String>,
    range: Range<usize>,
    has_example: bool,
}

impl SourceFile {
    /// Returns this file's code with the other's tests and documented examples in place of its own.
    pub fn with_tests_of(&self, other: &Self) -> Vec<u8> {
        let mut replacements = self.examples_of(other);
        let other_modules = other.modules();
        for module in self.modules() {
            let same = other_modules.iter().find(|other| other.path == module.path);
            let tests = same.iter().flat_map(|module| &module.tests);
            let texts: Vec<&[u8]> = tests.map(|range| &other.text[range.clone()]).collect();
            let text = texts.join(b"\n".as_slice());
            match module.tests.split_last() {
                Some((last, earlier)) => {
                    replacements.extend(
                        earlier
                            .iter()
                            .map(|range| Replacement::new(range.clone(), "")),
                    );
                    replacements.push(Replacement::new(last.clone(), text));
                }
                None if text.is_empty() => {}
                None => replacements.push(Replacement::insertion(
                    module.end,
                    [b"\n", &text[..], b"\n"].concat(),
                )),
            }
        }
        self.with(replacements)
    }

    /// Whether the two files differ in nothing but their tests, their examples and blank lines.
    pub fn has_code_of(&self, other: &Self) -> bool {
        let text = self.with(self.examples_of(other));
        let amended = Self::parse_as(self.language, self.grammar.clone(), text);
        amended.is_some_and(|amended| amended.lines_of_code() == other.lines_of_code())
    }

    pub fn has_tests_of(&self, other: &Self) -> bool {
        self.examples_of(other).is_empty() && self.text_of_tests() == other.text_of_tests()
    }

    /// Whether the file has no code beside its tests, apart from what those import.
    pub fn is_all_tests(&self) -> bool {
        let root = self.tree.root_node();
        let tests = self.ranges_of_tests();
        let is_test_or_import = |item: &Node| {
            item.kind().contains("import")
                || tests.iter().any(|test| test.contains(&item.start_byte()))
        };
        let is_test_only = |item: &Node| {
            item.kind() == "inner_attribute_item" && ONLY_FOR_TESTS.is_match(&self.text_of(*item))
        };
        let items = parts_of(root);
        items.iter().any(is_test_only)
            || (self.language == Language::Python && items.iter().all(is_test_or_import))
    }

    /// Says whether this file of Rust has `mod NAME;` for tests only. None means that it has no such module.
    pub fn declares_for_tests(&self, name: &str) -> Option<bool> {
        let is_declaration = |item: &Node| {
            item.kind() == "mod_item" && self.field_text(*item, "name").as_deref() == Some(name)
        };
        let declaration = parts_of(self.tree.root_node())
            .into_iter()
            .find(is_declaration)?;
        Some(self.is_test_item(declaration))
    }

    pub(super) fn ranges_of_tests(&self) -> Vec<Range<usize>> {
        self.modules()
            .into_iter()
            .flat_map(|module| module.tests)
            .collect()
    }

    fn text_of_tests(&self) -> Vec<&[u8]> {
        self.ranges_of_tests()
            .into_iter()
            .map(|range| &self.text[range])
            .collect()
    }

    fn lines_of_code(&self) -> Vec<Vec<u8>> {
        let removals = self
            .ranges_of_tests()
            .into_iter()
            .map(|range| Replacement::new(range, ""));
        let text = self.with(removals.collect());
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        lines.map(<[u8]>::to_vec).collect()
    }

    fn modules(&self) -> Vec<Module> {
        let mut modules = Vec::new();
        let mut bodies = vec![(self.tree.root_node(), self.text.len())];
        while let Some((body, end)) = bodies.pop() {
            let mut tests = Vec::new();
            for item in parts_of(body) {
                if self.is_test_item(item) {
                    tests.push(range_with_attributes(item));
                } else if item.kind() == "mod_item"
                    && let Some(inner) = item.child_by_field_name("body")
                {
                    bodies.push((inner, inner.end_byte() - 1));
                }
            }
            let path = self.scope_of(body);
            modules.push(Module { path, tests, end });
        }
        modules
    }

    fn is_test_item(&self, item: Node) -> bool {
        match self.language {
            Language::Rust => {
                let marks_test = |attribute| {
                    self.is_test_attribute(attribute)
                        || ONLY_FOR_TESTS.is_match(&self.text_of(attribute))
                };
                item.kind() != "attribute_item" && attributes_of(item).any(marks_test)
            }
            Language::Python => {
                let definition = item.child_by_field_name("definition").unwrap_or(item);
                let name = self.field_text(definition, "name").unwrap_or_default();
                let bases = self
                    .field_text(definition, "superclasses")
                    .unwrap_or_default();
                definition.kind().ends_with("_definition")
                    && (name.to_lowercase().starts_with("test") || bases.contains("TestCase"))
            }
            Language::Go | Language::JavaScript => false,
        }
    }

    /// Returns what puts the other file's documentation in place of this one's, where either has an example.
    fn examples_of(&self, other: &Self) -> Vec<Replacement> {
        let mut others = other.documentation();
        let mut replacements = Vec::new();
        for ours in self.documentation() {
            let Some(position) = others.iter().position(|theirs| theirs.owner == ours.owner) else {
                continue;
            };
            let theirs = others.remove(position);
            let text = &other.text[theirs.range];
            if (ours.has_example || theirs.has_example) && self.text[ours.range.clone()] != *text {
                replacements.push(Replacement::new(ours.range, text));
            }
        }
        replacements
    }

    fn documentation(&self) -> Vec<Documentation> {
        let tests = self.ranges_of_tests();
        let root = self.tree.root_node();
        let mut found = Vec::new();
        for node in descendants(root) {
            let (range, marker) = match self.language {
                Language::Rust => (self.rust_documentation(node), "```"),
                _ => (python_documentation(node), ">>>"),
            };
            let Some(range) = range else { continue };
            if tests.iter().any(|test| test.contains(&node.start_byte())) && node != root {
                continue;
            }
            let mut owner = self.scope_of(node);
            owner.push(format!(
                "{} {}",
                node.kind(),
                self.field_text(node, "name").unwrap_or_default()
            ));
            let has_example = self.text[range.clone()].contains_str(marker);
            found.push(Documentation {
                owner,
                range,
                has_example,
            });
        }
        found
    }

    fn rust_documentation(&self, node: Node) -> Option<Range<usize>> {
        let starts_with = |comment: &Node, marker: &str| {
            is_comment(*comment) && self.text_of(*comment).starts_with(marker)
        };
        let is_item = (node.kind().ends_with("_item") && !node.kind().contains("attribute"))
            || node.kind() == "macro_definition";
        let comments: Vec<Node> = if node.kind() == "source_file" {
            let mut cursor = node.walk();
            let children = node.children(&mut cursor);
            children.filter(|child| starts_with(child, "//!")).collect()
        } else if is_item && !ancestors(node).any(|outer| outer.kind() == "block") {
            preamble_of(node)
                .filter(|comment| starts_with(comment, "///"))
                .collect()
        } else {
            return None;
        };
        let start = comments.iter().map(Node::start_byte).min();
        let end = comments.iter().map(Node::end_byte).max();
        let own_start = range_with_attributes(node).start;
        Some(start.unwrap_or(own_start)..end.unwrap_or(own_start))
    }
}

fn python_documentation(node: Node) -> Option<Range<usize>> {
    let body = match node.kind() {
        "module" => node,
        "function_definition" | "class_definition" => node.child_by_field_name("body")?,
        _ => return None,
    };
    let first = *parts_of(body).first()?;
    let is_docstring = first.kind() == "expression_statement" && first.child(0)?.kind() == "string";
    is_docstring.then(|| first.byte_range())
}
