use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use gatework_core::board::ClaimKind;
use gatework_sandbox::agent::CallFolder;
use tokio::io::AsyncReadExt;

use super::client::BoardPass;
use super::*;
use crate::fixture::{Fixture, HeldJob, JobKind, ONE_NODE, SECRET, in_time, refusal};
use crate::wire::{BoardReply, BoardRequest, ClaimRequest, ClaimStatus};

/// The board of a goal whose one agent is at work.
struct Scene {
    fixture: Fixture,
    board: Arc<BoardService>,
    call: HeldJob,
}

/// A claim lasts as long as this does.
struct Claim(LocalBoxStream<'static, Option<ClaimStatus>>);

impl Scene {
    async fn new(pipeline: &str) -> Self {
        let fixture = Fixture::new().await;
        Self {
            board: fixture.board(),
            call: fixture.run_until(JobKind::Call, "goal", pipeline).await,
            fixture,
        }
    }

    async fn admit_agent(&self) -> BoardPass<'_> {
        let order = self.call.call_order();
        let folder = CallFolder(self.fixture.path("call"));
        let job = self.call.context();
        let admitting = self.board.admit(job, order.node, &order.call, &folder);
        admitting.await.unwrap()
    }

    async fn person(&self) -> Arc<BoardClient> {
        self.board.person(&self.call.goal()).await.unwrap()
    }

    /// Every claim is for the key `port`.
    async fn claim(&self, client: &Arc<BoardClient>, kind: ClaimKind) -> Claim {
        let request = ClaimRequest {
            kind,
            key: "port".into(),
            command: Some("true".into()),
            readers: Vec::new(),
            within: Vec::new(),
        };
        let statuses = self.board.clone().claim(client.clone(), request).await;
        Claim(statuses.unwrap().boxed_local())
    }

    /// Runs a `fetch` that prints these pieces. Returns the id of the value that is kept.
    async fn fetch(&self, client: &Arc<BoardClient>, pieces: &[&'static str]) -> u32 {
        let mut claim = self.claim(client, ClaimKind::Fetch).await;
        let id = claim.expect_turn().await;
        let output = stream::iter(pieces).map(|piece| Ok(Bytes::from(*piece)));
        self.board.keep(client, id, 0, output).await.unwrap()
    }

    async fn read_value(&self, client: &BoardClient, id: u32) -> String {
        let mut file = self.board.open_value(client, id).await.unwrap();
        let mut text = String::new();
        file.read_to_string(&mut text).await.unwrap();
        text
    }
}

impl Claim {
    async fn next_status(&mut self) -> ClaimStatus {
        let past_pulses = async {
            loop {
                if let Some(status) = self.0.next().await.unwrap() {
                    return status;
                }
            }
        };
        in_time(past_pulses).await
    }

    /// Returns the claim's id.
    async fn expect_turn(&mut self) -> u64 {
        match self.next_status().await {
            ClaimStatus::Yours { claim } => claim,
            other => panic!("expected the claim's turn, and got {other:?}"),
        }
    }

    /// Returns who is in the way.
    async fn expect_to_wait(&mut self) -> String {
        match self.next_status().await {
            ClaimStatus::Waiting { holder } => holder,
            other => panic!("expected to wait, and got {other:?}"),
        }
    }
}

fn message_to_person(text: &str) -> BoardRequest {
    BoardRequest::Send {
        to: "person".into(),
        text: text.into(),
    }
}

#[tokio::test]
async fn a_token_is_good_until_its_call_ends() {
    let scene = Scene::new(ONE_NODE).await;
    let pass = scene.admit_agent().await;
    let token = pass.token.clone();
    assert!(scene.board.agent(&token).is_some());
    drop(pass);
    assert!(scene.board.agent(&token).is_none());
}

#[tokio::test]
async fn an_agent_cannot_write_after_its_call_has_ended() {
    let scene = Scene::new(ONE_NODE).await;
    let agent = scene.admit_agent().await.client.clone();
    let late = scene.board.respond(&agent, message_to_person("late")).await;
    assert_eq!(refusal(late), "this attempt has ended");
}

#[tokio::test]
async fn a_new_service_finds_what_an_earlier_one_has_acknowledged() {
    let scene = Scene::new(ONE_NODE).await;
    let put = BoardRequest::DraftPut {
        name: "design".into(),
        text: "Use one table.".into(),
        if_version: None,
    };
    let person = scene.person().await;
    scene.board.respond(&person, put).await.unwrap();

    let board = scene.fixture.board();
    let person = board.person(&scene.call.goal()).await.unwrap();
    let get = BoardRequest::DraftGet {
        name: "design".into(),
        version: None,
    };
    match board.respond(&person, get).await.unwrap() {
        BoardReply::Draft { text, .. } => assert_eq!(text, "Use one table."),
        other => panic!("{other:?} is no draft"),
    }
}

#[tokio::test]
async fn a_write_that_cannot_be_stored_does_not_show_on_the_board() {
    let scene = Scene::new(ONE_NODE).await;
    let pass = scene.admit_agent().await;
    let fill_disk = "CREATE TRIGGER full_disk BEFORE INSERT ON contributions \
        BEGIN SELECT RAISE(ABORT, 'the disk is full'); END";
    scene.fixture.sql(fill_disk).await;
    let sent = scene.board.respond(&pass.client, message_to_person("lost"));
    let error = sent.await.unwrap_err().to_string();
    assert!(error.contains("the disk is full"), "{error}");
    assert_eq!(pass.client.board.read().unread(None).count(), 0);
}

#[tokio::test]
async fn a_message_to_a_person_reaches_those_who_follow_the_goal() {
    let scene = Scene::new(ONE_NODE).await;
    let pass = scene.admit_agent().await;
    let sent = scene.board.respond(&pass.client, message_to_person("look"));
    sent.await.unwrap();
    let notes = scene.fixture.notes(&scene.call.goal()).await;
    assert_eq!(notes, ["a says: look"]);
}

#[tokio::test]
async fn a_lock_passes_to_the_next_client_when_its_holder_hangs_up() {
    let scene = Scene::new(ONE_NODE).await;
    let pass = scene.admit_agent().await;
    let mut first = scene.claim(&pass.client, ClaimKind::Lock).await;
    first.expect_turn().await;
    let mut second = scene.claim(&scene.person().await, ClaimKind::Lock).await;
    assert_eq!(second.expect_to_wait().await, "a of goal");
    drop(first);
    second.expect_turn().await;
}

#[tokio::test]
async fn an_agents_claim_ends_with_its_call() {
    let scene = Scene::new(ONE_NODE).await;
    let pass = scene.admit_agent().await;
    let mut claim = scene.claim(&pass.client, ClaimKind::Lock).await;
    claim.expect_turn().await;
    drop(pass);
    assert!(in_time(claim.0.next()).await.is_none());
    let mut next = scene.claim(&scene.person().await, ClaimKind::Lock).await;
    next.expect_turn().await;
}

#[tokio::test]
async fn a_lock_waits_for_a_node_that_has_it_from_the_engine() {
    let pipeline = "nodes: {a: {owns: a, locks: [port], contract: {checks: test -f a}}}";
    let scene = Scene::new(pipeline).await;
    let mut claim = scene.claim(&scene.person().await, ClaimKind::Lock).await;
    let holder = claim.expect_to_wait().await;
    assert_eq!(holder, "a node that has it in `locks`");
}

#[tokio::test]
async fn only_its_holder_can_release_a_claim() {
    let scene = Scene::new(ONE_NODE).await;
    let pass = scene.admit_agent().await;
    let mut claim = scene.claim(&scene.person().await, ClaimKind::Lock).await;
    let id = claim.expect_turn().await;
    let released = scene.board.release(&pass.client, id, true).await;
    assert_eq!(refusal(released), "you hold no such claim");
}

#[tokio::test]
async fn a_second_fetch_gets_the_value_of_the_first() {
    let scene = Scene::new(ONE_NODE).await;
    let pass = scene.admit_agent().await;
    scene.fetch(&pass.client, &["80", "80"]).await;
    let person = scene.person().await;
    let mut second = scene.claim(&person, ClaimKind::Fetch).await;
    let ClaimStatus::Kept { value, .. } = second.next_status().await else {
        panic!("the command would run again");
    };
    assert_eq!(scene.read_value(&person, value.unwrap()).await, "8080");
}

#[tokio::test]
async fn a_secret_is_masked_in_a_value_even_if_it_comes_in_pieces() {
    let scene = Scene::new(ONE_NODE).await;
    let person = scene.person().await;
    let pieces = ["is ", &SECRET[..5], &SECRET[5..]];
    let id = scene.fetch(&person, &pieces).await;
    let text = scene.read_value(&person, id).await;
    assert!(text.starts_with("is ") && !text.contains(SECRET), "{text}");
}

#[tokio::test]
async fn a_once_that_was_cut_off_does_not_run_again() {
    let scene = Scene::new(ONE_NODE).await;
    let person = scene.person().await;
    let mut first = scene.claim(&person, ClaimKind::Once).await;
    first.expect_turn().await;
    drop(first);
    let mut second = scene.claim(&person, ClaimKind::Once).await;
    let status = second.next_status().await;
    assert!(matches!(status, ClaimStatus::Unknown { .. }), "{status:?}");
}

#[tokio::test]
async fn a_once_whose_command_never_started_may_run_again() {
    let scene = Scene::new(ONE_NODE).await;
    let person = scene.person().await;
    let mut first = scene.claim(&person, ClaimKind::Once).await;
    let id = first.expect_turn().await;
    scene.board.release(&person, id, false).await.unwrap();
    let mut second = scene.claim(&person, ClaimKind::Once).await;
    second.expect_turn().await;
}
