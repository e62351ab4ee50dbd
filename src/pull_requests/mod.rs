//! Takes work from a forge's issues, and sends it out as pull requests.
//!
//! All of this runs in the command's own process, so the daemon never uses the forge's token. Each step
//! first looks at what the forge and the daemon have, and does only what is missing. So any step can be
//! made again after a crash or a lost reply.

mod approval;
mod branch;
mod closing;
mod comments;
mod error;
mod feedback;
mod goals;
mod issues;
mod markdown;
mod outside_pull;
mod publish;
mod serve;
mod step;
mod verdict;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Context;
use gatework_core::environment::own_environment;
use gatework_core::record::Oid;
use gatework_daemon::wire::{ErrorKind, Failure};
use gatework_forge::{Connection, ForgeAddress, User, WriteAccess};
use gatework_git::{Remote, Repo};

use crate::client::Client;
pub use error::retrying;
use error::{StepError, StepResult};
pub use serve::Server;

/// An issue with this label is gatework's to do.
const LABEL: &str = "gatework";
/// This is the name of the commit status.
const STATUS_CONTEXT: &str = "gatework";
/// This setting of git's gives the repository's web address, where the remote's address doesn't.
const FORGE_SETTING: &str = "gatework.forge";

/// A command's dealings with the repository's forge and its daemon.
pub struct ForgeSession<'a> {
    client: &'a Client,
    remote: Remote,
    forge: Connection,
    folder: PathBuf,
    /// This shows a person what was done.
    say: &'a dyn Fn(&str),
    said: RefCell<HashSet<String>>,
    /// These two are known only for one round of `serve`.
    writers: RefCell<HashMap<String, bool>>,
    fetched_bases: RefCell<HashMap<String, Oid>>,
    /// Each has a goal's id and the state that it was run again from, so that no run is begun in a loop.
    reruns: RefCell<HashSet<String>>,
}

impl<'a> ForgeSession<'a> {
    pub fn open(client: &'a Client, say: &'a dyn Fn(&str)) -> StepResult<Self> {
        let (remote, address) = find_forge(&client.repo)?;
        let mut layout = client.layout.clone();
        layout.create()?;
        let folder = layout.forge();
        fs::create_dir_all(&folder).context("can't write to the state folder")?;
        Ok(Self {
            forge: Connection::open(&address, &own_environment(), Some(&folder))?,
            client,
            remote,
            folder,
            say,
            said: RefCell::default(),
            writers: RefCell::default(),
            fetched_bases: RefCell::default(),
            reruns: RefCell::default(),
        })
    }

    /// Fails if the forge doesn't take the token, before any agent is paid.
    pub fn check_token(&self) -> StepResult<()> {
        self.forge.default_branch()?;
        Ok(())
    }

    fn may_write(&self, user: &User) -> StepResult<bool> {
        if let Some(known) = self.writers.borrow().get(&user.login) {
            return Ok(*known);
        }
        let access = self.forge.write_access(user)?;
        if access == WriteAccess::Unknown {
            self.say_once(format!(
                "{} is ignored: the forge tells only an administrator's token whether they may write",
                user.login
            ));
        }
        let may_write = access == WriteAccess::Yes;
        self.writers
            .borrow_mut()
            .insert(user.login.clone(), may_write);
        Ok(may_write)
    }

    fn say_once(&self, text: String) {
        if self.said.borrow_mut().insert(text.clone()) {
            (self.say)(&text);
        }
    }

    /// Commands take turns with each step, since two at once would both find the same thing missing.
    fn take_turn(&self) -> StepResult<File> {
        let lock =
            File::create(self.folder.join("lock")).context("can't write to the state folder")?;
        lock.lock().context("can't lock the state folder")?;
        Ok(lock)
    }
}

/// Reads the forge's address from git's own settings, which no commit can change.
pub fn find_forge(repo: &Repo) -> Result<(Remote, ForgeAddress), Failure> {
    let invalid = |reason: String| Failure::new(ErrorKind::Invalid, reason);
    let remote = repo
        .main_remote()
        .map_err(|error| invalid(format!("{error:#}")))?;
    let Some(remote) = remote else {
        return Err(invalid(
            "this repository has no remote; add one with `git remote add origin URL`".into(),
        ));
    };
    let (addresses, source) = match repo.setting(FORGE_SETTING)? {
        Some(address) => (vec![address], FORGE_SETTING.into()),
        None => (
            remote.addresses()?,
            format!("the address of {}", remote.name),
        ),
    };
    match addresses
        .iter()
        .find_map(|address| ForgeAddress::parse(address))
    {
        Some(address) => Ok((remote, address)),
        None => Err(invalid(format!(
            "{source} is not like https://HOST/OWNER/NAME, so it is on no forge"
        ))),
    }
}
