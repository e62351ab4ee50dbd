//! Runs a contract on the user's present files, or opens its sandbox. There is no agent and no goal,
//! and it leaves no evidence: only its layers are kept, for later gates to start from.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::gates::run_with_retries;
use super::{Daemon, RequestError, Submission, blocking, jobs};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{AdHocGoal, DEFAULTS_FILE, NO_CHECK};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Change, CheckEnd, CheckResult, Extent, SandboxFacts, View};
use gatework_git::UserGit;
use gatework_sandbox::gate::Gate;
use gatework_sandbox::log::Log;

const SHELL: &str = r#"[ -t 0 ] && export PS1='gate:$PWD\$ '; command -v bash > /dev/null && exec bash --norc; exec sh"#;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Rehearsal)]
pub struct LocalGateRequest {
    /// The pipeline file, from the root of the work tree.
    pub pipeline: String,
    /// Without one: the assembly's contract, else the only node's, or the default one of `gatework.yaml`.
    pub node: Option<String>,
    pub objective: Option<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// Open the sandbox and run no check. It lasts as long as the connection.
    #[serde(default)]
    pub shell: bool,
    /// For a shell, the `TERM` of the terminal that it will have.
    pub terminal: Option<String>,
    #[schema(value_type = Option<String>)]
    pub worktree: Option<PathBuf>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

/// One line of the reply.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schema(as = Scene)]
pub enum LocalGateEvent {
    Log {
        text: String,
    },
    /// A command of this machine's that starts a shell in the sandbox.
    Shell {
        argv: Vec<String>,
    },
    Result(Box<LocalGateResult>),
    Trouble {
        reason: String,
    },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Rehearsed)]
pub struct LocalGateResult {
    pub passed: bool,
    /// It passed only after failing on the same files.
    pub flaky: bool,
    pub checks: Vec<CheckResult>,
    /// The checks after the first failure, and the reviews, which need an agent.
    pub not_run: Vec<String>,
    /// Checks with `fails_before` that passed. On a base, they would reject the node.
    pub vacuous: Vec<String>,
    pub sandbox: SandboxFacts,
}

struct Stage {
    gate: Gate,
    plan: Arc<Plan>,
    subject: Subject,
    view: View,
}

impl Daemon {
    /// None is sent while nothing happens, so that a client which has gone is noticed.
    pub async fn rehearse(
        self: Arc<Self>,
        rehearsal: LocalGateRequest,
    ) -> Result<impl Stream<Item = Option<LocalGateEvent>>, RequestError> {
        let (stop, using) = (
            self.stopping.child_token(),
            self.objects_in_use.clone().read_owned().await,
        );
        let mut stage = self.stage(&rehearsal, &stop).await?;
        let mut log = tempfile::NamedTempFile::new().map_err(anyhow::Error::from)?;
        let notes = Log::open(log.path());
        (stage.gate.log, stage.gate.progress) = (
            Log::open(log.path()),
            Box::new(move |text: String| notes.title(&text)),
        );
        let (task_context, waits) = (&mut stage.gate.request.task_context, Log::open(log.path()));
        task_context.listener = Some(Arc::new(move |why: Option<String>| {
            why.iter().for_each(|why| waits.title(why))
        }));
        if rehearsal.shell {
            task_context.time = Duration::from_secs(12 * 60 * 60);
        }
        let (scenes, mut played) = mpsc::unbounded_channel();
        let (busy, guard) = (self.activity.subscribe(), stop.drop_guard());
        self.chores.spawn(async move {
            let _held = (using, busy);
            let played = if rehearsal.shell {
                stage.open(rehearsal.terminal, &scenes).await
            } else {
                stage.check(&scenes).await
            };
            let _ = played.map_err(|error| {
                scenes.send(LocalGateEvent::Trouble {
                    reason: format!("{error:#}"),
                })
            });
        });
        Ok(async_stream::stream! {
            let (_guard, mut unsent) = (guard, Vec::new());
            loop {
                let next = tokio::time::timeout(Duration::from_millis(100), played.recv()).await;
                let _ = log.read_to_end(&mut unsent);
                let whole = unsent.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                let text = String::from_utf8_lossy(&Vec::from_iter(unsent.drain(..whole))).to_string();
                yield (!text.is_empty()).then_some(LocalGateEvent::Log { text });
                match next {
                    Ok(None) => break,
                    Ok(scene) => yield scene,
                    Err(_) => {}
                }
            }
        })
    }

