//! The part of gatework that decides: pipelines, plans, stored records and the engine.
//!
//! This crate knows nothing of git's program, sandboxes, databases or async code.

pub mod board;
pub mod clock;
pub mod engine;
pub mod environment;
pub mod forge_text;
pub mod hosts;
pub mod pipeline;
pub mod plan;
pub mod record;
pub mod secrets;
pub mod sync;
pub mod text;
