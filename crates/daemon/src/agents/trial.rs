//! Lets an agent try its visible checks while it works. A trial leaves no evidence, so nothing can be
//! accepted on it.

use anyhow::{Context, Result};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Change, CheckResult, Extent, Fault, View};
use gatework_git::{CaptureRules, Workspace};
use gatework_sandbox::agent::Purpose;

use super::AgentRunner;
use super::workspace::{StartingPoint, is_planning};
use crate::RequestError;
use crate::board::{AgentCall, BoardClient};
use crate::gates::all_passed;
use crate::project::trees;
use crate::scheduler::JobContext;
use crate::wire::{Trial, from_records};

/// The agent's files at this moment.
struct WorkSoFar {
    fault: Option<Fault>,
    /// The gates to try, in order.
    views: Vec<(Subject, View)>,
}

impl AgentRunner {
    pub async fn try_gate(
        &self,
        client: &BoardClient,
        call: &AgentCall,
    ) -> Result<Trial, RequestError> {
        let start = match call.folder.order().map(|order| order.purpose) {
            Some(Purpose::Work { given, start, .. }) if !is_planning(call.node(), &call.record) => {
                StartingPoint {
                    tree: start,
                    files: given,
                }
            }
            _ => {
                let reason = "there is no work of yours to try: a lead only plans, and `setup` \
                              comes before it";
                return Err(RequestError::Refused(reason.into()));
            }
        };
        let wait_for_turn = async { (call.trial.lock().await, self.trials.acquire().await) };
        let turn = client.ended.run_until_cancelled(wait_for_turn).await;
        let _turn = turn.context("the attempt has ended")?;

        let job = JobContext {
            goal: &client.goal,
            plan: &call.plan,
            stop: &client.ended,
        };
        let work = self.capture_so_far(job, client, call, start).await?;
        if let Some(fault) = work.fault {
            return Ok(Trial {
                passed: false,
                problem: Some(fault.to_string()),
                checks: Vec::new(),
            });
        }
        let mut checks = Vec::new();
        for (subject, view) in work.views {
            checks.extend(self.run_visible_checks(job, call, subject, view).await?);
            if !all_passed(&checks) {
                break;
            }
        }
        Ok(Trial {
            passed: all_passed(&checks),
            problem: None,
            checks: from_records(checks),
        })
    }

    async fn capture_so_far(
        &self,
        job: JobContext<'_>,
        client: &BoardClient,
        call: &AgentCall,
        start: StartingPoint,
    ) -> Result<WorkSoFar> {
        let mut root = call.folder.workspace();
        let mut populated = self.workspaces.populated(&call.folder);
        let mut local_copy = None;
        if let Some(remote) = call.remote_workspace.get() {
            let copy = tempfile::tempdir_in(&call.folder.0).context("can't make a folder")?;
            root = copy.path().into();
            populated = None;
            remote
                .copy_into(root.clone())
                .await
                .context("can't fetch your files")?;
            local_copy = Some(copy);
        }
        let user = self.user_git(job).await?;
        let secrets = client.secrets.clone();
        let plan = call.plan.clone();
        let node = call.index;
        let record = call.record.clone();
        self.project
            .with_objects(move |objects| {
                let _removed_afterwards = local_copy;
                let is_repair = record.repair.is_some();
                let base = objects.tree_of(record.base)?;
                let rules = CaptureRules {
                    base,
                    start: Change {
                        from: record.input,
                        to: start.tree,
                    },
                    rules: &plan.rules(node, is_repair),
                    drop_strays: plan.nodes[node].drop_strays,
                    secrets: &secrets,
                    user: &user,
                };
                let workspace = Workspace {
                    root: &root,
                    given: start.files,
                    populated: populated.as_deref(),
                };
                let captured = objects.capture(workspace, &rules)?;
                let work = Change {
                    from: base,
                    to: captured.output,
                };
                let mut views = Vec::new();
                for subject in subjects_to_try(&plan, node, is_repair) {
                    views.push((subject, trees::view(objects, &plan, subject, work)?));
                }
                Ok(WorkSoFar {
                    fault: captured.fault,
                    views,
                })
            })
            .await
    }

    async fn run_visible_checks(
        &self,
        job: JobContext<'_>,
        call: &AgentCall,
        subject: Subject,
        view: View,
    ) -> Result<Vec<CheckResult>> {
        let contract = job.plan.contract(subject);
        let Some(last_visible) = contract.checks.iter().rposition(|check| !check.hidden) else {
            return Ok(Vec::new());
        };
        let mut gate = self.services.gates.open(job, subject).await?;
        gate.progress = Box::new(|_unshown| {});
        let log = self.project.open_log(job.goal, Some(&call.node().name));
        log.title("the agent tries its gate, which accepts nothing");
        let without_hidden_files = View { full: None, ..view };
        let checked = gate
            .run(contract, without_hidden_files, Extent::UpTo(last_visible))
            .await?;
        Ok(checked.results)
    }
}

/// A fix is for the whole assembly, whose failing check may be any node's or the assembly's own.
fn subjects_to_try(plan: &Plan, node: usize, is_repair: bool) -> Vec<Subject> {
    let own = Subject::Node(node);
    let mut subjects = vec![own];
    if is_repair {
        subjects.extend(plan.subjects().filter(|subject| *subject != own));
    }
    subjects
}
