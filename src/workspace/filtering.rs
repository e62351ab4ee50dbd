//! Decides what is stored for the files that an agent wrote, where paths have a clean filter.
//!
//! A workspace holds each file as it is stored: encrypted, or as a pointer. So what an agent leaves on
//! such a path is one of three things. New content is filtered, as `git add` would. An exact copy of a
//! stored file is filtered already, and stays as it is. An edit of a stored file is refused, since no
//! filter could make sense of it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::attributes::{AttributeFiles, FilterNames, is_attribute_file};
use super::driver::{Driver, Known};
use super::scan::{self, Found};
use super::traces::Traces;
use super::{Entry, Mode, Objects, Terms};
use crate::record::{Fault, Oid};

/// The most paths that a fault names.
pub const MAX_NAMED: usize = 50;
/// The most deleted files that a new one is compared with, in case it was moved and then edited.
const MAX_MOVED: usize = 20;

pub struct Filtering<'a> {
    objects: &'a Objects,
    terms: &'a Terms<'a>,
    /// Beside the workspace, for scratch files.
    scratch: &'a Path,
    /// The filter of each path that differs, by the base's attributes.
    filters: FilterNames,
    deleted: Vec<&'a Found>,
    /// The files that wait to be cleaned, under the name of their filter.
    waiting: BTreeMap<String, Vec<(&'a Found, Vec<u8>)>>,
    /// The filter of each path that held a blob when the agent began. It is made when first needed.
    originals: Option<HashMap<Oid, Vec<String>>>,
    /// Refused, since they were made from a stored file.
    garbled: BTreeSet<Vec<u8>>,
    /// Refused, since only the agents' own attributes put them under Git LFS or git-crypt.
    newly_filtered: BTreeSet<Vec<u8>>,
}

impl<'a> Filtering<'a> {
    pub fn new(
        objects: &'a Objects,
        root: &'a Path,
        terms: &'a Terms<'a>,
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
        self.terms.rules.all_outputs.iter().any(|outputs| outputs.matches(path))
            || self.terms.rules.outputs.matches(path)
    }

