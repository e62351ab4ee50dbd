//! Counts where the simulation has been. One that never gets somewhere proves nothing about that place.

use std::collections::BTreeMap;

/// Over all the seeds, each milestone must be reached more often than this.
const TOO_FEW: usize = 20;

#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<Milestone, usize>);

/// Defines the enum together with the list of its variants, so that none can be left unchecked.
macro_rules! milestones {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Milestone { $($name),* }

        const ALL_MILESTONES: &[Milestone] = &[$(Milestone::$name),*];
    };
}

milestones![
    AcceptedGoal,
    RejectedGoal,
    Call,
    UnfinishedCall,
    ForetoldCall,
    Repair,
    PartialGate,
    InputTests,
    WholeProof,
    ProofOfMerge,
    SentBackForProof,
    ApprovedUnproven,
    PassedReview,
    FailedReview,
    Replan,
    RefusedPlan,
    SpentBudget,
    Crash,
    Approval,
    Objection,
    Cancel,
    CurrentAfterEdit,
    StaleAfterEdit,
    GoalMarkedStale,
    GoalMarkedAcceptedAgain,
    NodeMarkedStale,
    NodeStaleByTools,
    ShortCutToStaleness,
    NoopRun,
    NoopRunRuledOut,
    RebaseRun,
    Landing,
    LandingAfterRefresh,
    LandingRefusedAsStale,
    LandingRefusedAfterRefresh,
    LandingFailedInRefresh,
    BaseMovedWhileLanding,
    AdoptedCommit,
    AdoptedCommitAccepted,
    AdoptedCommitFailed,
    QueueLanding,
    QueueLandingOfSeveral,
    QueueLeftOut,
    QueueRefresh,
    QueueRepair,
    QueueOutlivedCrash,
    WatchRerun,
    WatchHeldBack,
    SharedVerdict,
    SharedFailureRefused,
    SharedPassRefusedForTools,
];

impl Coverage {
    pub fn count(&mut self, milestone: Milestone) {
        *self.0.entry(milestone).or_default() += 1;
    }

    pub fn add(&mut self, other: Self) {
        for (milestone, count) in other.0 {
            *self.0.entry(milestone).or_default() += count;
        }
    }

    pub fn assert_is_complete(&self) {
        for milestone in ALL_MILESTONES {
            let count = self.0.get(milestone).copied().unwrap_or(0);
            assert!(
                count > TOO_FEW,
                "{milestone:?} was reached only {count} times"
            );
        }
    }
}
