//! Knows whose events somebody is reading, so that the watcher looks at those goals at once.

use std::sync::Mutex;

use gatework_core::record::GoalId;
use gatework_core::sync::lock;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Followers {
    /// Each open stream has an entry, which is None if it has the events of all goals.
    streams: Mutex<Vec<Option<String>>>,
    arrivals: Notify,
}

/// The stream counts until this is dropped.
pub struct Following<'a> {
    followers: &'a Followers,
    goal: Option<String>,
}

impl Followers {
    pub fn add(&self, goal: Option<String>) -> Following<'_> {
        lock(&self.streams).push(goal.clone());
        self.arrivals.notify_one();
        Following {
            followers: self,
            goal,
        }
    }

    pub(super) fn follow(&self, id: &GoalId) -> bool {
        let streams = lock(&self.streams);
        let mut goals = streams.iter().map(Option::as_deref);
        goals.any(|goal| goal.is_none_or(|goal| goal == id.as_str()))
    }

    pub(super) async fn arrival(&self) {
        self.arrivals.notified().await;
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        let mut streams = lock(&self.followers.streams);
        if let Some(place) = streams.iter().position(|goal| *goal == self.goal) {
            streams.swap_remove(place);
        }
    }
}
