//! Finds out what each test did, and what the tests prove of a change.
//!
//! Nothing here starts a process or knows of git. The caller runs the commands, and reads the files.
//!
//! | Module | Job |
//! |---|---|
//! | [`hooks`] | Wraps a check's command, so that its test runners report each test |
//! | [`results`] | Reads what the runners have reported |
//! | `source` | Finds tests in source files, plants failing ones, and makes wrong versions of code |
//! | [`rules`] | Compares some work with its input, by the six rules of the proof |

pub mod hooks;
pub mod results;
pub mod rules;
mod source;
