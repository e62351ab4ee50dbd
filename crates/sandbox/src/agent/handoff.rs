//! Reads a handoff. Models are loose with JSON, so any shape whose meaning is plain will do.

use serde_json::Value;

use gatework_core::record::Handoff;
use gatework_core::secrets::Secrets;

pub const MAX_BYTES: usize = 256 << 10;

/// A model may put a code fence around a file's whole content.
pub fn unfenced(text: &str) -> &str {
    let inside = text
        .trim()
        .strip_prefix("```")
        .and_then(|rest| rest.split_once('\n')?.1.strip_suffix("```"));
    inside.unwrap_or(text)
}

/// Masked once it is parsed and written again, since JSON has several ways to spell a character.
pub fn json(bytes: &[u8], secrets: &Secrets) -> Result<Value, String> {
    let parse = |text: &str| {
        serde_json::from_str::<Value>(text)
            .map_err(|error| format!("it is not valid JSON: {error}"))
    };
    let plain = parse(unfenced(&encoding_rs::UTF_8.decode(bytes).0))?;
    parse(&secrets.mask(&plain.to_string()))
}

pub fn texts(value: &Value) -> Vec<String> {
    let as_text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), String::from);
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(as_text).collect(),
        one => vec![as_text(one)],
    }
}

pub fn parse(bytes: &[u8], secrets: &Secrets) -> Result<Handoff, String> {
    let json = json(bytes, secrets)?;
    let summary = json["summary"]
        .as_str()
        .map(str::trim)
        .filter(|summary| !summary.is_empty());
    let list = |key: &str| texts(&json[key]);
    Ok(Handoff {
        summary: summary
            .ok_or("it is not a JSON object with a `summary`")?
            .into(),
        interfaces: list("interfaces"),
        checks: list("checks"),
        risks: list("risks"),
        evidence: list("evidence"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loose_handoff_is_read_and_a_meaningless_one_is_not() {
        let handoff = parse("\u{feff}{\"summary\": \"Did it\", \"risks\": \"one\", \"checks\": [{\"a\": 1}], \"x\": 1}".as_bytes(), &Secrets::default()).unwrap();
        assert_eq!(
            (handoff.risks, handoff.checks),
            (vec!["one".into()], vec![r#"{"a":1}"#.into()])
        );
        for (text, problem) in [
            ("Done!", "not valid JSON"),
            ("[]", "`summary`"),
            (r#"{"summary": " "}"#, "`summary`"),
        ] {
            assert!(
                parse(text.as_bytes(), &Secrets::default())
                    .unwrap_err()
                    .contains(problem),
                "{text}"
            );
        }
    }
}
