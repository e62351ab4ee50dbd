//! Keeps what programs print. Only the head and the tail of long output are kept, in bounded memory.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use gatework_core::secrets::Secrets;

use crate::disk::create_in_state;

/// A node's log. Failing to write it, as on a full disk, never fails the work. The default log
/// writes nowhere.
#[derive(Default)]
pub struct Log {
    file: Option<File>,
    secrets: Secrets,
}

impl Log {
    pub fn open(path: &Path) -> Self {
        if let Some(folder) = path.parent() {
            let _ = create_in_state(folder);
        }
        Self {
            file: File::options().create(true).append(true).open(path).ok(),
            secrets: Secrets::default(),
        }
    }

    /// Returns a log that masks these secrets in its titles and in all output.
    pub fn masking(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }

    /// Returns a log that writes to the same file, and masks these secrets as well.
    pub fn also_masking(&self, secrets: &Secrets) -> Self {
        Self {
            file: self.file.as_ref().and_then(|file| file.try_clone().ok()),
            secrets: self.secrets.with(secrets),
        }
    }

    /// Returns a log that writes nowhere, and whose output is masked as this one's is.
    pub fn silenced(&self) -> Self {
        Self::default().masking(self.secrets.clone())
    }

    /// Writes a line of gatework's own, marked so that it stands out from the output of programs.
    pub fn title(&self, text: &str) {
        let line = self.secrets.mask(text).replace('\n', " ");
        self.write(format!("── {line}\n").as_bytes());
    }

    /// Writes output that couldn't be logged as it came.
    pub fn copy(&self, text: &str) {
        self.write(text.as_bytes());
        self.end_line(text.as_bytes());
    }

    /// Starts the output of one program, of which at most these numbers of bytes are kept.
    pub fn output(&self, head_cap: usize, tail_cap: usize) -> Output<'_> {
        Output {
            log: self,
            unmasked: Vec::new(),
            head: Vec::new(),
            head_cap,
            tail: Vec::new(),
            tail_cap,
            bytes_left_out: 0,
            watcher: None,
        }
    }

    /// Adds a line break if the bytes that were just written need one.
    fn end_line(&self, written: &[u8]) {
        if !written.is_empty() && !written.ends_with(b"\n") {
            self.write(b"\n");
        }
    }

    fn write(&self, bytes: &[u8]) {
        if let Some(mut file) = self.file.as_ref() {
            let _ = file.write_all(bytes);
        }
    }
}

/// The output of one program. Its head goes to the log as it comes, and its tail at the end.
pub struct Output<'a> {
    log: &'a Log,
    /// These bytes are held back because they may be the start of a secret.
    unmasked: Vec<u8>,
    head: Vec<u8>,
    head_cap: usize,
    tail: Vec<u8>,
    tail_cap: usize,
    bytes_left_out: u64,
    watcher: Option<Box<OutputWatcher<'a>>>,
}

type OutputWatcher<'a> = dyn FnMut(&[u8]) + Send + Sync + 'a;

impl<'a> Output<'a> {
    /// The watcher gets each piece of the output as it comes, with secrets masked.
    pub fn watched_by(self, watcher: impl FnMut(&[u8]) + Send + Sync + 'a) -> Self {
        Self {
            watcher: Some(Box::new(watcher)),
            ..self
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.unmasked.extend(bytes);
        let masked = self.log.secrets.mask_stream(&mut self.unmasked, false);
        self.append(&masked);
    }

    /// Writes the tail to the log, and returns all that was kept.
    pub fn finish(mut self) -> String {
        let masked = self.log.secrets.mask_stream(&mut self.unmasked, true);
        self.append(&masked);
        self.trim_tail();

        let mut kept = self.head;
        let already_logged = kept.len();
        if self.bytes_left_out > 0 {
            kept.extend(format!("\n[… {} bytes left out …]\n", self.bytes_left_out).bytes());
        }
        kept.extend(self.tail);
        self.log.write(&kept[already_logged..]);
        self.log.end_line(&kept);
        String::from_utf8_lossy(&kept).into_owned()
    }

    fn append(&mut self, masked: &[u8]) {
        if let Some(watcher) = &mut self.watcher {
            watcher(masked);
        }
        let room_in_head = self.head_cap - self.head.len();
        let (for_head, for_tail) = masked.split_at(masked.len().min(room_in_head));
        if !for_head.is_empty() {
            self.head.extend(for_head);
            self.log.write(for_head);
        }
        self.tail.extend(for_tail);
        // Trimming only now and then keeps the cost of each byte constant.
        if self.tail.len() > 4 * self.tail_cap {
            self.trim_tail();
        }
    }

    fn trim_tail(&mut self) {
        let excess = self.tail.len().saturating_sub(self.tail_cap);
        self.tail.drain(..excess);
        self.bytes_left_out += excess as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEPT: &str = "abcd\n[… 1002 bytes left out …]\nxyz";

    fn long_output() -> impl Iterator<Item = &'static [u8]> {
        let chunks = ["ab", "cdef"].into_iter().chain(["-"; 1000]).chain(["xyz"]);
        chunks.map(str::as_bytes)
    }

    fn print_long_output(log: &Log) -> String {
        let mut output = log.output(4, 3);
        for chunk in long_output() {
            output.push(chunk);
        }
        output.finish()
    }

    #[test]
    fn long_output_loses_its_middle() {
        assert_eq!(print_long_output(&Log::default()), KEPT);
    }

    #[test]
    fn the_log_gets_what_was_kept() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a/log");
        print_long_output(&Log::open(&file));
        assert_eq!(std::fs::read_to_string(file).unwrap(), format!("{KEPT}\n"));
    }

    #[test]
    fn long_output_takes_bounded_memory() {
        let log = Log::default();
        let mut output = log.output(4, 3);
        for chunk in long_output() {
            output.push(chunk);
            assert!(output.tail.len() <= 12);
        }
    }

    #[test]
    fn output_within_the_cap_is_whole() {
        let log = Log::default();
        let mut output = log.output(3, 3);
        output.push("aaéz".as_bytes());
        assert_eq!(output.finish(), "aaéz");
    }
}
