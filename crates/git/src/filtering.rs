//! Decides what is stored for the files that an agent wrote, where paths have a clean filter.
//!
//! A workspace holds each file as it is stored: encrypted, or as a pointer. So what an agent leaves on
//! such a path is one of three things. New content is filtered, as `git add` would. An exact copy of a
//! stored file is filtered already, and stays as it is. An edit of a stored file is refused, since no
//! filter could make sense of it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::attributes::{AttributeFiles, FilterNames, is_attribute_file};
use super::driver::{Driver, Known};
use super::scan::{self, Found};
use super::traces::Traces;
use super::{CaptureRules, Mode, Objects, TreeEntry};
use gatework_core::record::{Fault, Oid};

/// The most paths that a fault names.
pub const MAX_NAMED: usize = 50;
/// The most deleted files that a new one is compared with, in case it was moved and then edited.
const MAX_MOVED: usize = 20;
/// The most untouched files that new ones are compared with, in case one was copied and then edited.
const MAX_COPIED: usize = 200;

/// A file and its content.
type Written<'a> = (&'a Found, Vec<u8>);

/// A file that was stored through a filter before the agent began.
struct Original {
    path: Vec<u8>,
    id: Oid,
    filter: String,
}

pub struct Filtering<'a> {
    objects: &'a Objects,
    terms: &'a CaptureRules<'a>,
    /// Beside the workspace, for scratch files.
    scratch: &'a Path,
    /// The filter of each path that differs, by the base's attributes.
    filters: FilterNames,
    deleted: Vec<&'a Found>,
    /// The files that wait to be cleaned, under the name of their filter.
    waiting: BTreeMap<String, Vec<Written<'a>>>,
    /// These are looked for when they are first needed.
    originals: Option<Vec<Original>>,
    /// Refused, since they were made from a stored file.
    garbled: BTreeSet<Vec<u8>>,
    /// Refused, since only the agents' own attributes put them under Git LFS or git-crypt.
    newly_filtered: BTreeSet<Vec<u8>>,
}

impl<'a> Filtering<'a> {
    pub fn new(
        objects: &'a Objects,
        root: &'a Path,
        terms: &'a CaptureRules<'a>,
        found: &'a [Found],
    ) -> Result<Self> {
        let mut filtering = Self {
            objects,
            terms,
            scratch: root.parent().unwrap_or(root),
            filters: FilterNames::new(),
            deleted: Vec::new(),
            waiting: BTreeMap::new(),
            originals: None,
            garbled: BTreeSet::new(),
            newly_filtered: BTreeSet::new(),
        };
        let paths = Vec::from_iter(found.iter().map(|file| &file.path[..]));
        filtering.filters = filtering.filters_in_base(&paths)?;
        let deleted = found.iter().filter(|file| file.new.is_none());
        filtering.deleted = deleted
            .filter(|file| filtering.filters.contains_key(&file.path))
            .take(MAX_MOVED)
            .collect();
        filtering.refuse_new_filters(root, found)?;
        Ok(filtering)
    }

    /// An output is never committed, so it has no filter.
    fn filters_in_base(&self, paths: &[&[u8]]) -> Result<FilterNames> {
        let files = self.objects.attribute_files(self.terms.base, paths)?;
        let mut filters = files.filters(self.terms.user, paths)?;
        filters.retain(|path, name| {
            Driver::new(name, self.terms.user).is_needed() && !self.is_output(path)
        });
        Ok(filters)
    }

    fn is_output(&self, path: &[u8]) -> bool {
        self.terms
            .rules
            .all_outputs
            .iter()
            .any(|outputs| outputs.matches(path))
            || self.terms.rules.outputs.matches(path)
    }

