//! Decides whether to start a lost daemon again. A daemon that is killed now and then is worth
//! restarting, and one that dies at each start is not.

use std::time::{Duration, Instant};

use gatework_daemon::wire::Failure;

use super::Client;

/// A daemon that is lost sooner than this after its restart counts as dying at its start.
const SHORT_LIFE: Duration = Duration::from_secs(2);
const MAX_SHORT_LIVES_IN_A_ROW: u32 = 6;
/// This limit holds however long each daemon lived, since each may die at the same step.
const MAX_LOSSES: u32 = 20;
/// The first restart comes at once, and the second after this pause. Each further pause doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// Counts the daemons that one piece of work has lost. Make a new budget whenever the work gets
/// any further.
pub struct RestartBudget {
    losses: u32,
    short_lives_in_a_row: u32,
    last_restart: Instant,
}

impl RestartBudget {
    pub fn new() -> Self {
        Self {
            losses: 0,
            short_lives_in_a_row: 0,
            last_restart: Instant::now(),
        }
    }

    /// Counts one more lost daemon, and returns when it is time to try again. Once the budget is
    /// used up, it returns an error that says how the daemon died.
    pub async fn wait_before_restart(&mut self, client: &Client) -> Result<(), Failure> {
        let Some(pause) = self.count_loss(self.last_restart.elapsed()) else {
            let headline = format!("the daemon keeps dying, {} times in a row", self.losses);
            return Err(client.daemon_lost(&headline).await);
        };
        tokio::time::sleep(pause).await;
        self.last_restart = Instant::now();
        Ok(())
    }

    /// Returns the pause before the next restart, or `None` to give up.
    fn count_loss(&mut self, life: Duration) -> Option<Duration> {
        self.losses += 1;
        if life < SHORT_LIFE {
            self.short_lives_in_a_row += 1;
        } else {
            self.short_lives_in_a_row = 0;
        }
        if self.short_lives_in_a_row >= MAX_SHORT_LIVES_IN_A_ROW || self.losses >= MAX_LOSSES {
            return None;
        }
        match self.short_lives_in_a_row {
            0 | 1 => Some(Duration::ZERO),
            count => Some(FIRST_PAUSE * 2u32.pow(count - 2)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the pause before each restart, in milliseconds, if every daemon lives this long.
    fn pauses(life: Duration) -> Vec<u128> {
        let mut restarts = RestartBudget::new();
        std::iter::from_fn(|| restarts.count_loss(life))
            .map(|pause| pause.as_millis())
            .collect()
    }

    #[test]
    fn a_daemon_that_dies_at_once_is_given_up_within_a_second() {
        assert_eq!(pauses(Duration::ZERO), [0, 50, 100, 200, 400]);
    }

    #[test]
    fn a_daemon_that_lives_a_while_is_restarted_without_a_pause() {
        assert!(pauses(SHORT_LIFE).iter().all(|pause| *pause == 0));
    }

    #[test]
    fn a_daemon_that_lives_a_while_is_not_restarted_for_ever() {
        assert_eq!(pauses(SHORT_LIFE).len(), 19);
    }
}
