//! The commits of a goal's branch: one for each artifact, the same each time they are made.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Objects;
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, Base, Oid, Step};

pub struct Identity {
    pub name: String,
    pub email: String,
}

impl Objects {
    /// Returns the last commit. Outputs are left out, and a step with nothing else makes no commit.
    pub fn seal(
        &self,
        base: Base,
        steps: &[(Step, Arc<Attempt>)],
        identity: &Identity,
        plan: &Plan,
    ) -> Result<Base> {
        let Base {
            mut commit,
            mut tree,
        } = base;
        // Dates come from the records, never the clock, and don't run backwards.
        let mut seconds = self.of_commit(commit, |commit| {
            commit.time().map_or(0, |time| time.seconds)
        })?;
        for (step, attempt) in steps {
            let merged = self.merge(tree, &[step.change], &|path| !plan.is_output(path))?;
            ensure!(
                merged.conflicts.is_empty(),
                "the artifact of {} doesn't apply",
                step.node
            );
            if std::mem::replace(&mut tree, merged.tree) != merged.tree {
                let task = plan
                    .find(&step.node)
                    .map_or("", |index| &plan.nodes[index].task);
                seconds = seconds.max((attempt.ended / 1000) as i64);
                commit = self.commit(
                    tree,
                    Some(commit),
                    identity,
                    seconds,
                    &message(step, &attempt.call.agent, task),
                )?;
            }
        }
        Ok(Base { commit, tree })
    }

    pub(super) fn commit(
        &self,
        tree: Oid,
        parent: Option<Oid>,
        by: &Identity,
        seconds: i64,
        message: &str,
    ) -> Result<Oid> {
        let time = gix::date::Time::new(seconds, 0);
        let signature = gix::actor::Signature {
            name: by.name.as_str().into(),
            email: by.email.as_str().into(),
            time,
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
    const MAX_TITLE_CHARS: usize = 64;
    const MAX_BODY_BYTES: usize = 4000;
    let first_line = task.lines().next().unwrap_or_default();
    let title = match first_line.char_indices().nth(MAX_TITLE_CHARS) {
        _ if step.fix => "Mend the assembly".into(),
        Some((end, _)) => format!(
            "{}…",
            first_line[..end]
                .rsplit_once(' ')
                .map_or(&first_line[..end], |cut| cut.0)
        ),
        None => first_line.to_string(),
    };
    let mut message = format!("{}: {title}\n\n", step.node);
    if title != task && !step.fix {
        // Indented, so that no line of it can pass for a trailer or the end of the message.
        let body = task[..task.floor_char_boundary(MAX_BODY_BYTES)].lines();
        message.extend(body.map(|line| format!("{}\n", format!("  {line}").trim_end())));
        message.push('\n');
    }
    let (node, evidence) = (&step.node, &step.evidence);
    message
        + &format!(
            "Gatework-Node: {node}\nGatework-Agent: {agent}\nGatework-Evidence: {evidence}\n"
        )
}
