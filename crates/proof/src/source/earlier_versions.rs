//! Makes the wrong versions that put back what one function or constant was before the change.

use tree_sitter::Node;

use super::wrong_versions::FUNCTIONS;
use super::{Kind, Language, SourceFile, WrongVersion, ancestors, descendants};

impl SourceFile {
    /// Puts back the body that a changed function had.
    pub(super) fn with_earlier_body(&self, function: Node, earlier: &Self) -> Option<WrongVersion> {
        let body = function.child_by_field_name("body")?;
        let is_nested = ancestors(function).any(|outer| FUNCTIONS.contains(&outer.kind()));
        if is_nested || earlier.has_text(&self.text[body.byte_range()]) {
            return None;
        }
        let identity = self.identity_of(function, body);
        let old_body = descendants(earlier.tree.root_node())
            .filter(|old| old.kind() == function.kind())
            .filter_map(|old| Some((old, old.child_by_field_name("body")?)))
            .find(|(old, old_body)| earlier.identity_of(*old, *old_body) == identity)?
            .1;
        let has_same_indentation =
            self.indentation_at(body.start_byte()) == earlier.indentation_at(old_body.start_byte());
        if identity.is_empty() || (self.language == Language::Python && !has_same_indentation) {
            return None;
        }
        let text = &earlier.text[old_body.byte_range()];
        Some(self.wrong_version(
            Kind::EarlierBody,
            body,
            text,
            "the function's earlier body".into(),
        ))
    }

    fn has_text(&self, text: &[u8]) -> bool {
        bstr::ByteSlice::contains_str(&self.text[..], text)
    }

    /// A method of Go is in no scope, so it is told by its receiver and its name.
    fn identity_of(&self, function: Node, body: Node) -> Vec<String> {
        let mut names = self.scope_of(body);
        if let Some(receiver) = self.field_text(function, "receiver") {
            names.push(receiver.into());
            names.extend(self.field_text(function, "name").map(String::from));
        }
        names
    }

    /// Puts back the value that a changed constant had, such as a table of patterns.
    pub(super) fn with_earlier_value(
        &self,
        definition: Node,
        earlier: &Self,
    ) -> Option<WrongVersion> {
        let (name, value) = self.constant_at(definition)?;
        let (_, old_value) = descendants(earlier.tree.root_node())
            .filter_map(|old| earlier.constant_at(old))
            .find(|(old_name, _)| *old_name == name)?;
        let text = &earlier.text[old_value.byte_range()];
        let description = format!("the earlier value of `{}`", name.join("."));
        Some(self.wrong_version(Kind::EarlierBody, value, text, description))
    }

    /// Returns the full name and the value of a definition outside any function.
    fn constant_at<'a>(&self, definition: Node<'a>) -> Option<(Vec<String>, Node<'a>)> {
        let (name_field, value_field) = match definition.kind() {
            "assignment" => ("left", "right"),
            "const_item" | "static_item" | "variable_declarator" | "var_spec" | "const_spec" => {
                ("name", "value")
            }
            _ => return None,
        };
        let value = definition.child_by_field_name(value_field)?;
        let is_function = |node: Node| FUNCTIONS.contains(&node.kind());
        if is_function(value) || ancestors(definition).any(is_function) {
            return None;
        }
        let mut name = self.scope_of(definition);
        name.push(self.field_text(definition, name_field)?.into());
        Some((name, value))
    }
}
