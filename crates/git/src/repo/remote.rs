//! Fetches from and pushes to one of the user's remotes, with their own git credentials.

use anyhow::{Context, Result, bail};
use gatework_core::record::Oid;

use super::Repo;
use super::fetch::fetch;
use crate::command::Git;

const REMOTE_SETTING: &str = "gatework.remote";

#[derive(Clone)]
pub struct Remote {
    pub name: String,
    repo: Repo,
}

impl Repo {
    /// Returns the remote that `gatework.remote` names, or else `origin`, or else the only one.
    pub fn main_remote(&self) -> Result<Option<Remote>> {
        let listing = self.git().arg("remote").text()?;
        let names: Vec<&str> = listing.lines().collect();
        let name = match (self.setting(REMOTE_SETTING)?, &names[..]) {
            (Some(name), _) if names.contains(&name.as_str()) => name,
            (Some(name), _) => bail!("{REMOTE_SETTING} names `{name}`, which is no remote"),
            (None, []) => return Ok(None),
            (None, [only]) => only.to_string(),
            (None, _) if names.contains(&"origin") => "origin".into(),
            (None, _) => bail!(
                "no remote is named origin; choose one with `git config {REMOTE_SETTING} NAME`"
            ),
        };
        Ok(Some(Remote {
            name,
            repo: self.clone(),
        }))
    }

    /// Reads one of git's settings. No committed file is among their sources.
    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        self.git().args(["config", "--get", key]).ask()
    }
}

impl Remote {
    /// Returns the address that git uses, and then the one that is written down, before any `insteadOf`.
    pub fn addresses(&self) -> Result<Vec<String>> {
        let used = self
            .git()
            .args(["remote", "get-url", "--", &self.name])
            .text()?;
        let written = self.repo.setting(&format!("remote.{}.url", self.name))?;
        Ok([used].into_iter().chain(written).collect())
    }

    pub fn tracking_ref(&self, branch: &str) -> String {
        format!("refs/remotes/{}/{branch}", self.name)
    }

    /// Returns the remote's branch that a ref of this repository stands for.
    pub fn branch_of(&self, full_name: &str) -> Result<Option<String>> {
        if let Some(branch) = full_name.strip_prefix(&self.tracking_ref("")) {
            return Ok(Some(branch.into()));
        }
        let Some(local) = full_name.strip_prefix("refs/heads/") else {
            return Ok(None);
        };
        let setting = |key: &str| self.repo.setting(&format!("branch.{local}.{key}"));
        let is_ours = setting("remote")?.as_ref() == Some(&self.name);
        let upstream = setting("merge")?.filter(|_| is_ours);
        let upstream = upstream
            .as_deref()
            .and_then(|name| name.strip_prefix("refs/heads/"));
        Ok(Some(upstream.unwrap_or(local).into()))
    }

    /// Asks the remote where its branch is.
    pub fn tip(&self, branch: &str) -> Result<Option<Oid>> {
        let wanted = format!("refs/heads/{branch}");
        let asking = self.git().args(["ls-remote", "--", &self.name, &wanted]);
        let listing = asking
            .text()
            .with_context(|| format!("can't reach {}", self.name))?;
        let mut lines = listing.lines().filter_map(|line| line.split_once('\t'));
        let found = lines.find(|(_, name)| *name == wanted);
        found.map(|(commit, _)| commit.parse()).transpose()
    }

    /// Brings the branch's remote-tracking ref up to date. Returns None if the remote has no such branch.
    pub fn fetch_branch(&self, branch: &str) -> Result<Option<Oid>> {
        let Some(tip) = self.tip(branch)? else {
            return Ok(None);
        };
        let tracking = self.tracking_ref(branch);
        if self.repo.tip(&tracking)? != Some(tip) {
            self.fetch(&format!("+refs/heads/{branch}:{tracking}"))?;
        }
        self.repo.tip(&tracking)
    }

    /// Without a colon in the refspec, this gets the objects and writes no ref.
    pub fn fetch(&self, refspec: &str) -> Result<()> {
        let fetching = fetch(self.git()).args(["--", &self.name, refspec]);
        fetching
            .run()
            .with_context(|| format!("can't fetch from {}", self.name))?;
        Ok(())
    }

    /// Fails unless the remote's branch is still at `expected`. With None, it must not exist.
    pub fn push(&self, commit: Oid, branch: &str, expected: Option<Oid>) -> Result<()> {
        let failed = || format!("can't push {branch} to {}", self.name);
        // Git LFS would do this in a hook, and no hook runs.
        if self.uses_lfs(commit)? {
            let uploading = self
                .git()
                .args(["lfs", "push", &self.name, &commit.to_string()]);
            uploading.run().with_context(failed)?;
        }
        let expected = expected.map(|tip| tip.to_string()).unwrap_or_default();
        self.push_command()
            .arg(format!("--force-with-lease=refs/heads/{branch}:{expected}"))
            .args(["--", &self.name, &format!("{commit}:refs/heads/{branch}")])
            .run()
            .with_context(failed)?;
        Ok(())
    }

    /// Fails unless the remote takes the user's credentials for a push. It changes nothing.
    pub fn check_can_push(&self) -> Result<()> {
        let refspec = "HEAD:refs/heads/gatework-doctor";
        self.push_command()
            .args(["--dry-run", "--force", "--", &self.name, refspec])
            .run()?;
        Ok(())
    }

    fn push_command(&self) -> Git {
        self.git().args([
            "push",
            "--quiet",
            "--no-follow-tags",
            "--recurse-submodules=no",
        ])
    }

    fn uses_lfs(&self, commit: Oid) -> Result<bool> {
        let search = self
            .git()
            .args(["grep", "--quiet", "filter=lfs", &commit.to_string()]);
        Ok(search.args(["--", "*.gitattributes"]).ask()?.is_some())
    }

    /// A connection that stalls must not hold up `serve` for ever.
    fn git(&self) -> Git {
        let limits = ["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=120"];
        Git::in_folder(&self.repo.root).args(limits)
    }
}
