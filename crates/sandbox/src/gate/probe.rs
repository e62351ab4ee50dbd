//! Tries out a gate's sandbox before any work depends on it.

use std::time::Duration;

use anyhow::{Result, bail};

use super::Gate;
use crate::log::Log;
use crate::shell::script_command;
use crate::{End, RetryBudget};

/// This script prints the first of its arguments that isn't a program.
const FIND_MISSING: &str =
    r#"for program; do command -v -- "$program" > /dev/null || { echo "$program"; break; }; done"#;
const TIMEOUT: Duration = Duration::from_secs(60);

impl Gate {
    /// Shows that a sandbox starts and can run a command, and makes the base's layers. Returns the
    /// first of the programs that the sandbox doesn't have.
    pub async fn probe(&self, programs: &[String]) -> Result<Option<String>> {
        RetryBudget::new(&self.request)
            .retry(|| self.probe_once(programs))
            .await
    }

    async fn probe_once(&self, programs: &[String]) -> Result<Option<String>> {
        let mut facts = self.prepare_image().await?;
        if !self.base_lacks_prepare_inputs()? {
            // On the base, a `prepare` that fails is the outer error, so the inner result is no news.
            let _layer = self.top_layer(self.base, None, &mut facts).await?;
        }
        let empty = self.request.store.objects().empty_tree();
        let mut sandbox = self
            .engine
            .start(&self.request, &facts, None, empty)
            .await?;
        let argv = script_command(FIND_MISSING, programs);
        let no_log = Log::default();
        let mut output = no_log.output(1024, 0);
        let end = sandbox.run(&argv, TIMEOUT, &mut output).await;
        sandbox.remove().await;
        let printed = output.finish();
        let printed = printed.trim();
        match end? {
            End::Exit(0) => Ok(programs.iter().find(|program| *program == printed).cloned()),
            end => bail!("the sandbox can't run /bin/sh ({end:?}): {printed}"),
        }
    }
}
