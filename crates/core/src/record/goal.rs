//! Records where a goal stands.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    ApprovingReview, BindingDecisions, Change, Digest, Fault, GoalId, IssueOrigin, LeftOutOfQueue,
    Millis, NodeName, Oid, Opinion, PullRequestLink, QueueEntry, QueueLanding, Reads, Status,
    Toolchains, Verdict, is_default,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoalRecord {
    pub id: GoalId,
    pub origin: Origin,
    /// This is the hash of the pipeline and contracts that the present run works from.
    pub definition: Digest,
    /// This is the hash of the last pipeline and contracts that were found on disk without a
    /// mistake.
    #[serde(rename = "seen")]
    pub last_valid_definition: Digest,
    /// The present run began with this base.
    pub base: Base,
    /// This is what the goal's sandboxes held when the present run began.
    #[serde(default)]
    pub toolchains: Toolchains,
    pub run: u32,
    /// The present run only verifies again, and calls no agent.
    pub refresh: bool,
    pub cancelling: bool,
    #[serde(rename = "standing")]
    pub status: Status<GoalState>,
    /// This is set if the assembly failed.
    pub fault: Option<Fault>,
    /// This says why the pipeline on disk can't be used, for as long as it can't.
    #[serde(rename = "broken")]
    pub pipeline_error: Option<String>,
    pub fixes: Vec<Fix>,
    pub verified: Option<Verified>,
    /// gatework last put the goal's branch here, or took the commits up to here as the goal's work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch_tip: Option<Oid>,
    /// An agent has handed in work since then, which the branch doesn't show yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_branch_behind: bool,
    /// The goal's work includes these commits until it lands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: Option<AdoptedBranch>,
    /// The goal was first accepted at this time, since it last landed or a person sent it back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accepted: Option<Millis>,
    /// The goal waits in the landing queue of its base.
    #[serde(default, skip_serializing_if = "is_default")]
    pub queued: Option<QueueEntry>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: Option<LeftOutOfQueue>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_request: Option<PullRequestLink>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approving_review: Option<ApprovingReview>,
    /// This goes up whenever work begins again, so that an older staleness update can be recognised
    /// and dropped.
    pub revision: u32,
    /// This counts how often the goal has landed.
    pub landings: u32,
    /// This is the id of the last charge.
    pub charges: u32,
    #[serde(rename = "rulings")]
    pub binding_decisions: BindingDecisions,
    /// A person has changed the binding decisions since the last run began.
    pub is_overruled: bool,
    pub tally: Tally,
    /// This counts how often the goal has paused or ended with a `notify` command to run.
    pub notices: u32,
    /// This is the last of those notices for which the command has run.
    pub notified: u32,
    pub started: Millis,
    pub ended: Option<Millis>,
}

/// What was submitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The path starts at the root of the work tree, or is absolute if the file lies outside.
    pub pipeline: String,
    /// The pipeline is read from this linked work tree, or from the main one if this is None.
    pub worktree: Option<PathBuf>,
    /// This is the full name of the ref that the base follows, or None for a fixed commit.
    pub base_ref: Option<String>,
    pub after: Option<GoalId>,
    pub watch: bool,
    /// This is a hash of the submitter's ordinary settings, such as PATH. A later daemon with the
    /// same settings can carry on without a client. It is None if the goal uses the daemon's
    /// environment.
    pub environment: Option<Digest>,
    /// The repository has a branch named `gatework`, so git allows none below that name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_prefix_taken: bool,
    /// This is set for a goal of `gatework verify`, which calls no agent and has no branch of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verifies: Option<GivenWork>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub issue: Option<IssueOrigin>,
    /// The goal was submitted on this local branch. That fell behind the base of its pull request,
    /// which `base_ref` has followed since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub submitted_on: Option<String>,
}

/// Work that was made outside gatework.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GivenWork {
    /// This is the branch or other revision, as people write it.
    pub name: String,
    pub tree: Oid,
    /// Files that aren't committed have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<Oid>,
}

/// A goal's branch as a person left it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdoptedBranch {
    /// The branch leaves the base here.
    pub fork: Base,
    pub tip: Base,
    /// These lead to the tip along first parents, the oldest first. The first is one of the base's.
    pub commits: Vec<Oid>,
    /// This is the name of the last commit's committer.
    pub person: String,
    pub time: Millis,
    /// A run has begun since the commits were adopted.
    pub has_run: bool,
    /// A pull request shows the commits, so they are never copied. A new base is merged in instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_published: bool,
}

impl AdoptedBranch {
    pub fn change(&self) -> Change {
        Change {
            from: self.fork.tree,
            to: self.tip.tree,
        }
    }
}

/// A goal's branch is below this name.
pub const BRANCH_PREFIX: &str = "gatework";

impl GoalRecord {
    /// A verification never lands, so it is closed as soon as it has a verdict.
    pub fn is_open(&self) -> bool {
        match self.origin.verifies {
            Some(_) => self.status.state == GoalState::Running,
            None => self.status.state.is_open() || self.queued.is_some(),
        }
    }

    pub fn branch(&self) -> String {
        self.origin.branch_of(&self.id)
    }

