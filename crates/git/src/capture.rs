//! Turns what an agent left in its workspace into an artifact, holding it to the node's rules.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail};

use super::filtering::{Filtering, MAX_NAMED};
use super::patch::patch_id;
use super::scan::{self, Found, Scanned, Unusable};
use super::{
    Mode, Objects, PathChange, PopulatedWorkspace, TreeEntry, UserGit, left_out, show_path,
    stand_in,
};
use gatework_core::plan::Rules;
use gatework_core::record::{Breach, Change, DiffStat, Digest, Fault, LeftOut, Oid, Violation};
use gatework_core::secrets::Secrets;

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
    pub populated: Option<&'a PopulatedWorkspace>,
}

/// What the files of a workspace are judged by.
pub struct CaptureRules<'a> {
    /// The tree of the goal's base. Its attributes say which paths have a filter.
    pub base: Oid,
    /// From the input tree to the work that the agent began with.
    pub start: Change,
    pub rules: &'a Rules<'a>,
    pub drop_strays: bool,
    pub secrets: &'a Secrets,
    pub user: &'a UserGit,
}

impl CaptureRules<'_> {
    pub(super) fn show_path(&self, path: &[u8]) -> String {
        show_path(&self.secrets.mask_bytes(path))
    }
}

pub struct Captured {
    /// The input tree with the permitted changes only.
    pub output: Oid,
    pub patch: Digest,
    pub stat: DiffStat,
    pub dropped: Vec<String>,
    pub left_out: Vec<LeftOut>,
    pub fault: Option<Fault>,
}

/// What a capture has found that doesn't go into the artifact.
#[derive(Default)]
struct Findings {
    violations: Vec<Violation>,
    dropped: Vec<String>,
    left_out: Vec<LeftOut>,
    /// For the first file that was refused for its content.
    refusal: Option<Fault>,
}

/// A file that differs, and what is stored for it. None deletes it.
type Stored<'a> = (&'a Found, Option<TreeEntry>);

impl Objects {
    /// What the agent did to the files that it was given is done to the work that it began with.
    pub fn capture(&self, workspace: Workspace, terms: &CaptureRules) -> Result<Captured> {
        let mut findings = Findings::default();
        let stored = self.store_changes(workspace, terms, &mut findings);
        let Findings {
            violations,
            mut dropped,
            left_out,
            refusal,
        } = findings;
        let (output, fault) = match stored.map_err(anyhow::Error::downcast) {
            Ok(output) => (output, refusal.or(Fault::ownership(violations))),
            Err(Ok(Unusable(problem))) => (
                terms.start.to,
                Some(Fault::Unusable {
                    problem: terms.secrets.mask(&problem),
                }),
            ),
            Err(Err(trouble)) => {
                // A filter that fails may print what it was given.
                let text = format!("{trouble:#}");
                let masked = terms.secrets.mask(&text);
                return Err(if masked == text {
                    trouble
                } else {
                    anyhow!(masked)
                });
            }
        };
        if dropped.len() > MAX_DROPPED {
            let more = dropped.drain(MAX_DROPPED..).count();
            dropped.push(format!("and {more} more"));
        }
        let changes = self.diff(Change {
            from: terms.start.from,
            to: output,
        })?;
        Ok(Captured {
            output,
            patch: patch_id(&changes),
            stat: self.stat(&changes)?,
            dropped,
            left_out,
            fault,
        })
    }

    fn store_changes(
        &self,
        workspace: Workspace,
        terms: &CaptureRules,
        findings: &mut Findings,
    ) -> Result<Oid> {
        let rules = terms.rules;
        let Scanned {
            mut found,
            ignored,
            withdrawn,
        } = scan::scan(self, workspace, terms)?;
        findings.left_out = left_out::by_folder(&ignored, terms.secrets);
        found.retain(|file| {
            let Some(breach) = rules.breach(&file.path) else {
                return true;
            };
            if self.is_undone(workspace.root, file, terms.start.to, rules) {
                return false;
            }
            let path = terms.show_path(&file.path);
            if terms.drop_strays && !rules.is_owned(&file.path) {
                findings.dropped.push(path);
            } else {
                findings.violations.push(Violation { path, breach });
            }
            false
        });
        check_limits(&found)?;
        found.extend(
            withdrawn
                .into_iter()
                .filter(|file| rules.breach(&file.path).is_none()),
        );

        let mut filtering = Filtering::new(self, workspace.root, terms, &found)?;
        let mut stored = Vec::new();
        for file in &found {
            if filtering.is_refused(file) {
                continue;
            }
            let Some((mode, size)) = file.new else {
                stored.push((file, None));
                continue;
            };
            let bytes = scan::read(
                &workspace.root.join(OsStr::from_bytes(&file.path)),
                mode,
                size,
            )?;
            if let Some(variable) = self.new_secret(file, &bytes, terms.secrets)? {
                let path = terms.show_path(&file.path);
                findings
                    .refusal
                    .get_or_insert(Fault::Secret { path, variable });
            } else if let Some(bytes) = filtering.admit(file, bytes)? {
                stored.push((
                    file,
                    Some(TreeEntry {
                        mode,
                        id: self.write_blob(&bytes)?,
                    }),
                ));
            }
        }
        for (file, bytes) in filtering.clean()? {
            let id = self.write_blob(&bytes)?;
            stored.push((file, file.new.map(|(mode, _)| TreeEntry { mode, id })));
        }
        findings.refusal = findings.refusal.take().or(filtering.fault());
        self.apply(terms.start.to, stored, &mut findings.violations)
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
        let name = if file.old.is_none() {
            &file.path[..]
        } else {
            &[]
        };
        let mut found = BTreeSet::from_iter(
            secrets
                .found(bytes)
                .chain(secrets.found(name))
                .map(String::from),
        );
        if let Some(old) = file
            .old
            .filter(|old| !found.is_empty() && old.mode != Mode::Commit)
        {
            let before = self.read(old.id)?;
            found.retain(|variable| secrets.found(&before).all(|old| old != variable));
        }
        Ok(found.pop_first())
    }

