//! Starts an agent with what `prepare` and `warm` made for its gate, so that it can run the tests at once.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gatework_core::engine::CallOrder;
use gatework_core::plan::Subject;
use gatework_core::record::{Change, Oid};
use gatework_git::show_path;
use gatework_sandbox::confinement::copy_layer;
use gatework_sandbox::gate::Gate;

use super::AgentRunner;
use crate::project::trees;
use crate::scheduler::JobContext;

impl AgentRunner {
    /// `start` is the tree that the agent starts from. Returns the paths that its workspace has gained.
    pub(super) async fn give_layer(
        &self,
        job: JobContext<'_>,
        order: &CallOrder,
        start: Oid,
    ) -> Result<Vec<String>> {
        let subject = Subject::Node(order.node);
        let sandbox = &job.plan.contract(subject).sandbox;
        if sandbox.prepare.is_none() && sandbox.warm.is_none() {
            return Ok(Vec::new());
        }
        let mut gate = self.services.gates.open(job, subject).await?;
        gate.log = self.project.open_log(job.goal, job.plan.name_of(subject));
        let Some(layer) = self.find_layer(job, order, &gate, start).await? else {
            return Ok(Vec::new());
        };

        let folder = self.folder_of(job, order.node, &order.call);
        let base = gate.base;
        let guarded = gate.guarded.clone();
        self.project
            .with_objects(move |objects| {
                // As in a gate, a file that the work has deleted stays deleted.
                let is_wanted = |path: &Path| {
                    let path = path.as_os_str().as_bytes();
                    let is_new = objects
                        .lookup(base, path)
                        .is_ok_and(|entry| entry.is_none());
                    is_new && !guarded.iter().any(|set| set.matches(path))
                };
                let copied = copy_layer(&layer, &folder, &is_wanted)?;
                Ok(copied
                    .iter()
                    .map(|path| show_path(path.as_os_str().as_bytes()))
                    .collect())
            })
            .await
    }

    /// Earlier work may have changed what `prepare` installs, or have broken it. In that last case the
    /// agent gets the layer of its input.
    async fn find_layer(
        &self,
        job: JobContext<'_>,
        order: &CallOrder,
        gate: &Gate,
        start: Oid,
    ) -> Result<Option<PathBuf>> {
        if start != order.call.input {
            let plan = job.plan.clone();
            let subject = Subject::Node(order.node);
            let base = order.call.base;
            let view = self.project.with_objects(move |objects| {
                let from = objects.tree_of(base)?;
                trees::view(objects, &plan, subject, Change { from, to: start })
            });
            if let Some(layer) = gate.layer_files(view.await?).await? {
                return Ok(Some(layer));
            }
        }
        gate.layer_files(order.call.view).await
    }
}
