use serde_json::{Value, json};

use super::*;
use crate::pipeline::Definition;
use crate::plan::Plan;
use crate::record::BindingDecisions;

fn author(node: &str, attempt: u32, call: u32) -> Option<Author> {
    Some(Author {
        node: node.into(),
        attempt,
        call,
    })
}

/// Asks, and stores what comes of it.
fn ask(board: &mut Board, by: &Option<Author>, request: Value) -> Result<Value, BoardError> {
    let yaml = "defaults: {agent: claude, task: t, contract: {checks: x}}\nnodes: {a: {owns: a, decides: k}, b: {owns: b}}";
    let definition = Definition {
        file: "p".into(),
        texts: [("p".into(), yaml.into())].into(),
        ..Definition::default()
    };
    let plan = Plan::new(definition.parse().unwrap(), Default::default());
    let asker = Requester {
        by: by.as_ref(),
        is_repair: false,
        plan: &plan,
        binding_decisions: &BindingDecisions::default(),
        secrets: &Default::default(),
    };
    let (reply, act) = board.respond(&asker, &serde_json::from_value(request).unwrap())?;
    act.into_iter().for_each(|act| {
        board.apply(Contribution {
            id: board.next_id(),
            time: 0,
            by: by.clone(),
            act,
        })
    });
    Ok(json!(reply))
}

#[test]
fn no_draft_is_written_over_a_version_that_its_writer_has_not_seen() {
    let (mut board, a, b) = (Board::default(), author("a", 1, 1), author("b", 1, 1));
    let put = |if_version: Value| json!({"do": "draft_put", "name": "d", "text": "t", "if_version": if_version});
    let promote = json!({"do": "draft_promote", "name": "d"});
    let story = [
        (&a, put(json!(0)), Some(1)),
        (&b, put(json!(0)), None),
        (&b, put(Value::Null), None),
        (&b, json!({"do": "draft_get", "name": "d"}), Some(1)),
        (&b, put(Value::Null), Some(2)),
        (&b, promote.clone(), None),
        (&a, promote.clone(), None),
        (&a, put(json!(2)), Some(3)),
        (&a, promote, Some(3)),
        (&a, put(json!(3)), None),
        (&None, put(Value::Null), Some(4)),
    ];
    for (step, (by, request, version)) in story.into_iter().enumerate() {
        assert_eq!(
            ask(&mut board, by, request)
                .ok()
                .and_then(|reply| reply["version"].as_u64()),
            version,
            "step {step}"
        );
    }
    let log = ask(
        &mut Board::new(board.log.clone()),
        &None,
        json!({"do": "log"}),
    )
    .unwrap();
    assert_eq!(log["contributions"][2]["basis"], json!(["draft d v1"]));
}

#[test]
fn a_message_comes_again_only_if_the_call_that_read_it_was_interrupted() {
    let mut board = Board::default();
    ask(
        &mut board,
        &None,
        json!({"do": "send", "to": "b", "text": "private"}),
    )
    .unwrap();
    let counts = [(1, 1), (1, 1), (1, 2), (2, 3)].map(|(attempt, call)| {
        ask(
            &mut board,
            &author("b", attempt, call),
            json!({"do": "inbox"}),
        )
        .unwrap()["messages"]
            .as_array()
            .unwrap()
            .len()
    });
    assert_eq!(counts, [1, 0, 1, 0]);
    assert!(
        !ask(&mut board, &author("a", 1, 1), json!({"do": "log"}))
            .unwrap()
            .to_string()
            .contains("private")
    );
}

#[test]
fn each_write_is_held_to_its_role_and_its_limit() {
    let (mut board, b) = (Board::default(), author("b", 1, 1));
    for (request, why) in [
        (
            json!({"do": "decide", "key": "k", "value": "v"}),
            "only a or a person",
        ),
        (
            json!({"do": "decide", "key": "other", "value": "v"}),
            "only a person",
        ),
        (
            json!({"do": "answer", "node": "b", "text": "yes"}),
            "only a person",
        ),
        (json!({"do": "expire", "key": "k"}), "only a person"),
        (
            json!({"do": "resolve", "key": "k", "happened": false}),
            "only a person",
        ),
        (json!({"do": "send", "to": "c", "text": "t"}), "no node `c`"),
        (
            json!({"do": "send", "to": "a", "text": "t".repeat(16385)}),
            "limit of 16 KiB",
        ),
        (
            json!({"do": "draft_put", "name": "a\nb", "text": "t"}),
            "printable",
        ),
        (json!({"do": "ask", "text": " "}), "empty"),
    ] {
        assert!(
            format!("{:?}", ask(&mut board, &b, request)).contains(why),
            "{why}"
        );
    }
    assert_eq!(board.log, []);
}

#[test]
fn only_a_wait_that_can_never_end_is_refused() {
    let mut claims = Claims::default();
    let mut take = |name: &str, within: &[u64]| {
        let id = claims
            .queue(Resource::Lock(name.into()), name.into(), within.into())
            .ok()?;
        if claims.ahead(id).is_none() {
            claims.hold(id);
        }
        Some(id)
    };
    let [x, y, z] = ["x", "y", "z"].map(|name| take(name, &[]).unwrap());
    assert_eq!(take("x", &[x]), None);
    assert!(take("y", &[x]).is_some() && take("z", &[y]).is_some() && take("x", &[]).is_some());
    assert_eq!(take("x", &[z]), None);
}
