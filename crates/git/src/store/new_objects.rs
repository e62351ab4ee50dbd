//! Collects new objects in memory, and writes them together. Thousands of them take far less time as
//! one pack than as a file each.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use gatework_core::record::Oid;
use gix::objs::{Kind, WriteTo};
use gix::odb::pack::data::entry::Header;
use gix::odb::pack::data::{Version, header};
use gix::zlib::Compression;
use gix::zlib::stream::deflate;
use indexmap::IndexMap;

use super::RawObject;
use super::transfer::receiver;
use crate::folders::write_atomically;
use crate::{Objects, Repo};

pub(super) struct NewObjects {
    hash: gix::hash::Kind,
    /// Each object comes after those that it refers to.
    objects: IndexMap<Oid, RawObject>,
}

impl NewObjects {
    pub fn new(hash: gix::hash::Kind) -> Self {
        Self {
            hash,
            objects: IndexMap::new(),
        }
    }

    pub fn add(&mut self, object: impl WriteTo) -> Result<Oid> {
        let raw = RawObject::of(object)?;
        let id = Oid(gix::objs::compute_hash(self.hash, raw.kind, &raw.bytes)?);
        self.objects.insert(id, raw);
        Ok(id)
    }

    /// Writes the objects into the store, and into the user's repository.
    pub fn write_to_both(&self, store: &Objects, repo: &Repo) -> Result<()> {
        let count = self.objects.len();
        if count == 0 {
            return Ok(());
        }
        let answer = receiver(repo.git(), count)
            .run_with_input(&self.pack()?)
            .context("can't copy the goal's commits")?;
        // Git names the pack if it has kept one. A copy of that saves indexing it a second time.
        if let Some(name) = answer.trim_ascii().strip_prefix(b"pack\t") {
            let name = format!("objects/pack/pack-{}", str::from_utf8(name)?);
            return copy_pack(&repo.common.join(&name), &store.folder().join(&name));
        }
        for object in self.objects.values() {
            store.write(object.kind, &object.bytes)?;
        }
        Ok(())
    }

    /// The objects are small and largely hashes, so compressing them would gain little.
    fn pack(&self) -> Result<Vec<u8>> {
        let mut pack = header::encode(Version::V2, self.objects.len().try_into()?).to_vec();
        for RawObject { kind, bytes } in self.objects.values() {
            let header = match kind {
                Kind::Commit => Header::Commit,
                Kind::Tree => Header::Tree,
                Kind::Blob => Header::Blob,
                Kind::Tag => Header::Tag,
            };
            header.write_to(bytes.len() as u64, &mut pack)?;
            let mut stream = deflate::Write::new(&mut pack, Compression::NONE);
            stream.write_all(bytes)?;
            stream.flush()?;
        }
        let mut hasher = gix::hash::hasher(self.hash);
        hasher.update(&pack);
        let checksum = hasher.try_finalize().map_err(|error| anyhow!("{error}"))?;
        pack.extend(checksum.as_bytes());
        Ok(pack)
    }
}

/// Both paths lack their extension. A pack counts once it has its index, so that comes last.
fn copy_pack(from: &Path, to: &Path) -> Result<()> {
    for extension in ["pack", "idx"] {
        let content = fs::read(from.with_extension(extension))?;
        write_atomically(&to.with_extension(extension), &content)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::transfer::MIN_OBJECTS_FOR_PACK;
    use super::*;
    use crate::ObjectStore;
    use crate::test_support::sh;

    #[test]
    fn few_objects_and_many_reach_both_the_store_and_the_repository() {
        for count in [3, MIN_OBJECTS_FOR_PACK] {
            let folder = tempfile::tempdir().unwrap();
            sh(folder.path(), "git init -q");
            let repo = Repo::discover(folder.path()).unwrap();
            let store = ObjectStore::open(&folder.path().join("store"), repo.hash).unwrap();
            let mut made = NewObjects::new(repo.hash);
            let blob = |number: usize| gix::objs::Blob {
                data: number.to_string().into(),
            };
            let ids: Vec<Oid> = (0..count).map(|at| made.add(blob(at)).unwrap()).collect();
            made.write_to_both(&store.objects(), &repo).unwrap();

            assert_eq!(store.objects().read(ids[2]).unwrap(), b"2");
            assert_eq!(sh(folder.path(), &format!("git show {}", ids[2])), "2");
        }
    }
}
