//! Holds the text of a pipeline and its contracts, as read from disk and as stored with a goal.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::delegation::DelegatedPlans;
use super::diagnostic::GENERATED_FILE;
use super::reader::Reader;
use super::{AdHocGoal, DEFAULTS_FILE, Diagnostics, Pipeline, known_failures, pipeline_file};
use crate::record::{Digest, Oid};
use crate::text;

pub(super) const MAX_FILE_BYTES: u64 = 32 << 20;
/// A forge runs these from a pushed branch, with the repository's secrets, before anyone has reviewed them.
const WORKFLOW_FOLDERS: [&str; 4] = [
    ".github/workflows",
    ".github/actions",
    ".gitea/workflows",
    ".forgejo/workflows",
];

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
    /// The other files that `gatework.yaml` is made from. Later goals are judged by those, so this
    /// goal must not change them, though it doesn't use them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub used_by_defaults: BTreeSet<String>,
    /// The ids in the repository's list of known failures.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub known_failures: BTreeSet<String>,
    /// The text of `gatework.yaml`, if it mentions `agents` and is not the pipeline's own file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_agents: Option<String>,
    pub sentence: Option<AdHocGoal>,
    /// The folders of the base that a `for_each` matched, or None if none looks at the base.
    pub folders: Option<BTreeSet<String>>,
}

/// Lists every folder of the base commit. It is called only for a `for_each` with `dirs`.
pub type ListFolders<'a> = &'a dyn Fn() -> Result<Vec<String>, String>;

