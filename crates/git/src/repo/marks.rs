//! Finds the marks by which a repository is known in its clones.

use anyhow::Result;
use gatework_core::record::Digest;

use super::Repo;

impl Repo {
    /// Returns digests of which a clone, even a shallow one, has at least one too: those of the first
    /// commit and of the address that the repository was cloned from. A further one stands for this
    /// very git folder, and outlasts a rewritten history.
    pub fn marks(&self) -> Result<Vec<String>> {
        let list_roots = self
            .git()
            .args(["rev-list", "--max-parents=0", "--first-parent"])
            .args(["--ignore-missing", "HEAD", "--"]);
        let mut facts: Vec<String> = list_roots.text()?.lines().map(String::from).collect();
        let origin = self.git().args(["config", "--get", "remote.origin.url"]);
        facts.extend(origin.ask()?.as_deref().map(place_of));
        facts.push(format!("{} {}", self.common.display(), self.birth()));
        Ok(facts
            .iter()
            .map(|fact| Digest::of([fact]).short())
            .collect())
    }

    /// This tells the git folder from an earlier one at the same path, where the disk knows it.
    fn birth(&self) -> String {
        let created = self.common.metadata().and_then(|folder| folder.created());
        format!("{:?}", created.ok())
    }
}

/// Returns the host and path of a remote's address, which are the same over SSH and HTTPS.
fn place_of(address: &str) -> String {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let place = match address.split_once('@') {
        Some((login, place)) if !login.contains('/') => place,
        _ => address,
    };
    let place = place.trim_end_matches('/').trim_end_matches(".git");
    place.trim_end_matches('/').replacen(':', "/", 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_place_however_it_is_reached() {
        for address in [
            "https://example.com/team/app",
            "https://user:token@example.com/team/app.git/",
            "git@example.com:team/app.git",
            "ssh://git@example.com/team/app.git",
        ] {
            assert_eq!(place_of(address), "example.com/team/app");
        }
    }
}