    /// An agent's attributes start no program. But once they were committed, they would claim that
    /// plain text is encrypted, or is a pointer. So the change to them is refused, along with any
    /// file that they would put under Git LFS or git-crypt.
    fn refuse_new_filters(&mut self, root: &Path, found: &[Found]) -> Result<()> {
        let earlier = self.objects.diff(self.terms.start)?;
        let mut written = BTreeSet::new();
        written.extend(earlier.iter().filter(|file| file.new.is_some()).map(|file| &file.path[..]));
        for file in found {
            match file.new {
                None | Some((Mode::Link, _)) => written.remove(&file.path[..]),
                Some(_) => written.insert(&file.path[..]),
            };
        }
        let written = Vec::from_iter(written.into_iter().filter(|path| !self.is_output(path)));

        let in_base = self.objects.attribute_files(self.terms.base, &written)?;
        let mut proposed = self.objects.attribute_files(self.terms.start.to, &written)?;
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
            self.newly_filtered.extend(edited.iter().map(|file| file.path.clone()));
        }
        Ok(())
    }

    pub fn is_refused(&self, file: &Found) -> bool {
        self.newly_filtered.contains(&file.path)
    }

    /// As for git, a symlink has none.
    pub fn filter_of(&self, file: &Found) -> Option<&String> {
        self.filters.get(&file.path).filter(|_| !matches!(file.new, Some((Mode::Link, _))))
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
        let copied_from = self.filters_that_stored(id, &bytes)?;
        let Some(filter) = filter else {
            for other in copied_from {
                if self.differs_in_checkout(&other, &file.path, &bytes)? {
                    self.garbled.insert(file.path.clone());
                    return Ok(None);
                }
            }
            return Ok(Some(bytes));
        };
        // It is put back as it was, or only its mode has changed.
        let is_as_before = self.versions_of(&file.path)?.iter().any(|old| old.id == id);
        if is_as_before || copied_from.contains(&filter) {
            return Ok(Some(bytes));
        }
        if self.is_edit_for_known_filter(file, &filter, &bytes)? {
            self.garbled.insert(file.path.clone());
        } else {
            self.waiting.entry(filter).or_default().push((file, bytes));
        }
        Ok(None)
    }

    /// Runs each driver once, and returns what is to be stored for the files that waited.
    pub fn clean(&mut self) -> Result<Vec<(&'a Found, Vec<u8>)>> {
        let mut all = Vec::new();
        for (filter, files) in std::mem::take(&mut self.waiting) {
            let plain =
                Vec::from_iter(files.iter().map(|(file, bytes)| (&file.path[..], &bytes[..])));
            let cleaned = Driver::new(&filter, self.terms.user).clean(self.scratch, &plain)?;
            for ((file, plain), cleaned) in files.iter().zip(cleaned) {
                if self.is_edit_for_other_filter(file, &filter, plain, &cleaned)? {
                    self.garbled.insert(file.path.clone());
                } else {
                    all.push((*file, cleaned));
                }
            }
        }
        Ok(all)
    }

    pub fn fault(&self) -> Option<Fault> {
        let named = |paths: &BTreeSet<Vec<u8>>| {
            paths.iter().take(MAX_NAMED).map(|path| self.terms.show_path(path)).collect()
        };
        if !self.newly_filtered.is_empty() {
            return Some(Fault::NewFilter { paths: named(&self.newly_filtered) });
        }
        (!self.garbled.is_empty()).then(|| Fault::StoredForm { paths: named(&self.garbled) })
    }

    /// What is stored at a path in the input, and in the earlier work.
    fn versions_of(&self, path: &[u8]) -> Result<Vec<Entry>> {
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
        if self.originals.is_none() {
            self.originals = Some(self.find_originals()?);
        }
        let originals = self.originals.iter().filter_map(|originals| originals.get(&id));
        // A file that was committed before its filter was set up is plain text.
        let is_its_work = |name: &&String| {
            Known::named(name).is_none_or(|known| bytes.starts_with(known.header()))
        };
        Ok(originals.flatten().filter(is_its_work).cloned().collect())
    }

    fn find_originals(&self) -> Result<HashMap<Oid, Vec<String>>> {
        let mut files = Vec::new();
        self.objects.walk(self.terms.start.from, &mut |path, entry| {
            files.push((path.to_vec(), entry));
            Ok(())
        })?;
        let earlier = self.objects.diff(self.terms.start)?;
        files.extend(earlier.into_iter().filter_map(|file| Some((file.path, file.new?))));
        files.retain(|(_, entry)| matches!(entry.mode, Mode::Blob | Mode::BlobExecutable));

        let filters =
            self.filters_in_base(&Vec::from_iter(files.iter().map(|(path, _)| &path[..])))?;
        let mut originals = HashMap::<_, Vec<_>>::new();
        for (path, entry) in &files {
            if let Some(filter) = filters.get(path) {
                originals.entry(entry.id).or_default().push(filter.clone());
            }
        }
        Ok(originals)
    }

    fn differs_in_checkout(&self, filter: &str, path: &[u8], stored: &[u8]) -> Result<bool> {
        if Known::named(filter).is_some() {
            return Ok(true);
        }
        Ok(Driver::new(filter, self.terms.user).smudge(self.scratch, path, stored)? != stored)
    }

    /// The paths and stored contents that an edit at this path may have begun with.
    fn sources(&self, file: &'a Found, filter: &str) -> Result<Vec<(&'a [u8], Vec<u8>)>> {
        let moved = self.deleted.iter().copied().filter(|gone| self.filters[&gone.path] == filter);
        let mut sources = Vec::new();
        for source in [file].into_iter().chain(moved) {
            for version in self.versions_of(&source.path)? {
                sources.push((&source.path[..], self.objects.read(version.id)?));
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
        let Some(known) = Known::named(filter) else { return Ok(false) };
        let has_header = match known {
            // An archive may well hold a pointer somewhere.
            Known::Lfs => bytes.lines().take(100).any(|line| line == known.header()),
            Known::GitCrypt => bytes.contains_str(known.header()),
        };
        if has_header || Known::by_header(bytes).is_some() {
            return Ok(true);
        }
        let sources = self.sources(file, filter)?;
        Ok(sources.iter().any(|(_, stored)| match known {
            Known::Lfs => stored.starts_with(known.header()) && has_same_object(stored, bytes),
            Known::GitCrypt => {
                stored.starts_with(known.header()) && Traces::long_in(stored).are_in(bytes)
            }
        }))
    }

    /// Whether the user's checkout of the new file would show parts of an old file's stored form, which
    /// their checkout of that old file doesn't. A filter that only strips or expands text passes.
    fn is_edit_for_other_filter(
        &self,
        file: &'a Found,
        filter: &str,
        plain: &[u8],
        cleaned: &[u8],
    ) -> Result<bool> {
        let driver = Driver::new(filter, self.terms.user);
        if Known::named(filter).is_some() || !driver.can("smudge") {
            return Ok(false);
        }
        for (path, stored) in self.sources(file, filter)? {
            let mut traces = Traces::all_in(&stored);
            if !traces.are_in(plain) {
                continue;
            }
            traces.forget_those_in(&driver.smudge(self.scratch, path, &stored)?);
            if traces.are_in(plain)
                && traces.are_in(&driver.smudge(self.scratch, &file.path, cleaned)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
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
        let mut filters = line.iter().skip(1).filter_map(|word| word.strip_prefix(b"filter="));
        filters.any(|name| Known::named(&name.to_str_lossy()).is_some())
            && !line[0].starts_with(b"#")
            && !old.contains(&line)
    })
}

fn words(line: &[u8]) -> Vec<&[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect()
}
