//! Carries out the engine's jobs, other than agent calls.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::pump::Message;
use super::{Daemon, blocking};
use crate::engine::{Answer, Fitted, GateOrder, Job, Outcome, Question, TreeQuestion, Work};
use crate::gate::{Gate, Stopped};
use crate::pipeline::Image;
use crate::plan::{Plan, Subject};
use crate::record::{Digest, Evidence, Extent, Fault, GoalId, News, Oid, Verdict, View};
use crate::sandbox::Request;
use crate::store::{Log, now};
use crate::workspace::Objects;

/// Ten thousand nodes ask about trees at once, and a thread for each would gain nothing.
static TREE_WORKERS: Semaphore = Semaphore::const_new(8);

impl Daemon {
    pub(super) async fn perform(self: &Arc<Self>, job: Job, stop: &CancellationToken) -> Outcome {
        let Job { goal, plan, work, .. } = job;
        let (store, repo) = (self.project.store(), self.project.repo.clone());
        let outcome = match work {
            Work::Collect { node, call } => {
                return self.collect_call(&goal, plan, node, *call).await;
            }
            _ if stop.is_cancelled() => return Outcome::Interrupted,
            Work::Call(order) => self.call(&goal, plan, *order, stop).await,
            Work::Gate(order) => self.gate(&goal, &plan, order, stop).await,
            Work::Ask(Question::Tree(question)) => {
                let Some(_turn) = stop.run_until_cancelled(TREE_WORKERS.acquire()).await else {
                    return Outcome::Interrupted;
                };
                blocking(move || answer(&store.objects(), &plan, question))
                    .await
                    .map(Outcome::Answer)
            }
            Work::Ask(Question::Probe(subject)) => {
                let probe = async {
                    self.open_gate(&goal, &plan, subject, Log::default(), stop).await?.probe().await
                };
                probe.await.map(|()| Outcome::Answer(Answer::Done))
            }
            Work::Ask(Question::Publish(commit)) => {
                self.publish(&goal, commit).await.map(|()| Outcome::Answer(Answer::Done))
            }
            Work::Seal { base, steps } => {
                blocking(move || {
                    let task_of = |step: &crate::record::Step| {
                        plan.find(&step.node).map_or("", |index| &plan.nodes[index].task)
                    };
                    Ok(Outcome::Answer(Answer::Sealed(store.objects().seal(
                        base,
                        &steps,
                        &repo.identity(),
                        task_of,
                    )?)))
                })
                .await
            }
        };
        outcome.unwrap_or_else(|error| match error.is::<Stopped>() {
            true => Outcome::Interrupted,
            false => Outcome::Trouble(one_line(&error)),
        })
    }

    async fn gate(
        &self,
        goal: &GoalId,
        plan: &Plan,
        order: GateOrder,
        stop: &CancellationToken,
    ) -> Result<Outcome> {
        let GateOrder { subject, view, extent, key, run, attempt, assembled } = order;
        let (node, started) = (plan.name_of(subject), now());
        let log = Log::open(&self.project.layout.log(goal, node));
        log.title(match (extent, assembled) {
            (Extent::Before, _) => {
                "gate, without this node's work: `fails_before` checks must fail here"
            }
            (_, true) => "gate, with the work of other nodes",
            (_, false) => "gate",
        });
        let gate = self.open_gate(goal, plan, subject, log, stop).await?;
        let checked = gate.run(plan.contract(subject), view, extent).await;
        let checked =
            checked.inspect_err(|error| gate.log.title(&format!("could not check: {error:#}")))?;
        let id =
            Digest::of([key.as_ref(), goal.as_str().as_bytes(), &started.to_le_bytes()]).short();
        let fault = checked.fault(plan.contract(subject), extent, &id);
        let verdict = Verdict {
            id,
            key,
            run,
            offered: node.cloned().zip(attempt),
            image: checked.facts.image_id.clone(),
            tests: checked.tests_passed(),
            fault,
        };
        let basis = plan.basis(subject);
        Ok(Outcome::Evidence(Box::new(Evidence {
            verdict,
            node: node.cloned(),
            view,
            extent,
            contract: basis.contract,
            sandbox: basis.sandbox,
            ran_in: checked.facts,
            checks: checked.results,
            started,
            ended: now(),
        })))
    }