    /// An agent's attributes start no program. But once they were committed, they would claim that
    /// plain text is encrypted, or is a pointer. So the change to them is refused, along with any
    /// file that they would put under Git LFS or git-crypt.
    fn refuse_new_filters(&mut self, root: &Path, found: &[Found]) -> Result<()> {
        let earlier = self.objects.diff(self.terms.start)?;
        let mut written = BTreeSet::new();
        written.extend(
            earlier
                .iter()
                .filter(|file| file.new.is_some())
                .map(|file| &file.path[..]),
        );
        for file in found {
            match file.new {
                None | Some((Mode::Link, _)) => written.remove(&file.path[..]),
                Some(_) => written.insert(&file.path[..]),
            };
        }
        let written = Vec::from_iter(written.into_iter().filter(|path| !self.is_output(path)));

        let in_base = self.objects.attribute_files(self.terms.base, &written)?;
        let mut proposed = self
            .objects
            .attribute_files(self.terms.start.to, &written)?;
        let edited = Vec::from_iter(found.iter().filter(|file| is_attribute_file(&file.path)));
        for file in &edited {
            proposed.0.remove(&file.path);
            if let Some((mode @ (Mode::Blob | Mode::BlobExecutable), size)) = file.new {
                let content = scan::read(&root.join(OsStr::from_bytes(&file.path)), mode, size)?;
                // A line that matches no file here may match one that another node writes.
                if adds_known_filter(&in_base, &file.path, &content) {
                    self.newly_filtered.insert(file.path.clone());
                }
                proposed.0.insert(file.path.clone(), content);
            }
        }
        if proposed == in_base {
            return Ok(());
        }
        let before = in_base.filters(self.terms.user, &written)?;
        for (path, name) in proposed.filters(self.terms.user, &written)? {
            if Known::named(&name).is_some() && before.get(&path) != Some(&name) {
                self.newly_filtered.insert(path);
            }
        }
        if !self.newly_filtered.is_empty() {
            self.newly_filtered
                .extend(edited.iter().map(|file| file.path.clone()));
        }
        Ok(())
    }

    pub fn is_refused(&self, file: &Found) -> bool {
        self.newly_filtered.contains(&file.path)
    }

    /// As for git, a symlink has none.
    pub fn filter_of(&self, file: &Found) -> Option<&String> {
        self.filters
            .get(&file.path)
            .filter(|_| !matches!(file.new, Some((Mode::Link, _))))
    }

    /// Gives the content back if it is to be stored as it is. Any other waits for `clean`, or is refused.
    pub fn admit(&mut self, file: &'a Found, bytes: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let filter = self.filter_of(file).cloned();
        let may_be_stored_form =
            filter.is_some() || !self.deleted.is_empty() || Known::by_header(&bytes).is_some();
        if !may_be_stored_form || matches!(file.new, Some((Mode::Link, _))) {
            return Ok(Some(bytes));
        }
        let id = self.objects.hash_blob(&bytes)?;
        // It is put back as it was, or only its mode has changed.
        if self.versions_of(&file.path)?.iter().any(|old| old.id == id) {
            return Ok(Some(bytes));
        }
        let copied_from = self.filters_that_stored(id, &bytes)?;
        if filter
            .as_ref()
            .is_some_and(|filter| copied_from.contains(filter))
        {
            return Ok(Some(bytes));
        }
        for other in copied_from {
            if self.differs_in_checkout(&other, &file.path, &bytes)? {
                self.garbled.insert(file.path.clone());
                return Ok(None);
            }
        }
        let Some(filter) = filter else {
            return Ok(Some(bytes));
        };
        if self.is_edit_for_known_filter(file, &filter, &bytes)? {
            self.garbled.insert(file.path.clone());
        } else {
            self.waiting.entry(filter).or_default().push((file, bytes));
        }
        Ok(None)
    }

