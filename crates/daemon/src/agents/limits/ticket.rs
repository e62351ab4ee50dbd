//! The queue for agents' slots that all of a user's daemons share. All of it blocks.
//!
//! The queue is a folder of numbered files, one for each agent that runs or is next to. A file counts
//! only while some process has it locked, so the kernel frees a slot however its holder dies.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A place in the queue, which is kept while the agent runs. Dropping it frees the place.
pub struct Ticket {
    number: u64,
    path: PathBuf,
    file: File,
}

/// The queue at one moment. No ticket is added and nothing is promised by others while this lasts.
pub struct LockedQueue {
    folder: PathBuf,
    tickets: Vec<ListedTicket>,
    _lock: File,
}

struct ListedTicket {
    number: u64,
    /// The dollars of the day's limit that its agent may spend without telling.
    promised: f64,
}

impl LockedQueue {
    pub fn open(limits_folder: &Path) -> Result<Self> {
        let folder = limits_folder.join("agents");
        let failed = || format!("can't count the running agents in {}", folder.display());
        Self::open_in(&folder).with_context(failed)
    }

    fn open_in(folder: &Path) -> Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        let mut tickets = Vec::new();
        for entry in fs::read_dir(folder)? {
            tickets.extend(read_or_remove(&entry?.path())?);
        }
        Ok(Self {
            folder: folder.into(),
            tickets,
            _lock: lock,
        })
    }

    /// Adds a ticket behind all others.
    pub fn join(&self) -> Result<Ticket> {
        let last = self.tickets.iter().map(|ticket| ticket.number).max();
        let number = last.map_or(0, |last| last + 1);
        // Numbers are used again, but a name never is, so nobody removes another's ticket.
        let name = format!("{number}.{:016x}", fastrand::u64(..));
        let path = self.folder.join(name);
        let file =
            File::create_new(&path).with_context(|| format!("can't create {}", path.display()))?;
        file.lock()?;
        Ok(Ticket { number, path, file })
    }

    pub fn count_ahead_of(&self, ticket: &Ticket) -> usize {
        let tickets = self.tickets.iter();
        tickets.filter(|other| other.number < ticket.number).count()
    }

    /// Returns the dollars that are promised to all running agents together.
    pub fn promised(&self) -> f64 {
        self.tickets.iter().map(|ticket| ticket.promised).sum()
    }

    /// Sets dollars aside for the ticket's agent, until the ticket is gone. It is done at most once.
    pub fn promise(&self, ticket: &Ticket, usd: f64) -> Result<()> {
        Ok((&ticket.file).write_all(usd.to_string().as_bytes())?)
    }
}

impl Ticket {
    /// A process that has this file keeps the ticket alive, should this process be killed.
    pub fn share(&self) -> Result<File> {
        Ok(self.file.try_clone()?)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // A file that stays is no longer locked, so the next look at the queue removes it.
        let _ = fs::remove_file(&self.path);
    }
}

/// Returns None for a file that is no ticket, or whose holder has died.
fn read_or_remove(path: &Path) -> Result<Option<ListedTicket>> {
    let Some(number) = path
        .file_stem()
        .and_then(|stem| stem.to_str()?.parse().ok())
    else {
        return Ok(None);
    };
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    match file.try_lock_shared() {
        Ok(()) => {
            let _ = fs::remove_file(path);
            Ok(None)
        }
        Err(TryLockError::WouldBlock) => Ok(Some(ListedTicket {
            number,
            promised: std::io::read_to_string(file)?.parse().unwrap_or(0.0),
        })),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(folder: &Path) -> Ticket {
        LockedQueue::open(folder).unwrap().join().unwrap()
    }

    fn count_ahead_of(folder: &Path, ticket: &Ticket) -> usize {
        LockedQueue::open(folder).unwrap().count_ahead_of(ticket)
    }

    #[test]
    fn a_newcomer_never_takes_the_place_of_one_that_has_left() {
        let folder = tempfile::tempdir().unwrap();
        let first = join(folder.path());
        let second = join(folder.path());
        drop(first);
        let third = join(folder.path());
        assert_eq!(count_ahead_of(folder.path(), &second), 0);
        assert_eq!(count_ahead_of(folder.path(), &third), 1);
    }

    #[test]
    fn a_ticket_that_nobody_holds_counts_for_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let abandoned = join(folder.path());
        let next = join(folder.path());
        abandoned.file.unlock().unwrap();
        assert_eq!(count_ahead_of(folder.path(), &next), 0);
        assert!(!abandoned.path.exists());
    }

    #[test]
    fn a_promise_ends_with_its_ticket() {
        let folder = tempfile::tempdir().unwrap();
        let queue = || LockedQueue::open(folder.path()).unwrap();
        let ticket = join(folder.path());
        queue().promise(&ticket, 1.5).unwrap();
        assert_eq!(queue().promised(), 1.5);
        drop(ticket);
        assert_eq!(queue().promised(), 0.0);
    }
}
