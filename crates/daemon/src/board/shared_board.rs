//! One goal's board in memory. It shows only what is stored, and its readers never wait for the disk.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use gatework_core::board::Board;
use gatework_core::record::{BoardAction, Contribution};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::scheduler::BoardWrite;
use crate::store::Durability;

pub struct SharedBoard {
    board: RwLock<Board>,
    /// This is held from the decision to write until the write is stored.
    writing: Arc<Mutex<()>>,
}

/// The sole right to add the board's next contribution.
pub struct BoardWriter {
    board: Arc<SharedBoard>,
    _writing: OwnedMutexGuard<()>,
}

impl SharedBoard {
    pub fn new(board: Board) -> Self {
        Self {
            board: RwLock::new(board),
            writing: Arc::default(),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Board> {
        self.board.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a write that is under way, and then reads.
    pub async fn read_settled(&self) -> RwLockReadGuard<'_, Board> {
        drop(self.writing.lock().await);
        self.read()
    }

    pub async fn lock_for_writing(self: &Arc<Self>) -> BoardWriter {
        BoardWriter {
            board: self.clone(),
            _writing: self.writing.clone().lock_owned().await,
        }
    }
}

impl BoardWriter {
    /// The board stays locked until the returned write is stored or dropped.
    pub fn write(self, contribution: Contribution) -> BoardWrite {
        BoardWrite {
            durability: durability_of(&contribution),
            contribution,
            on_stored: Box::new(move |contribution| self.show(contribution)),
        }
    }

    fn show(self, contribution: Contribution) {
        let mut board = self
            .board
            .board
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        board.apply(contribution);
    }
}

/// What an agent says on the board gets to the disk with its attempt. A `once` can't wait for that,
/// since its command has effects outside, and neither can what a person writes.
fn durability_of(contribution: &Contribution) -> Durability {
    match contribution.action {
        BoardAction::Read { .. } => Durability::Crash,
        BoardAction::Begin { .. } | BoardAction::End { .. } | BoardAction::Resolve { .. } => {
            Durability::PowerCut
        }
        _ if contribution.by.is_none() => Durability::PowerCut,
        _ => Durability::Crash,
    }
}
