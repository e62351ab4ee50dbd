//! Makes wrong versions of the lines that a change has touched. Every definition stays in place,
//! so a test that merely calls the code passes on them all.

use std::collections::{BTreeSet, HashSet};

use gatework_core::text::first_line;
use similar::{DiffTag, TextDiff};
use tree_sitter::Node;

use super::{Language, Replacement, SourceFile, ancestors, descendants, parts_of};

/// A description quotes at most this many characters of each version.
const MAX_QUOTED: usize = 50;

const OTHER_OPERATORS: [(&str, &str); 20] = [
    ("==", "!="),
    ("!=", "=="),
    ("===", "!=="),
    ("!==", "==="),
    ("<", ">="),
    (">=", "<"),
    (">", "<="),
    ("<=", ">"),
    ("+", "-"),
    ("-", "+"),
    ("*", "+"),
    ("/", "*"),
    ("%", "*"),
    ("+=", "-="),
    ("-=", "+="),
    ("&&", "||"),
    ("||", "&&"),
    ("and", "or"),
    ("or", "and"),
    ("in", "not in"),
];
const OPERATIONS: [&str; 8] = [
    "binary_expression",
    "binary_operator",
    "boolean_operator",
    "comparison_operator",
    "augmented_assignment",
    "augmented_assignment_expression",
    "compound_assignment_expr",
    "assignment_statement",
];
pub(super) const FUNCTIONS: [&str; 10] = [
    "function_definition",
    "lambda",
    "function_item",
    "function_declaration",
    "method_declaration",
    "func_literal",
    "function_expression",
    "arrow_function",
    "method_definition",
    "generator_function_declaration",
];
/// Nothing in these runs as part of the code's behaviour.
const DECLARATIONS: [&str; 11] = [
    "attribute_item",
    "inner_attribute_item",
    "import_statement",
    "import_from_statement",
    "import_declaration",
    "type",
    "type_annotation",
    "type_alias_declaration",
    "interface_declaration",
    "array_type",
    "extern_modifier",
];

pub struct WrongVersion {
    pub kind: Kind,
    pub line: usize,
    /// The function that it is in. It is empty outside any.
    pub function: String,
    /// This says what is different, as in "`>=` for `<`".
    pub description: String,
    pub replacement: Replacement,
}

/// The kinds that tests catch most often come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    EarlierBody,
    Condition,
    Result,
    Operator,
    Statement,
    Value,
    Text,
}

impl SourceFile {
    /// `earlier` is the file before the change, unless the file is new.
    pub fn wrong_versions(&self, earlier: Option<&Self>) -> Vec<WrongVersion> {
        let changed_rows = self.changed_rows(earlier);
        let tests = match self.language {
            Language::Rust => self.ranges_of_tests(),
            _ => Vec::new(),
        };
        let mut versions = Vec::new();
        let mut skipped_up_to = 0;
        for node in descendants(self.tree.root_node()) {
            if DECLARATIONS.contains(&node.kind()) && node.is_named() {
                skipped_up_to = skipped_up_to.max(node.end_byte());
            }
            let rows = node.start_position().row..=node.end_position().row;
            let is_in_test = tests.iter().any(|test| test.contains(&node.start_byte()));
            if node.start_byte() < skipped_up_to || is_in_test {
                continue;
            }
            if FUNCTIONS.contains(&node.kind()) && node.is_named() {
                versions.extend(earlier.and_then(|earlier| self.with_earlier_body(node, earlier)));
            }
            if changed_rows.range(rows).next().is_some() {
                versions.extend(earlier.and_then(|earlier| self.with_earlier_value(node, earlier)));
                self.add_wrong_versions(node, &mut versions);
            }
        }
        let mut seen = HashSet::new();
        versions.retain(|version| {
            let Replacement { range, text } = &version.replacement;
            self.text[range.clone()] != *text && seen.insert((range.clone(), text.clone()))
        });
        versions
    }

