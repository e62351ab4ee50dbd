//! Records what checks run with besides their view: an image, the host's programs, mounts and
//! services.
//!
//! The pipeline only names these. What a name stands for can change at any time, so each verdict
//! keeps a fingerprint of what it was reached with.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, Verdict};

/// A fingerprint for each part of one sandbox, by the part's name. A part that could not be looked
/// at, as when Docker doesn't answer, is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Parts", into = "Parts")]
pub struct Toolchain {
    parts: Arc<Parts>,
    /// The hash of every part but the image. `status` compares the toolchain of each node's
    /// verdict, and this saves it from reading their parts.
    digest: Digest,
}

type Parts = BTreeMap<String, String>;

/// The toolchain of each sandbox of a plan, by the hash of that sandbox's settings.
pub type Toolchains = BTreeMap<Digest, Toolchain>;

/// A part that is no longer what a verdict was reached with.
#[derive(Clone, Debug, PartialEq)]
pub struct ChangedTool {
    pub part: String,
    pub old: String,
    pub new: String,
}

impl Toolchain {
    pub const IMAGE: &str = "image";
    pub const PROGRAMS: &str = "programs";

    pub fn mount_part(folder: &str) -> String {
        format!("mount {folder}")
    }

    pub fn service_part(name: &str) -> String {
        format!("service {name}")
    }

    pub fn has_image(&self) -> bool {
        self.parts.contains_key(Self::IMAGE)
    }

    /// Returns whether the verdict is known to have been reached with these very parts, and with no
    /// others.
    pub fn is_exactly_that_of(&self, verdict: &Verdict) -> bool {
        let has_same_image = self
            .parts
            .get(Self::IMAGE)
            .is_none_or(|image| verdict.image.as_ref() == Some(image));
        !self.parts.is_empty() && has_same_image && self.digest == verdict.toolchain.digest
    }

    /// Lists the parts that have changed since the verdict. A part must be known on both sides to
    /// count.
    pub fn changes_since(&self, verdict: &Verdict) -> impl Iterator<Item = ChangedTool> {
        let may_differ = self.digest != verdict.toolchain.digest;
        self.parts.iter().filter_map(move |(part, new)| {
            let old = match part.as_str() {
                Self::IMAGE => verdict.image.as_ref()?,
                _ if may_differ => verdict.toolchain.parts.get(part)?,
                _ => return None,
            };
            (old != new).then(|| ChangedTool {
                part: part.clone(),
                old: old.clone(),
                new: new.clone(),
            })
        })
    }
}

impl FromIterator<(String, String)> for Toolchain {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(parts: I) -> Self {
        Parts::from_iter(parts).into()
    }
}

impl From<Parts> for Toolchain {
    fn from(parts: Parts) -> Self {
        let others = parts.iter().filter(|(part, _)| *part != Self::IMAGE);
        Self {
            digest: Digest::of(others.flat_map(|(part, fingerprint)| [part, fingerprint])),
            parts: Arc::new(parts),
        }
    }
}

impl From<Toolchain> for Parts {
    fn from(toolchain: Toolchain) -> Self {
        Arc::unwrap_or_clone(toolchain.parts)
    }
}

impl Default for Toolchain {
    fn default() -> Self {
        Parts::new().into()
    }
}

/// Says what happened to the part, as a clause.
impl std::fmt::Display for ChangedTool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.part.as_str() {
            Toolchain::IMAGE => f.write_str("its image was replaced"),
            Toolchain::PROGRAMS => f.write_str("the programs on its sandbox's PATH changed"),
            part => write!(f, "its {part} changed"),
        }
    }
}
