//! Drives the goal watcher, and stops the daemon once there has been nothing to do for a while.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Daemon;
use crate::goals::GoalWatcher;

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// At least this often the daemon looks whether its repository is still there, and looks at the goals
/// whose files can't be watched.
const LONGEST_TICK: Duration = Duration::from_secs(20);

pub async fn watch_until_idle(daemon: Arc<Daemon>, mut watcher: GoalWatcher) {
    let timeout = idle_timeout();
    let tick = LONGEST_TICK.min(timeout / 4);
    let stopping = &daemon.lifetime.stopping;
    let mut activity = daemon.lifetime.monitor_activity();
    let mut last_busy = Instant::now();
    while !stopping.is_cancelled() {
        watcher.look().await;
        stopping.run_until_cancelled(watcher.wait(tick)).await;
        if activity.was_active() || watcher.has_work() {
            last_busy = Instant::now();
        }
        if daemon.keep_address() && last_busy.elapsed() >= timeout {
            tracing::info!("nothing is left to do");
            stopping.cancel();
        }
    }
}

fn idle_timeout() -> Duration {
    let setting = std::env::var("GATEWORK_IDLE_TIMEOUT").unwrap_or_default();
    humantime::parse_duration(&setting).unwrap_or(DEFAULT_IDLE_TIMEOUT)
}
