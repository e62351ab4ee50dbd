//! What is stored of a plan: all that is needed to make the same plan again.

use std::collections::BTreeMap;

use gatework_core::pipeline::Definition;
use gatework_core::pipeline::delegation::Plans;
use gatework_core::plan::Build;
use gatework_core::record::{Digest, Oid, References};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct PlanSource {
    pub definition: Definition,
    /// The contexts of the images to build, by the path of the Dockerfile.
    pub builds: BTreeMap<String, Build>,
    /// For each ref of a `diff_from`, the blob that holds the diff.
    pub diffs: BTreeMap<String, Oid>,
    /// The plans that leads have delegated.
    pub plans: Plans,
}

impl PlanSource {
    pub fn digest(&self) -> Digest {
        let mut parts = vec![self.definition.digest()];
        for (path, build) in &self.builds {
            let context = build.context.to_string();
            parts.push(Digest::of(
                [path, &context].into_iter().chain(&build.sources),
            ));
        }
        for diff in self.diffs.values() {
            parts.push(Digest::of([diff.to_string()]));
        }
        for (lead, plan) in &self.plans {
            parts.push(Digest::of([
                lead.as_str(),
                &plan.attempt.to_string(),
                &plan.text,
            ]));
        }
        Digest::of(parts)
    }

    /// Whether the same YAML may give another plan when the base moves.
    pub fn depends_on_base(&self) -> bool {
        self.names_objects() || self.definition.folders.is_some()
    }

    pub fn names_objects(&self) -> bool {
        !self.builds.is_empty() || !self.diffs.is_empty()
    }

    pub fn add_references(&self, references: &mut References) {
        let Self {
            builds,
            diffs,
            plans,
            definition: _,
        } = self;
        references
            .objects
            .extend(builds.values().map(|build| build.context));
        references.objects.extend(diffs.values());
        references
            .documents
            .extend(plans.values().map(|plan| plan.task));
    }
}
