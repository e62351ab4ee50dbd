//! Files travel to and from containers as tar archives.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use futures_util::Stream;
use tar::EntryType;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{Content, DIFF, Fetched, HOME, USER, VIEW, Wanted};
use gatework_core::record::Oid;
use gatework_git::ObjectStore;

pub const BUFFER: usize = 256 << 10;

pub type Archive = tar::Builder<std::io::BufWriter<SyncIoBridge<tokio::io::DuplexStream>>>;

/// Why an archive could not be written. That is no fault of the engine that it was sent to.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unwritten(String);

impl Unwritten {
    pub fn behind(error: &anyhow::Error) -> Option<&Self> {
        error.chain().find_map(|cause| {
            cause
                .downcast_ref::<std::io::Error>()?
                .get_ref()?
                .downcast_ref()
        })
    }
}

/// Streams an archive as another thread writes it. If that fails, so does the stream.
pub fn archive(
    write: impl FnOnce(&mut Archive) -> Result<()> + Send + 'static,
) -> impl Stream<Item = std::io::Result<Bytes>> + Send {
    let (reader, writer) = tokio::io::duplex(BUFFER);
    let writer = std::io::BufWriter::with_capacity(BUFFER, SyncIoBridge::new(writer));
    let written = tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(writer);
        if let Err(error) = write(&mut archive) {
            // An archive that was closed properly would pass for a whole view.
            std::io::Write::write_all(archive.get_mut(), &[0xff; 1024])?;
            return Err(error);
        }
        Ok(std::io::Write::flush(&mut archive.into_inner()?)?)
    });
    async_stream::try_stream! {
        for await chunk in ReaderStream::with_capacity(reader, BUFFER) {
            yield chunk?;
        }
        written.await?.map_err(|error| std::io::Error::other(Unwritten(format!("{error:#}"))))?;
    }
}

pub fn header(kind: EntryType, mode: u32, owner: u32) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner.into());
    header.set_gid(owner.into());
    header.set_size(0);
    header.set_mtime(
        std::time::UNIX_EPOCH
            .elapsed()
            .map_or(0, |now| now.as_secs()),
    );
    header
}

/// A sandbox's own folders with a view in them, to unpack at `/`.
pub fn of_view(
    store: ObjectStore,
    view: Oid,
    diff: Option<Oid>,
) -> impl Stream<Item = std::io::Result<Bytes>> + Send {
    archive(move |archive| {
        for folder in ["gatework", &HOME[1..], &VIEW[1..]] {
            archive.append_data(
                &mut header(EntryType::Directory, 0o755, USER),
                folder,
                &[][..],
            )?;
        }
        let objects = store.objects();
        if let Some(bytes) = diff.map(|blob| objects.read(blob)).transpose()? {
            let mut header = header(EntryType::Regular, 0o644, 0);
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, &DIFF[1..], &bytes[..])?;
        }
        let template = header(EntryType::Regular, 0, USER);
        objects.write_archive(view, archive, Path::new(&VIEW[1..]), &template)
    })
}

/// For `Sandbox::fetch`. `place` gives the path in the view for each name in the archive.
pub fn fetched(
    archive: impl Read,
    place: impl Fn(&[u8]) -> Vec<u8>,
    wanted: &Wanted,
    mut budget: u64,
) -> Result<Vec<Fetched>> {
    let mut found = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let (path, kind) = (place(&entry.path_bytes()), entry.header().entry_type());
        if !kind.is_dir() && wanted(&path) {
            let content = Content::read(kind.is_file(), entry.size(), &mut budget, || {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes).map(|_| bytes)
            })?;
            found.push(Fetched { path, content });
        }
    }
    Ok(found)
}
