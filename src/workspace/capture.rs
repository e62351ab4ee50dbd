//! Turns what an agent left in its workspace into an artifact, holding it to the node's rules.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::patch::patch_id;
use super::scan::{self, Found, Unusable};
use super::{Entry, Furnished, Mode, Objects, PathChange, show_path};
use crate::plan::Rules;
use crate::record::{Breach, Change, DiffStat, Digest, Fault, Oid, Violation};
use crate::store::Secrets;

pub const MAX_ARTIFACT_BYTES: u64 = 256 << 20;
pub const MAX_ARTIFACT_FILES: usize = 100_000;
/// The most dropped strays that are listed.
const MAX_DROPPED: usize = 200;

#[derive(Clone, Copy)]
pub struct Workspace<'a> {
    pub root: &'a Path,
    /// The files that the agent found there.
    pub given: Oid,
    /// Without it, as after a restart, every file is read.
    pub furnished: Option<&'a Furnished>,
}

pub struct Captured {
    /// The input tree with the permitted changes only.
    pub output: Oid,
    pub patch: Digest,
    pub stat: DiffStat,
    pub dropped: Vec<String>,
    pub ignored: Vec<String>,
    pub fault: Option<Fault>,
}

impl Objects {
    /// `start` leads from the input tree to the work that the agent began with. What it did to the
    /// files that it was given is done to that work.
    pub fn capture(
        &self,
        workspace: Workspace,
        start: Change,
        rules: &Rules,
        (drop_strays, secrets): (bool, &Secrets),
    ) -> Result<Captured> {
        let (mut violations, mut dropped, mut ignored) = (Vec::new(), Vec::new(), Vec::new());
        let (mut leak, show_path) = (None, |path: &[u8]| show_path(&secrets.mask_bytes(path)));
        let stored = scan::scan(self, workspace, start.from, rules.outputs).and_then(|scanned| {
            let mut found = scanned.found;
            ignored.extend(scanned.ignored.iter().map(|path| show_path(path)));
            found.retain(|file| match rules.breach(&file.path) {
                None => true,
                Some(_) if self.is_undone(workspace.root, file, start.to, rules) => false,
                Some(_) if drop_strays && !rules.is_owned(&file.path) => {
                    dropped.push(show_path(&file.path));
                    false
                }
                Some(breach) => {
                    violations.push(Violation { path: show_path(&file.path), breach });
                    false
                }
            });
            self.store(workspace.root, start.to, found, &mut violations, &mut |file, bytes| {
                let Some(variable) = self.new_secret(file, bytes, secrets)? else {
                    return Ok(true);
                };
                leak.get_or_insert(Fault::Secret { path: show_path(&file.path), variable });
                Ok(false)
            })
        });
        let (output, fault) = match stored.map_err(anyhow::Error::downcast) {
            Ok(output) => (output, leak.or(Fault::ownership(violations))),
            Err(Ok(Unusable(problem))) => {
                (start.to, Some(Fault::Unusable { problem: secrets.mask(&problem) }))
            }
            Err(Err(trouble)) => return Err(trouble),
        };
        if dropped.len() > MAX_DROPPED {
            let more = dropped.drain(MAX_DROPPED..).count();
            dropped.push(format!("and {more} more"));
        }
        let changes = self.diff(Change { from: start.from, to: output })?;
        Ok(Captured {
            output,
            patch: patch_id(&changes),
            stat: self.stat(&changes)?,
            dropped,
            ignored,
            fault,
        })
    }

    /// Whether the agent only put back what `setup` had changed, as `git restore` or `git clean` do.
    /// A hidden file never counts, or a guess at it could be tested.
    fn is_undone(&self, root: &Path, file: &Found, start: Oid, rules: &Rules) -> bool {
        let is_same = || -> Result<bool> {
            Ok(match (self.lookup(start, &file.path)?, file.new) {
                (None, None) => true,
                (Some(was), Some((mode, size)))
                    if was.mode == mode && self.size(was.id)? == size =>
                {
                    let path = root.join(OsStr::from_bytes(&file.path));
                    self.hash_blob(&scan::read(&path, mode, size)?)? == was.id
                }
                _ => false,
            })
        };
        !rules.hidden.iter().any(|set| set.matches(&file.path)) && is_same().unwrap_or(false)
    }

