//! Keeps an agent's copy of a login and the user's own the same. Refreshing a login makes the old one
//! worthless, so whichever side refreshes it, the other needs the new one at once.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use gatework_core::pipeline::Adapter;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::private_files::replace_file;
use super::{claude, codex};
use crate::agent::{CallFolder, program_folder, read_file};

const MAX_LOGIN_BYTES: usize = 1 << 20;
/// A shorter text in a login is a label, such as `Bearer`.
const MIN_TOKEN_BYTES: usize = 12;

#[derive(Clone, Serialize, Deserialize)]
pub struct LoginFiles {
    pub of_user: PathBuf,
    pub of_agent: PathBuf,
}

pub struct LoginKeeper {
    files: LoginFiles,
    /// What both files had when they were last the same.
    agreed: Vec<u8>,
}

impl LoginKeeper {
    /// Gives the agent its copy. Returns None if the user has no login, so that no agent can plant one.
    pub fn start(files: &LoginFiles, call: &CallFolder) -> Result<Option<Self>> {
        let Ok(agreed) = fs::read(&files.of_user) else {
            return Ok(None);
        };
        replace_file(&call.0, &files.of_agent, &agreed).context("can't copy the login")?;
        let files = files.clone();
        Ok(Some(Self { files, agreed }))
    }

    /// Passes on a change of either side's. What fails is tried again by the next call.
    pub fn pass_on_changes(&mut self) -> Result<()> {
        // If the user has logged out, nothing logs them in again.
        let of_user = fs::read(&self.files.of_user)?;
        if of_user != self.agreed {
            if serde_json::from_slice::<Value>(&of_user).is_ok() {
                replace_at_once(&self.files.of_agent, &of_user)?;
                self.agreed = of_user;
            }
            return Ok(());
        }
        let of_agent = read_file(&self.files.of_agent, MAX_LOGIN_BYTES)?;
        if of_agent != self.agreed && is_refresh(&self.agreed, &of_agent) {
            replace_at_once(&self.files.of_user.canonicalize()?, &of_agent)?;
            self.agreed = of_agent;
        }
        Ok(())
    }
}

/// A refreshed login is whole, still has all that it had, and is for the same account.
fn is_refresh(old: &[u8], new: &[u8]) -> bool {
    match (serde_json::from_slice(old), serde_json::from_slice(new)) {
        (Ok(old), Ok(new)) => keeps_login(&old, &new),
        _ => false,
    }
}

fn keeps_login(old: &Value, new: &Value) -> bool {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return false;
    };
    old.iter().all(|(key, value)| match (value, new.get(key)) {
        (Value::Object(_), Some(now)) => keeps_login(value, now),
        (Value::Object(_), None) => false,
        (_, now) if key == "account_id" => now == Some(value),
        (Value::String(_), now) if is_token_name(key) => now
            .and_then(Value::as_str)
            .is_some_and(|token| !token.is_empty()),
        _ => true,
    })
}

fn replace_at_once(file: &Path, content: &[u8]) -> Result<()> {
    let mut draft = NamedTempFile::new_in(file.parent().context("the file has no folder")?)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(file)?;
    Ok(())
}

/// Returns each token of the login that an agent of this kind can read, with a name to mask it by.
pub fn login_tokens(adapter: Adapter, environment: &Environment) -> Vec<(String, String)> {
    let (name, file) = match adapter {
        Adapter::Claude => ("CLAUDE_LOGIN", claude::LOGIN_FILE),
        Adapter::Codex => ("CODEX_LOGIN", codex::LOGIN_FILE),
        Adapter::Acp | Adapter::Script => return Vec::new(),
    };
    let bytes =
        program_folder(adapter, environment).and_then(|folder| fs::read(folder.join(file)).ok());
    let login = serde_json::from_slice(&bytes.unwrap_or_default()).unwrap_or_default();
    let mut tokens = Vec::new();
    let mut pending: Vec<&Value> = vec![&login];
    while let Some(value) = pending.pop() {
        for (key, value) in value.as_object().into_iter().flatten() {
            match value.as_str() {
                Some(token) if is_token_name(key) && token.len() >= MIN_TOKEN_BYTES => {
                    tokens.push((name.into(), token.into()));
                }
                _ => pending.push(value),
            }
        }
    }
    tokens
}

fn is_token_name(key: &str) -> bool {
    let key = key.to_lowercase();
    ["token", "key", "secret"]
        .iter()
        .any(|end| key.ends_with(end))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn login(token: &str, account: &str) -> String {
        format!(r#"{{"tokens": {{"refresh_token": "{token}", "account_id": "{account}"}}}}"#)
    }

    fn started() -> (TempDir, LoginKeeper) {
        let folder = tempfile::tempdir().unwrap();
        let files = LoginFiles {
            of_user: folder.path().join("user.json"),
            of_agent: folder.path().join("private/agent.json"),
        };
        fs::write(&files.of_user, login("first", "me")).unwrap();
        let keeper = LoginKeeper::start(&files, &CallFolder(folder.path().into()));
        (folder, keeper.unwrap().unwrap())
    }

    fn users_login_after_agent_writes(content: &str) -> String {
        let (_folder, mut keeper) = started();
        fs::write(&keeper.files.of_agent, content).unwrap();
        keeper.pass_on_changes().unwrap();
        fs::read_to_string(&keeper.files.of_user).unwrap()
    }

    #[test]
    fn a_login_that_the_agent_refreshes_reaches_the_user() {
        let refreshed = login("second", "me");
        assert_eq!(users_login_after_agent_writes(&refreshed), refreshed);
    }

    #[test]
    fn nothing_but_a_refresh_reaches_the_user() {
        for content in [
            "",
            "{\"tok",
            "{}",
            &login("", "me"),
            &login("second", "another"),
        ] {
            assert_eq!(
                users_login_after_agent_writes(content),
                login("first", "me")
            );
        }
    }

    #[test]
    fn a_login_that_the_user_refreshes_reaches_the_agent() {
        let (_folder, mut keeper) = started();
        fs::write(&keeper.files.of_user, login("second", "me")).unwrap();
        keeper.pass_on_changes().unwrap();
        let copy = fs::read_to_string(&keeper.files.of_agent).unwrap();
        assert_eq!(copy, login("second", "me"));
    }
}
