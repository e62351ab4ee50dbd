//! Finds the Docker engine as the docker command does, and connects to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bollard::{API_DEFAULT_VERSION, Docker};
use gatework_core::environment::Environment;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::config;

/// The engine gets this long to begin a reply, since copying a large view in takes long. A check's
/// own time doesn't count against it.
const TIMEOUT_SECONDS: u64 = 600;

/// Docker Desktop and Colima have their sockets here on a Mac.
const SOCKETS_IN_HOME: [&str; 2] = [".docker/run/docker.sock", ".colima/default/docker.sock"];

/// The address of a Docker engine.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub(super) host: String,
    /// The folder that holds `ca.pem`, `cert.pem` and `key.pem`.
    certificates: Option<PathBuf>,
}

impl Endpoint {
    /// Takes `DOCKER_HOST`, or else the active context, or else the usual socket.
    pub fn find(environment: &Environment) -> Result<Self> {
        let variable = |name: &str| {
            let value = environment.get(name).map(String::as_str);
            value.filter(|value| !value.is_empty())
        };
        if let Some(host) = variable("DOCKER_HOST") {
            let mut certificates = None;
            if variable("DOCKER_TLS_VERIFY").is_some() {
                let named = variable("DOCKER_CERT_PATH").map(PathBuf::from);
                certificates = Some(named.unwrap_or_else(|| config::folder(environment)));
            }
            return Ok(Self {
                host: host.into(),
                certificates,
            });
        }
        let settings = config::read(environment, "config.json");
        match variable("DOCKER_CONTEXT").or(settings["currentContext"].as_str()) {
            None | Some("" | "default") => Ok(Self {
                host: format!("unix://{}", usual_socket(environment).display()),
                certificates: None,
            }),
            Some(context) => Self::of_context(context, environment),
        }
    }

    fn of_context(name: &str, environment: &Environment) -> Result<Self> {
        let id = hex::encode(Sha256::digest(name));
        let meta = config::read(environment, &format!("contexts/meta/{id}/meta.json"));
        let host = meta["Endpoints"]["docker"]["Host"]
            .as_str()
            .with_context(|| format!("the Docker context `{name}` doesn't exist"))?;
        let certificates = config::folder(environment).join(format!("contexts/tls/{id}/docker"));
        Ok(Self {
            host: host.into(),
            certificates: Some(certificates).filter(|folder| folder.is_dir()),
        })
    }

    /// The engine's Unix socket, unless it is reached over the network.
    pub(super) fn socket(&self) -> Option<&Path> {
        self.host.strip_prefix("unix://").map(Path::new)
    }

    /// The docker command with the options that point it at this engine.
    pub(super) fn docker_command(&self) -> Vec<String> {
        let mut command = vec!["docker".into(), format!("--host={}", self.host)];
        if let Some(folder) = &self.certificates {
            let folder = folder.display();
            command.push(format!("--tlscacert={folder}/ca.pem"));
            command.push(format!("--tlscert={folder}/cert.pem"));
            command.push(format!("--tlskey={folder}/key.pem"));
            command.push("--tlsverify".into());
        }
        command
    }

    pub(super) async fn connect(&self) -> Result<Docker> {
        let host = self.host.as_str();
        let scheme = host.split_once("://").map(|(scheme, _)| scheme);
        let version = API_DEFAULT_VERSION;
        let client = match (scheme, &self.certificates) {
            (Some("unix"), _) => Docker::connect_with_unix(host, TIMEOUT_SECONDS, version)?,
            (Some("tcp" | "https"), Some(folder)) => Docker::connect_with_ssl(
                host,
                &folder.join("key.pem"),
                &folder.join("cert.pem"),
                &folder.join("ca.pem"),
                TIMEOUT_SECONDS,
                version,
            )?,
            (Some("tcp" | "http"), None) => {
                Docker::connect_with_http(host, TIMEOUT_SECONDS, version)?
            }
            _ => bail!(
                "gatework speaks unix:// and tcp:// only; for ssh://, forward the socket with `ssh -L`"
            ),
        };
        Ok(client.negotiate_version().await?)
    }
}

/// Without a context, a Mac may have no socket in the system's folder, since making one there takes root.
fn usual_socket(environment: &Environment) -> PathBuf {
    let of_system = PathBuf::from("/var/run/docker.sock");
    let home = environment.get("HOME").filter(|_| !of_system.exists());
    let of_user = |home| {
        SOCKETS_IN_HOME
            .iter()
            .map(|socket| Path::new(home).join(socket))
            .find(|socket| socket.exists())
    };
    home.and_then(of_user).unwrap_or(of_system)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::docker::config::test_home;

    fn home_with_context() -> (TempDir, Environment) {
        let id = hex::encode(Sha256::digest("mine"));
        let meta = r#"{"Endpoints": {"docker": {"Host": "unix:///mine"}}}"#;
        test_home(&[
            (&format!("contexts/meta/{id}/meta.json"), meta),
            ("config.json", r#"{"currentContext": "mine"}"#),
        ])
    }

    fn host(environment: &Environment) -> String {
        Endpoint::find(environment).unwrap().host
    }

    #[test]
    fn the_usual_socket_is_the_default() {
        let (_home, environment) = test_home(&[]);
        assert_eq!(host(&environment), "unix:///var/run/docker.sock");
    }

    #[test]
    fn the_current_context_names_the_engine() {
        let (_home, environment) = home_with_context();
        assert_eq!(host(&environment), "unix:///mine");
    }

    #[test]
    fn a_missing_context_is_an_error() {
        let (_home, mut environment) = home_with_context();
        environment.insert("DOCKER_CONTEXT".into(), "gone".into());
        let error = Endpoint::find(&environment).unwrap_err();
        assert!(error.to_string().contains("`gone`"));
    }

    #[test]
    fn docker_host_wins_over_any_context() {
        let (_home, mut environment) = home_with_context();
        environment.insert("DOCKER_CONTEXT".into(), "gone".into());
        environment.insert("DOCKER_HOST".into(), "unix:///first".into());
        assert_eq!(host(&environment), "unix:///first");
    }
}
