//! Defines the types of names and hashes.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use unicode_normalization::UnicodeNormalization;

/// A time in milliseconds since the Unix epoch.
pub type Millis = u64;

/// A goal's id. It is safe as one part of a branch name and as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GoalId(Arc<str>);

impl GoalId {
    const MAX_BYTES: usize = 120;

    pub fn parse(text: &str) -> Result<Self, String> {
        let is_plain = text
            .chars()
            .all(|c| c.is_alphanumeric() || "._-".contains(c));
        let is_valid_in_ref = !text.starts_with(['.', '-'])
            && !text.ends_with('.')
            && !text.ends_with(".lock")
            && !text.contains("..");
        if is_plain && is_valid_in_ref && (1..=Self::MAX_BYTES).contains(&text.len()) {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "{text:?} can't be a goal's id, which is part of a branch name: use up to {} letters, \
             digits, `-`, `_` and single dots",
            Self::MAX_BYTES
        ))
    }

    /// Makes the id that is nearest to a pipeline's name, which may be any text. The start of
    /// `variant` is added to it.
    pub fn from_name(name: &str, variant: Option<Digest>) -> Self {
        // macOS spells an accent in a file name as a character of its own.
        let name: String = name.nfc().collect();
        let mut id = if Self::parse(&name).is_ok() {
            name
        } else {
            slug(&name)
        };
        if let Some(variant) = variant {
            id.truncate(id.floor_char_boundary(Self::MAX_BYTES - 9));
            id = format!("{id}-{}", &variant.to_string()[..8]);
        }
        Self(id.into())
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
    /// Returns whether this name continues the other's after a slash, as `api/users` does `api`.
    pub fn is_below(&self, ancestor: &Self) -> bool {
        self.0
            .strip_prefix(&*ancestor.0)
            .is_some_and(|rest| rest.starts_with('/'))
    }
}

impl From<&str> for NodeName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

macro_rules! impl_as_text {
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
impl_as_text!(GoalId);
impl_as_text!(NodeName);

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
    /// Hashes a list. Each part is prefixed with its length, so that no two lists hash the same
    /// bytes.
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u64).to_le_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    pub(crate) fn of_map(map: &BTreeMap<String, String>) -> Self {
        Self::of(map.iter().flat_map(|(name, value)| [name, value]))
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
        for (name, id) in [
            ("v1.2", "v1.2"),
            ("my plan (2)", "my-plan-2"),
            ("../x.lock", "x-lock"),
            ("?", "goal"),
            ("cafe\u{301}", "café"),
        ] {
            assert_eq!(GoalId::from_name(name, None).as_str(), id);
        }
    }

    #[test]
    fn a_long_name_is_cut_to_leave_room_for_its_variant() {
        let id = GoalId::from_name(&"é".repeat(200), Some(Digest::default()));
        assert_eq!(id.as_str(), format!("{}-00000000", "é".repeat(55)));
    }

    #[test]
    fn an_id_that_cannot_be_part_of_a_branch_name_is_refused() {
        for bad in ["", "a/b", "-a", "a..b", "a.lock", "a b", "a\n"] {
            assert!(GoalId::parse(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_digest_tells_apart_where_parts_end() {
        assert_ne!(Digest::of(["ab", "c"]), Digest::of(["a", "bc"]));
    }
}
