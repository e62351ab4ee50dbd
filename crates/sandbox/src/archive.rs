//! Writes and reads the tar archives in which files travel to and from containers.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use bytes::Bytes;
use futures_util::Stream;
use gatework_core::record::Oid;
use gatework_git::ObjectStore;
use tar::EntryType;
use tokio::io::DuplexStream;
use tokio_util::io::{ReaderStream, SyncIoBridge};
use walkdir::WalkDir;

use crate::layout::{DIFF, HOME, USER, VIEW};
use crate::{Content, Fetched, Wanted};

pub const BUFFER_BYTES: usize = 256 << 10;

pub type ArchiveBuilder = tar::Builder<BufWriter<SyncIoBridge<DuplexStream>>>;

/// Streams an archive while another thread writes it. If the writing fails, so does the stream.
pub fn stream(
    write: impl FnOnce(&mut ArchiveBuilder) -> Result<()> + Send + 'static,
) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
    let writer = BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(writer));
    let writing = tokio::task::spawn_blocking(move || {
        let mut archive = tar::Builder::new(writer);
        if let Err(error) = write(&mut archive) {
            // These bytes spoil the archive, which would pass for whole once it is closed.
            archive.get_mut().write_all(&[0xff; 1024])?;
            return Err(error);
        }
        archive.into_inner()?.flush()?;
        Ok(())
    });
    async_stream::try_stream! {
        for await chunk in ReaderStream::with_capacity(reader, BUFFER_BYTES) {
            yield chunk?;
        }
        let written = writing.await?;
        written.map_err(|error| io::Error::other(ArchiveError(format!("{error:#}"))))?;
    }
}

/// Streams a sandbox's own folders with a view in them, to be unpacked at `/`.
pub fn stream_view(
    store: ObjectStore,
    view: Oid,
    diff: Option<Oid>,
) -> impl Stream<Item = io::Result<Bytes>> + Send {
    stream(move |archive| append_view(archive, &store, view, diff))
}

pub fn append_view(
    archive: &mut ArchiveBuilder,
    store: &ObjectStore,
    view: Oid,
    diff: Option<Oid>,
) -> Result<()> {
    for folder in ["/gatework", HOME, VIEW] {
        let mut header = header(EntryType::Directory, 0o755, USER);
        archive.append_data(&mut header, entry_name(folder), io::empty())?;
    }
    let objects = store.objects();
    if let Some(diff) = diff {
        append_read_only_file(archive, entry_name(DIFF), &objects.read(diff)?)?;
    }
    let template = header(EntryType::Regular, 0, USER);
    objects.write_archive(view, archive, Path::new(entry_name(VIEW)), &template)
}

/// Streams a folder of this machine as the view's `.git`, to be unpacked at `/`.
pub fn stream_git_folder(source: PathBuf) -> impl Stream<Item = io::Result<Bytes>> + Send {
    stream(move |archive| append_git_folder(archive, &source))
}

pub fn append_git_folder(archive: &mut ArchiveBuilder, source: &Path) -> Result<()> {
    let git_dir = Path::new(entry_name(VIEW)).join(".git");
    for entry in WalkDir::new(source) {
        let entry = entry?;
        let name = git_dir.join(entry.path().strip_prefix(source)?);
        if entry.file_type().is_dir() {
            let mut header = header(EntryType::Directory, 0o755, USER);
            archive.append_data(&mut header, name, io::empty())?;
        } else {
            let mut header = header(EntryType::Regular, 0o644, USER);
            header.set_size(entry.metadata()?.len());
            archive.append_data(&mut header, name, File::open(entry.path())?)?;
        }
    }
    Ok(())
}

/// The name that an absolute path has in an archive that is unpacked at `/`.
pub fn entry_name(path: &str) -> &str {
    path.trim_start_matches('/')
}

/// Appends a file that belongs to root, so that no check can change it.
pub fn append_read_only_file(
    archive: &mut ArchiveBuilder,
    name: &str,
    content: &[u8],
) -> io::Result<()> {
    let mut header = header(EntryType::Regular, 0o644, 0);
    header.set_size(content.len() as u64);
    archive.append_data(&mut header, name, content)
}

/// The header of an empty entry, with the present time.
pub fn header(kind: EntryType, mode: u32, owner: u32) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner.into());
    header.set_gid(owner.into());
    header.set_size(0);
    header.set_mtime(UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs()));
    header
}

/// Reads an archive for `Sandbox::fetch`. `path_in_view` translates the name of each entry.
pub fn read_files(
    archive: impl Read,
    path_in_view: impl Fn(&[u8]) -> Vec<u8>,
    wanted: &Wanted,
    mut budget: u64,
) -> Result<Vec<Fetched>> {
    let mut files = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = path_in_view(&entry.path_bytes());
        let kind = entry.header().entry_type();
        if kind.is_dir() || !wanted(&path) {
            continue;
        }
        let content = if kind.is_file() {
            Content::read_within(&mut budget, entry.size(), || {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                Ok(bytes)
            })?
        } else {
            Content::NotAFile
        };
        files.push(Fetched { path, content });
    }
    Ok(files)
}

/// Why an archive could not be written. That is no fault of the engine that it was sent to.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ArchiveError(String);

impl ArchiveError {
    /// Looks for this error among the causes of a failed upload.
    pub fn find_in(error: &anyhow::Error) -> Option<&Self> {
        error.chain().find_map(|cause| {
            let io_error = cause.downcast_ref::<io::Error>()?;
            io_error.get_ref()?.downcast_ref()
        })
    }
}
