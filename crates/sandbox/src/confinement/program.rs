//! What Claude Code and Codex need of the user's: a private copy of their settings and login, their
//! instructions and skills, their own conversations, and the way to their model.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use gatework_core::hosts::HostRule;
use gatework_core::pipeline::Adapter;

use super::mounts::{AgentMounts, MountKind};
use super::private_files::PrivateFile;
use super::{ConfinedOrder, ConfinementRequest, LoginFiles, claude, codex};
use crate::network::{MODEL_PROVIDERS, ModelRoute, rules};

/// A user's settings and instructions often name files beside them, of these kinds.
const SHARED_EXTENSIONS: &[&str] = &["md", "sh", "py", "js", "mjs", "ts"];

#[derive(Default)]
pub struct ProgramNeeds {
    pub hosts: Vec<HostRule>,
    pub model: Option<ModelRoute>,
    /// The variables that the program's settings give it.
    pub variables: Environment,
    /// The variables that gatework gives it, over all others.
    pub own_variables: Environment,
    pub arguments: Vec<String>,
    pub folder: Option<ProgramFolder>,
    /// The program's settings and instructions name these files, which are shown read-only.
    pub named_files: Vec<PathBuf>,
    /// These files would be shown, but may hold a key.
    pub hidden: Vec<PathBuf>,
}

/// The folder of a program's settings. The agent gets a private one at the same path.
pub struct ProgramFolder {
    pub path: PathBuf,
    /// The name and the content of each file that the private folder starts with.
    pub copies: Vec<(String, Vec<u8>)>,
    /// These folders are shown read-only. A name may lead out of the folder.
    pub shared: Vec<PathBuf>,
    /// The name of the folder of conversations.
    pub conversations: &'static str,
    /// The name of the file of a login that the program may refresh.
    pub login: Option<&'static str>,
}

impl ProgramNeeds {
    /// `proxy` is the address of the proxy, as the agent sees it.
    pub fn of(
        request: &ConfinementRequest,
        variables: &mut Environment,
        proxy: &str,
    ) -> Result<Self> {
        match request.agent.adapter {
            Adapter::Claude => claude::needs(request, variables, proxy),
            Adapter::Codex => codex::needs(request, variables, proxy),
            Adapter::Acp | Adapter::Script => Ok(Self {
                hosts: rules(MODEL_PROVIDERS),
                ..Self::default()
            }),
        }
    }

    pub fn add_files(
        &self,
        request: &ConfinementRequest,
        mounts: &mut AgentMounts,
        files: &mut Vec<PrivateFile>,
    ) -> Result<ConfinedOrder> {
        let Some(folder) = &self.folder else {
            return Ok(ConfinedOrder::default());
        };
        let private = request.folder.private_folder("program");
        for (name, content) in &folder.copies {
            files.push(PrivateFile::new(private.join(name), content));
        }
        let conversations = match &request.conversations {
            Some(name) => folder
                .path
                .join(folder.conversations)
                .join(format!("gatework-{name}")),
            None => private.join(folder.conversations),
        };
        let is_kept = request.conversations.is_some();
        let to_create = if is_kept {
            &conversations
        } else {
            &folder.path
        };
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(to_create);
        created.with_context(|| format!("can't create {}", to_create.display()))?;

        for target in [folder.path.clone(), folder.path.canonicalize()?] {
            if is_kept {
                mounts.add_folder(
                    MountKind::Call,
                    &conversations,
                    target.join(folder.conversations),
                );
            }
            mounts.add_folder(MountKind::Call, &private, target);
        }
        mounts.lend_all(folder.paths_to_share());
        mounts.lend_all(&self.named_files);
        Ok(ConfinedOrder {
            login: folder.login.map(|name| LoginFiles {
                of_user: folder.path.join(name),
                of_agent: private.join(name),
            }),
            conversations: Some(conversations),
        })
    }
}

impl ProgramFolder {
    fn paths_to_share(&self) -> Vec<PathBuf> {
        let mut paths = entries_of(&self.path);
        paths.retain(|path| {
            let extension = path.extension().unwrap_or_default();
            path.is_file() && SHARED_EXTENSIONS.iter().any(|shared| extension == *shared)
        });
        for name in &self.shared {
            let folder = self.path.join(name);
            // A skill is often a link into the user's own collection.
            paths.extend(
                entries_of(&folder)
                    .into_iter()
                    .filter(|entry| entry.is_symlink()),
            );
            paths.push(folder);
        }
        paths
    }
}

pub fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}
