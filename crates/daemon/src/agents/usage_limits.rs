//! Remembers until when each agent's subscription allows no call, also across restarts of the daemon.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use gatework_core::clock::now;
use gatework_core::record::{Digest, Millis};
use gatework_core::sync::lock;
use serde::{Deserialize, Serialize};

use crate::Project;

pub struct UsageLimits {
    project: Arc<Project>,
    by_agent: Mutex<BTreeMap<String, UsageLimit>>,
}

#[derive(Serialize, Deserialize)]
struct UsageLimit {
    until: Millis,
    /// The hash of the settings that the agent had. With others, it may have another subscription.
    settings: Digest,
}

impl UsageLimits {
    /// If the stored limits are lost, one call of each agent finds its limit out again.
    pub fn load(project: Arc<Project>) -> Self {
        let stored = fs::read(project.layout().usage_limits()).unwrap_or_default();
        Self {
            by_agent: Mutex::new(serde_json::from_slice(&stored).unwrap_or_default()),
            project,
        }
    }

    pub fn record(&self, agent: &str, settings: Digest, until: Millis) {
        let mut limits = lock(&self.by_agent);
        limits.insert(agent.into(), UsageLimit { until, settings });
        self.store(&mut limits);
    }

    /// Lets the next call find out anew.
    pub fn forget(&self, agent: &str) {
        let mut limits = lock(&self.by_agent);
        if limits.remove(agent).is_some() {
            self.store(&mut limits);
        }
    }

    /// Returns until when an agent with these settings must wait, if it must.
    pub fn until(&self, agent: &str, settings: Digest) -> Option<Millis> {
        let limits = lock(&self.by_agent);
        let limit = limits
            .get(agent)
            .filter(|limit| limit.settings == settings)?;
        Some(limit.until).filter(|until| *until > now())
    }

    fn store(&self, limits: &mut BTreeMap<String, UsageLimit>) {
        limits.retain(|_, limit| limit.until > now());
        let file = self.project.layout().usage_limits();
        if let Err(error) = fs::write(&file, serde_json::to_vec(limits).unwrap_or_default()) {
            tracing::warn!("can't write {}: {error}", file.display());
        }
    }
}

/// Says why an agent waits, and for how long.
pub fn describe_limit(agent: &str, until: Millis) -> String {
    let minutes = until.saturating_sub(now()).div_ceil(60_000);
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(until));
    let left = humantime::format_duration(Duration::from_secs(60 * minutes));
    format!("agent `{agent}` has reached its usage limit, which resets at {time}, in {left}")
}