impl Definition {
    /// Reads the files from the disk, and fills in all that comes from them anew.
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
        self.shared_agents = self.find_shared_agents(root);
        let reader = Reader::new(&load, Some(root));
        let mut pipeline = self.read_texts(reader, list_folders, read_known_failures(root))?;
        let paths = self.texts.keys();
        self.targets = paths.filter_map(|path| link_target(root, path)).collect();
        self.used_by_defaults = self.find_used_by_defaults(root);
        self.complete(&mut pipeline);
        Ok((self, pipeline))
    }

    /// Like [`Self::read`], but for files that aren't on the disk. `find` returns None for a file that
    /// doesn't exist.
    pub fn read_with(
        mut self,
        find: &dyn Fn(&str) -> Result<Option<String>, String>,
    ) -> Result<(Self, Pipeline), Diagnostics> {
        let load = |path: &str| find(path)?.ok_or_else(|| "the base has no such file".into());
        let failures =
            find(known_failures::FILE).map(|text| known_failures::parse(&text.unwrap_or_default()));
        let mut pipeline =
            self.read_texts(Reader::without_disk(&load), &|| Ok(Vec::new()), failures)?;
        self.complete(&mut pipeline);
        Ok((self, pipeline))
    }

    /// Reads the pipeline, and keeps its texts. `failures` is what came of reading the known failures.
    fn read_texts(
        &mut self,
        mut reader: Reader,
        list_folders: ListFolders,
        failures: Result<BTreeSet<String>, String>,
    ) -> Result<Pipeline, Diagnostics> {
        let pipeline = pipeline_file::read(&mut reader, self, list_folders, None);
        match failures {
            Ok(ids) => self.known_failures = ids,
            Err(problem) => reader.report(
                None,
                format!("can't read {}: {problem}", known_failures::FILE),
            ),
        }
        let pipeline = reader.finish(pipeline)?;
        self.texts = reader.into_texts();
        self.texts.remove(GENERATED_FILE);
        Ok(pipeline)
    }

    /// Returns the tree that the goal judges in place of an agent's work. The texts of such a goal come
    /// from its base, and never from the disk.
    pub fn given_work(&self) -> Option<Oid> {
        self.sentence.as_ref()?.given_work
    }

    /// Whether the task comes from an issue. The texts of such a goal come from its base too.
    pub fn is_from_issue(&self) -> bool {
        self.sentence
            .as_ref()
            .is_some_and(|goal| goal.issue.is_some())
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
        self.complete(&mut pipeline);
        Ok(pipeline)
    }

    /// Adds to a pipeline what its own YAML doesn't say.
    fn complete(&self, pipeline: &mut Pipeline) {
        pipeline.files = self.files();
        pipeline.defaults_files = self.used_by_defaults.iter().cloned().collect();
        if !self.texts.contains_key(DEFAULTS_FILE) {
            pipeline.defaults_files.push(DEFAULTS_FILE.into());
        }
        pipeline.defaults_files.push(known_failures::FILE.into());
        if self.is_from_issue() {
            pipeline
                .defaults_files
                .extend(WORKFLOW_FOLDERS.map(String::from));
        }
        pipeline.known_failures = self.known_failures.clone().into();
    }

    fn find_shared_agents(&self, root: &Path) -> Option<String> {
        let text = read_text(&root.join(DEFAULTS_FILE)).ok()?;
        (self.file != DEFAULTS_FILE && text.contains("agents")).then_some(text)
    }

    /// A mistake in `gatework.yaml` is no concern of this goal, so the files that it names count
    /// even then, and even if they are missing.
    fn find_used_by_defaults(&self, root: &Path) -> BTreeSet<String> {
        let named = RefCell::new(BTreeSet::new());
        let load = |path: &str| {
            named.borrow_mut().insert(path.to_string());
            read_text(&root.join(path))
        };
        let mut defaults = Self {
            file: DEFAULTS_FILE.into(),
            ..Self::default()
        };
        let mut reader = Reader::new(&load, Some(root));
        pipeline_file::read(&mut reader, &mut defaults, &|| Ok(Vec::new()), None);
        let named = named.take();
        let targets = named.iter().filter_map(|path| link_target(root, path));
        let own_files = self.files();
        targets
            .chain(named.iter().cloned())
            .filter(|path| path != DEFAULTS_FILE && !own_files.contains(path))
            .collect()
    }

    /// Whether the files on disk still have these texts. That is far quicker than parsing them.
    pub fn is_on_disk(&self, root: &Path) -> bool {
        let has_same_texts = self
            .texts
            .iter()
            .all(|(path, text)| read_text(&root.join(path)).as_ref() == Ok(text));
        has_same_texts
            && read_known_failures(root).as_ref() == Ok(&self.known_failures)
            && self.shared_agents == self.find_shared_agents(root)
            && self.used_by_defaults == self.find_used_by_defaults(root)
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
        let ad_hoc_json = self
            .sentence
            .as_ref()
            .map(|goal| serde_json::json!(goal).to_string());
        let mut parts = vec![
            Digest::of([&self.file].into_iter().chain(&self.objective)),
            Digest::of_map(&self.params),
            Digest::of_map(&self.texts),
            Digest::of(&self.targets),
            Digest::of(self.folders.iter().flatten()),
            Digest::of(ad_hoc_json),
        ];
        // A stored definition without these files must keep the hash that it is stored under.
        if !self.used_by_defaults.is_empty() {
            parts.push(Digest::of(&self.used_by_defaults));
        }
        if !self.known_failures.is_empty() {
            parts.push(Digest::of([Digest::of(&self.known_failures)]));
        }
        if let Some(text) = &self.shared_agents {
            parts.push(Digest::of([DEFAULTS_FILE, text]));
        }
        Digest::of(parts)
    }
}

fn read_known_failures(root: &Path) -> Result<BTreeSet<String>, String> {
    let file = root.join(known_failures::FILE);
    if !file.exists() {
        return Ok(BTreeSet::new());
    }
    Ok(known_failures::parse(&read_text(&file)?))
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
pub(super) fn read_text(path: &Path) -> Result<String, String> {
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
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let mut file = File::open(path).map_err(explain)?.take(MAX_FILE_BYTES);
    file.read_to_end(&mut bytes).map_err(explain)?;
    text::decode(&bytes).strict()
}
