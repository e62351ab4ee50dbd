//! Values that must not be stored or shown.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};

/// A shorter value, such as `1` or `true`, would be found everywhere.
const LEAST_BYTES: usize = 6;
/// A value of several lines, such as a key file, is also found by any line this long.
const LEAST_LINE_BYTES: usize = 32;

#[derive(Clone, Default)]
pub struct Secrets(Option<Arc<Patterns>>);

struct Patterns {
    finder: AhoCorasick,
    /// Each pattern, and the name of its variable.
    named: Vec<(String, String)>,
}

impl Secrets {
    pub fn new<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        let mut named = Vec::new();
        for (name, value) in variables {
            let value = value.trim();
            let lines = value
                .lines()
                .map(str::trim)
                .filter(|line| line.len() >= LEAST_LINE_BYTES && !line.starts_with("-----"));
            let in_json = serde_json::Value::from(value).to_string();
            let forms = [value, &in_json[1..in_json.len() - 1]]
                .into_iter()
                .chain(lines);
            named.extend(
                forms
                    .filter(|_| value.len() >= LEAST_BYTES)
                    .map(|form| (form.to_string(), name.clone())),
            );
        }
        named.sort();
        named.dedup_by(|a, b| a.0 == b.0);
        let mut builder = AhoCorasick::builder();
        let finder = builder
            .match_kind(MatchKind::LeftmostLongest)
            .build(named.iter().map(|(form, _)| form));
        // Building fails only past billions of states, and a request is far smaller.
        Self(
            finder
                .ok()
                .filter(|_| !named.is_empty())
                .map(|finder| Patterns { finder, named }.into()),
        )
    }

    /// The names of the variables whose values are in these bytes.
    pub fn found<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = &'a str> {
        self.0.iter().flat_map(move |all| {
            all.finder
                .find_iter(bytes)
                .map(|found| &*all.named[found.pattern()].1)
        })
    }

    /// With `$NAME` in place of each value.
    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.mask_stream(&mut bytes.to_vec(), true)
    }

    /// Takes from `pending` all that is certain: what could be the start of a value is left, unless
    /// this is the end.
    pub fn mask_stream(&self, pending: &mut Vec<u8>, is_end: bool) -> Vec<u8> {
        let Some(all) = &self.0 else {
            return std::mem::take(pending);
        };
        let longest = all
            .named
            .iter()
            .map(|(form, _)| form.len())
            .max()
            .unwrap_or(0);
        let could_go_on = |at: &usize| {
            let rest = &pending[*at..];
            all.named
                .iter()
                .any(|(form, _)| form.len() > rest.len() && form.as_bytes().starts_with(rest))
        };
        let open = (pending.len().saturating_sub(longest)..pending.len()).find(could_go_on);
        let certain = open.filter(|_| !is_end).unwrap_or(pending.len());
        let (mut masked, mut done) = (Vec::with_capacity(certain), 0);
        for found in all
            .finder
            .find_iter(&*pending)
            .take_while(|found| found.start() < certain)
        {
            masked.extend(&pending[done..found.start()]);
            masked.extend(format!("${}", all.named[found.pattern()].1).bytes());
            done = found.end();
        }
        masked.extend(&pending[done..certain.max(done)]);
        pending.drain(..certain.max(done));
        masked
    }
}

/// One that nobody can guess.
pub fn new_token() -> std::io::Result<String> {
    let mut random = [0; 24];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut random)?;
    Ok(hex::encode(random))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_value_is_masked_wherever_the_stream_is_cut() {
        let line = "0123456789abcdef".repeat(2);
        let values = [
            ("A", "abcabc1"),
            ("LONG", "abcabc1\"x"),
            ("SHORT", "1"),
            ("PEM", &format!("-----BEGIN\n{line}\n")),
        ];
        let secrets = Secrets::new(&BTreeMap::from(
            values.map(|(name, value)| (name.to_string(), value.to_string())),
        ));
        let text = format!(r#"1 abcabcabc1 abcabc1"x abcabc1\"x {line} abcab"#);
        for size in 1..text.len() {
            let (mut pending, mut masked) = (Vec::new(), Vec::new());
            for chunk in text.as_bytes().chunks(size) {
                pending.extend(chunk);
                masked.extend(secrets.mask_stream(&mut pending, false));
            }
            masked.extend(secrets.mask_stream(&mut pending, true));
            assert_eq!(
                String::from_utf8(masked).unwrap(),
                "1 abc$A $LONG $LONG $PEM abcab"
            );
        }
    }
}
