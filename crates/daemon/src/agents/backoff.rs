//! Slows every node of an agent whose API is limiting it or failing.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use gatework_core::sync::lock;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
/// Calls that have waited start this far apart, so that they don't all hit the limit together.
const STAGGER: Duration = Duration::from_secs(1);

/// The pauses by the agent's name, over all goals.
#[derive(Default)]
pub struct Backoff(Mutex<HashMap<String, Pause>>);

struct Pause {
    next_start: Instant,
    length: Duration,
    reason: String,
}

impl Backoff {
    /// Records that a call which started at `began` was limited, and returns the pause. Calls that were
    /// under way together double the pause only once.
    pub fn slow_down(&self, agent: &str, began: Instant, reason: &str) -> Duration {
        let mut pauses = lock(&self.0);
        let now = Instant::now();
        let length = match pauses.get(agent) {
            Some(pause) if pause.next_start > began + STAGGER && pause.next_start > now => {
                return pause.next_start - now;
            }
            Some(pause) => LONGEST_PAUSE.min(pause.length * 2),
            None => FIRST_PAUSE,
        };
        let pause = Pause {
            next_start: now + length,
            length,
            reason: reason.into(),
        };
        pauses.insert(agent.into(), pause);
        length
    }

    /// Records that a call got through. A pause that is still running goes on.
    pub fn succeeded(&self, agent: &str) {
        let soon = Instant::now() + STAGGER;
        lock(&self.0).retain(|name, pause| name != agent || pause.next_start > soon);
    }

    /// Returns the reason to show on a node, while its agent is held back.
    pub fn reason(&self, agent: &str) -> Option<String> {
        let pauses = lock(&self.0);
        let now = Instant::now();
        let pause = pauses.get(agent).filter(|pause| pause.next_start > now)?;
        let seconds = (pause.next_start - now).as_secs() + 1;
        Some(format!(
            "agent `{agent}` backs off for {seconds}s more: {}",
            pause.reason
        ))
    }

    /// Returns when a call of this agent may start.
    pub async fn wait(&self, agent: &str) {
        loop {
            let next_start = match lock(&self.0).get_mut(agent) {
                None => return,
                Some(pause) if pause.next_start > Instant::now() => pause.next_start,
                Some(pause) => {
                    pause.next_start = Instant::now() + STAGGER;
                    return;
                }
            };
            tokio::time::sleep_until(next_start).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn limited(agent: &str) -> Backoff {
        let backoff = Backoff::default();
        backoff.slow_down(agent, Instant::now(), "429");
        backoff
    }

    #[tokio::test(start_paused = true)]
    async fn a_limit_holds_back_its_agent() {
        assert!(limited("a").wait("a").now_or_never().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_limit_holds_back_no_other_agent() {
        assert!(limited("a").wait("b").now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_is_limited_after_the_pause_doubles_it() {
        let backoff = limited("a");
        backoff.wait("a").await;
        assert_eq!(
            backoff.slow_down("a", Instant::now(), "429"),
            2 * FIRST_PAUSE
        );
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_were_under_way_together_share_one_pause() {
        assert_eq!(
            limited("a").slow_down("a", Instant::now(), "429"),
            FIRST_PAUSE
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_success_does_not_cut_a_running_pause_short() {
        let backoff = limited("a");
        backoff.succeeded("a");
        assert_eq!(
            backoff.reason("a").unwrap(),
            "agent `a` backs off for 3s more: 429"
        );
    }
}
