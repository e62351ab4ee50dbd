//! Moves files in and out of a pod as tar archives, through its helper container.

use std::io::{self, BufReader, Read};
use std::time::Duration;

use anyhow::{Result, anyhow};
use gatework_core::text::last_words;
use tokio::io::AsyncRead;
use tokio::sync::Notify;
use tokio_util::io::{InspectReader, InspectWriter, SyncIoBridge};

use super::manifest::HELPER;
use super::pod::{ExecInput, ExecOutput, Pod};
use crate::archive::BUFFER_BYTES;
use crate::retry::transient;

/// A transfer fails if no byte moves for this long, since a connection may go silent without
/// breaking.
const STALL_TIMEOUT: Duration = Duration::from_secs(180);
/// A whole tar archive ends with at least this many zeros.
const END_OF_ARCHIVE_ZEROS: usize = 1024;

/// This script packs those of the paths that exist in the folder `$1`. BusyBox can't read a file
/// that its owner may not read, or unpack into a read-only folder, so the script first gives the
/// owner those permissions.
const PACK_SCRIPT: &str = r#"cd "$1" 2> /dev/null || exec head -c 1024 /dev/zero; shift
for path; do shift; if [ -e "$path" ] || [ -L "$path" ]; then set -- "$@" "$path"; fi; done
[ $# != 0 ] || exec head -c 1024 /dev/zero
find "$@" \( -type d ! -perm -700 -o -type f ! -perm -400 \) -exec sh -c '[ -d "$0" ] && chmod u+rwx "$0" || chmod u+r "$0"' {} \;
exec tar -c -f - "$@""#;

/// The modification times that uploaded files get.
pub enum FileTimes {
    FromArchive,
    /// The node's own clock gives the time.
    Now,
}

impl Pod {
    /// Unpacks an archive at `/`.
    pub async fn upload(&self, archive: impl AsyncRead + Send, times: FileTimes) -> Result<()> {
        let options = match times {
            FileTimes::FromArchive => "-x",
            FileTimes::Now => "-xm",
        };
        let argv = ["sh", "-c", "exec tar $0 -f - -C /", options];
        let mut archive = Box::pin(archive);
        self.run_in_helper(&argv, Some(&mut archive), &mut tokio::io::sink())
            .await
    }

    /// Packs these paths of a folder, and calls `read` with the archive on another thread.
    pub async fn download<T: Send + 'static>(
        &self,
        folder: &str,
        paths: &[&str],
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reader, mut writer) = tokio::io::duplex(BUFFER_BYTES);
        let mut reader = TrailingZeros {
            reader: BufReader::with_capacity(BUFFER_BYTES, SyncIoBridge::new(reader)),
            count: 0,
        };
        let reading = tokio::task::spawn_blocking(move || {
            let result = read(&mut reader);
            let _ = io::copy(&mut reader, &mut io::sink());
            // A stream may lose its end with no error, and an archive that is cut between two files
            // would read as a whole one.
            if reader.count < END_OF_ARCHIVE_ZEROS {
                return Err(transient("files from the pod were cut short"));
            }
            result
        });
        let argv = [&["sh", "-c", PACK_SCRIPT, "sh", folder], paths].concat();
        let packed = self.run_in_helper(&argv, None, &mut writer).await;
        // The reader ends only once the writer is closed.
        drop(writer);
        let result = reading.await?;
        packed?;
        result
    }

    /// Runs a command that moves files. It fails unless the command keeps them moving and succeeds.
    pub async fn run_in_helper(
        &self,
        argv: &[&str],
        input: Option<ExecInput<'_>>,
        output: ExecOutput<'_>,
    ) -> Result<()> {
        let moved = Notify::new();
        let mut input = input.map(|input| InspectReader::new(input, |_| moved.notify_one()));
        let input = input.as_mut().map(|input| input as ExecInput);
        let mut output = InspectWriter::new(output, |_| moved.notify_one());
        let mut errors = Vec::new();
        let code = tokio::select! {
            code = self.exec(HELPER, argv, input, &mut output, &mut errors) => code?,
            () = until_stalled(&moved) => {
                return Err(transient("files stopped moving to or from the pod"));
            }
        };
        if code == 0 {
            return Ok(());
        }
        let message = last_words(&String::from_utf8_lossy(&errors));
        let error = anyhow!("the pod's helper can't move files ({message})");
        Err(self.loss_or(HELPER, error).await)
    }
}

async fn until_stalled(moved: &Notify) {
    while let Ok(()) = tokio::time::timeout(STALL_TIMEOUT, moved.notified()).await {}
}

/// A reader that counts the zeros at the end of all that it has read.
struct TrailingZeros<R> {
    reader: R,
    count: usize,
}

impl<R: Read> Read for TrailingZeros<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.reader.read(buffer)?;
        self.count = match buffer[..read].iter().rposition(|byte| *byte != 0) {
            Some(last_nonzero) => read - last_nonzero - 1,
            None => self.count + read,
        };
        Ok(read)
    }
}
