//! The types that travel between the daemon and its clients.
//!
//! Their JSON is a promise to users, and their doc comments are the text of the OpenAPI document.
//! The larger replies that people read, such as a goal's summary, are in `report`.

mod explanation;
mod failure;
mod gc;
mod local_gate;
mod replies;
mod reproduction;
mod requests;

pub use explanation::{ChangeKind, ExplainedChange, ExplainedNode, Explanation};
pub use failure::{ErrorKind, Failure};
pub use gc::{Freed, GcRequest, GcResult};
pub use local_gate::{LocalGateEvent, LocalGateRequest, LocalGateResult};
pub use replies::{DaemonInfo, EndedClaim, GoalList, OutputFile, Outputs};
pub use reproduction::{Reproduction, Rerun};
pub use requests::{Approval, ClientEnvironment, LandRequest, Rejection, RetryRequest, Submission};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Every reply has this header. A client that sends it must be of the daemon's version.
pub const VERSION_HEADER: &str = "gatework-version";
