//! What keeps the daemon running, and what asks it to stop.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Lifetime {
    /// Cancelling this asks the daemon to stop.
    pub stopping: CancellationToken,
    /// These tasks are no jobs of the engine's, but they are let finish before the daemon stops.
    pub(crate) chores: TaskTracker,
    /// Each `KeepAwake` sends on this once, and holds a receiver.
    activity: watch::Sender<()>,
}

/// The daemon is not idle while this lasts.
pub struct KeepAwake {
    _receiver: watch::Receiver<()>,
}

/// Tells whether anything has kept the daemon awake. There is only one.
pub struct ActivityMonitor {
    sender: watch::Sender<()>,
    receiver: watch::Receiver<()>,
}

impl Lifetime {
    pub(crate) fn keep_awake(&self) -> KeepAwake {
        self.activity.send_replace(());
        KeepAwake {
            _receiver: self.activity.subscribe(),
        }
    }

    pub(super) fn monitor_activity(&self) -> ActivityMonitor {
        ActivityMonitor {
            sender: self.activity.clone(),
            receiver: self.activity.subscribe(),
        }
    }
}

impl ActivityMonitor {
    /// Whether a `KeepAwake` exists now, or was made since the last call.
    pub fn was_active(&mut self) -> bool {
        let has_begun_any = self.receiver.has_changed().unwrap_or(false);
        self.receiver.mark_unchanged();
        has_begun_any || self.sender.receiver_count() > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_counts_as_activity_for_as_long_as_it_lasts() {
        let lifetime = Lifetime::default();
        let mut monitor = lifetime.monitor_activity();
        let _request = lifetime.keep_awake();
        assert_eq!([monitor.was_active(), monitor.was_active()], [true, true]);
    }

    #[test]
    fn a_request_that_has_ended_counts_as_activity_once() {
        let lifetime = Lifetime::default();
        let mut monitor = lifetime.monitor_activity();
        drop(lifetime.keep_awake());
        assert_eq!([monitor.was_active(), monitor.was_active()], [true, false]);
    }
}
