//! Runs a contract on the user's present files, or opens a shell in its sandbox.
//!
//! There is no agent and no goal, and it leaves no evidence. Only its layers are kept, for later
//! gates to start from.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use futures_util::Stream;
use gatework_core::pipeline::{AdHocGoal, DEFAULTS_FILE, NO_CHECK};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Change, CheckEnd, Extent, Origin, View};
use gatework_git::{Repo, UserGit};
use gatework_sandbox::gate::Gate;
use gatework_sandbox::log::Log;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::runs::{GateRuns, run_with_retries};
use super::{all_passed, new_gate};
use crate::environments::Environments;
use crate::goals::Goals;
use crate::lifecycle::Lifetime;
use crate::project::{ReadPipeline, trees};
use crate::wire::{
    FailingTests, LocalGateEvent, LocalGateRequest, LocalGateResult, Submission, from_records,
};
use crate::{Project, RequestError};

const SHELL: &str = r#"[ -t 0 ] && export PS1='gate:$PWD\$ '; command -v bash > /dev/null && exec bash --norc; exec sh"#;
const LONGEST_SHELL: Duration = Duration::from_secs(12 * 60 * 60);
const LOG_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The error for a contract that names no node lists at most this many of them.
const MAX_SUGGESTED_NODES: usize = 5;

pub struct LocalGates {
    project: Arc<Project>,
    environments: Arc<Environments>,
    goals: Arc<Goals>,
    lifetime: Lifetime,
}

/// A gate that is ready to run on the user's files.
struct LocalGate {
    gate: Gate,
    plan: Arc<Plan>,
    subject: Subject,
    view: View,
    warnings: Vec<String>,
}

type EventSender = mpsc::UnboundedSender<LocalGateEvent>;

impl LocalGates {
    pub fn new(
        project: Arc<Project>,
        environments: Arc<Environments>,
        goals: Arc<Goals>,
        lifetime: Lifetime,
    ) -> Self {
        Self {
            project,
            environments,
            goals,
            lifetime,
        }
    }

    /// The gate stops when the stream is dropped. The stream gives None while nothing happens, so that
    /// a client which has gone is noticed.
    pub async fn start(
        &self,
        request: LocalGateRequest,
    ) -> Result<impl Stream<Item = Option<LocalGateEvent>> + use<>, RequestError> {
        let stop = self.lifetime.stopping.child_token();
        let objects = self.goals.use_objects().await;
        let mut local = self.prepare(&request, &stop).await?;
        let mut log_file = NamedTempFile::new().map_err(anyhow::Error::from)?;
        local.log_to(log_file.path());

        let (sender, mut events) = mpsc::unbounded_channel();
        let busy = self.lifetime.keep_awake();
        self.lifetime.chores.spawn(async move {
            let _objects = objects;
            let _busy = busy;
            let ended = if request.shell {
                local.open_shell(request.terminal, &sender).await
            } else if request.known_failures {
                local.list_failing_tests(&sender).await
            } else {
                local.check(&sender).await
            };
            if let Err(error) = ended {
                let _ = sender.send(LocalGateEvent::Trouble {
                    reason: format!("{error:#}"),
                });
            }
        });

        let stop_on_drop = stop.drop_guard();
        Ok(async_stream::stream! {
            let _stop_on_drop = stop_on_drop;
            let mut unsent = Vec::new();
            loop {
                let next = tokio::time::timeout(LOG_POLL_INTERVAL, events.recv()).await;
                yield new_log_lines(&mut log_file, &mut unsent);
                match next {
                    Ok(Some(event)) => yield Some(event),
                    Ok(None) => break,
                    Err(_nothing_yet) => {}
                }
            }
        })
    }

