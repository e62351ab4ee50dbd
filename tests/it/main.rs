//! Tests of the binary from outside, on real repositories and in real sandboxes. Only agents, or
//! their models, are scripted. Read `harness` first.
//!
//! `scripts/test quick TOPIC::` runs one topic's tests, except those in a module named `slow`. A test
//! belongs in such a module if it takes more than a few seconds, or if it needs the network or any
//! program beyond git, bubblewrap, and a shell with its standard tools. A whole file of such tests
//! goes in the folder `slow`. A few of them go in a `mod slow` at the end of their topic's file.

mod ad_hoc_goals;
mod advice;
mod api;
mod approval;
mod assembly;
mod board;
mod ci;
mod claims;
mod command_reference;
mod commands;
mod commit_messages;
mod commits_by_hand;
mod completions;
mod cost;
mod crash;
mod decisions;
mod delegation;
mod environment;
mod failed_landings;
mod fan_out;
mod faults;
mod flaky_checks;
mod forecast;
mod gates;
mod gc;
mod git_setups;
mod harness;
mod hooks;
mod ignored_files;
mod in_toto;
mod inheritance;
mod init;
mod interface;
mod kubernetes;
mod landing;
mod landing_queue;
mod limits;
mod local_gate;
mod manual_merges;
mod memory;
mod merged_branches;
mod misbehaving_agents;
mod monorepos;
mod moved_repository;
mod named_tools;
mod notify;
#[cfg(feature = "test-cluster")]
mod on_kubernetes;
mod outputs;
mod reports;
mod reviews;
mod second_runs;
mod secrets;
mod setup;
mod short_names;
mod slow;
mod staleness;
mod stored_format;
mod submodules;
mod test_first;
mod toolchain;
mod ui;
mod unstored_work;
mod verify;
mod watching;
mod workspace_setup;