    pub(super) fn changed_rows(&self, earlier: Option<&Self>) -> BTreeSet<usize> {
        let old = earlier.map_or(&[][..], |earlier| &earlier.text);
        let diff = TextDiff::from_lines(old, &self.text[..]);
        let changes = diff
            .ops()
            .iter()
            .filter(|change| change.tag() != DiffTag::Equal);
        changes.flat_map(|change| change.new_range()).collect()
    }

    fn add_wrong_versions(&self, node: Node, versions: &mut Vec<WrongVersion>) {
        let Some(parent) = node.parent() else { return };
        let text = self.text_of(node);
        let mut add = |kind, new: String, shown: &str| {
            let old = first_line(&text);
            let description = match shown {
                "" => format!("without `{old:.MAX_QUOTED$}`"),
                _ => format!(
                    "`{:.MAX_QUOTED$}` for `{old:.MAX_QUOTED$}`",
                    first_line(shown)
                ),
            };
            versions.push(self.wrong_version(kind, node, new, description));
        };
        if is_condition(node, parent) {
            let negated = match self.language {
                Language::Python => format!("(not ({text}))"),
                Language::JavaScript => format!("(!({text}))"),
                Language::Rust | Language::Go => format!("!({text})"),
            };
            add(Kind::Condition, negated.clone(), &negated);
        }
        if !node.is_named()
            && OPERATIONS.contains(&parent.kind())
            && let Some((_, other)) = OTHER_OPERATORS
                .iter()
                .find(|(operator, _)| *operator == text)
        {
            add(Kind::Operator, other.to_string(), other);
        }
        if let Some((kind, other)) = self.other_value(node, parent) {
            add(kind, other.clone(), &other);
        }
        if let Some(function) = function_with_result(node, parent) {
            for result in self.other_results(node, function) {
                let new = match self.language {
                    // The old result stays, since the compiler may refuse what would be unused without it.
                    Language::Rust => format!("if true {{ {result} }} else {{ {text} }}"),
                    Language::Go => format!("{result}; return {text}"),
                    Language::Python | Language::JavaScript => result.clone(),
                };
                add(Kind::Result, new, &result);
            }
        }
        if self.is_removable(node) {
            let new = match self.language {
                Language::Python => "pass".into(),
                Language::JavaScript => "{}".into(),
                Language::Rust | Language::Go => format!("if false {{ {text} }}"),
            };
            add(Kind::Statement, new, "");
        }
    }

    pub(super) fn wrong_version(
        &self,
        kind: Kind,
        node: Node,
        text: impl Into<Vec<u8>>,
        description: String,
    ) -> WrongVersion {
        WrongVersion {
            kind,
            line: node.start_position().row + 1,
            function: self.scope_of(node).pop().unwrap_or_default(),
            description,
            replacement: Replacement::new(node.byte_range(), text),
        }
    }

    fn other_value(&self, node: Node, parent: Node) -> Option<(Kind, String)> {
        let text = self.text_of(node);
        let other = match node.kind() {
            "true" | "false" => match &*text {
                "True" => "False".into(),
                "False" => "True".into(),
                "true" => "false".into(),
                _ => "true".into(),
            },
            "integer" | "integer_literal" | "int_literal" | "number"
                if parent.kind() != "field_expression" =>
            {
                (text.parse::<u64>().ok()?.checked_add(1)?).to_string()
            }
            "float" | "float_literal" => format!("{:?}", text.parse::<f64>().ok()? + 1.0),
            "string" | "string_literal" | "interpreted_string_literal" | "template_string" => {
                // A string that stands alone is a docstring or a directive.
                let is_import = self.text_of(parent.parent()?).starts_with("require(")
                    || parent.kind() == "export_statement";
                if parent.kind() == "expression_statement" || is_import || !node.is_named() {
                    return None;
                }
                let opening = node.child(0)?.end_byte() - node.start_byte();
                let (quote, rest) = text.split_at_checked(opening)?;
                return Some((Kind::Text, format!("{quote}X{rest}")));
            }
            _ => return None,
        };
        Some((Kind::Value, other))
    }

