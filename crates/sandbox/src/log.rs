//! What programs print: kept up to a cap, head and tail, in bounded memory.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use gatework_core::secrets::Secrets;

/// A node's log. Failing to write it, as on a full disk, never fails the work.
#[derive(Default)]
pub struct Log {
    file: Option<File>,
    secrets: Secrets,
}

/// The output of one program. Its head goes to the log as it comes, and its tail at the end.
pub struct Output<'a> {
    log: &'a Log,
    /// What may be the start of a secret.
    pending: Vec<u8>,
    head: Vec<u8>,
    head_room: usize,
    tail: Vec<u8>,
    tail_cap: usize,
    left_out: u64,
}

impl Log {
    pub fn open(path: &Path) -> Self {
        let _ = path.parent().map(crate::disk::create_in_state);
        Self {
            file: File::options().create(true).append(true).open(path).ok(),
            secrets: Secrets::default(),
        }
    }

    /// Masks these in its titles and in all output.
    pub fn masking(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }

    /// A line of gatework's own.
    pub fn title(&self, text: &str) {
        self.write(format!("── {}\n", self.secrets.mask(text).replace('\n', " ")).as_bytes());
    }

    /// Output that couldn't be logged as it came.
    pub fn copy(&self, text: &str) {
        self.write(text.as_bytes());
        self.write(if text.is_empty() || text.ends_with('\n') {
            b""
        } else {
            b"\n"
        });
    }

    fn write(&self, bytes: &[u8]) {
        let _ = self.file.as_ref().map(|mut file| file.write_all(bytes));
    }

    pub fn output(&self, head_cap: usize, tail_cap: usize) -> Output<'_> {
        Output {
            log: self,
            pending: Vec::new(),
            head: Vec::new(),
            head_room: head_cap,
            tail: Vec::new(),
            tail_cap,
            left_out: 0,
        }
    }
}

impl Output<'_> {
    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend(bytes);
        self.keep(false);
    }

    fn keep(&mut self, is_end: bool) {
        let bytes = self.log.secrets.mask_stream(&mut self.pending, is_end);
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_room));
        if !head.is_empty() {
            self.head_room -= head.len();
            self.head.extend(head);
            self.log.write(head);
        }
        self.tail.extend(rest);
        // Trimming only now and then keeps the cost of each byte constant.
        if self.tail.len() > 4 * self.tail_cap {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let extra = self.tail.len().saturating_sub(self.tail_cap);
        self.tail.drain(..extra);
        self.left_out += extra as u64;
    }

    pub fn finish(mut self) -> String {
        self.keep(true);
        self.trim();
        let from = self.head.len();
        if self.left_out > 0 {
            self.head
                .extend(format!("\n[… {} bytes left out …]\n", self.left_out).bytes());
        }
        self.head.append(&mut self.tail);
        self.log.write(&self.head[from..]);
        if self.head.last().is_some_and(|last| *last != b'\n') {
            self.log.write(b"\n");
        }
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_output_keeps_its_head_and_tail_in_bounded_memory() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::open(&folder.path().join("a/log"));
        let mut output = log.output(4, 3);
        for chunk in ["ab", "cdef"].into_iter().chain(["-"; 1000]).chain(["xyz"]) {
            output.push(chunk.as_bytes());
            assert!(output.tail.len() <= 12);
        }
        let kept = "abcd\n[… 1002 bytes left out …]\nxyz";
        assert_eq!(output.finish(), kept);
        assert_eq!(
            std::fs::read_to_string(folder.path().join("a/log")).unwrap(),
            format!("{kept}\n")
        );
    }

    #[test]
    fn output_within_the_cap_is_whole() {
        let log = Log::default();
        let mut output = log.output(3, 3);
        output.push("aaéz".as_bytes());
        assert_eq!(output.finish(), "aaéz");
    }
}