    fn apply(
        &self,
        tree: Oid,
        mut stored: Vec<Stored>,
        violations: &mut Vec<Violation>,
    ) -> Result<Oid> {
        // Deletions first, since they may make room.
        stored.sort_by_key(|(_, entry)| entry.is_some());
        let mut editor = self.edit(tree);
        let mut links = Vec::new();
        for (file, entry) in stored {
            // What is in the way is hidden, or something that the node may not delete.
            if !editor.set(&file.path, entry)? {
                violations.push(Violation {
                    path: show_path(&file.path),
                    breach: Breach::Protected,
                });
            } else if matches!(file.new, Some((Mode::Link, _))) {
                links.push(file);
            }
        }
        let output = editor.write()?;
        for link in links {
            if self.link_escapes(output, &link.path)? {
                violations.push(Violation {
                    path: show_path(&link.path),
                    breach: Breach::Symlink,
                });
                editor.set(&link.path, link.old)?;
            }
        }
        editor.write()
    }

    /// The workspace's files, less the ignored ones, before any agent has been there. The result is
    /// only for comparing with, since a file that must be filtered has a stand-in there.
    pub fn snapshot(&self, workspace: Workspace, terms: &CaptureRules) -> Result<Oid> {
        let found = scan::scan(self, workspace, terms)?.found;
        check_limits(&found)?;
        let filtering = Filtering::new(self, workspace.root, terms, &found)?;
        let mut stored = Vec::new();
        for file in &found {
            let Some((mode, size)) = file.new else {
                stored.push((file, None));
                continue;
            };
            let mut bytes = scan::read(
                &workspace.root.join(OsStr::from_bytes(&file.path)),
                mode,
                size,
            )?;
            if let Some(variable) = self.new_secret(file, &bytes, terms.secrets)? {
                bail!(
                    "{} holds the secret in {variable}, and no secret is stored; list that file in .gitignore",
                    terms.show_path(&file.path)
                );
            }
            if filtering.filter_of(file).is_some() {
                bytes = stand_in::of(&bytes);
            }
            stored.push((
                file,
                Some(TreeEntry {
                    mode,
                    id: self.write_blob(&bytes)?,
                }),
            ));
        }
        self.apply(workspace.given, stored, &mut Vec::new())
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
            false => match self.merge(input, &[artifact], &|path| {
                !only_outputs || rules.outputs.matches(path)
            })? {
                merged if merged.conflicts.is_empty() => merged.tree,
                merged => {
                    return Ok(Err(Fault::Conflict {
                        paths: merged.conflicting_paths(),
                    }));
                }
            },
        };
        let changes = self.diff(Change {
            from: input,
            to: output,
        })?;
        let mut outdated = self.with_other_filter(&changes, artifact.from, input)?;
        outdated.retain(|path| !rules.outputs.matches(path));
        if !outdated.is_empty() {
            let paths = outdated
                .iter()
                .take(MAX_NAMED)
                .map(|path| show_path(path))
                .collect();
            return Ok(Err(Fault::Refiltered { paths }));
        }
        let mut violations = Vec::new();
        for PathChange { path, new, .. } in changes {
            let escapes = new.is_some_and(|new| new.mode == Mode::Link)
                && self.link_escapes(output, &path)?;
            let breach = rules.breach(&path).or(escapes.then_some(Breach::Symlink));
            violations.extend(breach.map(|breach| Violation {
                path: show_path(&path),
                breach,
            }));
        }
        Ok(Fault::ownership(violations).map_or(Ok(output), Err))
    }
}

pub(super) fn check_limits(found: &[Found]) -> Result<(), Unusable> {
    const ADVICE: &str = "build output belongs in .gitignore";
    if found.len() > MAX_ARTIFACT_FILES {
        let count = found.len();
        return Err(Unusable(format!(
            "the artifact has {count} files, past the limit of {MAX_ARTIFACT_FILES}; {ADVICE}"
        )));
    }
    let size = |file: &&Found| file.new.map_or(0, |(_, size)| size);
    let total = found
        .iter()
        .fold(0u64, |total, file| total.saturating_add(size(&file)));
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
