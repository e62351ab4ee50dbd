//! Selects a part of streamed JSON by a JSON Pointer. Only that part is held in memory.

use std::io::{BufRead, BufReader, Read};

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::value::RawValue;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct JsonPointer {
    /// Each step is an object's key or an array's index.
    steps: Vec<String>,
}

impl JsonPointer {
    pub fn parse(pointer: &str) -> Result<Self, String> {
        if !pointer.is_empty() && !pointer.starts_with('/') {
            return Err(format!("a JSON Pointer starts with `/`, as in /{pointer}"));
        }
        let steps = pointer
            .split('/')
            .skip(1)
            .map(|step| step.replace("~1", "/").replace("~0", "~"))
            .collect();
        Ok(Self { steps })
    }

    /// Returns the selected text exactly as the input has it, so that no number loses a digit.
    pub fn select(&self, json: impl Read) -> Result<String, String> {
        let mut json = BufReader::new(json);
        if let Ok(start) = json.fill_buf()
            && start.starts_with(BYTE_ORDER_MARK)
        {
            json.consume(BYTE_ORDER_MARK.len());
        }
        let mut deserializer = serde_json::Deserializer::from_reader(json);
        match RemainingSteps(&self.steps).deserialize(&mut deserializer) {
            Ok(Some(found)) => Ok(found.get().into()),
            Err(error) if !error.is_data() => Err(format!("the value is not JSON: {error}")),
            // A data error means that a step led into something other than an object or an array.
            Ok(None) | Err(_) => Err(format!(
                "the value has nothing at /{}",
                self.steps.join("/")
            )),
        }
    }
}

/// Deserializes the value that these steps lead to, and skips all others.
struct RemainingSteps<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for RemainingSteps<'_> {
    type Value = Option<Box<RawValue>>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        if self.0.is_empty() {
            Deserialize::deserialize(json).map(Some)
        } else {
            json.deserialize_any(self)
        }
    }
}

impl<'de> Visitor<'de> for RemainingSteps<'_> {
    type Value = Option<Box<RawValue>>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(key) = map.next_key::<String>()? {
            if key == self.0[0] {
                found = map.next_value_seed(RemainingSteps(&self.0[1..]))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        // A step that is no number skips every item, and so finds nothing.
        let mut to_skip = self.0[0].parse().unwrap_or(usize::MAX);
        while to_skip > 0 && items.next_element::<IgnoredAny>()?.is_some() {
            to_skip -= 1;
        }
        let found = items.next_element_seed(RemainingSteps(&self.0[1..]))?;
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(found.flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str = r#"{"a/b": [1, {"~": 12345678901234567890123}, "x"], "": null}"#;

    fn select(json: &str, pointer: &str) -> Result<String, String> {
        JsonPointer::parse(pointer)?.select(json.as_bytes())
    }

    #[test]
    fn a_long_number_keeps_every_digit() {
        let number = select(JSON, "/a~1b/1/~0").unwrap();
        assert_eq!(number, "12345678901234567890123");
    }

    #[test]
    fn a_string_keeps_its_quotes() {
        assert_eq!(select(JSON, "/a~1b/2").unwrap(), "\"x\"");
    }

    #[test]
    fn a_lone_slash_selects_the_empty_key() {
        assert_eq!(select(JSON, "/").unwrap(), "null");
    }

    #[test]
    fn a_byte_order_mark_is_ignored() {
        assert_eq!(select(&format!("\u{feff}{JSON}"), "/a~1b/0").unwrap(), "1");
    }

    #[test]
    fn a_pointer_that_leads_nowhere_is_an_error() {
        for pointer in ["/a", "/a~1b/3", "/a~1b/x", "/a~1b/0/0"] {
            let error = select(JSON, pointer).unwrap_err();
            assert!(error.contains("nothing at"), "{pointer}: {error}");
        }
    }

    #[test]
    fn input_that_is_not_json_is_an_error() {
        assert!(select("<html>", "").unwrap_err().contains("not JSON"));
    }
}
