//! Runs gates: a contract's checks, on a view, in sandboxes that nothing else has used.

mod check;
mod known_failures;
mod layers;
mod listing;
mod overlay;
mod probe;
mod recipe;
mod recipe_access;
mod reports;
mod result;
mod shared_files;
mod stored_layer;
mod test_runs;
mod trials;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use gatework_core::pipeline::glob::PathSet;
use gatework_core::pipeline::{Check, Contract};
use gatework_core::record::{CheckResult, Extent, Oid, SandboxFacts, View};
use gatework_git::ViewBase;
use gatework_proof::hooks::RunMode;
use tokio_util::sync::CancellationToken;

use self::layers::Layer;
pub use self::listing::{listing_file, unpacked_layer};
pub use self::result::Checked;
pub use self::stored_layer::StoredLayer;
use self::test_runs::checks_needed_for;
pub use self::test_runs::checks_with_tests;
pub use self::trials::{TrialOrder, TrialSandboxes};
use crate::log::Log;
use crate::{Backend, RetryBudget, Sandbox, SandboxRequest, Stopped};

/// This much is kept of the start of a command's output, and as much again of its end.
const KEPT_OUTPUT_BYTES: usize = 128 << 10;

/// All that is needed to run one contract's checks.
pub struct Gate {
    pub engine: Arc<dyn Backend>,
    pub request: SandboxRequest,
    /// This is told of slow steps, such as making a layer.
    pub progress: Box<dyn Fn(String) + Send + Sync>,
    pub log: Log,
    pub stop: CancellationToken,
    /// The base's files without the hidden ones. Layers are made from these.
    pub base: Oid,
    /// With this, each view is a git repository.
    pub view_base: Option<ViewBase>,
    /// Whether a person sees the log as it is written, and so needs no other sign of life.
    pub is_log_shown: bool,
    /// Fingerprints of what the sandbox uses from the host, taken before anything ran.
    pub fingerprints: BTreeMap<String, String>,
    /// Whatever a layer left at these paths is discarded.
    pub guarded: Arc<[PathSet]>,
    /// This is None while the tests of `expect: fail` checks must fail. Once they must pass, it
    /// holds the results of those checks from when they failed.
    pub red: Option<Vec<CheckResult>>,
    /// The tests with these ids may fail.
    pub known_failures: Arc<BTreeSet<String>>,
}

impl Gate {
    /// Makes a gate with an empty base, which logs nothing and reports no progress.
    pub fn new(
        engine: Arc<dyn Backend>,
        mut request: SandboxRequest,
        stop: CancellationToken,
    ) -> Self {
        request.task_context.stop = stop.clone();
        let base = request.store.objects().empty_tree();
        Self {
            engine,
            request,
            progress: Box::new(|_| {}),
            log: Log::default(),
            stop,
            base,
            view_base: None,
            is_log_shown: false,
            fingerprints: BTreeMap::new(),
            guarded: Arc::default(),
            red: None,
            known_failures: Arc::default(),
        }
    }

    /// Runs the checks. A failed check is a result, and an error means that it could not check.
    pub async fn run(&self, contract: &Contract, view: View, extent: Extent) -> Result<Checked> {
        RetryBudget::new(&self.request)
            .retry(|| self.run_once(contract, view, extent))
            .await
    }

    /// Starts the sandbox that the checks would get, for a person to look around in. The caller
    /// removes it.
    pub async fn populate(&self, view: View) -> Result<Box<dyn Sandbox>> {
        self.start_on(view, view.widest()).await
    }

    /// Starts a sandbox with one of the view's trees.
    async fn start_on(&self, view: View, tree: Oid) -> Result<Box<dyn Sandbox>> {
        let mut facts = self.prepare_image().await?;
        let layer = match self.top_layer(view.open, view.removed, &mut facts).await? {
            Ok(layer) => layer,
            Err(failed) => bail!("`prepare` {}", failed.problem.unwrap_or_default()),
        };
        self.start_with_repository(&self.request, &facts, layer.as_ref(), tree)
            .await
    }

