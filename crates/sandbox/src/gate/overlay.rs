//! Puts a view over a layer. The view's files and deletions win. A file that is the same in both
//! is left alone, so it keeps its time stamp, and any other is newer than all that was built.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::Gate;
use super::layers::Layer;
use crate::log::Log;
use crate::{Content, End, Endpoint, Sandbox, SandboxRequest};
use gatework_core::pipeline::glob::{PathSet, Reach};
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::{Mode, ObjectStore, Objects, TreeEntry, show_path};

/// How much of the files that a layer was given is read back. The rest counts as changed.
const COMPARED_BYTES: u64 = 512 << 20;

/// What a layer holds in the view's folder.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub succeeded: bool,
    /// The Docker engine that has its image. `gc` may be asked for by someone who uses another.
    #[serde(default)]
    pub docker: Option<Endpoint>,
    /// By path, with one character for each byte. A file that is still as it was given has its blob,
    /// and whether it is executable.
    files: BTreeMap<String, Option<(Oid, bool)>>,
}

fn files_of(objects: &Objects, tree: Oid) -> Result<BTreeMap<Vec<u8>, TreeEntry>> {
    let mut files = BTreeMap::new();
    objects.walk(tree, &mut |path, entry| {
        files.extend((entry.mode != Mode::Tree).then(|| (path.to_vec(), entry)));
        Ok(())
    })?;
    Ok(files)
}

fn folders(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.find_iter("/").map(|end| &path[..end])
}

fn version(entry: &TreeEntry) -> Option<(Oid, bool)> {
    (entry.mode != Mode::Link).then_some((entry.id, entry.mode == Mode::BlobExecutable))
}

impl Listing {
    /// It goes by content, since the command may have run anybody's install script.
    pub async fn of(
        sandbox: &mut dyn Sandbox,
        store: &ObjectStore,
        given: Oid,
        succeeded: bool,
    ) -> Result<Self> {
        let (given, all) = (
            Arc::new(files_of(&store.objects(), given)?),
            Arc::new(Mutex::new(Vec::new())),
        );
        let (its_given, its_all) = (given.clone(), all.clone());
        let wanted = Arc::new(move |path: &[u8]| {
            its_all
                .lock()
                .into_iter()
                .for_each(|mut all| all.push(path.to_vec()));
            its_given.contains_key(path)
        });
        let fetched = sandbox.fetch("", wanted, COMPARED_BYTES).await?;
        let (objects, text) = (store.objects(), |path: &[u8]| {
            String::from_iter(path.iter().map(|byte| char::from(*byte)))
        });
        let mut files = BTreeMap::from_iter(
            all.lock()
                .iter()
                .flat_map(|all| all.iter().map(|path| (text(path), None))),
        );
        for file in fetched {
            if let Content::Bytes(bytes) = &file.content
                && objects.hash_blob(bytes)? == given[&file.path].id
            {
                files.insert(text(&file.path), version(&given[&file.path]));
            }
        }
        Ok(Self {
            succeeded,
            docker: None,
            files,
        })
    }

    /// The paths to remove, and a tree of the files to write.
    fn overlay(
        &self,
        objects: &Objects,
        view: Oid,
        base: Oid,
        guarded: &[PathSet],
    ) -> Result<(BTreeSet<Vec<u8>>, Oid)> {
        let own = BTreeMap::from_iter(
            self.files
                .iter()
                .map(|(path, file)| (Vec::from_iter(path.chars().map(|c| c as u8)), *file)),
        );
        let (view, base, mut editor) = (
            files_of(objects, view)?,
            files_of(objects, base)?,
            objects.edit(objects.empty_tree()),
        );
        for (path, entry) in view.iter().filter(|(path, entry)| {
            version(entry).is_none_or(|version| own.get(*path) != Some(&Some(version)))
        }) {
            editor.set(path, Some(*entry))?;
        }
        let must_go = |path: &Vec<u8>| {
            !view.contains_key(path)
                && (base.contains_key(path) || guarded.iter().any(|set| set.matches(path)))
        };
        let (going, staying): (Vec<_>, Vec<_>) = own.keys().partition(|path| must_go(path));
        let needed = BTreeSet::from_iter(staying.into_iter().flat_map(|path| folders(path)));
        // A folder that would be left empty goes too.
        let removals = going.into_iter().map(|path| {
            folders(path)
                .find(|folder| !needed.contains(folder))
                .unwrap_or(path)
                .to_vec()
        });
        Ok((removals.collect(), editor.write()?))
    }
}

impl Gate {
    /// A new sandbox whose files are the view's, over a throwaway copy of the layer.
    pub(super) async fn open(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&Layer>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>> {
        let Some(layer) = layer else {
            return self.engine.start(request, facts, None, view).await;
        };
        let (store, listing, base, guarded) = (
            request.store.clone(),
            layer.listing.clone(),
            self.base,
            self.guarded.clone(),
        );
        let (removals, files) = tokio::task::spawn_blocking(move || {
            listing.overlay(&store.objects(), view, base, &guarded)
        })
        .await??;
        let discarded = removals.iter().filter(|path| {
            self.guarded
                .iter()
                .any(|set| set.matches(path) || set.reach(path) == Reach::All)
        });
        let discarded = Vec::from_iter(discarded.take(10).map(|path| show_path(path)));
        if !discarded.is_empty() {
            self.log.title(&format!(
                "taken out of the layer, as protected or hidden: {}",
                discarded.join(", ")
            ));
        }
        let empty = request.store.objects().empty_tree();
        let mut sandbox = self
            .engine
            .start(request, facts, Some(&layer.id), empty)
            .await?;
        let overlay = async {
            let paths = removals
                .iter()
                .map(|path| path.to_str().map(String::from).map_err(|_| show_path(path)));
            let paths = paths.collect::<Result<Vec<_>, _>>().map_err(|path| {
                anyhow::anyhow!("can't remove {path} from the layer: its name is not UTF-8")
            })?;
            for batch in paths.chunks(500) {
                let (log, argv) = (
                    Log::default(),
                    [&["/bin/rm", "-rf", "--"].map(String::from), batch].concat(),
                );
                let mut output = log.output(500, 0);
                if sandbox
                    .run(&argv, Duration::from_secs(600), &mut output)
                    .await?
                    != End::Exit(0)
                {
                    bail!(
                        "can't remove what the layer left in the view's place: {}",
                        output.finish().trim()
                    );
                }
            }
            sandbox.put(files).await
        };
        match overlay.await {
            Ok(()) => Ok(sandbox),
            Err(error) => {
                sandbox.remove().await;
                Err(error)
            }
        }
    }
}
