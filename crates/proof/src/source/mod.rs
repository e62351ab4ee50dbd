//! Reads source files with tree-sitter.

mod assertions;
mod definitions;
mod earlier_versions;
mod embedded;
mod plants;
mod roles;
mod special_cases;
#[cfg(test)]
mod tests;
mod wrong_versions;

use std::borrow::Cow;
use std::ops::Range;

use bstr::ByteSlice;
use tree_sitter::{Node, Parser, Tree};

pub use self::definitions::TestDefinition;
pub use self::plants::{FailurePlace, Plant};
pub use self::roles::{Role, role_of};
pub use self::wrong_versions::{Kind, WrongVersion};

/// A larger file is generated, and is not worth parsing.
const MAX_SOURCE_BYTES: usize = 2 << 20;

pub struct SourceFile {
    pub text: Vec<u8>,
    pub language: Language,
    tree: Tree,
    grammar: tree_sitter::Language,
    tests: Vec<TestDefinition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Python,
    Rust,
    Go,
    /// TypeScript counts as this too.
    JavaScript,
}

/// Text to put in the place of some bytes of a file.
#[derive(Clone, Debug)]
pub struct Replacement {
    pub range: Range<usize>,
    pub text: Vec<u8>,
}

impl SourceFile {
    /// Returns None for a file in another language.
    pub fn parse(path: &str, text: Vec<u8>) -> Option<Self> {
        let (language, grammar) = grammar_of(path)?;
        Self::parse_as(language, grammar, text)
    }

    fn parse_as(language: Language, grammar: tree_sitter::Language, text: Vec<u8>) -> Option<Self> {
        if text.len() > MAX_SOURCE_BYTES {
            return None;
        }
        let mut parser = Parser::new();
        parser.set_language(&grammar).ok()?;
        let mut file = Self {
            tree: parser.parse(&text, None)?,
            text,
            language,
            grammar,
            tests: Vec::new(),
        };
        file.tests = file.find_tests();
        Some(file)
    }

    /// Returns the file's text with the replacements made. They must not overlap.
    pub fn with(&self, mut replacements: Vec<Replacement>) -> Vec<u8> {
        replacements.sort_by_key(|replacement| (replacement.range.start, replacement.range.end));
        let mut text = Vec::new();
        let mut copied = 0;
        for Replacement { range, text: new } in replacements {
            if range.start >= copied {
                text.extend(&self.text[copied..range.start]);
                text.extend(new);
                copied = range.end;
            }
        }
        text.extend(&self.text[copied..]);
        text
    }

    pub fn slice(&self, range: Range<usize>) -> Cow<'_, str> {
        self.text[range].to_str_lossy()
    }

    fn text_of(&self, node: Node) -> Cow<'_, str> {
        self.slice(node.byte_range())
    }

    fn field_text(&self, node: Node, field: &str) -> Option<Cow<'_, str>> {
        Some(self.text_of(node.child_by_field_name(field)?))
    }

    /// Returns the blanks before this byte, if nothing else comes before it on its line.
    fn indentation_at(&self, byte: usize) -> Option<Cow<'_, str>> {
        let line_start = self.text[..byte].rfind_byte(b'\n').map_or(0, |end| end + 1);
        let before = self.slice(line_start..byte);
        before.trim().is_empty().then_some(before)
    }

    /// Names the classes, modules and functions around a node, the outermost first.
    fn scope_of(&self, node: Node) -> Vec<String> {
        let name_of = |outer: Node| match outer.kind() {
            "impl_item" => {
                let head = outer.start_byte()..outer.child_by_field_name("body")?.start_byte();
                Some(self.slice(head).trim().to_string())
            }
            "variable_declarator"
            | "function_definition"
            | "function_item"
            | "function_declaration"
            | "method_definition"
            | "class_definition"
            | "class_declaration"
            | "mod_item"
            | "trait_item"
            | "struct_item"
            | "enum_item" => Some(self.field_text(outer, "name")?.into()),
            "assignment_expression" => Some(self.field_text(outer, "left")?.into()),
            "pair" => Some(self.field_text(outer, "key")?.into()),
            _ => None,
        };
        let mut names: Vec<String> = ancestors(node).filter_map(name_of).collect();
        names.reverse();
        names
    }
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "py" => Self::Python,
            "rs" => Self::Rust,
            "go" => Self::Go,
            "js" | "cjs" | "mjs" | "jsx" | "ts" | "cts" | "mts" | "tsx" => Self::JavaScript,
            _ => return None,
        })
    }
}

impl Replacement {
    fn new(range: Range<usize>, text: impl Into<Vec<u8>>) -> Self {
        Self {
            range,
            text: text.into(),
        }
    }

    fn insertion(at: usize, text: impl Into<Vec<u8>>) -> Self {
        Self::new(at..at, text)
    }
}

fn grammar_of(path: &str) -> Option<(Language, tree_sitter::Language)> {
    let language = Language::of(path)?;
    let grammar = match language {
        Language::Python => tree_sitter_python::LANGUAGE,
        Language::Rust => tree_sitter_rust::LANGUAGE,
        Language::Go => tree_sitter_go::LANGUAGE,
        Language::JavaScript if path.ends_with("tsx") => tree_sitter_typescript::LANGUAGE_TSX,
        Language::JavaScript if path.ends_with("ts") => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
        Language::JavaScript => tree_sitter_javascript::LANGUAGE,
    };
    Some((language, grammar.into()))
}

/// Visits a node and all below it, in the order of the text. It uses no recursion, since an agent
/// chooses how deep the tree is.
fn descendants(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let mut cursor = node.walk();
    let mut is_done = false;
    std::iter::from_fn(move || {
        if is_done {
            return None;
        }
        let current = cursor.node();
        if !cursor.goto_first_child() {
            while !is_done && !cursor.goto_next_sibling() {
                is_done = !cursor.goto_parent();
            }
        }
        Some(current)
    })
}

fn ancestors(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    std::iter::successors(node.parent(), Node::parent)
}

/// Lists a node's named children, without comments.
fn parts_of(node: Node<'_>) -> Vec<Node<'_>> {
    let mut cursor = node.walk();
    let children = node.named_children(&mut cursor);
    children.filter(|child| !is_comment(*child)).collect()
}

fn is_comment(node: Node) -> bool {
    node.kind().ends_with("comment")
}

/// Returns the attributes and comments that stand right before an item of Rust, the nearest first.
fn preamble_of(item: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let earlier = std::iter::successors(item.prev_sibling(), Node::prev_sibling);
    earlier.take_while(|node| node.kind() == "attribute_item" || is_comment(*node))
}

fn attributes_of(item: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    preamble_of(item).filter(|node| node.kind() == "attribute_item")
}

/// Returns the range of an item of Rust together with its attributes.
fn range_with_attributes(item: Node) -> Range<usize> {
    attributes_of(item).last().unwrap_or(item).start_byte()..item.end_byte()
}