    async fn run_once(&self, contract: &Contract, view: View, extent: Extent) -> Result<Checked> {
        let mut result = Checked::new(self.prepare_image().await?);
        result.checks_with_tests = checks_with_tests(&self.request.store.objects(), contract, view);
        let mut checks = checks_within(contract, extent, &result.checks_with_tests);
        checks.retain(|(_, check)| !check.is_among(view.skipped));
        if checks.is_empty() {
            return Ok(result);
        }
        let layer = match self
            .top_layer(view.open, view.removed, &mut result.facts)
            .await?
        {
            Ok(layer) => layer,
            Err(failed) => {
                result.results.push(failed);
                result.failed_to_prepare = true;
                return Ok(result);
            }
        };
        // Hidden checks get a sandbox of their own, so that no visible check sees a hidden file.
        let (visible, hidden) = checks.split_at(checks.partition_point(|(_, check)| !check.hidden));
        for (checks, tree) in [(visible, view.open), (hidden, view.widest())] {
            if !checks.is_empty() && !result.is_decided(extent) {
                self.run_in_new_sandbox(checks, layer.as_ref(), tree, extent, &mut result)
                    .await?;
            }
        }
        Ok(result)
    }

    /// Each check comes with its place in the contract.
    async fn run_in_new_sandbox(
        &self,
        checks: &[(usize, &Check)],
        layer: Option<&Layer>,
        tree: Oid,
        extent: Extent,
        result: &mut Checked,
    ) -> Result<()> {
        // Starting is never cancelled, since then nobody would know what to remove.
        let mut sandbox = self
            .start_with_repository(&self.request, &result.facts, layer, tree)
            .await?;
        sandbox.observe(&mut result.facts);
        let run_checks = async {
            for &(index, check) in checks {
                let has_tests = result.checks_with_tests.contains(&index);
                let mode = has_tests.then(|| self.mode_of(check, extent));
                let (checked, tests) = self.run_check(&mut *sandbox, index, check, mode).await?;
                result.results.push(checked);
                result.places.push(index);
                result.tests.extend(tests);
                if result.is_decided(extent) {
                    break;
                }
            }
            Ok(())
        };
        let outcome = self.stop.run_until_cancelled(run_checks).await;
        sandbox.remove().await;
        outcome.ok_or(Stopped)?
    }

    /// Where tests are meant to fail, the first failure must not keep the others from running.
    fn mode_of(&self, check: &Check, extent: Extent) -> RunMode<'static> {
        let may_fail = check.expects_failure || !self.known_failures.is_empty();
        if may_fail || extent == Extent::Input {
            RunMode::KeepGoing
        } else {
            RunMode::AsWritten
        }
    }

    /// Finds or builds the image, and returns what is known of the sandbox before it starts.
    pub async fn prepare_image(&self) -> Result<SandboxFacts> {
        let prepare = self.engine.prepare(&self.request, &self.progress);
        let mut facts = self
            .stop
            .run_until_cancelled(prepare)
            .await
            .ok_or(Stopped)??;
        facts.fingerprints = self.fingerprints.clone();
        Ok(facts)
    }
}

/// Returns the checks to run, each with its place in the contract.
fn checks_within<'a>(
    contract: &'a Contract,
    extent: Extent,
    with_tests: &BTreeSet<usize>,
) -> Vec<(usize, &'a Check)> {
    let checks = &contract.checks;
    let count = match extent {
        Extent::Whole => checks.len(),
        Extent::UpTo(last) => last + 1,
        Extent::Before => checks
            .iter()
            .rposition(|check| check.fails_before)
            .map_or(0, |last| last + 1),
        Extent::Input | Extent::Proof { .. } => {
            return checks_needed_for(contract, with_tests, with_tests);
        }
    };
    checks.iter().enumerate().take(count).collect()
}
