//! The binary from outside, on real repositories and in real sandboxes. Only agents are scripted.

mod api;
mod approval;
mod assembly;
mod commands;
mod crash;
mod docker;
mod examples;
mod faults;
mod gates;
mod gc;
mod git_setups;
mod harness;
mod landing;
mod layers;
mod projects;
mod staleness;
mod unruly;
mod watching;
