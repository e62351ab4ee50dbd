//! Turns the arguments that describe a goal into the submission that the daemon takes.

use std::path::{Path, PathBuf};

use gatework_core::pipeline::DEFAULTS_FILE;
use gatework_daemon::locate_pipeline;
use gatework_daemon::wire::{AdHocRequest, Failure, Submission};

use super::args::{DoArgs, GoalArgs, GoalOptions, PipelineArgs, RunArgs};

impl RunArgs {
    pub fn submission(&self, root: &Path) -> Result<Submission, Failure> {
        Ok(Submission {
            watch: self.watch,
            ..self.goal.submission(root)?
        })
    }
}

impl GoalArgs {
    pub fn submission(&self, root: &Path) -> Result<Submission, Failure> {
        Ok(self.options.apply_to(self.pipeline.submission(root)?))
    }
}

impl PipelineArgs {
    pub fn submission(&self, root: &Path) -> Result<Submission, Failure> {
        Ok(Submission {
            pipeline: locate_pipeline(root, &self.absolute_path(root))?,
            objective: self.objective.clone(),
            params: self.set.iter().cloned().collect(),
            ..Submission::default()
        })
    }

    /// A path that doesn't exist from the current folder is tried from the repository's root.
    fn absolute_path(&self, root: &Path) -> PathBuf {
        let from_here = std::path::absolute(&self.file).unwrap_or(self.file.clone());
        let from_root = root.join(&self.file);
        if !from_here.exists() && from_root.exists() {
            from_root
        } else {
            from_here
        }
    }
}

impl DoArgs {
    pub fn into_submission(self, root: &Path) -> Submission {
        let goal = AdHocRequest {
            task: self.text.unwrap_or_default(),
            issue: None,
            checks: self.check,
            owns: self.owns,
            agent: self.agent,
            kind: self.kind,
            folder: current_folder(root),
        };
        self.options.apply_to(Submission {
            pipeline: DEFAULTS_FILE.into(),
            sentence: Some(goal),
            ..Submission::default()
        })
    }
}

/// Returns the path from the root to the folder that the command was typed in.
pub fn current_folder(root: &Path) -> String {
    let here = std::env::current_dir().and_then(|folder| folder.canonicalize());
    let here = here.unwrap_or_default();
    let below = here.strip_prefix(root).unwrap_or(Path::new(""));
    below.to_string_lossy().into()
}

impl GoalOptions {
    fn apply_to(&self, submission: Submission) -> Submission {
        Submission {
            base: self.base.clone(),
            id: self.id.clone(),
            after: self.after.clone(),
            ..submission
        }
    }
}
