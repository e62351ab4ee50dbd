//! Writes the commits of a goal's branch: one for each artifact, the same each time they are made.

use anyhow::{Context, Result, ensure};
use gatework_core::engine::SealOrder;
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, Base, Oid};
use gix::bstr::ByteSlice;

use super::commit_message::{is_own_trailer, message_of_step, with_trailers, without_own_trailers};
use crate::repo::empty_base::empty_base;
use crate::{Identities, Objects};

impl Objects {
    /// Commits the steps on top of the base, and returns the last commit.
    pub fn seal(&self, order: &SealOrder, identities: &Identities, plan: &Plan) -> Result<Base> {
        let sealed = self.commit_each_step(order, identities, plan)?;
        let Some(adopted) = &order.adopted else {
            return Ok(sealed);
        };
        let tip = if self.is_on_base(adopted, order.base)? {
            adopted.tip
        } else if adopted.is_published {
            self.merge_base_into(adopted, order.base, sealed.tree, identities)?
        } else {
            self.replay(adopted, order.base, sealed.tree)?
        };
        if tip.tree == sealed.tree {
            return Ok(tip);
        }
        let later_work = order
            .steps
            .iter()
            .filter(|(_, attempt)| !attempt.call.is_outside_work && attempt.ended >= adopted.time);
        let commit = match later_work.max_by_key(|(_, attempt)| attempt.ended) {
            Some((step, attempt)) => {
                let seconds = self.time_of(tip.commit)?.max(seconds_of(attempt));
                let message = message_of_step(step, attempt, plan);
                self.write_commit(sealed.tree, tip.commit, identities, seconds, &message)?
            }
            // A merge commit has changes of its own, which no replayed commit has brought.
            None => self.copy_commit(self.last_merge(adopted)?, tip.commit, sealed.tree)?,
        };
        Ok(Base { commit, ..sealed })
    }

    /// Outputs are left out, and a step that changes nothing else makes no commit.
    fn commit_each_step(
        &self,
        order: &SealOrder,
        identities: &Identities,
        plan: &Plan,
    ) -> Result<Base> {
        let SealOrder { base, steps, .. } = order;
        let mut tip = *base;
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
            let message = message_of_step(step, attempt, plan);
            seconds = seconds.max(seconds_of(attempt));
            tip = Base {
                commit: self.write_commit(
                    merged.tree,
                    tip.commit,
                    identities,
                    seconds,
                    &message,
                )?,
                tree: merged.tree,
            };
        }
        Ok(tip)
    }

    /// Returns one commit with this message, in place of those from `base` to `tip`. It has the same
    /// files and all of their trailers, and it names their other authors.
    pub fn reword(&self, base: Oid, tip: Oid, message: &str) -> Result<Oid> {
        let ids = self.commits_between(base, tip)?;
        let Some(first) = ids.first() else {
            return Ok(tip);
        };
        let author = self.whole_commit(*first)?.author;
        let mut trailers = String::new();
        for id in ids {
            let commit = self.whole_commit(id)?;
            let other = &commit.author;
            let credit = format!("Co-authored-by: {} <{}>\n", other.name, other.email);
            let is_credited = trailers.contains(&credit) || message.contains(credit.trim_end());
            if other.email != author.email && !is_credited {
                trailers += &credit;
            }
            let message = commit.message.to_str_lossy();
            trailers.extend(
                message
                    .split_inclusive('\n')
                    .filter(|line| is_own_trailer(line)),
            );
        }
        let commit = gix::objs::Commit {
            parents: self.as_parent(base)?.into_iter().collect(),
            author,
            message: with_trailers(&without_own_trailers(message), &trailers).into(),
            encoding: None,
            extra_headers: Vec::new(),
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
            commit = self.parent_towards(commit, base)?;
        }
        commits.reverse();
        Ok(commits)
    }

    /// Returns the first parent, unless the commit is a person's merge of `base`.
    pub fn parent_towards(&self, commit: Oid, base: Oid) -> Result<Oid> {
        if self.parents_of(commit)?.contains(&base) {
            return Ok(base);
        }
        self.parent_of(commit)
    }

    pub(crate) fn parents_of(&self, commit: Oid) -> Result<Vec<Oid>> {
        self.read_commit(commit, |commit| commit.parents().map(Oid).collect())
    }

    /// A commit on the empty base has no parent.
    pub(super) fn as_parent(&self, commit: Oid) -> Result<Option<gix::ObjectId>> {
        Ok((commit != empty_base(self.hash_kind())?).then_some(commit.0))
    }

    pub(crate) fn whole_commit(&self, id: Oid) -> Result<gix::objs::Commit> {
        let commit = self.read_commit(id, |commit| commit.clone().into_owned())?;
        commit.context("the commit is damaged")
    }

    fn write_commit(
        &self,
        tree: Oid,
        parent: Oid,
        identities: &Identities,
        seconds: i64,
        message: &str,
    ) -> Result<Oid> {
        let commit = gix::objs::Commit {
            tree: tree.0,
            parents: self.as_parent(parent)?.into_iter().collect(),
            author: identities.author.signature(seconds),
            committer: identities.committer.signature(seconds),
            encoding: None,
            message: message.into(),
            extra_headers: Vec::new(),
        };
        self.write_object(commit).context("can't store a commit")
    }
}

fn seconds_of(attempt: &Attempt) -> i64 {
    (attempt.ended / 1000) as i64
}