    async fn prepare(
        &self,
        request: &LocalGateRequest,
        stop: &CancellationToken,
    ) -> Result<LocalGate, RequestError> {
        let project = &self.project;
        let repo = project.work_tree(request.worktree.clone()).await?;
        let submission = Submission {
            pipeline: request.pipeline.clone(),
            objective: request.objective.clone(),
            params: request.params.clone(),
            ..Submission::default()
        };
        let origin = submission.origin(&repo)?;
        let read = self.read_pipeline(&submission, &origin, &repo).await?;
        let (head, _) = submission.find_base(&repo).await?;
        let base = project.base(&origin, head).await?.base;
        let plan = project
            .make_plan(&origin, read, base, None)
            .await?
            .plan
            .clone();
        let subject = choose_subject(&plan, request.node.as_deref())?;

        let environment = self.environments.or_own(request.environment.clone());
        project.backends.expire_names();
        let sandbox = project
            .sandbox_request(&origin, environment.clone(), &plan, subject)
            .await?;
        let mut warnings = project.import_content(&origin, plan.clone(), base).await?;
        let view = project.with_objects({
            let plan = plan.clone();
            let stop = stop.clone();
            move |objects| {
                let user = UserGit::read(&repo, environment, stop)?;
                let files = objects.present_files(&user, base.tree)?;
                let change = Change {
                    from: base.tree,
                    to: files,
                };
                let view = trees::view(objects, &plan, subject, change)?;
                Ok((view, user.warnings_of_edited_submodules()?))
            }
        });
        let (view, of_submodules) = view.await?;
        warnings.extend(of_submodules);
        let mut gate = new_gate(project, sandbox, &plan, subject, base, stop).await?;
        if subject == Subject::Assembly {
            gate.red = Some(Vec::new());
        }
        Ok(LocalGate {
            gate,
            plan,
            subject,
            view,
            warnings,
        })
    }

    async fn read_pipeline(
        &self,
        submission: &Submission,
        origin: &Origin,
        repo: &Repo,
    ) -> Result<ReadPipeline, RequestError> {
        let mut wanted = submission.definition(&origin.pipeline);
        if origin.pipeline == DEFAULTS_FILE {
            if !repo.root.join(DEFAULTS_FILE).exists() {
                return Err(RequestError::Invalid(format!(
                    "there is no {DEFAULTS_FILE}; name a pipeline, or run `gatework init`"
                )));
            }
            wanted.sentence = Some(AdHocGoal::for_contract_alone());
        }
        match self
            .project
            .read_pipeline(origin, wanted, "HEAD".into())
            .await
        {
            // The usual hint for this mistake names a flag that only `do` has.
            Err(RequestError::Pipeline(mistakes)) if mistakes.to_string() == NO_CHECK => {
                Err(RequestError::Invalid(format!(
                    "{DEFAULTS_FILE} has no contract; put `contract: FILE` under its `defaults`"
                )))
            }
            read => read,
        }
    }
}

impl LocalGate {
    /// Sends the checks' output, the backend's progress and its reasons to wait into one file.
    fn log_to(&mut self, file: &Path) {
        self.gate.log = Log::open(file);
        self.gate.is_log_shown = true;
        for warning in &self.warnings {
            self.gate.log.title(warning);
        }
        let progress = Log::open(file);
        self.gate.progress = Box::new(move |text: String| progress.title(&text));
        let waits = Log::open(file);
        self.gate.request.task_context.listener = Some(Arc::new(move |reason: Option<String>| {
            if let Some(reason) = reason {
                waits.title(&reason);
            }
        }));
    }

