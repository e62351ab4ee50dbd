//! Names and hashes.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// Milliseconds since the Unix epoch. Shown to people, never compared to decide anything.
pub type Millis = u64;

/// A goal's id. It is safe as one part of a branch name and as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GoalId(Arc<str>);

impl GoalId {
    const MAX_BYTES: usize = 120;

    pub fn parse(text: &str) -> Result<Self, String> {
        let plain = text
            .chars()
            .all(|c| c.is_alphanumeric() || "._-".contains(c));
        let git_takes_it = !text.starts_with(['.', '-'])
            && !text.ends_with('.')
            && !text.ends_with(".lock")
            && !text.contains("..");
        if plain && git_takes_it && (1..=Self::MAX_BYTES).contains(&text.len()) {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "{text:?} can't be a goal's id, which is part of a branch name: use up to {} letters, \
             digits, `-`, `_` and single dots",
            Self::MAX_BYTES
        ))
    }

    /// The id nearest to a pipeline's name, which may be any text.
    pub fn from_name(name: &str, variant: Option<Digest>) -> Self {
        // macOS spells an accent in a file name as a character of its own.
        let name = &String::from_iter(unicode_normalization::UnicodeNormalization::nfc(name));
        let mut id = Self::parse(name).map_or_else(|_| slug(name), |id| id.0.to_string());
        if let Some(variant) = variant {
            id.truncate(id.floor_char_boundary(Self::MAX_BYTES - 9));
            id = format!("{id}-{}", &variant.to_string()[..8]);
        }
        Self(id.into())
    }

    pub fn branch(&self) -> String {
        format!("gatework/{self}")
    }
}

fn slug(name: &str) -> String {
    let words = name
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|w| !w.is_empty());
    let mut slug = words.collect::<Vec<_>>().join("-");
    slug.truncate(slug.floor_char_boundary(GoalId::MAX_BYTES));
    if slug.is_empty() { "goal".into() } else { slug }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeName(Arc<str>);

impl NodeName {
    pub fn is_below(&self, elder: &Self) -> bool {
        self.0
            .strip_prefix(&*elder.0)
            .is_some_and(|rest| rest.starts_with('/'))
    }
}

impl From<&str> for NodeName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

macro_rules! text_like {
    ($name:ty) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}
text_like!(GoalId);
text_like!(NodeName);

/// The id of a git object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Oid(pub gix_hash::ObjectId);

impl Oid {
    pub fn short(&self) -> String {
        self.0.to_hex_with_len(10).to_string()
    }
}

impl FromStr for Oid {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let id = gix_hash::ObjectId::from_hex(text.trim().as_bytes());
        id.map(Self)
            .map_err(|_| anyhow::anyhow!("{text:?} is not a git object id"))
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A SHA-256 of something that isn't a git object.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Each part is prefixed with its length, so that no two lists hash the same bytes.
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    pub fn short(&self) -> String {
        hex::encode(&self.0[..8])
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

macro_rules! stored_as_hex {
    ($name:ty) => {
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.short())
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
stored_as_hex!(Oid);
stored_as_hex!(Digest);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_an_id_that_git_takes() {
        let long = "é".repeat(200);
        for (name, id) in [
            ("v1.2", "v1.2"),
            ("my plan (2)", "my-plan-2"),
            ("../x.lock", "x-lock"),
            ("?", "goal"),
            ("cafe\u{301}", "café"),
        ] {
            assert_eq!(GoalId::from_name(name, None).as_str(), id);
        }
        assert!(GoalId::parse(GoalId::from_name(&long, Some(Digest::default())).as_str()).is_ok());
        for bad in ["", "a/b", "-a", "a..b", "a.lock", "a b", "a\n"] {
            assert!(GoalId::parse(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_digest_tells_apart_where_parts_end() {
        assert_ne!(Digest::of(["ab", "c"]), Digest::of(["a", "bc"]));
    }
}
