//! Finds the token for a forge. A token for one kind of forge is never offered to another.

use std::process::{Command, Stdio};

use gatework_core::environment::Environment;

use crate::{ForgeAddress, ForgeError, ForgeErrorKind, Result};

/// This has no `Debug`, so that it can't get into a message by mistake.
#[derive(Clone)]
pub(crate) struct Token {
    pub value: String,
    /// This is the variable or the command that gave it.
    pub source: String,
}

impl Token {
    pub fn for_github(address: &ForgeAddress, environment: &Environment) -> Result<Self> {
        let host = address.host();
        let mut variables = vec!["GH_TOKEN", "GITHUB_TOKEN"];
        if host != "github.com" {
            variables.splice(..0, ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]);
        }
        let found = Self::in_variables(&variables, environment).or_else(|| Self::from_gh(host));
        Self::checked(found, host, "set GH_TOKEN, or run `gh auth login`")
    }

    pub fn for_gitea(address: &ForgeAddress, environment: &Environment) -> Result<Self> {
        let found = Self::in_variables(&["GITEA_TOKEN"], environment);
        let fix = "set GITEA_TOKEN to one with the scopes write:repository and write:issue";
        Self::checked(found, address.host(), fix)
    }

    fn in_variables(names: &[&str], environment: &Environment) -> Option<Self> {
        names
            .iter()
            .find_map(|name| Self::new(environment.get(*name)?, name))
    }

    fn from_gh(host: &str) -> Option<Self> {
        let mut gh = Command::new("gh");
        gh.args(["auth", "token", "--hostname", host])
            .stdin(Stdio::null());
        let output = gh.output().ok().filter(|output| output.status.success())?;
        Self::new(&String::from_utf8_lossy(&output.stdout), "`gh auth token`")
    }

    /// A token that was read from a file often ends with a line break.
    fn new(value: &str, source: &str) -> Option<Self> {
        let value = value.trim();
        (!value.is_empty()).then(|| Self {
            value: value.into(),
            source: source.into(),
        })
    }

    fn checked(found: Option<Self>, host: &str, fix: &str) -> Result<Self> {
        let reason = match found {
            Some(token) if token.value.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Ok(token);
            }
            Some(token) => format!(
                "the token from {} has a space or another stray character",
                token.source
            ),
            None => format!("there is no token for {host}; {fix}"),
        };
        Err(ForgeError::new(ForgeErrorKind::Unauthorized, reason))
    }
}
