//! The binary from outside, on real repositories and in real sandboxes. Only agents, or
//! their models, are scripted.

mod acp;
mod adapters;
mod api;
mod approval;
mod assembly;
mod board;
mod browser;
mod claims;
mod commands;
mod cost;
mod crash;
mod delegation;
mod docker;
mod examples;
mod faults;
mod gates;
mod gc;
mod git_setups;
mod harness;
mod interface;
mod isolation;
mod kubernetes;
mod landing;
mod layers;
mod mcp;
mod memory;
mod model;
mod notify;
#[cfg(feature = "test-cluster")]
mod on_kubernetes;
mod projects;
mod rehearsal;
mod reports;
mod reuse;
mod reviews;
mod secrets;
mod setup;
mod staleness;
mod stored_format;
mod ui;
mod unruly;
mod watching;
