//! Slows every node on an agent whose API is limiting or failing.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use gatework_core::sync::lock;

const FIRST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(5 * 60);
/// Between the starts of those that waited, so that they don't all hit the limit together.
const STAGGER: Duration = Duration::from_secs(1);

/// By the agent's name, over all goals.
#[derive(Default)]
pub struct Backoff(Mutex<HashMap<String, Pause>>);

struct Pause {
    /// When the next may start.
    next: Instant,
    length: Duration,
    why: String,
}

impl Backoff {
    /// Returns the pause. Calls that were under way together double it only once.
    pub fn slow(&self, agent: &str, began: Instant, why: &str) -> Duration {
        let (mut all, now) = (lock(&self.0), Instant::now());
        let length = match all.get(agent) {
            Some(pause) if pause.next > began + STAGGER && pause.next > now => {
                return pause.next - now;
            }
            Some(pause) => (pause.length * 2).min(LONGEST),
            None => FIRST,
        };
        all.insert(
            agent.into(),
            Pause {
                next: now + length,
                length,
                why: why.into(),
            },
        );
        length
    }

    /// A call got through.
    pub fn ease(&self, agent: &str) {
        lock(&self.0).retain(|name, pause| name != agent || pause.next > Instant::now() + STAGGER);
    }

    /// For a node's `reason`, while its agent is held back.
    pub fn reason(&self, agent: &str) -> Option<String> {
        let all = lock(&self.0);
        let (pause, now) = (all.get(agent)?, Instant::now());
        (pause.next > now).then(|| {
            format!(
                "agent `{agent}` backs off for {}s more: {}",
                (pause.next - now).as_secs() + 1,
                pause.why
            )
        })
    }

    pub async fn wait(&self, agent: &str) {
        loop {
            let next = match lock(&self.0).get_mut(agent) {
                Some(pause) if pause.next > Instant::now() => pause.next,
                Some(pause) => return pause.next = Instant::now() + STAGGER,
                None => return,
            };
            tokio::time::sleep_until(next).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_limit_slows_every_node_on_that_agent_and_no_other() {
        let (backoff, began) = (Backoff::default(), Instant::now() - LONGEST);
        let waits = |agent| futures_util::FutureExt::now_or_never(backoff.wait(agent)).is_none();
        backoff.0.lock().unwrap().insert(
            "a".into(),
            Pause {
                next: began,
                length: LONGEST / 4,
                why: String::new(),
            },
        );
        assert_eq!(backoff.slow("a", began, "429"), LONGEST / 2);
        assert!(
            backoff.slow("a", began, "429") <= LONGEST / 2,
            "a call that was under way doubled it again"
        );
        backoff.ease("a");
        assert!(backoff.reason("a").unwrap().ends_with("more: 429"));
        assert_eq!((waits("a"), waits("b")), (true, false));
    }
}
