//! Requests to a goal's board, from an agent or a person.

use std::sync::Arc;

use anyhow::Context;

use super::members::{AgentCall, BoardClient};
use super::{Daemon, RequestError, blocking, jobs};
use gatework_core::board::{
    BoardError, BoardReply, BoardRequest, ClaimKind, Requester, Resource, Trial,
};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{
    BoardAction, CallOrder, Change, CheckEnd, CheckResult, Extent, GoalId, GoalRecord, View,
};
use gatework_core::sync::lock;
use gatework_git::{CaptureRules, Workspace};
use gatework_sandbox::agent::Purpose;
use gatework_sandbox::log::Log;

/// Trials beyond these wait, so that they can't crowd out the gates that count.
static TRIALS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

impl From<BoardError> for RequestError {
    fn from(objection: BoardError) -> Self {
        match objection {
            BoardError::Invalid(reason) => Self::Invalid(reason),
            BoardError::NotFound(reason) => Self::NotFound(reason),
            BoardError::Refused(reason) => Self::Refused(reason),
        }
    }
}

impl BoardClient {
    pub(super) fn asker<'a>(&'a self, (goal, plan): &'a (GoalRecord, Arc<Plan>)) -> Requester<'a> {
        let is_repair = self
            .desk
            .as_ref()
            .is_some_and(|desk| desk.call.repair.is_some());
        Requester {
            by: self.by(),
            is_repair,
            plan,
            binding_decisions: &goal.binding_decisions,
            secrets: &self.secrets,
        }
    }
}

impl Daemon {
    pub(super) async fn current_plan(
        &self,
        id: &GoalId,
    ) -> Result<(GoalRecord, Arc<Plan>), RequestError> {
        let goal = self
            .db
            .goal(id)
            .await?
            .ok_or_else(|| RequestError::not_found("goal", id.as_str(), []))?;
        let plan = self.project.stored(id, goal.definition).await?.plan.clone();
        Ok((goal, plan))
    }

    pub async fn board(
        &self,
        member: &BoardClient,
        request: BoardRequest,
    ) -> Result<BoardReply, RequestError> {
        let (id, mut _turn) = (&member.goal, None);
        match (&request, &member.desk) {
            (BoardRequest::Show {}, _) => return self.overview(member).await,
            (BoardRequest::TryGate {}, Some(desk)) => {
                return Ok(BoardReply::Trial(self.trial(member, desk).await?));
            }
            (BoardRequest::Resolve { key, .. }, None)
                if lock(&self.leases.claims)
                    .holder(&Resource::Of(id.clone(), ClaimKind::Once, key.clone()))
                    .is_some() =>
            {
                return Err(RequestError::Refused(format!("{key} is running")));
            }
            (
                BoardRequest::Answer { environment, .. }
                | BoardRequest::Resolve { environment, .. },
                None,
            ) => {
                _turn = Some(self.turn(id).await);
                self.environments.offer(id, environment.clone());
            }
            (BoardRequest::Decide { .. } | BoardRequest::Expire { .. }, None) => {
                _turn = Some(self.turn(id).await)
            }
            _ => {}
        }
        let (glance, before) = (
            self.glance(member, false).await?,
            match &request {
                BoardRequest::Expire { key } => member.table.read().entry(key).cloned(),
                _ => None,
            },
        );
        let reply = self
            .contribute(member, |board| {
                Ok(board.respond(&member.asker(&glance.current), &request)?)
            })
            .await?;
        if let Some(BoardAction::Fetch { value, .. }) = before.map(|entry| entry.act) {
            let _ = tokio::fs::remove_file(self.project.layout().values(id).join(value.file)).await;
        }
        match (&request, member.by()) {
            (BoardRequest::Send { to, text }, Some(by)) if to == "person" => self.note(
                id,
                format!("{} says: {:.500}", by.node, member.secrets.mask(text)),
            ),
            _ => {}
        }
        Ok(reply)
    }

    async fn overview(&self, member: &BoardClient) -> Result<BoardReply, RequestError> {
        let id = &member.goal;
        let (glance, at_work) = (self.glance(member, true).await?, self.at_work(id));
        let millis_left = |name: &str| {
            let mut desks = at_work.iter().filter_map(|other| other.desk.as_ref());
            desks
                .find(|desk| desk.author.node == name)
                .map(AgentCall::millis_left)
        };
        self.contribute(member, |board| {
            Ok(board.overview(
                &member.asker(&glance.current),
                (id, &glance.records),
                &lock(&self.leases.claims),
                &millis_left,
            ))
        })
        .await
    }