    /// Finds the engine for a contract's sandbox. What the gate then runs, it runs afresh.
    pub(super) async fn open_gate(
        &self,
        goal: &GoalId,
        plan: &Plan,
        subject: Subject,
        log: Log,
        stop: &CancellationToken,
    ) -> Result<Gate> {
        let (sandbox, environment) = (&plan.contract(subject).sandbox, self.environment(goal));
        let engine = self.project.engines.choose(sandbox, &environment);
        let engine = stop.run_until_cancelled(engine).await.ok_or(Stopped)??;
        let worktree = self.db.goal(goal).await?.and_then(|record| record.origin.worktree);
        let request = Request {
            spec: sandbox.clone(),
            context: match &sandbox.image {
                Image::Built(path) => plan.images.builds.get(path).map(|build| build.context),
                _ => None,
            },
            variables: plan.environment.clone(),
            environment,
            secret: self.secret_folders(worktree.as_ref()),
            store: self.project.store(),
        };
        let (goal, mailbox) = (goal.clone(), self.mailbox.clone());
        let progress =
            Box::new(move |text| drop(mailbox.send(Message::Note(News::note(&goal, text, now())))));
        Ok(Gate { engine, request, progress, log, stop: stop.clone() })
    }

    async fn publish(self: &Arc<Self>, goal: &GoalId, commit: Oid) -> Result<()> {
        let verified = self.db.goal(goal).await?.and_then(|record| record.verified);
        let base =
            verified.filter(|verified| verified.commit == commit).ok_or(Stopped)?.base.commit;
        let (store, repo, branch) =
            (self.project.store(), self.project.repo.clone(), goal.branch());
        let saved = blocking(move || {
            static PUBLISHING: std::sync::Mutex<()> = std::sync::Mutex::new(());
            let _turn = super::lock(&PUBLISHING);
            if repo.tip(&format!("refs/heads/{branch}"))? != Some(commit) {
                store.objects().export(&repo, base, commit)?;
            }
            repo.publish(&branch, commit)
        });
        if let Some(saved) = saved.await? {
            self.note(
                goal,
                format!("your own commits on {} are kept on the branch {saved}", goal.branch()),
            );
        }
        Ok(())
    }
}

pub fn one_line(error: &anyhow::Error) -> String {
    format!("{error:#}").replace('\n', " ")
}

pub fn answer(objects: &Objects, plan: &Plan, question: TreeQuestion) -> Result<Answer> {
    Ok(match question {
        TreeQuestion::Compose { onto, changes } => {
            Answer::Composed(match objects.merge(onto, &changes, &|_| true)? {
                merged if merged.conflicts.is_empty() => Ok(merged.tree),
                merged => Err(Fault::Collision { paths: merged.conflicting_paths() }),
            })
        }
        TreeQuestion::Fit { node, input, artifact, repair } => {
            Answer::Fitted(match objects.fit(input, artifact, &plan.rules(node, repair))? {
                Ok(output) => {
                    Ok(Fitted { output, view: view(objects, plan, Subject::Node(node), output)? })
                }
                Err(fault) => Err(fault),
            })
        }
        TreeQuestion::View { subject, tree } => Answer::View(view(objects, plan, subject, tree)?),
        TreeQuestion::Views { tree } => Answer::Views(
            plan.subjects()
                .map(|subject| view(objects, plan, subject, tree))
                .collect::<Result<_>>()?,
        ),
    })
}

pub fn view(objects: &Objects, plan: &Plan, subject: Subject, tree: Oid) -> Result<View> {
    let (open, full) = plan.view_scopes(subject);
    Ok(View {
        open: objects.filter(tree, &open)?,
        full: full.map(|full| objects.filter(tree, &full)).transpose()?,
    })
}
