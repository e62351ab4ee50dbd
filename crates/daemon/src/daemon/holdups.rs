//! Why work that is under way waits for its cluster. It is shown, and never stored as a state.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Daemon;
use super::pump::Message;
use gatework_core::clock::now;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{GoalEvent, GoalId, NodeName};
use gatework_core::sync::lock;
use gatework_sandbox::TaskContext;
use gatework_sandbox::log::Log;

/// None is the assembly.
type Whose = (GoalId, Option<NodeName>);

#[derive(Clone, Default)]
pub struct WaitReasons(Arc<Mutex<BTreeMap<Whose, String>>>);

impl WaitReasons {
    pub fn of(&self, goal: &GoalId) -> Vec<(Option<NodeName>, String)> {
        let all = lock(&self.0);
        let own = all.iter().filter(|((whose, _), _)| whose == goal);
        own.map(|((_, node), why)| (node.clone(), why.clone()))
            .collect()
    }
}

impl Daemon {
    /// The errand, with the goal's name on it and its holdups shown and logged.
    pub(super) fn followed(
        &self,
        task_context: TaskContext,
        goal: &GoalId,
        plan: &Plan,
        subject: Subject,
    ) -> TaskContext {
        let whose = (goal.clone(), plan.name_of(subject).cloned());
        let (holdups, mailbox, name) = (
            self.holdups.clone(),
            self.mailbox.clone(),
            task_context.name.clone(),
        );
        let log = self.project.layout().log(goal, plan.name_of(subject));
        let listener = move |why: Option<String>| match why {
            Some(why) => {
                Log::open(&log).title(&why);
                drop(mailbox.send(Message::Note(GoalEvent::note(
                    &whose.0,
                    format!("{name}: {why}"),
                    now(),
                ))));
                lock(&holdups.0).insert(whose.clone(), why);
            }
            None => drop(lock(&holdups.0).remove(&whose)),
        };
        TaskContext {
            name: format!("{goal} {}", task_context.name),
            listener: Some(Arc::new(listener)),
            ..task_context
        }
    }
}
