//! Decides whether to start a daemon again. One that is killed now and then is worth it, and one
//! that dies at each start is not.

use std::time::{Duration, Instant};

use super::Client;
use gatework_daemon::api::Failure;

/// A daemon that is lost this soon after the one before it counts as dying at its start.
const SOON: Duration = Duration::from_secs(2);
const MAX_SOON_IN_A_ROW: u32 = 6;
/// However long each lived. Such a daemon may die at one step of the work each time.
const MAX_WITHOUT_PROGRESS: u32 = 20;
/// The first restart is at once. The pause before each further one doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// The daemons that one piece of work has lost since it last got any further.
pub struct Losses {
    count: u32,
    soon_in_a_row: u32,
    last: Instant,
}

impl Losses {
    pub fn new() -> Self {
        Self {
            count: 0,
            soon_in_a_row: 0,
            last: Instant::now(),
        }
    }

    /// Counts one more, and returns when it is time to try again. The error says how it died.
    pub async fn bear(&mut self, client: &Client) -> Result<(), Failure> {
        let Some(pause) = self.pause_after(self.last.elapsed()) else {
            let headline = format!("the daemon keeps dying, {} times in a row", self.count);
            return Err(client.lost(&headline).await);
        };
        tokio::time::sleep(pause).await;
        self.last = Instant::now();
        Ok(())
    }

    /// None means to give up.
    fn pause_after(&mut self, life: Duration) -> Option<Duration> {
        self.count += 1;
        self.soon_in_a_row = if life < SOON {
            self.soon_in_a_row + 1
        } else {
            0
        };
        if self.soon_in_a_row >= MAX_SOON_IN_A_ROW || self.count >= MAX_WITHOUT_PROGRESS {
            return None;
        }
        let doublings = self.soon_in_a_row.checked_sub(2);
        Some(doublings.map_or(Duration::ZERO, |doublings| FIRST_PAUSE * (1 << doublings)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(life: Duration) -> Vec<u128> {
        let mut losses = Losses::new();
        std::iter::from_fn(|| losses.pause_after(life))
            .map(|pause| pause.as_millis())
            .collect()
    }

    #[test]
    fn a_daemon_that_dies_at_once_is_given_up_within_a_second() {
        assert_eq!(pauses(Duration::ZERO), [0, 50, 100, 200, 400]);
    }

    #[test]
    fn a_daemon_that_lives_a_while_is_started_again_at_once_but_not_for_ever() {
        assert_eq!(pauses(SOON), [0; 19]);
    }
}
