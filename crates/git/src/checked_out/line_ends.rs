//! Converts line ends between their stored form and that on disk, as the attributes `text` and `eol` ask.

use anyhow::{Result, anyhow};
use gatework_core::record::{Change, Oid};
use gix_filter::eol::{self, AttributesDigest, Mode};

use super::attributes::Conversion;
use crate::{Objects, TreeEntry};

impl Objects {
    pub(super) fn with_line_ends_on_disk(&self, blob: Oid, rule: AttributesDigest) -> Result<Oid> {
        let settings = eol::Configuration::default();
        if rule.to_eol(settings) != Some(Mode::CrLf) {
            return Ok(blob);
        }
        let mut converted = Vec::new();
        let is_converted =
            eol::convert_to_worktree(&self.read(blob)?, rule, &mut converted, settings)
                .map_err(|error| anyhow!("{error}"))?;
        if is_converted {
            return self.write_blob(&converted);
        }
        Ok(blob)
    }

    /// Returns the end of a change, with each file that it wrote as `git add` would store its line ends.
    pub(crate) fn with_stored_line_ends(&self, change: Change) -> Result<Oid> {
        let mut written = self.edit(self.empty_tree());
        for file in self.diff(change)? {
            written.set(&file.path, file.new)?;
        }
        let mut before = self.edit(change.from);
        let mut after = self.edit(change.to);
        self.walk_with_conversions(
            change.to,
            written.write()?,
            &mut |path, file, conversion| {
                if let Conversion::LineEnds(rule) = conversion {
                    let old = before.get(path)?.filter(|old| old.is_regular_file());
                    let id = self.to_stored_line_ends(file.id, old, rule)?;
                    after.set(path, Some(TreeEntry { id, ..file }))?;
                }
                Ok(())
            },
        )?;
        after.write()
    }

    /// With `text=auto`, a file that was stored with CRLF keeps it. That is why `old` matters.
    fn to_stored_line_ends(
        &self,
        blob: Oid,
        old: Option<TreeEntry>,
        rule: AttributesDigest,
    ) -> Result<Oid> {
        let bytes = self.read(blob)?;
        if !bytes.contains(&b'\r') {
            return Ok(blob);
        }
        let old = old.map(|old| self.read(old.id)).transpose()?;
        let mut read_old =
            |buffer: &mut Vec<u8>| Ok(old.as_ref().map(|old| buffer.clone_from(old)));
        let mut converted = Vec::new();
        let is_converted = eol::convert_to_git(
            &bytes,
            rule,
            &mut converted,
            &mut read_old,
            Default::default(),
        )
        .map_err(|error| anyhow!("{error}"))?;
        if is_converted {
            return self.write_blob(&converted);
        }
        Ok(blob)
    }
}
