//! Problems and their solutions, shared by all of a user's repositories and by many processes at once.

mod actions;
mod encoder;
mod entry;
mod exchange;
mod hub;
mod notes;
mod search;
mod store;
mod text;
mod vectors;

use std::path::PathBuf;
use std::sync::Arc;

pub use actions::{MemoryError, MemoryReply, MemoryRequest};
use anyhow::{Context, Result};
pub use encoder::Model;
pub use entry::{EntryStatus, MemoryAction, MemoryAuthor, MemoryEntry};
pub use exchange::{read_records, skill};
pub use hub::ModelSource;
pub use notes::{MemoryNote, NoteKind};
pub use search::Hit;
pub use text::failure;

use gatework_core::environment::{Environment, MEMORY_VARIABLE, user_folder};

pub struct Memory {
    pool: sqlx::SqlitePool,
    vectors: tokio::sync::Mutex<vectors::Vectors>,
}

/// The memory, with the model if that is at hand.
#[derive(Clone)]
pub struct MemoryWithModel {
    pub memory: Arc<Memory>,
    pub model: Option<Arc<Model>>,
}

/// The database of whoever has this environment.
pub fn location(environment: &Environment) -> Result<PathBuf> {
    let chosen = environment
        .get(MEMORY_VARIABLE)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let usual =
        || Some(user_folder(environment, "XDG_DATA_HOME", ".local/share")?.join("gatework/memory"));
    Ok(chosen
        .or_else(usual)
        .with_context(|| format!("set HOME or {MEMORY_VARIABLE}, to say where the memory is"))?
        .join("memory.db"))
}
