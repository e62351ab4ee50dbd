//! Carries out the engine's jobs, or hands them to `call`, `review` and `gates`.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::pump::Message;
use super::{Daemon, blocking};
use gatework_core::engine::{
    Answer, Fitted, Job, JobOutcome, Question, Replanned, TreeQuestion, Work,
};
use gatework_core::pipeline::delegation::Delegated;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Change, Digest, Fault, GoalId, Oid, View};
use gatework_git::Objects;
use gatework_sandbox::Stopped;
use gatework_sandbox::agent::CallFolder;

/// Ten thousand nodes ask about trees at once, and a thread for each would gain nothing.
static TREE_WORKERS: Semaphore = Semaphore::const_new(8);

impl Daemon {
    /// An agent's work is on the disk before the engine hears of it, and lets its workspace go.
    pub(super) async fn perform(
        self: &Arc<Self>,
        job: Job,
        stop: &CancellationToken,
    ) -> JobOutcome {
        let root = self.project.repo().root;
        let outcome = self.carry_out(job, stop).await;
        // The job's paths went out of date under it, and the engine will ask for it again.
        if matches!(outcome, JobOutcome::Trouble(_)) && self.project.repo().root != root {
            return JobOutcome::Interrupted;
        }
        let (JobOutcome::Attempt(work) | JobOutcome::Unfinished { work, .. }) = &outcome else {
            return outcome;
        };
        let (store, work) = (self.project.store(), work.clone());
        match blocking(move || store.objects().sync_attempt(&work)).await {
            Ok(()) => outcome,
            Err(error) => {
                JobOutcome::Uncollected(one_line(&error.context("can't store the agent's work")))
            }
        }
    }

    async fn carry_out(self: &Arc<Self>, job: Job, stop: &CancellationToken) -> JobOutcome {
        let Job {
            goal,
            plan,
            base,
            work,
            ..
        } = job;
        let (store, repo) = (self.project.store(), self.project.repo());
        let outcome = match work {
            Work::Collect { node, call } => {
                // What an agent did once its board was gone is no fair attempt.
                let folder = CallFolder::new(
                    &self.instance.calls(),
                    &goal,
                    &plan.nodes[node].name,
                    call.serial,
                );
                return self
                    .collect_call(&goal, plan, node, *call, folder.has_lost_daemon(), stop)
                    .await;
            }
            _ if stop.is_cancelled() => return JobOutcome::Interrupted,
            Work::Call(order) => self.call(&goal, plan, *order, stop).await,
            Work::Review(order) => self.review(&goal, plan, *order, stop).await,
            Work::Ask(Question::Replan {
                definition,
                node,
                plan: delegated,
            }) => self.replan(&goal, definition, &plan, node, delegated).await,
            Work::Gate(order) => self.gate(&goal, &plan, order, stop).await,
            Work::Ask(Question::Tree(question)) => {
                let Some(_turn) = stop.run_until_cancelled(TREE_WORKERS.acquire()).await else {
                    return JobOutcome::Interrupted;
                };
                blocking(move || answer(&store.objects(), &plan, base, question))
                    .await
                    .map(JobOutcome::Answer)
            }
            Work::Ask(Question::Probe(subject)) => self
                .probe(&goal, &plan, subject, stop)
                .await
                .map(|()| JobOutcome::Answer(Answer::Done)),
            Work::Ask(Question::Publish(commit)) => self
                .publish(&goal, commit)
                .await
                .map(|()| JobOutcome::Answer(Answer::Done)),
            Work::Ask(Question::Remember {
                culprit,
                subject,
                check,
            }) => {
                self.remember_collision(&goal, &plan, culprit, subject, check)
                    .await;
                Ok(JobOutcome::Answer(Answer::Done))
            }
            Work::Seal { base, steps } => {
                let proven = self.db.proof(&goal).await.unwrap_or_default();
                for (step, _) in &steps {
                    let is_old = proven
                        .steps
                        .iter()
                        .any(|old| (&old.node, old.attempt) == (&step.node, step.attempt));
                    if step.fix
                        && !is_old
                        && let Some(index) = plan.find(&step.node)
                    {
                        self.remember_gate(&goal, &plan, index, step.attempt, true)
                            .await;
                    }
                }
                let sealed =
                    blocking(move || store.objects().seal(base, &steps, &repo.identity(), &plan));
                sealed
                    .await
                    .map(|sealed| JobOutcome::Answer(Answer::Sealed(sealed)))
            }
        };
        outcome.unwrap_or_else(|error| match error.is::<Stopped>() {
            true => JobOutcome::Interrupted,
            false => JobOutcome::Trouble(one_line(&error)),
        })
    }