    /// A value that the file had before is in the repository already, and no secret of the agent's.
    fn new_secret(&self, file: &Found, bytes: &[u8], secrets: &Secrets) -> Result<Option<String>> {
        let name = if file.old.is_none() { &file.path[..] } else { &[] };
        let mut found =
            BTreeSet::from_iter(secrets.found(bytes).chain(secrets.found(name)).map(String::from));
        if let Some(old) = file.old.filter(|old| !found.is_empty() && old.mode != Mode::Commit) {
            let before = self.read(old.id)?;
            found.retain(|variable| secrets.found(&before).all(|old| old != variable));
        }
        Ok(found.pop_first())
    }

    /// A file that `admits` says no to is left out, and never reaches the object store.
    fn store(
        &self,
        root: &Path,
        input: Oid,
        mut found: Vec<Found>,
        violations: &mut Vec<Violation>,
        admits: &mut dyn FnMut(&Found, &[u8]) -> Result<bool>,
    ) -> Result<Oid> {
        check_limits(&found)?;
        // Deletions first, since they may make room.
        found.sort_by_key(|file| file.new.is_some());
        let (mut editor, mut links) = (self.edit(input), Vec::new());
        for file in &found {
            let mut entry = None;
            if let Some((mode, size)) = file.new {
                let bytes = scan::read(&root.join(OsStr::from_bytes(&file.path)), mode, size)?;
                if !admits(file, &bytes)? {
                    continue;
                }
                entry = Some(Entry { mode, id: self.write_blob(&bytes)? });
            }
            // What is in the way is hidden, or something that the node may not delete.
            if !editor.set(&file.path, entry)? {
                violations
                    .push(Violation { path: show_path(&file.path), breach: Breach::Protected });
            } else if matches!(file.new, Some((Mode::Link, _))) {
                links.push(file);
            }
        }
        let output = editor.write()?;
        for link in links {
            if self.link_escapes(output, &link.path)? {
                violations.push(Violation { path: show_path(&link.path), breach: Breach::Symlink });
                editor.set(&link.path, link.old)?;
            }
        }
        editor.write()
    }

    /// The workspace's files, less the ignored ones, before any agent has been there.
    pub fn snapshot(&self, workspace: Workspace, input: Oid, secrets: &Secrets) -> Result<Oid> {
        let found = scan::scan(self, workspace, input, &Default::default())?.found;
        self.store(workspace.root, workspace.given, found, &mut Vec::new(), &mut |file, bytes| match self.new_secret(file, bytes, secrets)? {
            Some(variable) => anyhow::bail!(
                "{} holds the secret in {variable}, and no secret is stored; list that file in .gitignore",
                show_path(&secrets.mask_bytes(&file.path))
            ),
            None => Ok(true),
        })
    }

    /// Merges an artifact onto an input tree, if it goes there and the rules allow it.
    pub fn fit(
        &self,
        input: Oid,
        artifact: Change,
        rules: &Rules,
        only_outputs: bool,
    ) -> Result<Result<Oid, Fault>> {
        let output = match artifact.from == input && !only_outputs {
            true => artifact.to,
            false => match self
                .merge(input, &[artifact], &|path| !only_outputs || rules.outputs.matches(path))?
            {
                merged if merged.conflicts.is_empty() => merged.tree,
                merged => return Ok(Err(Fault::Conflict { paths: merged.conflicting_paths() })),
            },
        };
        let mut violations = Vec::new();
        for PathChange { path, new, .. } in self.diff(Change { from: input, to: output })? {
            let escapes = new.is_some_and(|new| new.mode == Mode::Link)
                && self.link_escapes(output, &path)?;
            let breach = rules.breach(&path).or(escapes.then_some(Breach::Symlink));
            violations.extend(breach.map(|breach| Violation { path: show_path(&path), breach }));
        }
        Ok(Fault::ownership(violations).map_or(Ok(output), Err))
    }
}

pub(super) fn check_limits(found: &[Found]) -> Result<(), Unusable> {
    const ADVICE: &str = "build output belongs in the base's .gitignore";
    if found.len() > MAX_ARTIFACT_FILES {
        let count = found.len();
        return Err(Unusable(format!(
            "the artifact has {count} files, past the limit of {MAX_ARTIFACT_FILES}; {ADVICE}"
        )));
    }
    let size = |file: &&Found| file.new.map_or(0, |(_, size)| size);
    let total = found.iter().fold(0u64, |total, file| total.saturating_add(size(&file)));
    match found.iter().max_by_key(size) {
        Some(largest) if total > MAX_ARTIFACT_BYTES => Err(Unusable(format!(
            "the artifact is too large: {} MiB, past the limit of {} MiB, and its largest file is {}; {ADVICE}",
            total.div_ceil(1 << 20),
            MAX_ARTIFACT_BYTES >> 20,
            show_path(&largest.path),
        ))),
        _ => Ok(()),
    }
}
