//! Reads a handoff. Models are loose with JSON, so any shape whose meaning is plain will do.

use serde_json::Value;

use crate::record::Handoff;

pub const MAX_BYTES: usize = 256 << 10;

pub fn parse(bytes: &[u8]) -> Result<Handoff, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is larger than the limit of {} KiB", MAX_BYTES >> 10));
    }
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let json: Value =
        serde_json::from_str(&text).map_err(|error| format!("it is not valid JSON: {error}"))?;
    let summary = json["summary"].as_str().map(str::trim).filter(|summary| !summary.is_empty());
    let as_text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), String::from);
    let list = |key: &str| match &json[key] {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(as_text).collect(),
        one => vec![as_text(one)],
    };
    Ok(Handoff {
        summary: summary.ok_or("it is not a JSON object with a `summary`")?.into(),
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
        let handoff = parse("\u{feff}{\"summary\": \"Did it\", \"risks\": \"one\", \"checks\": [{\"a\": 1}], \"x\": 1}".as_bytes()).unwrap();
        assert_eq!(
            (handoff.risks, handoff.checks),
            (vec!["one".into()], vec![r#"{"a":1}"#.into()])
        );
        for (text, problem) in
            [("Done!", "not valid JSON"), ("[]", "`summary`"), (r#"{"summary": " "}"#, "`summary`")]
        {
            assert!(parse(text.as_bytes()).unwrap_err().contains(problem), "{text}");
        }
    }
}
