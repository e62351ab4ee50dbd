//! Reads a handoff, and the JSON of other files that a model writes. Models are loose with JSON, so
//! any shape whose meaning is clear will do.

use gatework_core::record::Handoff;
use gatework_core::secrets::Secrets;
use gatework_core::text::decode;
use serde_json::Value;

pub const MAX_BYTES: usize = 256 << 10;

pub fn parse(bytes: &[u8], secrets: &Secrets) -> Result<Handoff, String> {
    let json = masked_json(bytes, secrets)?;
    let needs_review = reason_for_review(&json["needs_review"]);
    let commit_message = json["commit_message"]
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty());
    let summary = json["summary"]
        .as_str()
        .or(needs_review.as_deref())
        .or(commit_message)
        .unwrap_or_default()
        .trim();
    if summary.is_empty() {
        return Err("it is not a JSON object with a `summary`".into());
    }
    Ok(Handoff {
        summary: summary.into(),
        interfaces: text_list(&json["interfaces"]),
        checks: text_list(&json["checks"]),
        risks: text_list(&json["risks"]),
        evidence: text_list(&json["evidence"]),
        needs_review,
        commit_message: commit_message.map(Into::into),
    })
}

/// A model that has nothing to say here may write `false`, or an empty text.
fn reason_for_review(value: &Value) -> Option<String> {
    let reason = match value {
        Value::Bool(false) => return None,
        Value::Bool(true) => "it gave no reason".into(),
        _ => text_list(value).join("; "),
    };
    Some(reason.trim().to_string()).filter(|reason| !reason.is_empty())
}

/// Removes the code fence that a model may put around a file's whole content.
pub fn unfenced(text: &str) -> &str {
    if let Some(opened) = text.trim().strip_prefix("```")
        && let Some((_language, rest)) = opened.split_once('\n')
        && let Some(inside) = rest.strip_suffix("```")
    {
        return inside;
    }
    text
}

/// Parses JSON and masks the secrets in it. JSON has several ways to spell a character, so the text
/// is parsed and written again before it is masked.
pub fn masked_json(bytes: &[u8], secrets: &Secrets) -> Result<Value, String> {
    let parse = |text: &str| {
        serde_json::from_str::<Value>(text)
            .map_err(|error| format!("it is not valid JSON: {error}"))
    };
    let unmasked = parse(unfenced(&decode(bytes).text))?;
    parse(&secrets.mask(&unmasked.to_string()))
}

/// Reads a list of texts. One value will do for a list, and a value that isn't text is kept as JSON.
pub fn text_list(value: &Value) -> Vec<String> {
    let as_text = |item: &Value| match item {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(as_text).collect(),
        one => vec![as_text(one)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Handoff, String> {
        parse(text.as_bytes(), &Secrets::default())
    }

    #[test]
    fn a_loose_handoff_is_read() {
        let text = r#"{"summary": "Did it", "risks": "one", "checks": [{"a": 1}], "x": 1}"#;
        let handoff = read(text).unwrap();
        assert_eq!(handoff.risks, ["one"]);
        assert_eq!(handoff.checks, [r#"{"a":1}"#]);
    }

    #[test]
    fn a_reason_for_a_review_is_a_handoff_by_itself() {
        let handoff = read(r#"{"needs_review": "The test is wrong."}"#).unwrap();
        assert_eq!(handoff.needs_review.unwrap(), "The test is wrong.");
    }

    #[test]
    fn an_empty_reason_asks_for_no_review() {
        for nothing in ["false", "null", "\" \"", "[]"] {
            let text = format!(r#"{{"summary": "Did it", "needs_review": {nothing}}}"#);
            assert_eq!(read(&text).unwrap().needs_review, None, "{nothing}");
        }
    }

    #[test]
    fn a_handoff_may_start_with_a_byte_order_mark() {
        let handoff = read("\u{feff}{\"summary\": \"Did it\"}").unwrap();
        assert_eq!(handoff.summary, "Did it");
    }

    #[test]
    fn a_meaningless_handoff_is_refused() {
        for (text, problem) in [
            ("Done!", "not valid JSON"),
            ("[]", "`summary`"),
            (r#"{"summary": " "}"#, "`summary`"),
        ] {
            assert!(read(text).unwrap_err().contains(problem), "{text}");
        }
    }
}
