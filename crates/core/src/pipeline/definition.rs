//! Holds the text of a pipeline and its contracts, as read from disk and as stored with a goal.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::delegation::DelegatedPlans;
use super::diagnostic::GENERATED_FILE;
use super::reader::Reader;
use super::{AdHocGoal, DEFAULTS_FILE, Diagnostics, Pipeline, pipeline_file};
use crate::record::Digest;
use crate::text;

pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;

/// All that a pipeline is made from. Parsing it again gives the same pipeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub file: String,
    pub objective: Option<String>,
    pub params: BTreeMap<String, String>,
    /// The decoded text of the pipeline file and of each contract file, by path.
    pub texts: BTreeMap<String, String>,
    /// The files that symlinks among `texts` lead to. They belong to the goal just as much.
    pub targets: BTreeSet<String>,
    pub sentence: Option<AdHocGoal>,
    /// The folders of the base that a `for_each` matched, or None if none looks at the base.
    pub folders: Option<BTreeSet<String>>,
}

/// Lists every folder of the base commit. It is called only for a `for_each` with `dirs`.
pub type ListFolders<'a> = &'a dyn Fn() -> Result<Vec<String>, String>;

impl Definition {
    /// Reads the files from the disk, and fills in `texts`, `targets` and `folders` anew.
    pub fn read(
        mut self,
        root: &Path,
        list_folders: ListFolders,
    ) -> Result<(Self, Pipeline), Diagnostics> {
        let is_ad_hoc = self.sentence.is_some();
        let load = |path: &str| {
            let file = root.join(path);
            // An ad hoc goal needs no file of defaults.
            if is_ad_hoc && path == DEFAULTS_FILE && !file.exists() {
                return Ok("{}".into());
            }
            read_text(&file)
        };
        let mut reader = Reader::new(&load, Some(root));
        let pipeline = pipeline_file::read(&mut reader, &mut self, list_folders, None);
        let mut pipeline = reader.finish(pipeline)?;
        self.texts = reader.into_texts();
        self.texts.remove(GENERATED_FILE);
        let paths = self.texts.keys();
        self.targets = paths.filter_map(|path| link_target(root, path)).collect();
        pipeline.files = self.files();
        Ok((self, pipeline))
    }

    /// Parses the stored texts, without looking at the disk.
    pub fn parse(&self) -> Result<Pipeline, Diagnostics> {
        self.parse_with(None)
    }

    /// Like [`Self::parse`], and adds the nodes of delegated plans.
    pub(crate) fn parse_with(
        &self,
        plans: Option<&mut DelegatedPlans>,
    ) -> Result<Pipeline, Diagnostics> {
        let load = |path: &str| match self.texts.get(path) {
            Some(text) => Ok(text.clone()),
            None => Err("it is not one of the contracts that the pipeline names".into()),
        };
        let list_folders = || Ok(self.folders.iter().flatten().cloned().collect());
        let mut reader = Reader::new(&load, None);
        let pipeline = pipeline_file::read(&mut reader, &mut self.clone(), &list_folders, plans);
        let mut pipeline = reader.finish(pipeline)?;
        pipeline.files = self.files();
        Ok(pipeline)
    }

    /// Whether the files on disk still have these texts. That is far quicker than parsing them.
    pub fn is_on_disk(&self, root: &Path) -> bool {
        self.texts
            .iter()
            .all(|(path, text)| read_text(&root.join(path)).as_ref() == Ok(text))
    }

    /// Whether both come from the same file, with the same flags.
    pub fn is_asked_as(&self, other: &Self) -> bool {
        self.file == other.file
            && self.objective == other.objective
            && self.params == other.params
            && self.sentence == other.sentence
    }

    pub fn files(&self) -> Vec<String> {
        self.texts.keys().chain(&self.targets).cloned().collect()
    }

    pub fn digest(&self) -> Digest {
        let digest_of_map = |map: &BTreeMap<String, String>| {
            Digest::of(map.iter().flat_map(|(key, value)| [key, value]))
        };
        let ad_hoc_json = self
            .sentence
            .as_ref()
            .map(|goal| serde_json::json!(goal).to_string());
        Digest::of([
            Digest::of([&self.file].into_iter().chain(&self.objective)),
            digest_of_map(&self.params),
            digest_of_map(&self.texts),
            Digest::of(&self.targets),
            Digest::of(self.folders.iter().flatten()),
            Digest::of(ad_hoc_json),
        ])
    }
}

/// Returns the file that a path leads to through symlinks, if that is another of the repository's.
fn link_target(root: &Path, path: &str) -> Option<String> {
    let resolved = root.join(path).canonicalize().ok()?;
    let target = resolved.strip_prefix(root).ok()?.to_str()?;
    if target == path {
        return None;
    }
    Some(target.into())
}

/// The error completes "can't read FILE: …".
fn read_text(path: &Path) -> Result<String, String> {
    let explain = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => "there is no such file".to_string(),
        _ => error.to_string(),
    };
    // The kind of file is checked first, because opening a FIFO would wait for ever.
    let metadata = fs::metadata(path).map_err(explain)?;
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    if metadata.len() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(format!("it is larger than the limit of {limit} MiB"));
    }
    let mut bytes = Vec::new();
    let mut file = File::open(path).map_err(explain)?.take(MAX_FILE_BYTES);
    file.read_to_end(&mut bytes).map_err(explain)?;
    text::decode(&bytes).strict()
}

/// Decodes a file as a pipeline is decoded.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    text::decode(bytes).strict()
}
