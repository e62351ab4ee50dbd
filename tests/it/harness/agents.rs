//! Steers scripted agents, and reads the traces that they leave.

use std::fs;

use super::{Repo, wait_until};

/// A script that waits until the test calls `Repo::release`, or ends.
pub const HOLD: &str = "touch $S/held; until [ -e $S/go ] || [ ! -d $S ]; do sleep 0.02; done";

/// A script that leaves a process running, which `Repo::agent_processes` can find.
pub const LEAVE_A_PROCESS: &str = "setsid sleep 600 > /dev/null 2>&1 &";

impl Repo {
    /// Returns a name for each agent call since this was last asked, sorted, as in "a a b".
    pub fn take_calls(&self) -> String {
        self.sh("touch $S/calls; sort $S/calls | xargs; rm $S/calls")
    }

    /// Returns the brief of an attempt. `name` is what the call is noted under.
    #[track_caller]
    pub fn brief(&self, name: &str, attempt: u32) -> String {
        fs::read_to_string(self.scratch.join(format!("brief-{name}-{attempt}"))).unwrap()
    }

    /// Submits `p.yaml`, and waits until a script has reached [`HOLD`].
    #[track_caller]
    pub fn submit_until_held(&self) {
        self.cli("submit p.yaml", 0);
        self.wait_until_held();
    }

    /// Waits until a script has reached [`HOLD`].
    #[track_caller]
    pub fn wait_until_held(&self) {
        wait_until("an agent to be held", || self.scratch.join("held").exists());
    }

    /// Lets every script pass [`HOLD`], now and later.
    pub fn release(&self) {
        self.sh("touch $S/go");
    }

    /// Kills the daemon, releases the agent that is held, and waits for that agent to end.
    #[track_caller]
    pub fn finish_agent_without_daemon(&self) {
        self.kill_daemon();
        self.release();
        wait_until("the agent to end", || self.agent_processes().is_empty());
    }

    /// Returns the command lines of the live processes that this repository's agents started.
    pub fn agent_processes(&self) -> Vec<String> {
        let marker = format!("GATEWORK_BRIEF={}", self.folder.path().display());
        let mut command_lines = Vec::new();
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let variables = fs::read(process.path().join("environ")).unwrap_or_default();
            if String::from_utf8_lossy(&variables).contains(&marker) {
                let command_line = fs::read_to_string(process.path().join("cmdline"));
                command_lines.push(command_line.unwrap_or_default());
            }
        }
        command_lines
    }

    /// Asserts that no process, workspace or sandbox folder is left.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.agent_processes(), [""; 0]);
        let list_workspaces = "find ~/.cache -mindepth 5 -maxdepth 5 2> /dev/null || :";
        wait_until("the workspaces to go", || {
            self.sh(list_workspaces).is_empty()
        });
    }
}
