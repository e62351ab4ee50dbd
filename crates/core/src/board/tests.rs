//! Tests the board's rules on a goal with the nodes `a` and `b`, of which `a` decides the key `k`.

use super::*;
use crate::pipeline::Definition;
use crate::plan::Plan;
use crate::record::BindingDecisions;
use crate::secrets::Secrets;

const PIPELINE: &str = "
defaults: {agent: claude, task: t, contract: {checks: x}}
nodes: {a: {owns: a, decides: k}, b: {owns: b}}
";
const A_PERSON: Option<Author> = None;

struct Goal {
    board: Board,
    plan: Plan,
    binding_decisions: BindingDecisions,
    secrets: Secrets,
}

impl Goal {
    fn new() -> Self {
        let definition = Definition {
            file: "p".into(),
            texts: [("p".into(), PIPELINE.into())].into(),
            ..Definition::default()
        };
        Self {
            board: Board::default(),
            plan: Plan::new(definition.parse().unwrap(), Default::default()),
            binding_decisions: BindingDecisions::default(),
            secrets: Secrets::default(),
        }
    }

    /// Makes a goal in which `a` has written the first version of the draft `d`.
    fn with_draft() -> Self {
        let mut goal = Self::new();
        goal.put(agent("a"), Some(0)).unwrap();
        goal
    }

    /// Makes a goal in which a person has sent `b` the text "private".
    fn with_message() -> Self {
        let mut goal = Self::new();
        goal.write(A_PERSON, |board, by| board.send(by, "b", "private"))
            .unwrap();
        goal
    }

    fn requester<'a>(&'a self, by: &'a Option<Author>) -> Requester<'a> {
        Requester {
            by: by.as_ref(),
            is_repair: false,
            plan: &self.plan,
            binding_decisions: &self.binding_decisions,
            secrets: &self.secrets,
        }
    }

    fn store(&mut self, by: Option<Author>, action: Option<BoardAction>) {
        if let Some(action) = action {
            let id = self.board.next_id();
            self.board.apply(Contribution {
                id,
                time: 0,
                by,
                action,
            });
        }
    }

    /// Stores a write if it is allowed, and returns its note or else the error's text.
    fn write(
        &mut self,
        by: Option<Author>,
        write: impl Fn(&Board, &Requester) -> Result<AllowedWrite, BoardError>,
    ) -> Result<String, String> {
        match write(&self.board, &self.requester(&by)) {
            Ok(AllowedWrite { action, note }) => {
                self.store(by, Some(action));
                Ok(note)
            }
            Err(
                BoardError::Invalid(text) | BoardError::NotFound(text) | BoardError::Refused(text),
            ) => Err(text),
        }
    }

    fn put(&mut self, by: Option<Author>, if_version: Option<u32>) -> Result<String, String> {
        self.write(by, |board, by| board.put_draft(by, "d", "t", if_version))
    }

    fn promote(&mut self, by: Option<Author>) -> Result<String, String> {
        self.write(by, |board, by| board.promote_draft(by, "d", None))
    }

    fn read_draft(&mut self, by: Option<Author>) {
        let reading = self.board.read_draft(&self.requester(&by), "d", None);
        let action = reading.unwrap().action;
        self.store(by, action);
    }

    /// Reads the inbox, and returns how many messages were unread.
    fn read_inbox(&mut self, by: Option<Author>) -> usize {
        let Reading { value, action } = self.board.read_inbox(by.as_ref(), false);
        let count = value.len();
        self.store(by, action);
        count
    }

    fn question_of(&self, node: &str) -> Option<(u32, String)> {
        self.board.call_activity(&agent(node).unwrap()).question
    }
}

fn agent(node: &str) -> Option<Author> {
    call_of(node, 1, 1)
}

fn call_of(node: &str, attempt: u32, call: u32) -> Option<Author> {
    Some(Author {
        node: node.into(),
        attempt,
        call,
    })
}

#[track_caller]
fn assert_refused(result: Result<String, String>, start: &str) {
    let error = result.unwrap_err();
    assert!(error.starts_with(start), "{error}");
}

#[test]
fn a_draft_is_not_written_over_another_version_than_the_one_named() {
    assert_refused(
        Goal::with_draft().put(agent("b"), Some(0)),
        "d is at version 1, not 0",
    );
}

#[test]
fn an_agent_cannot_write_over_a_version_that_it_has_not_seen() {
    assert_refused(
        Goal::with_draft().put(agent("b"), None),
        "d is at version 1, not 0",
    );
}

#[test]
fn an_agent_can_write_over_the_version_that_it_has_read() {
    let mut goal = Goal::with_draft();
    goal.read_draft(agent("b"));
    assert_eq!(goal.put(agent("b"), None).unwrap(), "d is at version 2.");
}

#[test]
fn an_agent_cannot_promote_the_draft_of_another() {
    let mut goal = Goal::with_draft();
    goal.put(agent("b"), Some(1)).unwrap();
    assert_refused(goal.promote(agent("b")), "only its owner, a, or a person");
}

