//! Writes the commits of a goal's branch: one for each artifact, the same each time they are made.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, Base, Oid, Step};

use crate::repo::empty_base::empty_base;
use crate::{Identity, Objects};

/// This starts the line of a commit message that names the commit's evidence.
pub(crate) const EVIDENCE_TRAILER: &str = "Gatework-Evidence: ";
const MAX_TITLE_CHARS: usize = 64;
const MAX_BODY_BYTES: usize = 4000;

impl Objects {
    /// Commits each step on top of `base`, and returns the last commit. Outputs are left out, and a
    /// step that changes nothing else makes no commit.
    pub fn seal(
        &self,
        base: Base,
        steps: &[(Step, Arc<Attempt>)],
        identity: &Identity,
        plan: &Plan,
    ) -> Result<Base> {
        let mut tip = base;
        // Dates come from the records, never the clock, and don't run backwards.
        let mut seconds = self.time_of(base.commit)?;
        for (step, attempt) in steps {
            let merged = self.merge(tip.tree, &[step.change], &|path| !plan.is_output(path))?;
            ensure!(
                merged.conflicts.is_empty(),
                "the artifact of {} doesn't apply",
                step.node
            );
            if merged.tree == tip.tree {
                continue;
            }
            let node = plan.find(&step.node);
            let task = node.map_or("", |index| &plan.nodes[index].task);
            let message = message(step, &attempt.call.agent, task);
            seconds = seconds.max((attempt.ended / 1000) as i64);
            let parent = (tip.commit != empty_base(self.hash_kind())?).then_some(tip.commit);
            tip = Base {
                commit: self.write_commit(merged.tree, parent, identity, seconds, &message)?,
                tree: merged.tree,
            };
        }
        Ok(tip)
    }

    pub(crate) fn write_commit(
        &self,
        tree: Oid,
        parent: Option<Oid>,
        author: &Identity,
        seconds: i64,
        message: &str,
    ) -> Result<Oid> {
        let signature = gix::actor::Signature {
            name: author.name.as_str().into(),
            email: author.email.as_str().into(),
            time: gix::date::Time::new(seconds, 0),
        };
        let commit = gix::objs::Commit {
            tree: tree.0,
            parents: parent.iter().map(|parent| parent.0).collect(),
            author: signature.clone(),
            committer: signature,
            encoding: None,
            message: message.into(),
            extra_headers: Vec::new(),
        };
        self.write_object(commit).context("can't store a commit")
    }
}

fn message(step: &Step, agent: &str, task: &str) -> String {
    let title = if step.fix {
        "Mend the assembly".into()
    } else {
        title(task)
    };
    let mut message = format!("{}: {title}\n\n", step.node);
    if !step.fix && title != task {
        for line in task[..task.floor_char_boundary(MAX_BODY_BYTES)].lines() {
            // The indent keeps a line from passing for a trailer or for the end of the message.
            message.push_str(format!("  {line}").trim_end());
            message.push('\n');
        }
        message.push('\n');
    }
    message += &format!("Gatework-Node: {}\n", step.node);
    message += &format!("Gatework-Agent: {agent}\n");
    message += &format!("{EVIDENCE_TRAILER}{}\n", step.evidence);
    message
}

/// Returns the task's first line. A long one is cut at a space.
fn title(task: &str) -> String {
    let first_line = task.lines().next().unwrap_or_default();
    let Some((end, _)) = first_line.char_indices().nth(MAX_TITLE_CHARS) else {
        return first_line.into();
    };
    let start = &first_line[..end];
    let whole_words = start.rsplit_once(' ').map_or(start, |(words, _)| words);
    format!("{whole_words}…")
}