    /// Returns a default and an argument. Where the result's type shows, the default keeps to it, since a
    /// test that asks only for that type shows nothing.
    fn other_results(&self, result: Node, function: Node) -> Vec<String> {
        let default = match self.language {
            Language::Rust => self.rust_default(function),
            Language::Go => self.go_default(function),
            Language::Python | Language::JavaScript => self.dynamic_default(result),
        };
        let is_literal = self.other_value(result, function).is_some();
        let argument = self.first_parameter(function).filter(|_| !is_literal);
        default.into_iter().chain(argument).collect()
    }

    fn rust_default(&self, function: Node) -> Option<String> {
        let result_type = self.field_text(function, "return_type")?;
        let outer = result_type.split('<').next()?;
        let is_result = outer.ends_with("Result");
        Some(
            if is_result {
                "Ok(Default::default())"
            } else {
                "Default::default()"
            }
            .into(),
        )
    }

    fn go_default(&self, function: Node) -> Option<String> {
        let result = function.child_by_field_name("result")?;
        let types = match result.kind() {
            "parameter_list" => parts_of(result)
                .into_iter()
                .filter_map(|part| part.child_by_field_name("type"))
                .collect(),
            _ => vec![result],
        };
        let zeros: Vec<String> = types
            .into_iter()
            .map(|name| format!("*new({})", self.text_of(name)))
            .collect();
        Some(zeros.join(", "))
    }

    fn dynamic_default(&self, result: Node) -> Option<String> {
        let is_python = self.language == Language::Python;
        let operator = self.field_text(result, "operator").unwrap_or_default();
        let default = match result.kind() {
            "true" | "false" | "integer" | "float" | "number" | "none" | "null" | "undefined" => {
                return None;
            }
            "string" | "template_string" => "\"\"",
            "list" | "list_comprehension" | "array" => "[]",
            "dictionary" | "dictionary_comprehension" => "{}",
            "comparison_operator" | "not_operator" => "False",
            _ if ["-", "*", "/", "//"].contains(&&*operator) => "0",
            _ if is_python => "None",
            _ => "undefined",
        };
        Some(default.into())
    }

    /// Whether this is a statement that is there for its effect, and that defines no name.
    fn is_removable(&self, node: Node) -> bool {
        let is_in_function = || ancestors(node).any(|outer| FUNCTIONS.contains(&outer.kind()));
        let is_effect = match node.kind() {
            "raise_statement" | "throw_statement" | "assignment_statement" | "delete_statement" => {
                true
            }
            "expression_statement" => node.named_child(0).is_some_and(|inner| match inner.kind() {
                "call"
                | "call_expression"
                | "await"
                | "await_expression"
                | "try_expression"
                | "macro_invocation"
                | "assignment_expression"
                | "yield" => true,
                "assignment" => inner
                    .child_by_field_name("left")
                    .is_some_and(|left| left.kind() != "identifier"),
                _ => false,
            }),
            _ => false,
        };
        is_effect && is_in_function()
    }
}

fn is_condition(node: Node, parent: Node) -> bool {
    let is_of_python_ternary =
        parent.kind() == "conditional_expression" && parent.named_child(1) == Some(node);
    let is_choice = parent.kind().contains("if_") || parent.kind() == "ternary_expression";
    let is_binding = node.kind().starts_with("let_");
    is_of_python_ternary
        || (is_choice && !is_binding && parent.child_by_field_name("condition") == Some(node))
}

/// Returns the function whose result this expression is, if it is one.
fn function_with_result<'a>(node: Node<'a>, parent: Node<'a>) -> Option<Node<'a>> {
    if !node.is_named() || super::is_comment(node) {
        return None;
    }
    let is_result = match parent.kind() {
        "return_statement" | "return_expression" => true,
        "arrow_function" | "lambda" => {
            parent.child_by_field_name("body") == Some(node) && node.kind() != "statement_block"
        }
        "block" => {
            let has_result = parent.parent().is_some_and(|outer| {
                outer.kind() == "function_item"
                    && outer.child_by_field_name("return_type").is_some()
            });
            has_result && parts_of(parent).last() == Some(&node)
        }
        _ => false,
    };
    let function = ancestors(node)
        .find(|outer| FUNCTIONS.contains(&outer.kind()) || outer.kind() == "closure_expression");
    function.filter(|_| is_result)
}
