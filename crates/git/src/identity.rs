//! Says who a user's commits are by, as git's own settings and variables have it.

use gix::actor::Signature;
use gix::bstr::ByteSlice;

use crate::UserGit;

pub struct Identities {
    pub(crate) author: Identity,
    pub(crate) committer: Identity,
}

pub(crate) struct Identity {
    name: String,
    email: String,
}

impl Identity {
    pub(crate) fn gatework() -> Self {
        Self {
            name: "gatework".into(),
            email: "gatework@localhost".into(),
        }
    }

    pub(crate) fn signature(&self, seconds: i64) -> Signature {
        Signature {
            name: self.name.as_str().into(),
            email: self.email.as_str().into(),
            time: gix::date::Time::new(seconds, 0),
        }
    }
}

impl UserGit {
    /// gatework's own name or address stands in for one that is not set.
    pub fn identities(&self) -> Identities {
        Identities {
            author: self.identity("author"),
            committer: self.identity("committer"),
        }
    }

    fn identity(&self, role: &str) -> Identity {
        let fallback = Identity::gatework();
        let email = self.part_of_identity(role, "email");
        let email = email.or_else(|| usable(self.variable("EMAIL")?.as_bytes()));
        Identity {
            name: self.part_of_identity(role, "name").unwrap_or(fallback.name),
            email: email.unwrap_or(fallback.email),
        }
    }

    fn part_of_identity(&self, role: &str, part: &str) -> Option<String> {
        let variable = format!("GIT_{role}_{part}").to_uppercase();
        let values = [
            self.variable(&variable).map(str::as_bytes),
            self.setting(&format!("{role}.{part}")),
            self.setting(&format!("user.{part}")),
        ];
        values.into_iter().flatten().find_map(usable)
    }
}

/// Leaves out the characters that would break a commit's line. Returns None if nothing is left.
fn usable(value: &[u8]) -> Option<String> {
    let value = value.to_str_lossy().replace(['<', '>', '\n'], "");
    Some(value.trim().to_string()).filter(|value| !value.is_empty())
}
