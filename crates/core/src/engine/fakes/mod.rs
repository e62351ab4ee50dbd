//! Stands in for git, the database and the sandboxes, so that the engine can be tested alone. The
//! simulation and the example tests both use it.

mod checks;
mod proof;
mod queue;
mod repository;
mod trees;

pub(super) use checks::{first_failing_check, opinion, tools_version, wanted_sum};
pub(super) use proof::{TESTS_CHECK, is_proven, runs_tests};
pub(super) use queue::FinishedRound;
pub(super) use repository::{FakeLookups, FakeRepository, definition};
pub(super) use trees::{FakeFiles, FakeTrees};
