//! A JSON Pointer into a stream. Only what it points at is held in memory.

use std::io::{BufRead, BufReader, Read};

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::value::RawValue;

pub fn parse(pointer: &str) -> Result<Vec<String>, String> {
    match pointer.is_empty() || pointer.starts_with('/') {
        true => Ok(pointer
            .split('/')
            .skip(1)
            .map(|step| step.replace("~1", "/").replace("~0", "~"))
            .collect()),
        false => Err(format!("a JSON Pointer starts with `/`, as in /{pointer}")),
    }
}

/// The text as it stands there, so that no number loses a digit.
pub fn select(json: impl Read, steps: &[String]) -> Result<String, String> {
    let mut json = BufReader::new(json);
    if json
        .fill_buf()
        .is_ok_and(|start| start.starts_with("\u{feff}".as_bytes()))
    {
        json.consume(3);
    }
    let nothing = || format!("the value has nothing at /{}", steps.join("/"));
    match Path(steps).deserialize(&mut serde_json::Deserializer::from_reader(json)) {
        Ok(found) => found.map(|found| found.get().into()).ok_or_else(nothing),
        Err(error) if error.is_data() => Err(nothing()),
        Err(error) => Err(format!("the value is not JSON: {error}")),
    }
}

struct Path<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Path<'_> {
    type Value = Option<Box<RawValue>>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        if self.0.is_empty() {
            Deserialize::deserialize(json).map(Some)
        } else {
            json.deserialize_any(self)
        }
    }
}

impl<'de> Visitor<'de> for Path<'_> {
    type Value = Option<Box<RawValue>>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(key) = map.next_key::<String>()? {
            match key == self.0[0] {
                true => found = map.next_value_seed(Path(&self.0[1..]))?,
                false => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut before = self.0[0].parse().unwrap_or(usize::MAX);
        while before > 0 && items.next_element::<IgnoredAny>()?.is_some() {
            before -= 1;
        }
        let found = items.next_element_seed(Path(&self.0[1..]))?;
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(found.flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_text_that_is_pointed_at() {
        let json = "\u{feff}{\"a/b\": [1, {\"~\": 12345678901234567890123}, \"x\"], \"\": null}";
        let at = |pointer| select(json.as_bytes(), &parse(pointer)?);
        assert_eq!(
            ["/a~1b/1/~0", "/a~1b/2", "/"].map(|pointer| at(pointer).unwrap()),
            ["12345678901234567890123", "\"x\"", "null"]
        );
        for pointer in ["/a", "/a~1b/3", "/a~1b/x", "/a~1b/0/0"] {
            assert!(at(pointer).unwrap_err().contains("nothing at"), "{pointer}");
        }
        assert!(
            select(&b"<html>"[..], &[])
                .unwrap_err()
                .contains("not JSON")
        );
    }
}
