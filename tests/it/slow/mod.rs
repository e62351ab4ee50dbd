//! The tests that `scripts/test quick` leaves out. They take long, or they need the network or
//! other programs, such as Docker, Python, Chromium or the real agent programs.

mod acp;
mod adapters;
mod confinement;
mod damage;
mod docker;
mod durability;
mod dying_daemon;
mod embedding_model;
mod examples;
mod filters;
mod forge;
mod isolation;
mod layer_collection;
mod layers;
mod mcp;
mod page;
mod page_review;
mod proof;
mod virtual_machine;
mod workspace_reuse;
