//! Decides what is stored for the files that an agent wrote on paths with a clean filter.
//!
//! Apart from Git LFS content, a workspace holds each file in its stored form, such as ciphertext. So what an agent leaves
//! on such a path is one of three things. New content is filtered, as `git add` would filter it. An
//! exact copy of a stored file is filtered already, and stays as it is. An edit of a stored form is
//! refused, since no filter could make sense of it.

pub(crate) mod attributes;
pub(crate) mod driver;
mod fragments;
pub(crate) mod known;
mod new_filters;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use gatework_core::record::{Fault, Oid};

use self::attributes::{AttributeFiles, FilterNames};
use self::driver::{FilterDriver, FilterInput};
use self::fragments::Fragments;
use self::known::KnownFilter;
use self::new_filters::newly_filtered_paths;
use crate::capture::difference::FileDifference;
use crate::{CaptureRules, Objects};

/// A fault names at most this many paths.
pub(crate) const MAX_FAULT_PATHS: usize = 50;
/// A new file is compared with at most this many deleted ones, in case it was moved and then edited.
const MAX_MOVE_SOURCES: usize = 20;
/// New files are compared with at most this many untouched ones, in case one was copied and edited.
const MAX_COPY_SOURCES: usize = 200;

/// The filtering of one workspace's files.
pub(crate) struct Filtering<'a> {
    objects: &'a Objects,
    rules: &'a CaptureRules<'a>,
    /// The folder for scratch files, which is beside the workspace.
    scratch: &'a Path,
    /// The filter of each path that differs, by the base's attributes.
    filters: FilterNames,
    /// The deleted files that had a filter.
    deleted: Vec<&'a FileDifference>,
    /// The files that wait to be cleaned, under the name of their filter.
    queued: BTreeMap<String, Vec<FileContent<'a>>>,
    /// These are looked for only when they are first needed, since that walks the whole tree.
    originals: Option<Vec<FilteredOriginal>>,
    /// These are refused, since they were made from a file's stored form.
    made_from_stored_form: BTreeSet<Vec<u8>>,
    /// These are refused, since only the agents' own attributes put them under Git LFS or git-crypt.
    newly_filtered: BTreeSet<Vec<u8>>,
}

pub(crate) struct FileContent<'a> {
    pub file: &'a FileDifference,
    pub bytes: Vec<u8>,
}

/// A file that was stored through a filter before the agent began.
#[derive(Clone)]
struct FilteredOriginal {
    path: Vec<u8>,
    id: Oid,
    filter: String,
}

impl<'a> Filtering<'a> {
    pub fn new(
        objects: &'a Objects,
        root: &'a Path,
        rules: &'a CaptureRules<'a>,
        files: &'a [FileDifference],
    ) -> Result<Self> {
        let paths: Vec<&[u8]> = files.iter().map(|file| &file.path[..]).collect();
        let filters = filters_in_base(objects, rules, &paths)?;
        let deleted = files
            .iter()
            .filter(|file| file.new.is_none() && filters.contains_key(&file.path))
            .take(MAX_MOVE_SOURCES)
            .collect();
        Ok(Self {
            objects,
            rules,
            scratch: root.parent().unwrap_or(root),
            filters,
            deleted,
            queued: BTreeMap::new(),
            originals: None,
            made_from_stored_form: BTreeSet::new(),
            newly_filtered: newly_filtered_paths(objects, root, rules, files)?,
        })
    }

    pub fn is_newly_filtered(&self, file: &FileDifference) -> bool {
        self.newly_filtered.contains(&file.path)
    }

    /// As for git, a symlink has no filter.
    pub fn filter_of(&self, file: &FileDifference) -> Option<&String> {
        if file.is_symlink() {
            return None;
        }
        self.filters.get(&file.path)
    }

    /// Gives the content back if it is to be stored as it is. Any other content is queued for
    /// `clean_queued`, or is refused.
    pub fn add(&mut self, file: &'a FileDifference, bytes: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let filter = self.filter_of(file).cloned();
        let may_be_stored_form = filter.is_some()
            || !self.deleted.is_empty()
            || KnownFilter::by_header(&bytes).is_some();
        if !may_be_stored_form || file.is_symlink() {
            return Ok(Some(bytes));
        }
        let id = self.objects.hash_blob(&bytes)?;
        if self.stored_versions(&file.path)?.contains(&id) {
            // The file was put back as it was, or only its mode has changed.
            return Ok(Some(bytes));
        }
        let source_filters = self.filters_that_stored(id, &bytes)?;
        if let Some(filter) = &filter
            && source_filters.contains(filter)
        {
            // The file is an exact copy of one that the same filter stored.
            return Ok(Some(bytes));
        }
        for source_filter in source_filters {
            if self.differs_in_checkout(&source_filter, &file.path, &bytes)? {
                self.made_from_stored_form.insert(file.path.clone());
                return Ok(None);
            }
        }
        let Some(filter) = filter else {
            return Ok(Some(bytes));
        };
        if self.is_edit_under_known_filter(file, &filter, &bytes)? {
            self.made_from_stored_form.insert(file.path.clone());
        } else {
            let queue = self.queued.entry(filter).or_default();
            queue.push(FileContent { file, bytes });
        }
        Ok(None)
    }

