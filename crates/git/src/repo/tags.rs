//! Lists the tags in a commit's history.

use std::fs;

use anyhow::Result;
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;

use super::Repo;
use crate::folders::readable_entries;

/// Only this many of the newest tags are listed.
const MAX_TAGS: usize = 500;

#[derive(Clone)]
pub(crate) struct Tag {
    pub name: String,
    pub commit: Oid,
    pub is_annotated: bool,
}

impl Repo {
    /// The newest comes first.
    pub(crate) fn tags_up_to(&self, commit: Oid) -> Result<Vec<Tag>> {
        if !self.may_have_tags() {
            return Ok(Vec::new());
        }
        let listing = self
            .git()
            .args(["for-each-ref", "--sort=-creatordate"])
            .arg(format!("--merged={commit}"))
            .arg(format!("--count={MAX_TAGS}"))
            .arg("--format=%(objectname) %(*objectname) %(refname:strip=2)")
            .arg("refs/tags")
            .text()?;
        Ok(listing.lines().filter_map(parse_tag).collect())
    }

    /// This saves starting git for each gate of a repository with no tags.
    fn may_have_tags(&self) -> bool {
        let packed = fs::read(self.common.join("packed-refs")).unwrap_or_default();
        packed.contains_str(" refs/tags/")
            || !readable_entries(&self.common.join("refs/tags")).is_empty()
            || self.common.join("reftable").exists()
    }
}

fn parse_tag(line: &str) -> Option<Tag> {
    let (object, rest) = line.split_once(' ')?;
    let (target, name) = rest.split_once(' ')?;
    let is_annotated = !target.is_empty();
    let commit = if is_annotated { target } else { object };
    Some(Tag {
        name: name.into(),
        commit: commit.parse().ok()?,
        is_annotated,
    })
}