    /// The board's part of a brief. What it shows is stored as read.
    pub(super) async fn digest(
        &self,
        member: &BoardClient,
        order: &CallOrder,
    ) -> Result<String, RequestError> {
        let Some(desk) = &member.desk else {
            return Ok(String::new());
        };
        let current = (self.current_plan(&member.goal).await?.0, desk.plan.clone());
        self.contribute(member, |board| {
            let (text, reads) = board.digest(&member.asker(&current), order);
            Ok((text, board.reading(member.by(), reads)))
        })
        .await
    }

    /// It leaves no evidence, so nothing can be accepted on it.
    async fn trial(&self, member: &BoardClient, desk: &AgentCall) -> Result<Trial, RequestError> {
        let (plan, node) = (desk.plan.clone(), &desk.plan.nodes[desk.index]);
        let is_repair = desk.call.repair.is_some();
        let purpose = desk
            .folder
            .order()
            .map(|order| order.purpose)
            .filter(|_| is_repair || !node.delegate);
        let Some(Purpose::Work { given, start, .. }) = purpose else {
            return Err(RequestError::Refused(
                "there is no work of yours to try: a lead only plans, and `setup` comes before it"
                    .into(),
            ));
        };
        let waited = member
            .ended
            .run_until_cancelled(async { (desk.trying.lock().await, TRIALS.acquire().await) });
        let _turn = waited.await.context("the attempt has ended")?;
        let (store, secrets) = (self.project.store(), member.secrets.clone());
        let (index, start, drops) = (
            desk.index,
            Change {
                from: desk.call.input,
                to: start,
            },
            node.drop_strays,
        );
        let (mut populated, mut copy) = (self.spares.populated(&desk.folder), None);
        let mut workspace = desk.folder.workspace();
        if let Some(window) = desk.window.get() {
            let folder = tempfile::tempdir_in(&desk.folder.0).context("can't make a folder")?;
            (workspace, populated) = (copy.insert(folder).path().into(), None);
            window
                .copy_into(workspace.clone())
                .await
                .context("can't fetch your files")?;
        }
        let user = self.user_git(&member.goal, &member.ended).await?;
        let base = desk.call.base;
        let captured = blocking(move || {
            let (objects, _copy) = (store.objects(), copy);
            let captured = objects.capture(
                Workspace {
                    root: &workspace,
                    given,
                    populated: populated.as_deref(),
                },
                &CaptureRules {
                    base: objects.tree_of(base)?,
                    start,
                    rules: &plan.rules(index, is_repair),
                    drop_strays: drops,
                    secrets: &secrets,
                    user: &user,
                },
            )?;
            let mut views = Vec::new();
            // A fix is for the whole, whose failing check may be any node's or the assembly's.
            let whole = (0..plan.nodes.len())
                .filter(|other| *other != index)
                .map(Subject::Node)
                .chain([Subject::Assembly]);
            for subject in [Subject::Node(index)]
                .into_iter()
                .chain(whole.filter(|_| is_repair))
            {
                let work = Change {
                    from: objects.tree_of(base)?,
                    to: captured.output,
                };
                views.push((subject, jobs::view(&objects, &plan, subject, work)?));
            }
            Ok((captured.fault, views))
        });
        let (fault, views) = captured.await?;
        let mut checks = Vec::<CheckResult>::new();
        for (subject, view) in views {
            if fault.is_some() || checks.iter().any(|check| check.end != CheckEnd::Passed) {
                break;
            }
            let contract = desk.plan.contract(subject);
            let Some(last) = contract.checks.iter().rposition(|check| !check.hidden) else {
                continue;
            };
            let mut gate = self
                .open_gate(&member.goal, &desk.plan, subject, None, &member.ended)
                .await?;
            Log::open(&self.project.layout().log(&member.goal, Some(&node.name)))
                .title("the agent tries its gate, which accepts nothing");
            gate.progress = Box::new(drop);
            checks.extend(
                gate.run(contract, View { full: None, ..view }, Extent::UpTo(last))
                    .await?
                    .results,
            );
        }
        let passed = fault.is_none() && checks.iter().all(|check| check.end == CheckEnd::Passed);
        Ok(Trial {
            passed,
            problem: fault.map(|fault| fault.to_string()),
            checks,
        })
    }
}