    /// Runs each driver once, and returns what is to be stored for the queued files.
    pub fn clean_queued(&mut self) -> Result<Vec<FileContent<'a>>> {
        let mut to_store = Vec::new();
        for (filter, written) in std::mem::take(&mut self.queued) {
            let inputs: Vec<_> = written.iter().map(FileContent::as_input).collect();
            let driver = FilterDriver::new(&filter, self.rules.user);
            let cleaned = driver.clean(self.scratch, &inputs)?;
            if KnownFilter::named(&filter) == Some(KnownFilter::Lfs) {
                for (content, pointer) in written.iter().zip(&cleaned) {
                    self.objects.keep_lfs_content(pointer, &content.bytes)?;
                }
            }
            self.refuse_edits_under_other_filter(&filter, &written, &cleaned)?;
            for (FileContent { file, .. }, bytes) in written.into_iter().zip(cleaned) {
                if !self.made_from_stored_form.contains(&file.path) {
                    to_store.push(FileContent { file, bytes });
                }
            }
        }
        Ok(to_store)
    }

    /// Returns the fault for the files that were refused, if any were.
    pub fn fault(&self) -> Option<Fault> {
        if !self.newly_filtered.is_empty() {
            let paths = self.show_paths(&self.newly_filtered);
            return Some(Fault::NewFilter { paths });
        }
        if !self.made_from_stored_form.is_empty() {
            let paths = self.show_paths(&self.made_from_stored_form);
            return Some(Fault::StoredForm { paths });
        }
        None
    }

    fn show_paths(&self, paths: &BTreeSet<Vec<u8>>) -> Vec<String> {
        paths
            .iter()
            .take(MAX_FAULT_PATHS)
            .map(|path| self.rules.show_masked(path))
            .collect()
    }

    /// Returns the blobs that are at a path in the input and in the node's earlier work.
    fn stored_versions(&self, path: &[u8]) -> Result<Vec<Oid>> {
        let mut versions = Vec::new();
        for tree in BTreeSet::from([self.rules.start.from, self.rules.start.to]) {
            if let Some(entry) = self.objects.lookup(tree, path)?
                && entry.is_regular_file()
            {
                versions.push(entry.id);
            }
        }
        Ok(versions)
    }

    /// Returns the filters of the paths at which exactly these bytes were stored.
    fn filters_that_stored(&mut self, id: Oid, bytes: &[u8]) -> Result<BTreeSet<String>> {
        let mut filters = BTreeSet::new();
        if bytes.is_empty() || !self.objects.has(id) {
            return Ok(filters);
        }
        for original in self.originals()? {
            if original.id != id {
                continue;
            }
            // A file that was committed before its filter was set up is plain text.
            let is_plain_text = KnownFilter::named(&original.filter)
                .is_some_and(|known| !bytes.starts_with(known.header()));
            if !is_plain_text {
                filters.insert(original.filter.clone());
            }
        }
        Ok(filters)
    }

    fn originals(&mut self) -> Result<&[FilteredOriginal]> {
        if self.originals.is_none() {
            self.originals = Some(find_originals(self.objects, self.rules)?);
        }
        Ok(self.originals.as_deref().unwrap_or_default())
    }

    /// Whether a checkout through this filter shows other bytes than the stored ones.
    fn differs_in_checkout(&self, filter: &str, path: &[u8], stored: &[u8]) -> Result<bool> {
        if KnownFilter::named(filter).is_some() {
            return Ok(true);
        }
        let driver = FilterDriver::new(filter, self.rules.user);
        Ok(driver.smudge(self.scratch, path, stored)? != stored)
    }

    /// What Git LFS and git-crypt store has a header, so an edit of it shows without running a driver.
    fn is_edit_under_known_filter(
        &self,
        file: &'a FileDifference,
        filter: &str,
        bytes: &[u8],
    ) -> Result<bool> {
        let Some(known) = KnownFilter::named(filter) else {
            return Ok(false);
        };
        if known.has_header_inside(bytes) || KnownFilter::by_header(bytes).is_some() {
            return Ok(true);
        }
        // An edit most likely began with the file at the same path, or with one that is now deleted.
        let mut sources = vec![file];
        for deleted in &self.deleted {
            if self.filters[&deleted.path] == filter {
                sources.push(deleted);
            }
        }
        for source in sources {
            for version in self.stored_versions(&source.path)? {
                if known.is_edit_of(&self.objects.read(version)?, bytes) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Refuses each file whose checkout would show the user pieces of an old file's stored form that
    /// their checkout of the old file doesn't show. So a filter that only strips or expands text still
    /// allows edits. `cleaned` has the filter's result for each of `written`.
    fn refuse_edits_under_other_filter(
        &mut self,
        filter: &str,
        written: &[FileContent],
        cleaned: &[Vec<u8>],
    ) -> Result<()> {
        let driver = FilterDriver::new(filter, self.rules.user);
        if KnownFilter::named(filter).is_some() || !driver.can_smudge() {
            return Ok(());
        }
        let similar = self.similar_originals(filter, written)?;
        let mut only_in_stored_form = Fragments::default();
        for (path, stored) in &similar {
            let mut fragments = Fragments::all_of(stored);
            fragments.remove_those_in(&driver.smudge(self.scratch, path, stored)?);
            only_in_stored_form.add(fragments);
        }
        for (content, cleaned) in written.iter().zip(cleaned) {
            if !only_in_stored_form.occur_in(&content.bytes) {
                continue;
            }
            let path = &content.file.path;
            if only_in_stored_form.occur_in(&driver.smudge(self.scratch, path, cleaned)?) {
                self.made_from_stored_form.insert(path.clone());
            }
        }
        Ok(())
    }

    /// Returns the path and content of each file that this filter stored and that shares a piece with
    /// a written one.
    fn similar_originals(
        &mut self,
        filter: &str,
        written: &[FileContent],
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut fragments = Fragments::default();
        for content in written {
            fragments.add(Fragments::all_of(&content.bytes));
        }
        let mut originals = self.originals()?.to_vec();
        originals.retain(|original| original.filter == filter);
        let (mut candidates, untouched): (Vec<_>, Vec<_>) = originals
            .into_iter()
            .partition(|original| self.filters.contains_key(&original.path));
        candidates.extend(untouched.into_iter().take(MAX_COPY_SOURCES));

        let mut similar = Vec::new();
        for original in candidates {
            let stored = self.objects.read(original.id)?;
            if fragments.occur_in(&stored) {
                similar.push((original.path, stored));
            }
        }
        Ok(similar)
    }
}

impl FileContent<'_> {
    fn as_input(&self) -> FilterInput<'_> {
        FilterInput {
            path: &self.file.path,
            bytes: &self.bytes,
        }
    }
}

