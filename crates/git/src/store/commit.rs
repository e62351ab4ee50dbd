//! Writes the commits of a goal's branch: one for each artifact, the same each time they are made.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, Base, Oid, Step};
use gatework_core::text::clean;
use gix::bstr::ByteSlice;

use crate::repo::empty_base::empty_base;
use crate::{Identities, Objects};

/// This starts the line of a commit message that names the commit's evidence.
pub(crate) const EVIDENCE_TRAILER: &str = "Gatework-Evidence: ";
/// Each of gatework's trailers starts with this, in any case.
const TRAILER_PREFIX: &str = "gatework-";
const MAX_TITLE_CHARS: usize = 64;
const MAX_BODY_BYTES: usize = 4000;

impl Objects {
    /// Commits each step on top of `base`, and returns the last commit. Outputs are left out, and a
    /// step that changes nothing else makes no commit.
    pub fn seal(
        &self,
        base: Base,
        steps: &[(Step, Arc<Attempt>)],
        identities: &Identities,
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
            let message = message(step, attempt, task);
            seconds = seconds.max((attempt.ended / 1000) as i64);
            let parent = (tip.commit != empty_base(self.hash_kind())?).then_some(tip.commit);
            tip = Base {
                commit: self.write_commit(merged.tree, parent, identities, seconds, &message)?,
                tree: merged.tree,
            };
        }
        Ok(tip)
    }

    /// Returns one commit with this message, in place of those from `base` to `tip`. It has the same
    /// files, and all of their trailers.
    pub fn reword(&self, base: Oid, tip: Oid, message: &str) -> Result<Oid> {
        if tip == base {
            return Ok(tip);
        }
        let mut trailers = String::new();
        for id in self.commits_between(base, tip)? {
            let message = self.whole_commit(id)?.message;
            let message = message.to_str_lossy();
            trailers.extend(
                message
                    .split_inclusive('\n')
                    .filter(|line| is_own_trailer(line)),
            );
        }
        let parent = (base != empty_base(self.hash_kind())?).then_some(base.0);
        let commit = gix::objs::Commit {
            parents: parent.into_iter().collect(),
            message: with_trailers(&without_own_trailers(message), &trailers).into(),
            ..self.whole_commit(tip)?
        };
        self.write_object(commit).context("can't store a commit")
    }

    /// Lists the commits that `seal` has put on top of `base`, the oldest first.
    pub(crate) fn commits_between(&self, base: Oid, tip: Oid) -> Result<Vec<Oid>> {
        let mut commits = Vec::new();
        let mut commit = tip;
        while commit != base {
            commits.push(commit);
            commit = self.parent_of(commit)?;
        }
        commits.reverse();
        Ok(commits)
    }

    pub(crate) fn whole_commit(&self, id: Oid) -> Result<gix::objs::Commit> {
        let commit = self.read_commit(id, |commit| commit.clone().into_owned())?;
        commit.context("the commit is damaged")
    }

    fn write_commit(
        &self,
        tree: Oid,
        parent: Option<Oid>,
        identities: &Identities,
        seconds: i64,
        message: &str,
    ) -> Result<Oid> {
        let commit = gix::objs::Commit {
            tree: tree.0,
            parents: parent.iter().map(|parent| parent.0).collect(),
            author: identities.author.signature(seconds),
            committer: identities.committer.signature(seconds),
            encoding: None,
            message: message.into(),
            extra_headers: Vec::new(),
        };
        self.write_object(commit).context("can't store a commit")
    }
}

fn message(step: &Step, attempt: &Attempt, task: &str) -> String {
    let proposed = attempt
        .handoff
        .as_ref()
        .and_then(|handoff| handoff.commit_message.as_deref());
    let proposed = proposed.unwrap_or_default();
    let mut message =
        without_own_trailers(&proposed[..proposed.floor_char_boundary(MAX_BODY_BYTES)]);
    if message.is_empty() {
        message = message_from_task(step, task);
    }
    let trailers = format!(
        "Gatework-Node: {}\nGatework-Agent: {}\n{EVIDENCE_TRAILER}{}\n",
        step.node, attempt.call.agent, step.evidence
    );
    with_trailers(message.trim_end(), &trailers)
}

fn message_from_task(step: &Step, task: &str) -> String {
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
    }
    message
}

/// Git reads trailers only in the last paragraph, so gatework's join those that a message ends with.
fn with_trailers(message: &str, trailers: &str) -> String {
    let is_trailer = |line: &str| {
        line.split_once(": ")
            .is_some_and(|(key, _)| !key.contains(' '))
    };
    let last_paragraph = message.rsplit_once("\n\n").map(|(_, last)| last);
    let has_trailers = last_paragraph.is_some_and(|last| last.lines().all(is_trailer));
    let gap = if has_trailers { "\n" } else { "\n\n" };
    format!("{message}{gap}{trailers}")
}

/// Drops control characters, and each line that could pass for one of gatework's trailers or for the
/// end of the message.
pub(crate) fn without_own_trailers(message: &str) -> String {
    let message = clean(message);
    let lines = message.lines().map(str::trim_end);
    let kept: Vec<&str> = lines
        .filter(|line| !is_own_trailer(line.trim_start()) && !line.starts_with("---"))
        .collect();
    kept.join("\n").trim().into()
}

fn is_own_trailer(line: &str) -> bool {
    let key = line
        .split_once(':')
        .map_or("", |(key, _)| key)
        .to_lowercase();
    key.strip_prefix(TRAILER_PREFIX)
        .is_some_and(|name| ["node", "agent", "evidence"].contains(&name))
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
