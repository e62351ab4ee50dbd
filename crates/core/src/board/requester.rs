//! Says who is using the board, and checks the names and texts that they give.

use super::{BoardError, refuse};
use crate::pipeline::key_problem;
use crate::plan::Plan;
use crate::record::{Author, BindingDecisions, Decision, NodeName};
use crate::secrets::Secrets;

/// An agent or a person, with what the rules need to know of their goal.
pub struct Requester<'a> {
    /// This is None for a person.
    pub by: Option<&'a Author>,
    /// The agent was called to fix the assembly.
    pub is_repair: bool,
    pub plan: &'a Plan,
    pub binding_decisions: &'a BindingDecisions,
    pub secrets: &'a Secrets,
}

impl Requester<'_> {
    /// Returns a valid key with any secret in it masked.
    pub fn checked_key(&self, key: &str) -> Result<String, BoardError> {
        match key_problem(key) {
            Some(problem) => Err(BoardError::Invalid(problem)),
            None => Ok(self.secrets.mask(key)),
        }
    }

    /// Accepts the name of a node, or the name that the nodes of a `for_each` share.
    pub fn checked_reader(&self, name: &str) -> Result<String, BoardError> {
        let group = NodeName::from(name);
        if self
            .plan
            .nodes
            .iter()
            .any(|node| node.name.is_below(&group))
        {
            return Ok(name.into());
        }
        self.checked_node(name)
    }

    pub(super) fn checked_node(&self, name: &str) -> Result<String, BoardError> {
        if self.plan.find(&name.into()).is_none() {
            let known = self.plan.nodes.iter().map(|node| node.name.as_str());
            return Err(BoardError::not_found("node", name, known));
        }
        Ok(name.into())
    }

    /// Returns the text with its secrets masked. `what` names it in an error, as in "a comment".
    pub(super) fn checked_text(
        &self,
        text: &str,
        what: &str,
        max_bytes: usize,
    ) -> Result<String, BoardError> {
        if text.trim().is_empty() {
            return Err(BoardError::Invalid(format!("{what} can't be empty")));
        }
        if text.len() > max_bytes {
            let problem = format!("{what} is past the limit of {} KiB", max_bytes >> 10);
            return Err(BoardError::Invalid(problem));
        }
        Ok(self.secrets.mask(text))
    }

    pub(super) fn must_be_person(&self) -> Result<(), BoardError> {
        match self.by {
            Some(_) => refuse("only a person can do that"),
            None => Ok(()),
        }
    }

    /// Returns the agent's node, or None for a person.
    pub(super) fn node(&self) -> Option<&str> {
        self.by.map(|by| by.node.as_str())
    }

    pub(super) fn binding_decision(&self, key: &str) -> Option<&Decision> {
        self.binding_decisions.decisions.get(key)
    }

    /// Returns whether the key is for this node to decide, and no person has decided it.
    pub(super) fn decides(&self, key: &str) -> bool {
        let index = self.node().and_then(|node| self.plan.find(&node.into()));
        let is_assigned =
            index.is_some_and(|index| self.plan.nodes[index].decides.contains_key(key));
        is_assigned
            && self
                .binding_decision(key)
                .is_none_or(|binding| binding.by.is_some())
    }
}
