//! Describes a tool and its arguments, checks a call against that, and shapes the reply.

use gatework_daemon::wire::{ErrorKind, Failure};
use rmcp::model::{CallToolResult, ContentBlock, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// A longer reply is cut short. This is about as much as agent programs take from one tool.
pub const MAX_REPLY_BYTES: usize = 48 << 10;

pub struct ToolSpec {
    pub name: &'static str,
    pub description: &'static str,
    pub parameters: &'static [ToolParameter],
}

pub struct ToolParameter {
    name: &'static str,
    kind: ParameterKind,
    description: &'static str,
    is_required: bool,
}

pub enum ParameterKind {
    Text,
    Integer,
    Boolean,
    TextList,
    TextMap,
}

pub type ToolArguments = Map<String, Value>;

pub struct ToolReply {
    pub text: String,
    pub is_error: bool,
}

pub const fn required(
    name: &'static str,
    kind: ParameterKind,
    description: &'static str,
) -> ToolParameter {
    ToolParameter {
        name,
        kind,
        description,
        is_required: true,
    }
}

pub const fn optional(
    name: &'static str,
    kind: ParameterKind,
    description: &'static str,
) -> ToolParameter {
    ToolParameter {
        name,
        kind,
        description,
        is_required: false,
    }
}

pub fn parse_arguments<T: DeserializeOwned>(arguments: ToolArguments) -> Result<T, Failure> {
    serde_json::from_value(arguments.into())
        .map_err(|error| Failure::new(ErrorKind::Invalid, format!("bad arguments: {error}")))
}

impl ToolSpec {
    pub fn to_protocol(&self) -> Tool {
        let mut properties = Map::new();
        for parameter in self.parameters {
            properties.insert(parameter.name.into(), parameter.schema());
        }
        let mut schema = Map::new();
        schema.insert("type".into(), "object".into());
        schema.insert("properties".into(), properties.into());
        schema.insert("required".into(), self.required_names().collect());
        Tool::new(self.name, self.description, schema)
    }

    /// Refuses an argument that is unknown, and a required one that is missing or null.
    pub fn check_arguments(&self, arguments: &ToolArguments) -> Result<(), Failure> {
        let tool = self.name;
        for name in arguments.keys() {
            if !self.parameters.iter().any(|known| known.name == name) {
                let reason = format!("`{tool}` has no argument `{name}`");
                return Err(Failure::new(ErrorKind::Invalid, reason));
            }
        }
        for name in self.required_names() {
            if arguments.get(name).is_none_or(Value::is_null) {
                let reason = format!("`{tool}` needs `{name}`");
                return Err(Failure::new(ErrorKind::Invalid, reason));
            }
        }
        Ok(())
    }

    fn required_names(&self) -> impl Iterator<Item = &'static str> {
        self.parameters
            .iter()
            .filter(|parameter| parameter.is_required)
            .map(|parameter| parameter.name)
    }
}

impl ToolParameter {
    fn schema(&self) -> Value {
        let description = self.description;
        match self.kind {
            ParameterKind::Text => json!({"type": "string", "description": description}),
            ParameterKind::Integer => json!({"type": "integer", "description": description}),
            ParameterKind::Boolean => json!({"type": "boolean", "description": description}),
            ParameterKind::TextList => json!({
                "type": "array",
                "description": description,
                "items": {"type": "string"},
            }),
            ParameterKind::TextMap => json!({
                "type": "object",
                "description": description,
                "additionalProperties": {"type": "string"},
            }),
        }
    }
}

impl ToolReply {
    pub fn success(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            is_error: false,
        }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            is_error: true,
        }
    }

    pub fn of_failure(failure: Failure) -> Self {
        if failure.mistakes.is_empty() {
            return Self::error(failure.reason);
        }
        let mistakes: Vec<&str> = failure
            .mistakes
            .iter()
            .map(|mistake| mistake.rendered.as_str())
            .collect();
        Self::error(mistakes.join("\n\n"))
    }

    pub fn into_protocol(self) -> CallToolResult {
        let mut text = self.text;
        if text.len() > MAX_REPLY_BYTES {
            text.truncate(text.floor_char_boundary(MAX_REPLY_BYTES));
            text += "\n[… cut short; the `gatework` command gives all of it …]";
        }
        let content = vec![ContentBlock::text(text)];
        if self.is_error {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEND: ToolSpec = ToolSpec {
        name: "send",
        description: "",
        parameters: &[
            required("to", ParameterKind::Text, ""),
            optional("copies", ParameterKind::Integer, ""),
        ],
    };

    fn problem_with(arguments: Value) -> Option<String> {
        let checked = SEND.check_arguments(arguments.as_object().unwrap());
        checked.err().map(|failure| failure.reason)
    }

    #[test]
    fn an_optional_argument_may_be_left_out() {
        assert_eq!(problem_with(json!({"to": "a"})), None);
    }

    #[test]
    fn an_unknown_argument_is_refused() {
        let problem = problem_with(json!({"to": "a", "cc": "b"}));
        assert_eq!(problem.unwrap(), "`send` has no argument `cc`");
    }

    #[test]
    fn a_null_counts_as_a_missing_argument() {
        let problem = problem_with(json!({"to": null}));
        assert_eq!(problem.unwrap(), "`send` needs `to`");
    }
}
