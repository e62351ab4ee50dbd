//! Speaks to the forge that a git remote points at. It knows nothing of goals, and all of it blocks.
//!
//! `Forge` is all that the rest of gatework needs. GitHub and Gitea have nearly the same routes, so
//! `rest` implements it once for both, and each of them adds a `Dialect`.

mod address;
mod connection;
mod error;
mod gitea;
mod github;
mod http;
mod labelling;
mod model;
mod rest;
mod token;
mod visible_text;

pub use address::ForgeAddress;
pub use connection::Connection;
pub use error::{ForgeError, ForgeErrorKind, Result};
pub use labelling::{IssueText, labelling, text_when_labelled};
pub use model::*;
pub use visible_text::visible_text;

/// One repository on a forge. Issues and pull requests share their numbers and their comments.
pub trait Forge {
    fn default_branch(&self) -> Result<String>;
    /// Returns None if the token belongs to an app, or may not ask.
    fn own_login(&self) -> Result<Option<String>>;
    fn write_access(&self, user: &User) -> Result<WriteAccess>;
    /// Tries each right that gatework needs, without changing anything.
    fn check_rights(&self) -> Result<()>;

    fn issue(&self, number: u64) -> Result<Issue>;
    /// Lists the open issues that have this label, the oldest first.
    fn labelled_issues(&self, label: &str) -> Result<Vec<Issue>>;
    /// The oldest comes first.
    fn issue_events(&self, number: u64) -> Result<Vec<IssueEvent>>;
    /// Returns the body as it was before this time, or as it was first written.
    fn body_before(&self, issue: &Issue, time: Seconds) -> Result<EarlierBody>;

    /// The oldest comes first.
    fn comments(&self, number: u64) -> Result<Vec<Comment>>;
    fn add_comment(&self, number: u64, body: &str) -> Result<()>;
    fn edit_comment(&self, comment: &Comment, body: &str) -> Result<()>;

    fn pull(&self, number: u64) -> Result<Pull>;
    /// Finds a pull request from one of the repository's own branches. An open one comes first.
    fn find_pull(&self, branch: &str, base: &str) -> Result<Option<Pull>>;
    fn open_pull(&self, pull: &NewPull) -> Result<Pull>;
    fn edit_pull(&self, pull: &Pull, body: &str) -> Result<()>;
    fn set_draft(&self, pull: &Pull, is_draft: bool) -> Result<()>;
    /// Names the ref from which git can fetch a pull request's commits.
    fn pull_ref(&self, number: u64) -> String;
    /// Lists the reviews that approve or ask for changes and aren't dismissed, the oldest first.
    fn reviews(&self, number: u64) -> Result<Vec<Review>>;
    /// Lists only the comments of the review's own author.
    fn line_comments(&self, number: u64, review: &Review) -> Result<Vec<LineComment>>;

    /// Lists the latest status of each context.
    fn statuses(&self, commit: &str) -> Result<Vec<Status>>;
    fn set_status(&self, commit: &str, status: &Status) -> Result<()>;
    /// Lists what has failed on a commit, apart from the status of this context.
    fn ci_failures(&self, commit: &str, own_context: &str) -> Result<Vec<CiFailure>>;
}
