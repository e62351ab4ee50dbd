//! The daemon's log file, which makes way for a new one when it is full.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

/// The daemon keeps its log and two older ones, each of about this size.
const LOG_BYTES: u64 = 2 << 20;

pub struct DaemonLog {
    path: PathBuf,
    /// This is None until the first line, and while the file can't be opened.
    file: Option<File>,
}

impl DaemonLog {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    fn open(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(&self.path)
    }

    /// Renames the log and the one before it, which replaces the oldest.
    fn rotate(&self) {
        let older = self.path.with_added_extension("1");
        // Either file may be missing, and a log has nowhere to report its own trouble.
        let _ = fs::rename(&older, self.path.with_added_extension("2"));
        let _ = fs::rename(&self.path, &older);
    }
}

impl Write for DaemonLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => self.open()?,
        };
        if file.metadata()?.len() > LOG_BYTES {
            self.rotate();
            file = self.open()?;
        }
        self.file.insert(file).write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
