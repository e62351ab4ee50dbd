//! Runs the trials of a proof. Most of them share a sandbox, so that each builds only what it changes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gatework_core::pipeline::{Check, Contract};
use gatework_core::record::{Change, Oid, View};
use gatework_core::text::last_words;
use gatework_git::{PathChange, show_path};
use gatework_proof::hooks::RunMode;
use gatework_proof::results::{self, TestResult};
use gatework_proof::rules::TrialRun;

use super::Gate;
use super::test_runs::{checks_needed_for, checks_with_tests};
use crate::shell::script_command;
use crate::{End, RetryBudget, Sandbox, Stopped};

/// Takes each argument's first letter as what to do with the rest: `-` removes a file, and `+` marks
/// one as new. An archive keeps whole seconds only, and so does Python's cache.
const AMEND_FILES: &str = r#"for file; do
    path=./${file#?}
    case $file in -*) rm -f "$path" ;; *) touch -c "$path" ;; esac
    name=${path##*/}
    case $name in *.py) rm -f "${path%/*}/__pycache__/${name%.py}".*.pyc ;; esac
done"#;
const AMEND_TIMEOUT: Duration = Duration::from_secs(120);
/// A sandbox is used again only for a tree that differs in at most this many files.
const MAX_AMENDED_FILES: usize = 500;
const KEPT_OUTPUT_BYTES: usize = 2 << 10;

/// Says what one trial runs.
pub struct TrialOrder<'a> {
    pub title: &'a str,
    pub view: View,
    /// The checks that gave these results are run.
    pub tests: &'a [TestResult],
    pub selects_tests: bool,
    pub needs_new_sandbox: bool,
    pub timeout: Option<Duration>,
}

/// The sandboxes of one proof. Their owner must remove them.
pub struct TrialSandboxes<'a> {
    gate: &'a Gate,
    contract: &'a Contract,
    /// The first is for visible checks, and the second for hidden ones.
    open: [Option<OpenSandbox>; 2],
}

struct OpenSandbox {
    sandbox: Box<dyn Sandbox>,
    /// The view holds these files now.
    tree: Oid,
}

impl<'a> TrialSandboxes<'a> {
    pub fn new(gate: &'a Gate, contract: &'a Contract) -> Self {
        Self {
            gate,
            contract,
            open: [None, None],
        }
    }

    pub async fn run(&mut self, order: &TrialOrder<'_>) -> Result<TrialRun> {
        let started = Instant::now();
        let wanted: BTreeSet<usize> = order.tests.iter().map(|test| test.check).collect();
        let with_tests = checks_with_tests(
            &self.gate.request.store.objects(),
            self.contract,
            order.view,
        );
        let mut checks = checks_needed_for(self.contract, &wanted, &with_tests);
        checks.retain(|(_, check)| !check.is_among(order.view.skipped));
        let mut run = TrialRun::default();
        let mut last_output = String::new();
        for is_hidden in [false, true] {
            if checks.iter().any(|(_, check)| check.hidden == is_hidden) {
                self.bring_to(order, is_hidden).await?;
            }
            for (index, check) in checks.iter().filter(|(_, check)| check.hidden == is_hidden) {
                last_output = self.run_check(order, *index, check, &mut run).await?;
            }
        }
        run.duration = started.elapsed();
        self.gate.log.title(&format!(
            "{}: {}",
            order.title,
            describe(&run, &last_output)
        ));
        Ok(run)
    }

    pub async fn remove(&mut self) {
        for open in self.open.iter_mut().filter_map(Option::take) {
            open.sandbox.remove().await;
        }
    }

