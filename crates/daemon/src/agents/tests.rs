//! An agent's supervisor is the gatework program, which a unit test doesn't have. So these tests
//! leave in a call's folder what a supervisor would, and begin from there.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Duration;

use gatework_core::engine::JobOutcome;
use gatework_core::pipeline::{Adapter, Isolation};
use gatework_core::record::{Attempt, Charge, Fault, Usage};
use gatework_git::test_support::sh;
use gatework_sandbox::agent::{BriefContext, ProcessEnding, ProcessExit, ProcessOrder, Purpose};

use super::*;
use crate::fixture::{Fixture, HeldJob, JobKind, ONE_NODE, SECRET};

/// A workspace with this many files is worth keeping.
const MANY_FILES: &str = "mkdir many; for n in $(seq 100); do echo $n > many/$n; done
    git add many; git commit -qm many";

/// A call of the node `a`, whose workspace is ready.
struct StartedCall {
    held: HeldJob,
    folder: CallFolder,
}

impl StartedCall {
    async fn new(fixture: &Fixture, agents: &AgentRunner, goal: &str) -> Self {
        let held = fixture.run_until(JobKind::Call, goal, ONE_NODE).await;
        let order = held.call_order();
        let folder = agents.folder_of(held.context(), order.node, &order.call);
        let objects = fixture.project.object_store().objects();
        let context = BriefContext::default();
        let (start, trees) =
            workspace::write_brief(&objects, &held.job.plan, order, context, &folder, "").unwrap();
        let history = gatework_git::BaseHistory {
            commit: order.call.base,
            hidden: &[],
        };
        let populated = agents
            .workspaces
            .populate(&objects, &folder, trees, history);
        populated.unwrap();

        let process = ProcessOrder {
            goal: held.goal(),
            purpose: Purpose::Work {
                given: start.files,
                start: start.tree,
                recall: Default::default(),
                from_layer: Vec::new(),
            },
            argv: Vec::new(),
            adapter: Adapter::Script,
            isolation: Isolation::None,
            is_remote: false,
            model: None,
            mcp: None,
            price: None,
            timeout: Duration::from_secs(60),
            silence: None,
            log: fixture.path("agent.log"),
            secrets: Vec::new(),
            ordinary_passwords: Vec::new(),
            confined: None,
            disk: None,
            ledger: None,
            charge: order.call_budget.charge.clone(),
        };
        folder.place(&process).unwrap();
        Self { held, folder }
    }

    /// Runs the script in the workspace, and records that the agent ended in this way.
    fn end(&self, script: &str, ending: ProcessEnding) {
        sh(&self.folder.workspace(), script);
        let charge = Charge {
            usage: Usage {
                calls: 1,
                millis: 1234,
                ..Usage::default()
            },
            ..self.held.call_order().call_budget.charge.clone()
        };
        let exit = ProcessExit {
            ending,
            output: "its last words".into(),
            charge,
            verdict: None,
            started: 1,
            ended: 2,
        };
        let record = serde_json::to_vec(&exit).unwrap();
        fs::write(self.folder.0.join("exit.json"), record).unwrap();
    }

    async fn capture(&self, agents: &AgentRunner) -> JobOutcome {
        let order = self.held.call_order();
        let job = self.held.context();
        let capturing = agents.capture_earlier_call(job, order.node, order.call.clone());
        capturing.await
    }

    fn sweep(&self, agents: &AgentRunner) {
        let serial = self.held.call_order().call.serial;
        agents.sweep(&self.held.goal(), &"a".into(), serial)();
    }

    fn inode_of(&self, file: &str) -> u64 {
        self.folder.workspace().join(file).metadata().unwrap().ino()
    }
}

async fn attempt_after(script: &str, ending: ProcessEnding) -> Attempt {
    let fixture = Fixture::new().await;
    let agents = fixture.agents();
    let call = StartedCall::new(&fixture, &agents, "goal").await;
    call.end(script, ending);
    match call.capture(&agents).await {
        JobOutcome::Attempt(attempt) => *attempt,
        other => panic!("{other:?} is no attempt"),
    }
}

fn count_spares(fixture: &Fixture) -> usize {
    fs::read_dir(fixture.path("spares")).map_or(0, Iterator::count)
}

#[tokio::test]
async fn what_an_agent_left_in_its_workspace_becomes_an_attempt() {
    let attempt = attempt_after("printf 'one\\ntwo\\n' > a", ProcessEnding::Code(0)).await;
    assert_eq!(attempt.fault, None);
    assert_eq!([attempt.stat.files, attempt.stat.added], [1, 2]);
}

#[tokio::test]
async fn a_change_outside_the_nodes_paths_is_a_fault() {
    let attempt = attempt_after("touch a; echo mine > readme", ProcessEnding::Code(0)).await;
    assert!(matches!(attempt.fault, Some(Fault::Ownership { .. })));
}

#[tokio::test]
async fn a_secret_in_the_work_is_a_fault() {
    let attempt = attempt_after(&format!("echo {SECRET} > a"), ProcessEnding::Code(0)).await;
    let leak = Fault::Secret {
        path: "a".into(),
        variable: "TOKEN".into(),
    };
    assert_eq!(attempt.fault, Some(leak));
}