/// Lists the filtered files of the node's input and of its earlier work.
fn find_originals(objects: &Objects, rules: &CaptureRules) -> Result<Vec<FilteredOriginal>> {
    let mut files = Vec::new();
    objects.walk(rules.start.from, &mut |path, entry| {
        files.push((path.to_vec(), entry));
        Ok(())
    })?;
    for change in objects.diff(rules.start)? {
        if let Some(entry) = change.new {
            files.push((change.path, entry));
        }
    }
    files.retain(|(_, entry)| entry.is_regular_file());

    let paths: Vec<&[u8]> = files.iter().map(|(path, _)| &path[..]).collect();
    let filters = filters_in_base(objects, rules, &paths)?;
    let mut originals = Vec::new();
    for (path, entry) in files {
        if let Some(filter) = filters.get(&path) {
            originals.push(FilteredOriginal {
                path,
                id: entry.id,
                filter: filter.clone(),
            });
        }
    }
    Ok(originals)
}

fn filters_in_base(
    objects: &Objects,
    rules: &CaptureRules,
    paths: &[&[u8]],
) -> Result<FilterNames> {
    let attributes = AttributeFiles::read(objects, rules.base, paths)?;
    let mut filters = attributes.filters(rules.user, paths)?;
    filters.retain(|path, filter| {
        FilterDriver::new(filter, rules.user).is_needed() && !is_output(rules, path)
    });
    Ok(filters)
}

/// An output is never committed, so it has no filter.
fn is_output(rules: &CaptureRules, path: &[u8]) -> bool {
    let node = rules.rules;
    node.outputs.matches(path) || node.all_outputs.iter().any(|set| set.matches(path))
}
