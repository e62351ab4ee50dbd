//! Gets a model's key from a command of the user's, and again whenever that key is old.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gatework_core::environment::Environment;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;

const TIMEOUT: Duration = Duration::from_secs(60);
/// A supervisor collects the exit status of all its children, so the output alone must tell a failure.
const PRINT_IF_SUCCESSFUL: &str = r#"key=$(/bin/sh -c "$0") && printf %s "$key""#;

#[derive(Clone, Serialize, Deserialize)]
pub struct KeyCommand {
    /// The setting that holds the command.
    name: String,
    script: String,
    environment: Environment,
    lifetime: Duration,
    #[serde(skip)]
    last_key: Arc<Mutex<Option<(Instant, String)>>>,
}

impl KeyCommand {
    pub fn new(name: &str, script: &str, environment: Environment, lifetime: Duration) -> Self {
        Self {
            name: name.into(),
            script: script.into(),
            environment,
            lifetime,
            last_key: Arc::default(),
        }
    }

    /// The agent reads the error, so that has nothing of what the command printed.
    pub(super) async fn key(&self) -> Result<String> {
        let mut last_key = self.last_key.lock().await;
        if let Some((time, key)) = &*last_key
            && time.elapsed() < self.lifetime
        {
            return Ok(key.clone());
        }
        let key = self.run().await;
        let key = key.with_context(|| format!("`{}` gave no key", self.name))?;
        *last_key = Some((Instant::now(), key.clone()));
        Ok(key)
    }

    async fn run(&self) -> Result<String> {
        let mut command = tokio::process::Command::new("/bin/sh");
        command.args(["-c", PRINT_IF_SUCCESSFUL, &self.script]);
        // It runs unconfined, so it must not start among the agent's files.
        command.current_dir("/");
        command.env_clear().envs(&self.environment);
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn()?;
        let mut output = child.stdout.take().context("it has no output")?;
        let mut key = String::new();
        let read = tokio::time::timeout(TIMEOUT, output.read_to_string(&mut key)).await;
        read.context("it took over a minute")??;
        let key = key.trim().to_string();
        ensure!(!key.is_empty(), "it failed, or printed nothing");
        Ok(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_command_runs_again_only_once_its_key_is_old() {
        for (lifetime, is_same) in [(Duration::from_secs(3600), true), (Duration::ZERO, false)] {
            let command = KeyCommand::new("helper", "echo $$", Environment::new(), lifetime);
            let first = command.key().await.unwrap();
            assert_eq!(command.key().await.unwrap() == first, is_same);
        }
    }
}