    /// Returns what was verified, if the goal's state says that it has a commit.
    pub fn verified_result(&self) -> Option<&Verified> {
        self.verified
            .as_ref()
            .filter(|_| self.status.state.has_commit())
    }

    /// Returns where gatework last knew the goal's branch to be. Format version 1 didn't record that.
    pub fn known_branch_tip(&self) -> Option<Oid> {
        let published = self.verified.as_ref().map(Verified::published_commit);
        self.branch_tip.or(published)
    }

    /// Notes that the goal's branch is at this commit, which has all of the goal's work.
    pub fn set_branch_tip(&mut self, commit: Oid) {
        self.branch_tip = Some(commit);
        self.is_branch_behind = false;
    }

    /// Returns why the queue left the goal out, unless the goal has run since.
    pub fn present_left_out(&self) -> Option<&LeftOutOfQueue> {
        let is_present =
            |left: &&LeftOutOfQueue| left.run == self.run && self.untried_commits().is_none();
        self.left_out.as_ref().filter(is_present)
    }

    pub fn open_pull_request(&self) -> Option<&PullRequestLink> {
        self.pull_request.as_ref().filter(|link| !link.is_closed)
    }

    /// Whether a submission on this base means the goal, though it follows its pull request's base by now.
    pub fn was_submitted_on(&self, base_ref: &Option<String>) -> bool {
        self.status.state != GoalState::Landed
            && base_ref.is_some()
            && self.origin.submitted_on == *base_ref
    }

    /// Returns a person's commits if no run has looked at them yet.
    pub fn untried_commits(&self) -> Option<&AdoptedBranch> {
        self.adopted.as_ref().filter(|branch| !branch.has_run)
    }
}

impl Origin {
    pub fn branch_of(&self, goal: &GoalId) -> String {
        if self.is_prefix_taken {
            format!("{BRANCH_PREFIX}-goals/{goal}")
        } else {
            format!("{BRANCH_PREFIX}/{goal}")
        }
    }

    /// Returns the full name of the base ref if it is a local branch, which `land` can move.
    pub fn local_base(&self) -> Option<&str> {
        self.base_ref
            .as_deref()
            .filter(|name| name.starts_with("refs/heads/"))
    }

    /// Returns the base ref as people write it.
    pub fn base_name(&self) -> Option<&str> {
        let name = self.base_ref.as_deref()?;
        ["refs/heads/", "refs/remotes/", "refs/"]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Base {
    pub commit: Oid,
    pub tree: Oid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GoalState {
    #[default]
    Running,
    Paused,
    Accepted,
    Stale,
    Landed,
    Rejected,
    Error,
    Cancelled,
}

impl GoalState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Accepted => "accepted",
            Self::Stale => "stale",
            Self::Landed => "landed",
            Self::Rejected => "rejected",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }

    /// Returns whether a run is under way, even if it is held up.
    pub fn is_mid_run(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Error)
    }

    /// Returns whether the goal may still land without being given fresh attempts.
    pub fn is_open(self) -> bool {
        self.is_mid_run() || matches!(self, Self::Accepted | Self::Stale)
    }

    /// Returns whether the goal's verified commit is its result.
    pub fn has_commit(self) -> bool {
        matches!(self, Self::Accepted | Self::Stale | Self::Landed)
    }
}

/// An artifact that fixes the assembly. Fixes apply in order, after all other artifacts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    pub node: NodeName,
    pub attempt: u32,
    pub reads: Reads,
}

/// An assembly that passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verified {
    pub commit: Oid,
    pub tree: Oid,
    pub base: Base,
    pub definition: Digest,
    /// This is the hash of what the plan demands and of which artifact each node gave.
    pub key: Digest,
    /// This is the verdict of `assembly.contract`, if the pipeline has one.
    pub verdict: Option<Verdict>,
    pub opinions: Vec<Opinion>,
    /// This counts the different gates that the result rests on.
    pub gates: u32,
    /// This signed, reworded or rebased copy of `commit` has landed in its place. Only the user's repository has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed_copy: Option<Oid>,
    /// The copy landed through the queue, on top of other work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_landing: Option<QueueLanding>,
}

impl Verified {
    /// Returns the commit that the user finds on the goal's branch.
    pub fn published_commit(&self) -> Oid {
        self.landed_copy.unwrap_or(self.commit)
    }

    /// Returns what the goal does to its base.
    pub fn change(&self) -> Change {
        Change {
            from: self.base.tree,
            to: self.tree,
        }
    }
}

/// What a verified commit is made of and rests on, which is enough to build and check it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub steps: Vec<Step>,
    /// These are the ids of the evidence on the assembled tree: each node's in the plan's order,
    /// and then the assembly's.
    pub evidence: Vec<String>,
}

/// One artifact of an assembly. It becomes one commit, unless its change is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step {
    pub node: NodeName,
    pub attempt: u32,
    pub fix: bool,
    /// The artifact was in the base already.
    pub landed: bool,
    pub change: Change,
    pub evidence: String,
}

/// How many agent calls and gates the last run made, and how many it could reuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub calls: u32,
    pub gates: u32,
    pub reused_calls: u32,
    pub reused_gates: u32,
}
