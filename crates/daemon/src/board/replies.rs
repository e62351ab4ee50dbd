//! Hands each request to the board's rule for it, and turns the result into a reply.

use gatework_core::board::{AllowedWrite, Board, BoardError, DraftText, Requester};
use gatework_core::record::{BoardAction, Decision};

use crate::wire::{BoardReply, BoardRequest, Logged, from_records};

/// Returns the reply, and the action that must be stored before it is sent, if there is one. `Show`
/// and `TryGate` need more than the board, so the caller answers those.
pub fn reply_to(
    board: &Board,
    requester: &Requester,
    request: &BoardRequest,
) -> Result<(BoardReply, Option<BoardAction>), BoardError> {
    let written = |write: AllowedWrite| (write_reply(board, &write), Some(write.action));
    Ok(match request {
        BoardRequest::Log { after } => (log_reply(board, requester, after.unwrap_or(0)), None),
        BoardRequest::Decision { key } => {
            let key = requester.checked_key(key)?;
            let reading = board.read_decision(requester, &key);
            (decision_reply(key, reading.value), reading.action)
        }
        BoardRequest::DraftGet { name, version } => {
            let reading = board.read_draft(requester, name, *version)?;
            (draft_reply(name, reading.value), reading.action)
        }
        BoardRequest::Inbox { all } => {
            let reading = board.read_inbox(requester.by, all.unwrap_or(false));
            let messages = from_records(reading.value.into_iter().cloned());
            (BoardReply::Inbox { messages }, reading.action)
        }
        BoardRequest::Decide { key, value, why } => {
            written(board.decide(requester, key, value, why.as_deref())?)
        }
        BoardRequest::DraftPut {
            name,
            text,
            if_version,
        } => written(board.put_draft(requester, name, text, *if_version)?),
        BoardRequest::DraftComment { name, text } => {
            written(board.comment_on_draft(requester, name, text)?)
        }
        BoardRequest::DraftPromote { name, if_version } => {
            written(board.promote_draft(requester, name, *if_version)?)
        }
        BoardRequest::Send { to, text } => written(board.send(requester, to, text)?),
        BoardRequest::Ask { text } => written(board.ask(requester, text)?),
        BoardRequest::Answer { node, text, .. } => written(board.answer(requester, node, text)?),
        BoardRequest::Expire { key } => written(board.expire(requester, key)?),
        BoardRequest::Resolve { key, happened, .. } => {
            written(board.resolve(requester, key, *happened)?)
        }
        BoardRequest::Show {} | BoardRequest::TryGate {} => {
            let reason = "only an agent at work can try its gate";
            return Err(BoardError::Refused(reason.into()));
        }
    })
}

fn write_reply(board: &Board, write: &AllowedWrite) -> BoardReply {
    let version = match write.action {
        BoardAction::Draft { version, .. } | BoardAction::Promote { version, .. } => Some(version),
        _ => None,
    };
    BoardReply::Done {
        id: board.next_id(),
        version,
        note: write.note.clone(),
    }
}

fn log_reply(board: &Board, requester: &Requester, after: u32) -> BoardReply {
    let page = board.log_page(requester.by, after);
    let contributions = page.entries.into_iter().map(|entry| Logged {
        contribution: entry.contribution.into(),
        basis: entry.read_before,
    });
    BoardReply::Log {
        contributions: contributions.collect(),
        more: page.has_more,
    }
}

fn decision_reply(key: String, decision: Option<Decision>) -> BoardReply {
    match decision {
        Some(decision) => BoardReply::Decision {
            key,
            value: Some(decision.value),
            why: decision.why,
            by: decision.by,
            version: decision.version,
        },
        None => BoardReply::Decision {
            key,
            value: None,
            why: None,
            by: None,
            version: 0,
        },
    }
}

fn draft_reply(name: &str, read: DraftText) -> BoardReply {
    let latest = read.draft.latest_version();
    BoardReply::Draft {
        name: name.into(),
        text: read.text.into(),
        version: read.version,
        latest,
        owner: read.draft.owner_name().into(),
        is_final: read.draft.is_final && read.version == latest,
        comments: from_records(read.comments.into_iter().cloned()),
    }
}