    /// Adds the check's results to the run, and returns the end of its output.
    async fn run_check(
        &mut self,
        order: &TrialOrder<'_>,
        index: usize,
        check: &Check,
        run: &mut TrialRun,
    ) -> Result<String> {
        let Some(open) = &mut self.open[usize::from(check.hidden)] else {
            bail!("a trial has no sandbox");
        };
        let own: Vec<TestResult> = order
            .tests
            .iter()
            .filter(|test| test.check == index)
            .cloned()
            .collect();
        let mode = match (own.is_empty(), order.selects_tests) {
            (true, _) => None,
            (false, true) => Some(RunMode::Only(&own)),
            (false, false) => Some(RunMode::KeepGoing),
        };
        let limited = Check {
            timeout: order
                .timeout
                .map_or(check.timeout, |limit| limit.min(check.timeout)),
            ..check.clone()
        };
        let no_log = self.gate.log.silenced();
        let mut output = no_log.output(0, KEPT_OUTPUT_BYTES);
        let running =
            self.gate
                .run_for_tests(&mut *open.sandbox, index, &limited, mode, &mut output);
        let ran = self
            .gate
            .stop
            .run_until_cancelled(running)
            .await
            .ok_or(Stopped)??;
        run.was_cut_short |= !matches!(ran.end, End::Exit(_));
        run.results.extend(ran.tests);
        Ok(output.finish())
    }

    /// Sees to it that a sandbox holds the trial's files.
    async fn bring_to(&mut self, order: &TrialOrder<'_>, is_hidden: bool) -> Result<()> {
        let gate = self.gate;
        let tree = if is_hidden {
            order.view.widest()
        } else {
            order.view.open
        };
        let slot = &mut self.open[usize::from(is_hidden)];
        if !order.needs_new_sandbox
            && let Some(open) = slot
            && let Some(files) = gate.files_to_amend(Change {
                from: open.tree,
                to: tree,
            })?
        {
            if files.is_empty() {
                return Ok(());
            }
            open.tree = tree;
            gate.amend(&mut *open.sandbox, &files).await?;
            return gate.update_repository(&mut *open.sandbox, tree).await;
        }
        if let Some(old) = slot.take() {
            old.sandbox.remove().await;
        }
        let start = || gate.start_on(order.view, tree);
        let sandbox = RetryBudget::new(&gate.request).retry(start).await?;
        *slot = Some(OpenSandbox { sandbox, tree });
        Ok(())
    }
}

impl Gate {
    /// Returns None if a new sandbox is the safer way.
    fn files_to_amend(&self, change: Change) -> Result<Option<Vec<PathChange>>> {
        let files = self.request.store.objects().diff(change)?;
        let are_all_text = files.iter().all(|file| str::from_utf8(&file.path).is_ok());
        Ok((are_all_text && files.len() <= MAX_AMENDED_FILES).then_some(files))
    }

    async fn amend(&self, sandbox: &mut dyn Sandbox, files: &[PathChange]) -> Result<()> {
        let written = {
            let objects = self.request.store.objects();
            let mut editor = objects.edit(objects.empty_tree());
            for file in files {
                editor.set(&file.path, file.new)?;
            }
            editor.write()?
        };
        sandbox.put(written).await?;
        let as_argument = |file: &PathChange| {
            let action = if file.new.is_some() { '+' } else { '-' };
            format!("{action}{}", String::from_utf8_lossy(&file.path))
        };
        let arguments: Vec<String> = files.iter().map(as_argument).collect();
        let no_log = self.log.silenced();
        let argv = script_command(AMEND_FILES, &arguments);
        if sandbox
            .run(&argv, AMEND_TIMEOUT, &mut no_log.output(0, 0))
            .await?
            == End::Timeout
        {
            bail!(
                "can't change {} in the sandbox of the proof",
                show_path(&files[0].path)
            );
        }
        Ok(())
    }
}

fn describe(run: &TrialRun, output: &str) -> String {
    let tests = results::count(&run.results);
    let outcome = if run.was_cut_short {
        "it ran out of time or memory".into()
    } else if run.results.is_empty() {
        format!("no test ran ({})", last_words(output))
    } else {
        format!(
            "{} passed, {} failed",
            tests.passed,
            tests.failed + tests.errors
        )
    };
    format!("{outcome} ({} ms)", run.duration.as_millis())
}