    async fn replan(
        &self,
        goal: &GoalId,
        definition: Digest,
        plan: &Plan,
        node: usize,
        delegated: Option<Delegated>,
    ) -> Result<JobOutcome> {
        let loaded = self
            .project
            .replan(goal, definition, plan, node, delegated)
            .await?;
        if let Ok(loaded) = &loaded {
            drop(
                self.mailbox
                    .send(Message::Documents(loaded.documents(goal)?)),
            );
        }
        let replanned = loaded.map(|loaded| Replanned {
            definition: loaded.digest,
            plan: loaded.plan.clone(),
        });
        Ok(JobOutcome::Answer(Answer::Replanned(replanned)))
    }

    async fn publish(self: &Arc<Self>, goal: &GoalId, commit: Oid) -> Result<()> {
        let verified = self.db.goal(goal).await?.and_then(|record| record.verified);
        let base = verified
            .filter(|verified| verified.commit == commit)
            .ok_or(Stopped)?
            .base
            .commit;
        let (store, repo, branch) = (self.project.store(), self.project.repo(), goal.branch());
        let saved = blocking(move || {
            static PUBLISHING: std::sync::Mutex<()> = std::sync::Mutex::new(());
            let _turn = gatework_core::sync::lock(&PUBLISHING);
            if repo.tip(&format!("refs/heads/{branch}"))? != Some(commit) {
                store.objects().export(&repo, base, commit)?;
            }
            repo.publish(&store.objects(), &branch, commit)
        });
        if let Some(saved) = saved.await? {
            self.note(
                goal,
                format!(
                    "your own commits on {} are kept on the branch {saved}",
                    goal.branch()
                ),
            );
        }
        Ok(())
    }
}

pub fn one_line(error: &anyhow::Error) -> String {
    format!("{error:#}").replace('\n', " ")
}

/// `base` is the tree that the goal builds on.
pub fn answer(objects: &Objects, plan: &Plan, base: Oid, question: TreeQuestion) -> Result<Answer> {
    let view_of = |subject, tree| {
        view(
            objects,
            plan,
            subject,
            Change {
                from: base,
                to: tree,
            },
        )
    };
    Ok(match question {
        TreeQuestion::Compose { onto, changes } => {
            Answer::Composed(match objects.merge(onto, &changes, &|_| true)? {
                merged if merged.conflicts.is_empty() => Ok(merged.tree),
                merged => Err(Fault::Collision {
                    paths: merged.conflicting_paths(),
                }),
            })
        }
        TreeQuestion::Fit {
            node,
            input,
            artifact,
            repair,
            landed,
        } => {
            let subject = if landed {
                plan.finished(node)
            } else {
                Subject::Node(node)
            };
            Answer::Fitted(
                match objects.fit(input, artifact, &plan.rules(node, repair), landed)? {
                    Ok(output) => Ok(Fitted {
                        output,
                        view: view_of(subject, output)?,
                    }),
                    Err(fault) => Err(fault),
                },
            )
        }
        TreeQuestion::View { subject, tree } => Answer::View(view_of(subject, tree)?),
        TreeQuestion::Views { tree } => {
            let views = plan
                .assembled()
                .into_iter()
                .map(|subject| view_of(subject, tree));
            Answer::Views(views.collect::<Result<_>>()?)
        }
    })
}

/// What a subject's gate gets of some work, which leads from the goal's base to the tree to check.
pub fn view(objects: &Objects, plan: &Plan, subject: Subject, work: Change) -> Result<View> {
    let (open, full) = plan.view_scopes(subject);
    let is_warmed = plan.contract(subject).sandbox.warm.is_some();
    Ok(View {
        open: objects.filter(work.to, &open)?,
        full: full
            .map(|full| objects.filter(work.to, &full))
            .transpose()?,
        removed: if is_warmed {
            objects.removed_by(work)?
        } else {
            None
        },
    })
}