#[tokio::test]
async fn a_bad_exit_counts_before_what_is_wrong_with_the_work() {
    let attempt = attempt_after("echo mine > readme", ProcessEnding::Code(3)).await;
    let exit = Fault::Exit {
        how: "exited with 3".into(),
        output: "its last words".into(),
    };
    assert_eq!(attempt.fault, Some(exit));
}

#[tokio::test]
async fn a_script_that_was_stopped_uses_no_attempt() {
    let fixture = Fixture::new().await;
    let agents = fixture.agents();
    let call = StartedCall::new(&fixture, &agents, "goal").await;
    call.end("echo half > a", ProcessEnding::Stopped);
    let outcome = call.capture(&agents).await;
    assert!(matches!(outcome, JobOutcome::Interrupted), "{outcome:?}");
}

#[tokio::test]
async fn the_next_call_reuses_the_unchanged_files_of_a_large_workspace() {
    let fixture = Fixture::new().await;
    fixture.sh(MANY_FILES);
    let agents = fixture.agents();
    let first = StartedCall::new(&fixture, &agents, "first").await;
    // While this is open, no new file can get the same inode.
    let _open = fs::File::open(first.folder.workspace().join("many/1")).unwrap();
    let inode = first.inode_of("many/1");
    first.end("true", ProcessEnding::Code(0));
    first.sweep(&agents);
    let second = StartedCall::new(&fixture, &agents, "second").await;
    assert_eq!(second.inode_of("many/1"), inode);
}

#[tokio::test]
async fn a_reused_workspace_has_nothing_of_the_call_before() {
    let fixture = Fixture::new().await;
    fixture.sh(MANY_FILES);
    let agents = fixture.agents();
    let first = StartedCall::new(&fixture, &agents, "first").await;
    first.end("touch a; echo mine > readme", ProcessEnding::Code(0));
    first.sweep(&agents);
    assert_eq!(count_spares(&fixture), 1);
    let second = StartedCall::new(&fixture, &agents, "second").await;
    let found = sh(&second.folder.workspace(), "ls; cat readme");
    assert_eq!(found, "many\nreadme\nhello\n");
}

#[tokio::test]
async fn a_workspace_whose_agent_may_still_run_is_not_kept() {
    let fixture = Fixture::new().await;
    fixture.sh(MANY_FILES);
    let agents = fixture.agents();
    let call = StartedCall::new(&fixture, &agents, "goal").await;
    call.sweep(&agents);
    assert_eq!(count_spares(&fixture), 0);
}

#[tokio::test]
async fn a_symlink_in_place_of_a_workspace_is_not_kept() {
    let fixture = Fixture::new().await;
    fixture.sh(MANY_FILES);
    let agents = fixture.agents();
    let call = StartedCall::new(&fixture, &agents, "goal").await;
    call.end("true", ProcessEnding::Code(0));
    fs::rename(call.folder.workspace(), fixture.path("elsewhere")).unwrap();
    symlink(fixture.path("elsewhere"), call.folder.workspace()).unwrap();
    call.sweep(&agents);
    assert_eq!(count_spares(&fixture), 0);
}

#[tokio::test]
async fn releasing_the_spare_workspaces_removes_their_folders() {
    let fixture = Fixture::new().await;
    fixture.sh(MANY_FILES);
    let agents = fixture.agents();
    let call = StartedCall::new(&fixture, &agents, "goal").await;
    call.end("true", ProcessEnding::Code(0));
    call.sweep(&agents);
    assert_eq!(count_spares(&fixture), 1);
    agents.release_spare_workspaces()();
    assert_eq!(count_spares(&fixture), 0);
}

#[tokio::test]
async fn recovery_keeps_only_the_folders_with_work_to_capture() {
    let fixture = Fixture::new().await;
    let agents = fixture.agents();
    let finished = StartedCall::new(&fixture, &agents, "finished").await;
    finished.end("touch a", ProcessEnding::Code(0));
    let stopped = StartedCall::new(&fixture, &agents, "stopped").await;
    stopped.end("touch a", ProcessEnding::Stopped);
    fixture.agents().recover().await.unwrap();
    assert_eq!(CallFolder::all(&agents.paths.calls), [finished.folder]);
}

#[tokio::test]
async fn recovery_records_what_an_earlier_daemons_agent_has_cost() {
    let fixture = Fixture::new().await;
    let call = StartedCall::new(&fixture, &fixture.agents(), "goal").await;
    call.end("true", ProcessEnding::Stopped);
    fixture.agents().recover().await.unwrap();
    let charges = fixture.project.db.charges(&call.held.goal()).await.unwrap();
    assert_eq!(charges[0].usage.millis, 1234);
}

#[tokio::test]
async fn removing_a_goals_calls_leaves_those_of_other_goals() {
    let fixture = Fixture::new().await;
    let agents = fixture.agents();
    let removed = StartedCall::new(&fixture, &agents, "removed").await;
    let other = StartedCall::new(&fixture, &agents, "other").await;
    agents.remove_calls_of(&removed.held.goal());
    assert_eq!(CallFolder::all(&agents.paths.calls), [other.folder]);
}