#[test]
fn an_owner_cannot_promote_a_version_that_it_has_not_seen() {
    let mut goal = Goal::with_draft();
    goal.put(agent("b"), Some(1)).unwrap();
    assert_refused(goal.promote(agent("a")), "d is at version 2, not 1");
}

#[test]
fn an_agent_cannot_change_a_final_draft() {
    let mut goal = Goal::with_draft();
    goal.promote(agent("a")).unwrap();
    assert_refused(goal.put(agent("a"), Some(1)), "d is final");
}

#[test]
fn a_person_can_change_a_final_draft_without_reading_it() {
    let mut goal = Goal::with_draft();
    goal.promote(agent("a")).unwrap();
    assert_eq!(goal.put(A_PERSON, None).unwrap(), "d is at version 2.");
}

#[test]
fn a_replayed_log_says_what_each_writer_had_read() {
    let mut goal = Goal::with_draft();
    goal.read_draft(agent("b"));
    goal.put(agent("b"), None).unwrap();
    let page = Board::new(goal.board.log).log_page(None, 0);
    assert_eq!(page.entries[2].read_before, ["draft d v1"]);
}

#[test]
fn a_call_gets_a_message_once() {
    let mut goal = Goal::with_message();
    assert_eq!(goal.read_inbox(agent("b")), 1);
    assert_eq!(goal.read_inbox(agent("b")), 0);
}

#[test]
fn a_message_comes_again_if_the_call_that_read_it_was_interrupted() {
    let mut goal = Goal::with_message();
    goal.read_inbox(call_of("b", 1, 1));
    assert_eq!(goal.read_inbox(call_of("b", 1, 2)), 1);
}

#[test]
fn a_message_does_not_come_again_in_the_next_attempt() {
    let mut goal = Goal::with_message();
    goal.read_inbox(call_of("b", 1, 1));
    assert_eq!(goal.read_inbox(call_of("b", 2, 2)), 0);
}

#[test]
fn the_log_hides_a_message_from_other_agents() {
    let page = Goal::with_message().board.log_page(agent("a").as_ref(), 0);
    assert_eq!(page.entries[0].contribution.action.text(), "(not for you)");
}

#[test]
fn a_call_ends_with_all_its_open_questions() {
    let mut goal = Goal::new();
    for text in ["Why?", "How?"] {
        goal.write(agent("a"), |board, by| board.ask(by, text))
            .unwrap();
    }
    assert_eq!(goal.question_of("a"), Some((2, "Why? How?".into())));
}

#[test]
fn a_question_lasts_until_its_answer_is_read() {
    let mut goal = Goal::new();
    goal.write(agent("a"), |board, by| board.ask(by, "Why?"))
        .unwrap();
    goal.write(A_PERSON, |board, by| board.answer(by, "a", "Because."))
        .unwrap();
    assert_eq!(goal.question_of("a"), Some((0, String::new())));
    goal.read_inbox(agent("a"));
    assert_eq!(goal.question_of("a"), None);
}

#[test]
fn an_agent_cannot_decide_the_key_of_another_node() {
    let result = Goal::new().write(agent("b"), |board, by| board.decide(by, "k", "v", None));
    assert_refused(result, "only a or a person can decide `k`");
}

#[test]
fn an_agent_cannot_decide_a_key_that_no_node_has() {
    let result = Goal::new().write(agent("b"), |board, by| board.decide(by, "new", "v", None));
    assert_refused(result, "only a person can decide `new`");
}

#[test]
fn an_agent_cannot_do_what_is_for_a_person() {
    let mut goal = Goal::new();
    for result in [
        goal.write(agent("b"), |board, by| board.answer(by, "b", "yes")),
        goal.write(agent("b"), |board, by| board.expire(by, "k")),
        goal.write(agent("b"), |board, by| board.resolve(by, "k", false)),
    ] {
        assert_refused(result, "only a person can do that");
    }
}

#[test]
fn a_message_to_an_unknown_node_is_refused() {
    let result = Goal::new().write(agent("b"), |board, by| board.send(by, "c", "t"));
    assert_refused(result, "there is no node `c`");
}

#[test]
fn a_message_past_the_limit_is_refused() {
    let text = "t".repeat(MAX_MESSAGE_BYTES + 1);
    let result = Goal::new().write(agent("b"), |board, by| board.send(by, "a", &text));
    assert_refused(result, "a message is past the limit of 16 KiB");
}

#[test]
fn the_name_of_a_draft_must_be_printable() {
    let result = Goal::new().write(agent("b"), |board, by| {
        board.put_draft(by, "a\nb", "t", None)
    });
    assert!(result.unwrap_err().contains("printable"));
}

#[test]
fn an_empty_question_is_refused() {
    let result = Goal::new().write(agent("b"), |board, by| board.ask(by, " "));
    assert_refused(result, "a question can't be empty");
}
