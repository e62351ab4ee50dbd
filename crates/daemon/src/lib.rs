//! The daemon: the services that carry out the engine's decisions, and the API in front of them.

pub mod api;
pub mod daemon;
pub mod report;
pub mod store;
