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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Toolchain(Arc<BTreeMap<String, String>>);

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
        self.0.contains_key(Self::IMAGE)
    }

    /// Returns whether the verdict is known to have been reached with these very parts, and with no
    /// others.
    pub fn is_exactly_that_of(&self, verdict: &Verdict) -> bool {
        let has_same_image = self
            .0
            .get(Self::IMAGE)
            .is_none_or(|image| verdict.image.as_ref() == Some(image));
        let other_parts = self.0.iter().filter(|(part, _)| *part != Self::IMAGE);
        !self.0.is_empty() && has_same_image && other_parts.eq(verdict.toolchain.0.iter())
    }

    /// Lists the parts that have changed since the verdict. A part must be known on both sides to
    /// count.
    pub fn changes_since(&self, verdict: &Verdict) -> impl Iterator<Item = ChangedTool> {
        self.0.iter().filter_map(|(part, new)| {
            let old = match part.as_str() {
                Self::IMAGE => verdict.image.as_ref()?,
                _ => verdict.toolchain.0.get(part)?,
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
        Self(Arc::new(parts.into_iter().collect()))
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
