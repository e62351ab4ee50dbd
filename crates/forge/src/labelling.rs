//! Works out who gave an issue a label, and what the issue said at that moment. Its author may have
//! rewritten it since, and only what the labeller saw was vouched for.

use crate::{EarlierBody, Forge, Issue, IssueChange, IssueEvent, Result, WriteAccess};

pub struct IssueText {
    pub title: String,
    pub body: String,
}

/// Returns the latest event in which the label was added.
pub fn labelling<'a>(events: &'a [IssueEvent], label: &str) -> Option<&'a IssueEvent> {
    let adds_label = |event: &&IssueEvent| matches!(&event.change, IssueChange::Labelled(name) if name.eq_ignore_ascii_case(label));
    events.iter().rfind(adds_label)
}

/// The issue must have been read before its events. Returns None if its text may have changed since
/// the labelling, and the forge can't tell what it was.
pub fn text_when_labelled(
    forge: &dyn Forge,
    issue: &Issue,
    events: &[IssueEvent],
    labelling: &IssueEvent,
) -> Result<Option<IssueText>> {
    let mut later = events.iter().skip_while(|event| event.id != labelling.id);
    let earlier_title = later.find_map(|event| match &event.change {
        IssueChange::Renamed { from } => Some(from),
        IssueChange::Labelled(_) => None,
    });
    let body = match forge.body_before(issue, labelling.time)? {
        EarlierBody::Known(body) => body,
        EarlierBody::Unknown if issue.updated <= labelling.time => issue.body.clone(),
        // Nobody but its author and those with write access can edit an issue.
        _ if forge.write_access(&issue.author)? == WriteAccess::Yes => issue.body.clone(),
        EarlierBody::Lost | EarlierBody::Unknown => return Ok(None),
    };
    Ok(Some(IssueText {
        title: earlier_title.unwrap_or(&issue.title).clone(),
        body,
    }))
}
