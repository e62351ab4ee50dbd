//! Says how a tree's own `.gitattributes` files have each path converted. The user's private
//! attributes and `core.autocrlf` don't count, since another clone wouldn't have them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gatework_core::record::{Digest, Oid};
use gix::bstr::ByteSlice;
use gix_attributes::glob::pattern::Case;
use gix_attributes::search::{MetadataCollection, Outcome};
use gix_attributes::{Search, StateRef};
use gix_filter::eol::AttributesDigest;

use crate::filter::attributes::FILE_NAME;
use crate::paths::{join, on_disk};
use crate::{Objects, TreeEntry};

/// `crlf` is the old name of `text`.
const NAMES: [&str; 4] = ["filter", "text", "crlf", "eol"];

/// The attribute files of the folder that a walk is in, and of those above it.
pub(super) struct AttributeStack {
    search: Search,
    collection: MetadataCollection,
    outcome: Outcome,
    /// There is one entry for each folder, and it is None if the folder has no such file.
    files: Vec<Option<AttributeFile>>,
}

struct AttributeFile {
    blob: Oid,
    may_convert: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conversion {
    None,
    Lfs,
    LineEnds(AttributesDigest),
}

/// Whether an attribute file could make a checkout differ from what is stored.
pub(super) fn may_convert(text: &[u8]) -> bool {
    text.contains_str("eol=crlf") || text.contains_str("filter=lfs")
}

impl AttributeStack {
    pub fn new() -> Result<Self> {
        let mut collection = MetadataCollection::default();
        let no_files = std::iter::empty::<PathBuf>();
        Ok(Self {
            search: Search::new_globals(no_files, &mut Vec::new(), &mut collection)?,
            collection,
            outcome: Outcome::default(),
            files: Vec::new(),
        })
    }

    pub fn enter(
        &mut self,
        objects: &Objects,
        folder: &[u8],
        entries: &BTreeMap<Vec<u8>, TreeEntry>,
    ) -> Result<()> {
        let Some(file) = entries.get(FILE_NAME).filter(|file| file.is_regular_file()) else {
            self.files.push(None);
            return Ok(());
        };
        let text = objects.read(file.id)?;
        let root = Path::new("/");
        let source = on_disk(root, &join(folder, FILE_NAME));
        // As in git, only the file at the top may define macros.
        let is_top = folder.is_empty();
        self.search
            .add_patterns_buffer(&text, source, Some(root), &mut self.collection, is_top)?;
        self.files.push(Some(AttributeFile {
            blob: file.id,
            may_convert: may_convert(&text),
        }));
        Ok(())
    }

    pub fn leave(&mut self) {
        if self.files.pop().flatten().is_some() {
            self.search.pop_pattern_list();
        }
    }

    pub fn may_convert(&self) -> bool {
        self.files.iter().flatten().any(|file| file.may_convert)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.files.iter().map(|file| match file {
            Some(file) => file.blob.0.as_bytes(),
            None => &[],
        }))
    }

    /// `path` is that of a file in the present folder.
    pub fn conversion_of(&mut self, path: &[u8]) -> Conversion {
        if self.files.iter().all(Option::is_none) {
            return Conversion::None;
        }
        let outcome = &mut self.outcome;
        outcome.initialize_with_selection(&self.collection, NAMES);
        outcome.reset();
        self.search.pattern_matching_relative_path(
            path.as_bstr(),
            Case::Sensitive,
            Some(false),
            outcome,
        );
        let states: Vec<StateRef> = outcome
            .iter_selected()
            .map(|found| found.assignment.state)
            .collect();
        match states[..] {
            [filter, ..] if is_value(filter, "lfs") => Conversion::Lfs,
            // What another filter stores, such as ciphertext, has no lines.
            [StateRef::Value(_), ..] => Conversion::None,
            [_, StateRef::Unspecified, text, eol] | [_, text, _, eol] => line_ends(text, eol),
            _ => Conversion::None,
        }
    }
}

fn line_ends(text: StateRef, eol: StateRef) -> Conversion {
    let is_auto = is_value(text, "auto");
    let is_crlf = is_value(eol, "crlf");
    let is_text = text == StateRef::Set || is_value(text, "input") || is_value(eol, "lf");
    Conversion::LineEnds(if text == StateRef::Unset {
        return Conversion::None;
    } else if is_auto && is_crlf {
        AttributesDigest::TextAutoCrlf
    } else if is_auto {
        AttributesDigest::TextAutoInput
    } else if is_crlf {
        AttributesDigest::TextCrlf
    } else if is_text {
        AttributesDigest::TextInput
    } else {
        return Conversion::None;
    })
}

fn is_value(state: StateRef, value: &str) -> bool {
    state.as_bstr().is_some_and(|found| found == value)
}

impl Objects {
    /// Visits each regular file of `files` with the conversion that `tree` gives its path.
    pub(super) fn walk_with_conversions(
        &self,
        tree: Oid,
        files: Oid,
        visit: &mut ConversionVisitor,
    ) -> Result<()> {
        self.visit_folder(b"", tree, files, &mut AttributeStack::new()?, visit)
    }

    fn visit_folder(
        &self,
        folder: &[u8],
        tree: Oid,
        files: Oid,
        attributes: &mut AttributeStack,
        visit: &mut ConversionVisitor,
    ) -> Result<()> {
        let stored: BTreeMap<_, _> = self.entries(tree)?.into_iter().collect();
        attributes.enter(self, folder, &stored)?;
        for (name, entry) in self.entries(files)? {
            let path = join(folder, &name);
            if entry.is_tree() {
                let inner = self.tree_or_empty(stored.get(&name).copied());
                self.visit_folder(&path, inner, entry.id, attributes, visit)?;
            } else if entry.is_regular_file() {
                visit(&path, entry, attributes.conversion_of(&path))?;
            }
        }
        attributes.leave();
        Ok(())
    }
}

type ConversionVisitor<'a> = dyn FnMut(&[u8], TreeEntry, Conversion) -> Result<()> + 'a;
