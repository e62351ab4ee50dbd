//! Finds and masks values that must not be stored or shown.

mod spellings;

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};

pub use self::spellings::password_in;
use self::spellings::spellings_of;

/// The values of secret variables. The default has none, and masks nothing.
#[derive(Clone, Default)]
pub struct Secrets(Option<Arc<SecretFinder>>);

struct SecretFinder {
    automaton: AhoCorasick,
    /// These are in the order of the automaton's patterns.
    spellings: Vec<Spelling>,
}

/// One way in which a secret's value may appear in output.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Spelling {
    text: String,
    variable: String,
}

impl Secrets {
    /// Takes the name and the value of each secret variable.
    pub fn new<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        Self::with_ordinary_passwords(variables, &[])
    }

    /// The password in an address is a secret by itself, except in the variables that `ordinary`
    /// names. Those have a password such as `postgres`, which the repository's files have anyway.
    pub fn with_ordinary_passwords<'a>(
        variables: impl IntoIterator<Item = (&'a String, &'a String)>,
        ordinary: &[String],
    ) -> Self {
        let mut spellings = Vec::new();
        for (name, value) in variables {
            let mut texts = spellings_of(value.trim());
            if let Some(password) = password_in(value)
                && !ordinary.contains(name)
            {
                texts.extend(spellings_of(&password.written));
                texts.extend(spellings_of(&password.decoded));
            }
            for text in texts {
                let variable = name.clone();
                spellings.push(Spelling { text, variable });
            }
        }
        Self::of_spellings(spellings)
    }

    /// Returns the secrets of both.
    pub fn with(&self, other: &Self) -> Self {
        let finders = self.0.iter().chain(&other.0);
        Self::of_spellings(
            finders
                .flat_map(|finder| finder.spellings.clone())
                .collect(),
        )
    }

    fn of_spellings(mut spellings: Vec<Spelling>) -> Self {
        if spellings.is_empty() {
            return Self(None);
        }
        spellings.sort();
        spellings.dedup_by(|a, b| a.text == b.text);
        let built = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(spellings.iter().map(|spelling| &spelling.text));
        // Building fails only past billions of states, and a request is far smaller.
        let Ok(automaton) = built else {
            return Self(None);
        };
        Self(Some(Arc::new(SecretFinder {
            automaton,
            spellings,
        })))
    }

    /// Returns the names of the variables whose values are in these bytes.
    pub fn found<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = &'a str> {
        self.0.iter().flat_map(move |finder| {
            let matches = finder.automaton.find_iter(bytes);
            matches.map(|found| finder.spellings[found.pattern()].variable.as_str())
        })
    }

    /// Puts `$NAME` in place of each secret value.
    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.mask_stream(&mut bytes.to_vec(), true)
    }

    /// Takes bytes from the front of `pending` and returns them masked. Bytes that could be the
    /// start of a secret stay in `pending`, unless this is the end of the stream.
    pub fn mask_stream(&self, pending: &mut Vec<u8>, is_end: bool) -> Vec<u8> {
        let Some(finder) = &self.0 else {
            return std::mem::take(pending);
        };
        let certain = if is_end {
            pending.len()
        } else {
            finder.partial_match_start(pending).unwrap_or(pending.len())
        };
        let mut masked = Vec::with_capacity(certain);
        let mut copied = 0;
        for found in finder.automaton.find_iter(&*pending) {
            if found.start() >= certain {
                break;
            }
            masked.extend(&pending[copied..found.start()]);
            masked.push(b'$');
            masked.extend(finder.spellings[found.pattern()].variable.bytes());
            copied = found.end();
        }
        let end = certain.max(copied);
        masked.extend(&pending[copied..end]);
        pending.drain(..end);
        masked
    }
}

impl SecretFinder {
    /// Finds the first offset from which more bytes could complete a secret.
    fn partial_match_start(&self, bytes: &[u8]) -> Option<usize> {
        let texts = || self.spellings.iter().map(|it| it.text.as_bytes());
        let longest = texts().map(<[u8]>::len).max().unwrap_or(0);
        (bytes.len().saturating_sub(longest)..bytes.len()).find(|start| {
            let rest = &bytes[*start..];
            texts().any(|text| text.len() > rest.len() && text.starts_with(rest))
        })
    }
}

/// Makes a token that nobody can guess.
pub fn new_token() -> io::Result<String> {
    let mut random = [0; 24];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    Ok(hex::encode(random))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_value_is_masked_wherever_the_stream_is_cut() {
        let line = "0123456789abcdef".repeat(2);
        let variables = BTreeMap::from([
            ("A".into(), "abcabc1".into()),
            ("LONG".into(), "abcabc1\"x".into()),
            ("SHORT".into(), "1".into()),
            ("PEM".into(), format!("-----BEGIN\n{line}\n")),
        ]);
        let secrets = Secrets::new(&variables);
        let text = format!(r#"1 abcabcabc1 abcabc1"x abcabc1\"x {line} abcab"#);
        for size in 1..text.len() {
            let mut pending = Vec::new();
            let mut masked = Vec::new();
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
