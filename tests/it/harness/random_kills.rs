//! Kills the daemon at random moments. `scripts/crash-test` raises the number of kills.

use std::process::Child;
use std::time::Duration;

use super::Repo;

pub struct RandomKills {
    rng: fastrand::Rng,
    wanted: u32,
    /// Only a kill that has cut some work short counts.
    made: u32,
}

impl RandomKills {
    /// The test gets this many percent of all the kills.
    pub fn with_share(percent: u32) -> Self {
        let all = std::env::var("GATEWORK_CRASHES").map_or(20, |count| count.parse().unwrap());
        Self {
            rng: fastrand::Rng::with_seed(1),
            wanted: (all * percent).div_ceil(100),
            made: 0,
        }
    }

    pub fn are_left(&self) -> bool {
        self.made < self.wanted
    }

    /// Kills the daemon within this time. Returns whether the goal `p` was still running.
    pub fn during_run(&mut self, repo: &Repo, longest: Duration) -> bool {
        self.pause(longest);
        let was_running = repo.json("status p", 0)["state"] == "running";
        repo.kill_daemon();
        self.made += u32::from(was_running);
        was_running
    }

    /// Kills a command and the daemon within this time, unless the command has ended by then.
    pub fn during_command(&mut self, repo: &Repo, mut command: Child, longest: Duration) {
        let daemon = repo.daemon_status()["pid"].clone();
        self.pause(longest);
        if command.try_wait().unwrap().is_none() && !daemon.is_null() {
            repo.sh(&format!("kill -9 {} {daemon}", command.id()));
            self.made += 1;
        }
        command.wait_with_output().unwrap();
    }

    /// This sleep is meant: it picks the moment of the kill.
    fn pause(&mut self, longest: Duration) {
        std::thread::sleep(longest.mul_f64(self.rng.f64()));
    }
}

impl Drop for RandomKills {
    fn drop(&mut self) {
        println!("{} kills", self.made);
    }
}