    async fn stage(
        &self,
        rehearsal: &LocalGateRequest,
        stop: &CancellationToken,
    ) -> Result<Stage, RequestError> {
        let LocalGateRequest {
            pipeline,
            node,
            objective,
            params,
            ..
        } = rehearsal;
        let repo = self.work_tree(rehearsal.worktree.clone()).await?;
        let mut submission = Submission {
            pipeline: pipeline.clone(),
            objective: objective.clone(),
            params: params.clone(),
            ..Submission::default()
        };
        let origin = submission.origin(&repo)?;
        if origin.pipeline == DEFAULTS_FILE {
            if !repo.root.join(DEFAULTS_FILE).exists() {
                return Err(RequestError::Invalid(format!(
                    "there is no {DEFAULTS_FILE}; name a pipeline, or run `gatework init`"
                )));
            }
            // Only the contract counts, but a node must have these.
            submission.sentence = Some(AdHocGoal {
                task: "-".into(),
                agent: Some("claude".into()),
                ..AdHocGoal::default()
            });
        }
        let read = match self
            .project
            .read(
                &origin,
                submission.definition(&origin.pipeline),
                "HEAD".into(),
            )
            .await
        {
            // Its hint is of a flag that only `do` has.
            Err(RequestError::Mistakes(mistakes)) if mistakes.to_string() == NO_CHECK => {
                return Err(RequestError::Invalid(format!(
                    "{DEFAULTS_FILE} has no contract; put `contract: FILE` under its `defaults`"
                )));
            }
            read => read?,
        };
        let its_repo = repo.clone();
        let (head, _) = blocking(move || Ok(submission.resolve_base(&its_repo))).await??;
        let (base, _) = self.project.base(&origin, head).await?;
        let environment = rehearsal
            .environment
            .clone()
            .map_or(self.environments.own(), Arc::new);
        let plan = self
            .project
            .load((&origin, None), read, base)
            .await?
            .plan
            .clone();
        let subject = subject(&plan, node.as_deref())?;
        let (store, its_plan) = (self.project.store(), plan.clone());
        let (its_environment, its_stop) = (environment.clone(), stop.clone());
        let view = blocking(move || {
            let objects = store.objects();
            let user = UserGit::read(&repo, its_environment, its_stop)?;
            let edits = Change {
                from: base.tree,
                to: objects.present_files(&user, base.tree)?,
            };
            jobs::view(&objects, &its_plan, subject, edits)
        });
        let (view, request) = (
            view.await?,
            self.project.request(&origin, environment, &plan, subject),
        );
        let red = (subject == Subject::Assembly).then(Vec::new);
        Ok(Stage {
            gate: Gate {
                red,
                ..self.gate_for(request, &plan, base.tree, stop).await?
            },
            plan,
            subject,
            view,
        })
    }
}

fn subject(plan: &Plan, node: Option<&str>) -> Result<Subject, RequestError> {
    let names = plan.nodes.iter().map(|node| node.name.as_str());
    match node {
        Some(name) => plan
            .find(&name.into())
            .map(Subject::Node)
            .ok_or_else(|| RequestError::not_found("node", name, names)),
        None if plan.assembly.is_some() => Ok(Subject::Assembly),
        None if plan.nodes.len() == 1 => Ok(Subject::Node(0)),
        None => Err(RequestError::Invalid(format!(
            "name a node, such as {}",
            Vec::from_iter(names.take(5)).join(", ")
        ))),
    }
}

impl Stage {
    async fn check(&self, scenes: &mpsc::UnboundedSender<LocalGateEvent>) -> anyhow::Result<()> {
        let contract = self.plan.contract(self.subject);
        let (checked, earlier) =
            run_with_retries(&self.gate, contract, self.view, Extent::Whole, 0).await?;
        let passed = checked
            .results
            .iter()
            .all(|result| result.end == CheckEnd::Passed);
        let ran = if checked.failed_to_prepare {
            0
        } else {
            checked.results.len()
        };
        let left = contract.checks[ran..]
            .iter()
            .map(|check| &check.name)
            .chain(contract.reviews.iter().map(|review| &review.name));
        let vacuous = contract
            .checks
            .iter()
            .zip(&checked.results)
            .filter(|(check, result)| check.fails_before && result.end == CheckEnd::Passed);
        let rehearsed = LocalGateResult {
            passed,
            flaky: passed && !earlier.is_empty(),
            not_run: left.cloned().collect(),
            vacuous: vacuous.map(|(check, _)| check.name.clone()).collect(),
            checks: checked.results,
            sandbox: checked.facts,
        };
        let _ = scenes.send(LocalGateEvent::Result(rehearsed.into()));
        Ok(())
    }

    async fn open(
        &self,
        terminal: Option<String>,
        scenes: &mpsc::UnboundedSender<LocalGateEvent>,
    ) -> anyhow::Result<()> {
        let sandbox = self.gate.populate(self.view).await?;
        for check in &self.plan.contract(self.subject).checks {
            self.gate
                .log
                .title(&format!("a check would run: {}", check.run));
        }
        let term = format!("TERM={}", terminal.as_deref().unwrap_or("dumb"));
        let shell = ["env", &term, "/bin/sh", "-c", SHELL].map(String::from);
        let _ = scenes.send(LocalGateEvent::Shell {
            argv: sandbox.entrance(&shell, terminal.is_some()),
        });
        self.gate.stop.cancelled().await;
        sandbox.remove().await;
        Ok(())
    }
}
