//! Moves files in and out of a pod, through its helper.

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::io::AsyncRead;
use tokio::sync::Notify;
use tokio_util::io::{InspectReader, InspectWriter, SyncIoBridge};

use super::manifest::HELPER;
use super::pod::{Input, Pod, Sink};
use crate::TransientError;
use crate::archive::BUFFER;
use gatework_core::text::last_words;

/// A connection may go silent without breaking.
const STALL: Duration = Duration::from_secs(180);

/// Packs those of its arguments that exist in a folder. BusyBox can neither read what its owner has
/// shut, nor unpack into a read-only folder, so that is opened first.
const PACK: &str = r#"cd "$1" 2> /dev/null || exec head -c 1024 /dev/zero; shift
for path; do shift; if [ -e "$path" ] || [ -L "$path" ]; then set -- "$@" "$path"; fi; done
[ $# != 0 ] || exec head -c 1024 /dev/zero
find "$@" \( -type d ! -perm -700 -o -type f ! -perm -400 \) -exec sh -c '[ -d "$0" ] && chmod u+rwx "$0" || chmod u+r "$0"' {} \;
exec tar -c -f - "$@""#;

impl Pod {
    pub async fn help(&self, argv: &[&str], input: Input<'_>, output: Sink<'_>) -> Result<()> {
        let (mut errors, moved) = (Vec::new(), Notify::new());
        let mut input = input.map(|input| InspectReader::new(input, |_| moved.notify_one()));
        let mut output = InspectWriter::new(output, |_| moved.notify_one());
        let stalled =
            async { while tokio::time::timeout(STALL, moved.notified()).await.is_ok() {} };
        let code = tokio::select! {
            code = self.exec(HELPER, argv, input.as_mut().map(|input| input as _), &mut output, &mut errors) => code?,
            () = stalled => return Err(TransientError("files stopped moving to or from the pod".into()).into()),
        };
        if code == 0 {
            return Ok(());
        }
        let said = last_words(&String::from_utf8_lossy(&errors));
        Err(self
            .in_hindsight(
                HELPER,
                anyhow!("the pod's helper can't move files ({said})"),
            )
            .await)
    }

    /// Unpacks an archive at `/`. With `afresh`, its files get the time of the node's own clock.
    pub async fn unpack(&self, archive: impl AsyncRead + Send, afresh: bool) -> Result<()> {
        let argv = [
            "sh",
            "-c",
            "exec tar $0 -f - -C /",
            if afresh { "-xm" } else { "-x" },
        ];
        self.help(&argv, Some(&mut Box::pin(archive)), &mut tokio::io::sink())
            .await
    }

    /// Has another thread read an archive of these paths.
    pub async fn pack<T: Send + 'static>(
        &self,
        folder: &str,
        paths: &[&str],
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reader, mut writer) = tokio::io::duplex(BUFFER);
        let mut reader = Tail {
            reader: std::io::BufReader::with_capacity(BUFFER, SyncIoBridge::new(reader)),
            zeros: 0,
        };
        let reading = tokio::task::spawn_blocking(move || {
            let result = read(&mut reader);
            let _ = std::io::copy(&mut reader, &mut std::io::sink());
            (result, reader.zeros)
        });
        let packed = self
            .help(
                &[&["sh", "-c", PACK, "sh", folder], paths].concat(),
                None,
                &mut writer,
            )
            .await;
        drop(writer);
        let (result, zeros) = reading.await?;
        packed?;
        // A stream may lose its end with no error, and an archive that is cut between two files
        // would read as a whole one.
        if zeros < 1024 {
            return Err(TransientError("files from the pod were cut short".into()).into());
        }
        result
    }
}

/// Counts the zeros that what was read ends with.
struct Tail<R> {
    reader: R,
    zeros: usize,
}

impl<R: Read> Read for Tail<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.reader.read(buffer)?;
        self.zeros = match buffer[..read].iter().rposition(|byte| *byte != 0) {
            Some(last) => read - last - 1,
            None => self.zeros + read,
        };
        Ok(read)
    }
}
