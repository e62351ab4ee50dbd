//! The text of a pipeline and its contracts, as read from disk and as stored with a goal.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::delegation::Graft;
use super::reader::Reader;
use super::sentence::FLAGS;
use super::{AdHocGoal, DEFAULTS_FILE, Diagnostics, Pipeline, top};
use crate::record::Digest;

pub const MAX_FILE_BYTES: u64 = 32 << 20;

/// All that a pipeline is made from. Parsing it again gives the same pipeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub file: String,
    pub objective: Option<String>,
    pub params: BTreeMap<String, String>,
    pub texts: BTreeMap<String, String>,
    /// The files that symlinks among those lead to. They are as much the goal's own.
    pub targets: BTreeSet<String>,
    pub sentence: Option<AdHocGoal>,
    /// The folders of the base that a `for_each` matched. None where none looks at the base.
    pub folders: Option<BTreeSet<String>>,
}

/// Lists every folder of the base commit. It is called only for a `for_each` with `dirs`.
pub type Folders<'a> = &'a dyn Fn() -> Result<Vec<String>, String>;

impl Definition {
    /// Reads the files anew. Only `file`, `objective`, `params` and `sentence` count.
    pub fn read(self, root: &Path, folders: Folders) -> Result<(Self, Pipeline), Diagnostics> {
        let (is_sentence, mut definition) = (self.sentence.is_some(), self);
        let on_disk = |path: &str| match root.join(path) {
            file if is_sentence && path == DEFAULTS_FILE && !file.exists() => Ok("{}".into()),
            file => read_text(&file),
        };
        let mut reader = Reader::new(&on_disk, Some(root));
        let pipeline = top::pipeline(&mut reader, &mut definition, folders, None);
        let (mut texts, mut pipeline) = reader.finish(pipeline)?;
        texts.remove(FLAGS);
        let real = |path: &String| {
            let real = root.join(path).canonicalize().ok()?;
            Some(real.strip_prefix(root).ok()?.to_str()?.to_string()).filter(|real| real != path)
        };
        definition.targets = texts.keys().filter_map(real).collect();
        definition.texts = texts;
        pipeline.files = definition.files();
        Ok((definition, pipeline))
    }

    pub fn parse(&self) -> Result<Pipeline, Diagnostics> {
        self.parse_with(None)
    }

    pub fn parse_with(&self, graft: Option<&mut Graft>) -> Result<Pipeline, Diagnostics> {
        let missing = "it is not one of the contracts that the pipeline names";
        let stored = |path: &str| self.texts.get(path).cloned().ok_or(missing.into());
        let mut reader = Reader::new(&stored, None);
        let folders = || Ok(self.folders.iter().flatten().cloned().collect());
        let pipeline = top::pipeline(&mut reader, &mut self.clone(), &folders, graft);
        let (_, pipeline) = reader.finish(pipeline)?;
        Ok(Pipeline {
            files: self.files(),
            ..pipeline
        })
    }

    /// Whether reading it again would give the same, which is far quicker to learn.
    pub fn is_on_disk(&self, root: &Path) -> bool {
        self.texts
            .iter()
            .all(|(path, text)| read_text(&root.join(path)).as_ref() == Ok(text))
    }

    /// Whether both are of the same file, with the same flags.
    pub fn is_asked_as(&self, other: &Self) -> bool {
        (&self.file, &self.objective, &self.params, &self.sentence)
            == (
                &other.file,
                &other.objective,
                &other.params,
                &other.sentence,
            )
    }

    pub fn files(&self) -> Vec<String> {
        self.texts.keys().chain(&self.targets).cloned().collect()
    }

    pub fn digest(&self) -> Digest {
        let pairs = |map: &BTreeMap<String, String>| {
            Digest::of(map.iter().flat_map(|(key, value)| [key, value]))
        };
        Digest::of([
            Digest::of([&self.file].into_iter().chain(&self.objective)),
            pairs(&self.params),
            pairs(&self.texts),
            Digest::of(&self.targets),
            Digest::of(self.folders.iter().flatten()),
            Digest::of(
                self.sentence
                    .iter()
                    .map(|sentence| serde_json::json!(sentence).to_string()),
            ),
        ])
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    let explain = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => "there is no such file".to_string(),
        _ => error.to_string(),
    };
    // Opening a FIFO would wait for ever.
    let metadata = fs::metadata(path).map_err(explain)?;
    if !metadata.is_file() {
        return Err("it is not a regular file".into());
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(format!(
            "it is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        ));
    }
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(explain)?;
    file.take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .map_err(explain)?;
    decode(&bytes)
}

/// UTF-8 or UTF-16, told apart as the YAML specification says, with any kind of line end.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
    let (encoding, skip) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [0, 1..=255, ..] => (UTF_16BE, 0),
        [1..=255, 0, ..] => (UTF_16LE, 0),
        _ => (UTF_8, 0),
    });
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[skip..]);
    let mut text = text.trim_start_matches('\u{feff}').to_string();
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    let bad = if malformed {
        text.find('\u{fffd}')
    } else {
        text.find('\0')
    };
    match bad.map(|at| text[..at].matches('\n').count() + 1) {
        Some(line) => Err(format!(
            "line {line} is not {} text; save it as UTF-8",
            encoding.name()
        )),
        None => Ok(text),
    }
}