    /// Runs each driver once, and returns what is to be stored for the files that waited.
    pub fn clean(&mut self) -> Result<Vec<Written<'a>>> {
        let mut all = Vec::new();
        for (filter, files) in std::mem::take(&mut self.waiting) {
            let plain = Vec::from_iter(
                files
                    .iter()
                    .map(|(file, bytes)| (&file.path[..], &bytes[..])),
            );
            let cleaned = Driver::new(&filter, self.terms.user).clean(self.scratch, &plain)?;
            if Known::named(&filter) == Some(Known::Lfs) {
                for ((_, content), pointer) in files.iter().zip(&cleaned) {
                    self.objects.keep_lfs_content(pointer, content)?;
                }
            }
            let mut cleaned = Vec::from_iter(files.iter().map(|(file, _)| *file).zip(cleaned));
            self.refuse_edits_for_other_filter(&filter, &files, &cleaned)?;
            cleaned.retain(|(file, _)| !self.garbled.contains(&file.path));
            all.extend(cleaned);
        }
        Ok(all)
    }

    pub fn fault(&self) -> Option<Fault> {
        let named = |paths: &BTreeSet<Vec<u8>>| {
            paths
                .iter()
                .take(MAX_NAMED)
                .map(|path| self.terms.show_path(path))
                .collect()
        };
        if !self.newly_filtered.is_empty() {
            return Some(Fault::NewFilter {
                paths: named(&self.newly_filtered),
            });
        }
        (!self.garbled.is_empty()).then(|| Fault::StoredForm {
            paths: named(&self.garbled),
        })
    }

    /// What is stored at a path in the input, and in the earlier work.
    fn versions_of(&self, path: &[u8]) -> Result<Vec<TreeEntry>> {
        let mut versions = Vec::new();
        for tree in BTreeSet::from([self.terms.start.from, self.terms.start.to]) {
            let entry = self.objects.lookup(tree, path)?;
            versions.extend(
                entry.filter(|entry| matches!(entry.mode, Mode::Blob | Mode::BlobExecutable)),
            );
        }
        Ok(versions)
    }

    /// The filters of the paths at which exactly these bytes were stored.
    fn filters_that_stored(&mut self, id: Oid, bytes: &[u8]) -> Result<Vec<String>> {
        if bytes.is_empty() || !self.objects.has(id) {
            return Ok(Vec::new());
        }
        let copied = self
            .originals()?
            .iter()
            .filter(|original| original.id == id);
        let filters = BTreeSet::from_iter(copied.map(|original| original.filter.clone()));
        // A file that was committed before its filter was set up is plain text.
        let is_its_work = |name: &String| {
            Known::named(name).is_none_or(|known| bytes.starts_with(known.header()))
        };
        Ok(filters.into_iter().filter(is_its_work).collect())
    }

    fn originals(&mut self) -> Result<&[Original]> {
        if self.originals.is_none() {
            self.originals = Some(self.find_originals()?);
        }
        Ok(self.originals.as_deref().unwrap_or_default())
    }

    fn find_originals(&self) -> Result<Vec<Original>> {
        let mut files = Vec::new();
        self.objects
            .walk(self.terms.start.from, &mut |path, entry| {
                files.push((path.to_vec(), entry));
                Ok(())
            })?;
        let earlier = self.objects.diff(self.terms.start)?;
        files.extend(
            earlier
                .into_iter()
                .filter_map(|file| Some((file.path, file.new?))),
        );
        files.retain(|(_, entry)| matches!(entry.mode, Mode::Blob | Mode::BlobExecutable));

        let filters =
            self.filters_in_base(&Vec::from_iter(files.iter().map(|(path, _)| &path[..])))?;
        let originals = files.into_iter().filter_map(|(path, entry)| {
            Some(Original {
                filter: filters.get(&path)?.clone(),
                path,
                id: entry.id,
            })
        });
        Ok(originals.collect())
    }

    fn differs_in_checkout(&self, filter: &str, path: &[u8], stored: &[u8]) -> Result<bool> {
        if Known::named(filter).is_some() {
            return Ok(true);
        }
        Ok(Driver::new(filter, self.terms.user).smudge(self.scratch, path, stored)? != stored)
    }

    /// The stored contents that an edit at this path most likely began with.
    fn sources(&self, file: &Found, filter: &str) -> Result<Vec<Vec<u8>>> {
        let moved = self
            .deleted
            .iter()
            .copied()
            .filter(|gone| self.filters[&gone.path] == filter);
        let mut sources = Vec::new();
        for source in [file].into_iter().chain(moved) {
            for version in self.versions_of(&source.path)? {
                sources.push(self.objects.read(version.id)?);
            }
        }
        Ok(sources)
    }

    /// What Git LFS and git-crypt store has a header, so no driver need be asked.
    fn is_edit_for_known_filter(
        &self,
        file: &'a Found,
        filter: &str,
        bytes: &[u8],
    ) -> Result<bool> {
        let Some(known) = Known::named(filter) else {
            return Ok(false);
        };
        let has_header = match known {
            // An archive may well hold a pointer somewhere.
            Known::Lfs => bytes.lines().take(100).any(|line| line == known.header()),
            Known::GitCrypt => bytes.contains_str(known.header()),
        };
        if has_header || Known::by_header(bytes).is_some() {
            return Ok(true);
        }
        let sources = self.sources(file, filter)?;
        Ok(sources.iter().any(|stored| match known {
            Known::Lfs => stored.starts_with(known.header()) && has_same_object(stored, bytes),
            Known::GitCrypt => {
                stored.starts_with(known.header()) && Traces::long_in(stored).are_in(bytes)
            }
        }))
    }

    /// Refuses each file whose checkout would show the user pieces of an old file's stored form, which
    /// their checkout of that old file doesn't. So a filter that only strips or expands text allows edits.
    fn refuse_edits_for_other_filter(
        &mut self,
        filter: &str,
        plain: &[Written],
        cleaned: &[Written],
    ) -> Result<()> {
        let driver = Driver::new(filter, self.terms.user);
        if Known::named(filter).is_some() || !driver.can("smudge") {
            return Ok(());
        }
        let related = self.originals_like(filter, plain)?;
        let mut only_stored = Traces::default();
        for (path, stored) in &related {
            let mut traces = Traces::all_in(stored);
            traces.forget_those_in(&driver.smudge(self.scratch, path, stored)?);
            only_stored.add(traces);
        }
        for ((file, plain), (_, cleaned)) in plain.iter().zip(cleaned) {
            if only_stored.are_in(plain)
                && only_stored.are_in(&driver.smudge(self.scratch, &file.path, cleaned)?)
            {
                self.garbled.insert(file.path.clone());
            }
        }
        Ok(())
    }

    /// The paths and contents of this filter's stored files that share a piece with a written one.
    fn originals_like(
        &mut self,
        filter: &str,
        written: &[Written],
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut traces = Traces::default();
        for (_, content) in written {
            traces.add(Traces::all_in(content));
        }
        self.originals()?;
        let originals = self
            .originals
            .iter()
            .flatten()
            .filter(|original| original.filter == filter);
        let (touched, untouched): (Vec<_>, Vec<_>) =
            originals.partition(|original| self.filters.contains_key(&original.path));
        let mut related = Vec::new();
        for original in touched
            .into_iter()
            .chain(untouched.into_iter().take(MAX_COPIED))
        {
            let stored = self.objects.read(original.id)?;
            if traces.are_in(&stored) {
                related.push((original.path.clone(), stored));
            }
        }
        Ok(related)
    }
}

/// Whether a small file still names the object of an LFS pointer.
fn has_same_object(pointer: &[u8], bytes: &[u8]) -> bool {
    let object = pointer.lines().find(|line| line.starts_with(b"oid "));
    object.is_some_and(|object| bytes.lines().take(100).any(|line| line == object))
}

/// Whether the file has a line with the filter of Git LFS or git-crypt that it hasn't in the base.
fn adds_known_filter(in_base: &AttributeFiles, path: &[u8], content: &[u8]) -> bool {
    let old = in_base.0.get(path).into_iter().flat_map(|old| old.lines());
    let old = HashSet::<Vec<_>>::from_iter(old.map(words));
    content.lines().map(words).any(|line| {
        let mut filters = line
            .iter()
            .skip(1)
            .filter_map(|word| word.strip_prefix(b"filter="));
        filters.any(|name| Known::named(&name.to_str_lossy()).is_some())
            && !line[0].starts_with(b"#")
            && !old.contains(&line)
    })
}

fn words(line: &[u8]) -> Vec<&[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
        .collect()
}
