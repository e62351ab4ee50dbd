//! Why work that is under way waits for its cluster. It is shown, and never stored as a state.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Daemon;
use super::pump::Message;
use crate::plan::{Plan, Subject};
use crate::record::{GoalId, News, NodeName};
use crate::sandbox::Errand;
use crate::store::{Log, now};
use crate::sync::lock;

/// None is the assembly.
type Whose = (GoalId, Option<NodeName>);

#[derive(Clone, Default)]
pub struct Holdups(Arc<Mutex<BTreeMap<Whose, String>>>);

impl Holdups {
    pub fn of(&self, goal: &GoalId) -> Vec<(Option<NodeName>, String)> {
        let all = lock(&self.0);
        let own = all.iter().filter(|((whose, _), _)| whose == goal);
        own.map(|((_, node), why)| (node.clone(), why.clone())).collect()
    }
}

impl Daemon {
    /// The errand, with the goal's name on it and its holdups shown and logged.
    pub(super) fn followed(
        &self,
        errand: Errand,
        goal: &GoalId,
        plan: &Plan,
        subject: Subject,
    ) -> Errand {
        let whose = (goal.clone(), plan.name_of(subject).cloned());
        let (holdups, mailbox, name) =
            (self.holdups.clone(), self.mailbox.clone(), errand.name.clone());
        let log = self.project.layout().log(goal, plan.name_of(subject));
        let listener = move |why: Option<String>| match why {
            Some(why) => {
                Log::open(&log).title(&why);
                drop(mailbox.send(Message::Note(News::note(
                    &whose.0,
                    format!("{name}: {why}"),
                    now(),
                ))));
                lock(&holdups.0).insert(whose.clone(), why);
            }
            None => drop(lock(&holdups.0).remove(&whose)),
        };
        Errand {
            name: format!("{goal} {}", errand.name),
            listener: Some(Arc::new(listener)),
            ..errand
        }
    }
}