    async fn check(&self, events: &EventSender) -> anyhow::Result<()> {
        let contract = self.plan.contract(self.subject);
        let GateRuns { last, earlier, .. } =
            run_with_retries(&self.gate, contract, self.view, Extent::Whole, 0).await?;
        let passed = all_passed(&last.results);
        let checks = contract.checks.iter().enumerate();
        let checks_not_run = checks
            .filter(|(place, _)| !last.places.contains(place))
            .map(|(_, check)| &check.name);
        let reviews = contract.reviews.iter().map(|review| &review.name);
        let mut vacuous = Vec::new();
        for (check, result) in last.by_check(contract) {
            if check.fails_before && result.end == CheckEnd::Passed {
                vacuous.push(check.name.clone());
            }
        }
        let result = LocalGateResult {
            passed,
            flaky: passed && !earlier.is_empty(),
            not_run: checks_not_run.chain(reviews).cloned().collect(),
            vacuous,
            warnings: self.warnings.clone(),
            checks: from_records(last.results),
            sandbox: last.facts.into(),
        };
        let _ = events.send(LocalGateEvent::Result(Box::new(result)));
        Ok(())
    }

    async fn list_failing_tests(&self, events: &EventSender) -> anyhow::Result<()> {
        let contract = self.plan.contract(self.subject);
        let checked = self.gate.run(contract, self.view, Extent::Input).await?;
        if let Some(stopped) = checked
            .results
            .iter()
            .find(|result| result.exit_code.is_none())
        {
            bail!(
                "`{}` {}",
                stopped.name,
                stopped.problem.as_deref().unwrap_or_default()
            );
        }
        if !checked.tests.iter().any(|test| test.outcome.has_run()) {
            bail!("no check gave results by test, so there are no failures to list");
        }
        let failed = checked
            .tests
            .iter()
            .filter(|test| test.outcome.is_failure());
        let (hidden, visible): (Vec<_>, Vec<_>) =
            failed.partition(|test| contract.checks[test.check].hidden);
        let _ = events.send(LocalGateEvent::Failing(FailingTests {
            tests: visible.iter().map(|test| test.id()).collect(),
            hidden: hidden.len(),
        }));
        Ok(())
    }

    /// Keeps the sandbox until the client has gone.
    async fn open_shell(
        &mut self,
        terminal: Option<String>,
        events: &EventSender,
    ) -> anyhow::Result<()> {
        self.gate.request.task_context.time = LONGEST_SHELL;
        let sandbox = self.gate.populate(self.view).await?;
        for check in &self.plan.contract(self.subject).checks {
            self.gate
                .log
                .title(&format!("a check would run: {}", check.run));
        }
        let term = format!("TERM={}", terminal.as_deref().unwrap_or("dumb"));
        let shell = ["env", &term, "/bin/sh", "-c", SHELL].map(String::from);
        let argv = sandbox.entrance(&shell, terminal.is_some());
        let _ = events.send(LocalGateEvent::Shell { argv });
        self.gate.stop.cancelled().await;
        sandbox.remove().await;
        Ok(())
    }
}

/// Returns the whole lines that the log has gained. The start of a line is kept in `unsent`.
fn new_log_lines(log: &mut impl Read, unsent: &mut Vec<u8>) -> Option<LocalGateEvent> {
    // The log only shows progress, so a failure to read it doesn't fail the gate.
    let _ = log.read_to_end(unsent);
    let last_break = unsent.iter().rposition(|byte| *byte == b'\n')?;
    let lines: Vec<u8> = unsent.drain(..=last_break).collect();
    Some(LocalGateEvent::Log {
        text: String::from_utf8_lossy(&lines).into(),
    })
}

fn choose_subject(plan: &Plan, node: Option<&str>) -> Result<Subject, RequestError> {
    let names = plan.nodes.iter().map(|node| node.name.as_str());
    match node {
        Some(name) => match plan.find(&name.into()) {
            Some(index) => Ok(Subject::Node(index)),
            None => Err(RequestError::not_found("node", name, names)),
        },
        None if plan.assembly.is_some() => Ok(Subject::Assembly),
        None if plan.nodes.len() == 1 => Ok(Subject::Node(0)),
        None => {
            let some: Vec<&str> = names.take(MAX_SUGGESTED_NODES).collect();
            Err(RequestError::Invalid(format!(
                "name a node, such as {}",
                some.join(", ")
            )))
        }
    }
}
