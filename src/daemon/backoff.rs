//! Slows every node on an agent whose API is limiting or failing.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::lock;

const FIRST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(5 * 60);
/// Between the starts of those that waited, so that they don't all hit the limit together.
const STAGGER: Duration = Duration::from_secs(1);

/// By the agent's name, over all goals: when the next may start, and the last pause.
#[derive(Default)]
pub struct Backoff(Mutex<HashMap<String, (Instant, Duration)>>);

impl Backoff {
    /// Returns the pause. Calls that were under way together double it only once.
    pub fn slow(&self, agent: &str, began: Instant) -> Duration {
        let (mut all, now) = (lock(&self.0), Instant::now());
        let pause = match all.get(agent) {
            Some((next, _)) if *next > began + STAGGER && *next > now => return *next - now,
            Some((_, last)) => (*last * 2).min(LONGEST),
            None => FIRST,
        };
        all.insert(agent.into(), (now + pause, pause));
        pause
    }

    /// A call got through.
    pub fn ease(&self, agent: &str) {
        lock(&self.0).retain(|name, (next, _)| name != agent || *next > Instant::now() + STAGGER);
    }

    pub async fn wait(&self, agent: &str) {
        loop {
            let next = match lock(&self.0).get_mut(agent) {
                Some((next, _)) if *next > Instant::now() => *next,
                Some((next, _)) => return *next = Instant::now() + STAGGER,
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
        backoff.0.lock().unwrap().insert("a".into(), (began, LONGEST / 4));
        assert_eq!(backoff.slow("a", began), LONGEST / 2);
        assert!(
            backoff.slow("a", began) <= LONGEST / 2,
            "a call that was under way doubled it again"
        );
        backoff.ease("a");
        assert_eq!((waits("a"), waits("b")), (true, false));
    }
}
