//! Reads decisions and fetched entries. What an agent reads is recorded, since its work goes stale
//! if that changes.

use super::{Board, Requester};
use crate::record::{Author, BoardAction, Contribution, Decision, NodeName, Reads};

/// Something that was read from the board.
pub struct Reading<T> {
    pub value: T,
    /// This action records the read. If there is one, it must be stored before the value is shown.
    pub action: Option<BoardAction>,
}

impl Board {
    /// The value is None if the key isn't decided. The node that decides a key gets its own
    /// proposal, and that doesn't count as an input of its work.
    pub fn read_decision(&self, requester: &Requester, key: &str) -> Reading<Option<Decision>> {
        let binding = requester.binding_decision(key);
        if let Some(node) = requester.node()
            && requester.decides(key)
        {
            return Reading {
                value: self.proposal(node, key).or(binding).cloned(),
                action: None,
            };
        }
        let reads = Reads {
            decisions: [(key.into(), binding.cloned())].into(),
            ..Reads::default()
        };
        Reading {
            value: binding.cloned(),
            action: self.record_reads(requester.by, reads),
        }
    }

    /// Returns the action that records a look at all the binding decisions.
    pub fn record_read_of_all_decisions(&self, requester: &Requester) -> Option<BoardAction> {
        let mut reads = Reads::default();
        for (key, decision) in &requester.binding_decisions.decisions {
            if !requester.decides(key) {
                reads.decisions.insert(key.clone(), Some(decision.clone()));
            }
        }
        self.record_reads(requester.by, reads)
    }

    /// Returns the action that records an agent's reads, unless its call has made them all before.
    pub fn record_reads(&self, by: Option<&Author>, mut reads: Reads) -> Option<BoardAction> {
        if let Some(call) = self.calls.get(by?) {
            let old = &call.reads;
            reads
                .decisions
                .retain(|key, read| old.decisions.get(key) != Some(read));
            reads
                .entries
                .retain(|key, id| old.entries.get(key) != Some(id));
            reads
                .drafts
                .retain(|name, version| old.drafts.get(name) != Some(version));
        }
        (!reads.is_empty()).then_some(BoardAction::Read { reads })
    }

    /// Lists the key and the fetch of each entry that this reader may read.
    pub fn readable_entries(
        &self,
        reader: Option<&Author>,
    ) -> impl Iterator<Item = (&String, &Contribution)> {
        self.entries
            .iter()
            .filter_map(|(key, id)| Some((key, self.get(*id)?)))
            .filter(move |(_, entry)| may_read(entry, reader))
    }
}

/// Returns whether a fetched entry is for this reader. A person may read every entry, and a name
/// among its readers also covers the nodes below that name.
pub fn may_read(entry: &Contribution, reader: Option<&Author>) -> bool {
    let BoardAction::Fetch { readers, .. } = &entry.action else {
        return true;
    };
    let Some(reader) = reader else { return true };
    let name = NodeName::from(reader.node.as_str());
    let covers_reader =
        |listed: &String| *listed == reader.node || name.is_below(&listed.as_str().into());
    readers.is_empty() || entry.node() == Some(&reader.node) || readers.iter().any(covers_reader)
}
