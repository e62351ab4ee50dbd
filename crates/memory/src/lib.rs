//! Stores problems with their solutions, and finds them again. All of a user's repositories use one
//! database, and many processes may use it at once.

mod actions;
mod database;
mod entry;
mod failure;
mod import_export;
mod model;
mod notes;
mod request;
mod scope;
mod search;
mod skill;
mod term_weights;
mod text;
mod transaction;
mod vectors;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use gatework_core::environment::{Environment, MEMORY_VARIABLE, user_folder};

pub use entry::{EntryStatus, MemoryAction, MemoryAuthor, MemoryEntry};
pub use failure::failure;
pub use import_export::read_records;
pub use model::{Model, ModelSource};
pub use notes::{MemoryNote, NoteKind};
pub use request::{MemoryError, MemoryReply, MemoryRequest};
pub use scope::RepositoryScope;
pub use search::Hit;
pub use skill::skill;
pub use wire::{ShownEntry, ShownEvent};

/// The open database.
pub struct Memory {
    pool: sqlx::SqlitePool,
    vectors: tokio::sync::Mutex<vectors::VectorCache>,
}

/// The memory, with the embedding model if that is available. Without it, a search goes by words alone.
#[derive(Clone)]
pub struct MemoryWithModel {
    pub memory: Arc<Memory>,
    pub model: Option<Arc<Model>>,
    /// This is None for a person.
    pub scope: Option<RepositoryScope>,
    /// Whether the user lets an agent find the entries of every repository.
    pub finds_all: bool,
}

impl MemoryWithModel {
    pub fn for_person(memory: Arc<Memory>, model: Option<Arc<Model>>) -> Self {
        Self {
            memory,
            model,
            scope: None,
            finds_all: false,
        }
    }

    /// Returns the repository that searches are limited to, if they are.
    fn limiting_scope(&self) -> Option<&RepositoryScope> {
        self.scope.as_ref().filter(|_| !self.finds_all)
    }
}

/// Returns the database file of whoever has this environment.
pub fn location(environment: &Environment) -> Result<PathBuf> {
    let folder = match environment.get(MEMORY_VARIABLE) {
        Some(folder) if !folder.is_empty() => PathBuf::from(folder),
        _ => user_folder(environment, "XDG_DATA_HOME", ".local/share")
            .with_context(|| format!("set HOME or {MEMORY_VARIABLE}, to say where the memory is"))?
            .join("gatework/memory"),
    };
    Ok(folder.join("memory.db"))
}
