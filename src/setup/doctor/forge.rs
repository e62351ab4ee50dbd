//! Checks what `pr` and `serve` need: the forge, its token, that token's rights, and git's credentials.

use gatework_core::environment::Environment;
use gatework_forge::{Connection, ForgeErrorKind};
use gatework_git::{Remote, Repo};

use super::DoctorFinding;
use crate::pull_requests::find_forge;

const NAME: &str = "forge";

/// A repository with no remote gets no finding.
pub fn check(repo: &Repo, environment: &Environment) -> Vec<DoctorFinding> {
    if matches!(repo.main_remote(), Ok(None)) {
        return Vec::new();
    }
    let (remote, address) = match find_forge(repo) {
        Ok(found) => found,
        Err(failure) => {
            let fix = "for pull requests, have a remote on GitHub, Gitea or Forgejo";
            return vec![DoctorFinding::warning(NAME, failure.reason, fix)];
        }
    };
    let opened = Connection::open(&address, environment, None);
    match opened.and_then(|forge| forge.check_rights().map(|()| forge)) {
        Ok(forge) => vec![
            DoctorFinding::ok(NAME, forge.description),
            check_push(&remote),
        ],
        Err(error) => {
            let fix = match error.kind {
                ForgeErrorKind::Unauthorized | ForgeErrorKind::NotFound => {
                    "for pull requests, give gatework such a token"
                }
                ForgeErrorKind::Unsupported => {
                    "only `pr`, `serve`, `--issue` and `--pr` need a forge"
                }
                _ => "try again once the forge answers",
            };
            vec![DoctorFinding::warning(NAME, error.reason, fix)]
        }
    }
}

fn check_push(remote: &Remote) -> DoctorFinding {
    const NAME: &str = "push";
    match remote.check_can_push() {
        Ok(()) => DoctorFinding::ok(NAME, format!("{} takes your git credentials", remote.name)),
        Err(error) => {
            let fix =
                "set up an SSH key or a credential helper, since gatework can't ask for a password";
            DoctorFinding::warning(NAME, format!("{error:#}"), fix)
        }
    }
}
