//! Finds the engine and registry credentials as the docker command does.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use base64::Engine as _;
use bollard::auth::DockerCredentials;
use bollard::{API_DEFAULT_VERSION, Docker};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use gatework_core::environment::Environment;

/// For the reply to begin. Copying a large view in takes long; a check's own time is not counted.
const TIMEOUT_SECONDS: u64 = 600;

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Endpoint {
    pub host: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`.
    certificates: Option<PathBuf>,
}

impl Endpoint {
    /// `DOCKER_HOST`, then the active context, then the usual socket.
    pub fn find(environment: &Environment) -> Result<Self> {
        let get = |name: &str| environment.get(name).filter(|value| !value.is_empty());
        let folder = folder(environment);
        if let Some(host) = get("DOCKER_HOST") {
            let certificates = get("DOCKER_TLS_VERIFY")
                .map(|_| get("DOCKER_CERT_PATH").map_or(folder, PathBuf::from));
            return Ok(Self {
                host: host.clone(),
                certificates,
            });
        }
        let config = json(&folder.join("config.json"));
        let context = get("DOCKER_CONTEXT")
            .map(String::as_str)
            .or(config["currentContext"].as_str());
        let Some(context) = context.filter(|name| !matches!(*name, "" | "default")) else {
            return Ok(Self {
                host: "unix:///var/run/docker.sock".into(),
                certificates: None,
            });
        };
        let id = hex::encode(Sha256::digest(context));
        let meta = json(&folder.join(format!("contexts/meta/{id}/meta.json")));
        let host = meta["Endpoints"]["docker"]["Host"].as_str();
        let host = host.with_context(|| format!("the Docker context `{context}` doesn't exist"))?;
        let certificates =
            Some(folder.join(format!("contexts/tls/{id}/docker"))).filter(|path| path.is_dir());
        Ok(Self {
            host: host.into(),
            certificates,
        })
    }

    /// The docker command, pointed at this engine.
    pub(super) fn command(&self) -> Vec<String> {
        let tls = self.certificates.iter().flat_map(|folder| {
            let files = [("cacert", "ca"), ("cert", "cert"), ("key", "key")];
            files
                .map(|(flag, name)| format!("--tls{flag}={}/{name}.pem", folder.display()))
                .into_iter()
                .chain(["--tlsverify".into()])
        });
        ["docker".into(), format!("--host={}", self.host)]
            .into_iter()
            .chain(tls)
            .collect()
    }

    pub(super) fn client(&self) -> Result<Docker> {
        let (host, version) = (self.host.as_str(), API_DEFAULT_VERSION);
        Ok(
            match (
                host.split_once("://").map(|(scheme, _)| scheme),
                &self.certificates,
            ) {
                (Some("unix"), _) => Docker::connect_with_unix(host, TIMEOUT_SECONDS, version)?,
                (Some("tcp" | "https"), Some(folder)) => {
                    let [key, cert, ca] =
                        ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                    Docker::connect_with_ssl(host, &key, &cert, &ca, TIMEOUT_SECONDS, version)?
                }
                (Some("tcp" | "http"), None) => {
                    Docker::connect_with_http(host, TIMEOUT_SECONDS, version)?
                }
                _ => bail!(
                    "gatework speaks unix:// and tcp:// only; for ssh://, forward the socket with `ssh -L`"
                ),
            },
        )
    }
}

/// What `docker login` stored for an image's registry, in the file or with a helper.
pub async fn credentials(image: &str, environment: &Environment) -> Option<DockerCredentials> {
    let first = image.split_once('/').map(|(first, _)| first);
    let registry = first.filter(|first| first.contains(['.', ':']) || *first == "localhost");
    let registry = registry
        .filter(|host| *host != "docker.io")
        .unwrap_or("https://index.docker.io/v1/");
    let config = json(&folder(environment).join("config.json"));
    let (user, secret) = match config["credHelpers"][registry]
        .as_str()
        .or(config["credsStore"].as_str())
    {
        Some(helper) => ask_helper(helper, registry, environment).await?,
        None => {
            let pair = base64::prelude::BASE64_STANDARD
                .decode(config["auths"][registry]["auth"].as_str()?)
                .ok()?;
            String::from_utf8(pair)
                .ok()?
                .split_once(':')
                .map(|(user, secret)| (user.into(), secret.into()))?
        }
    };
    let server = DockerCredentials {
        serveraddress: Some(registry.into()),
        ..Default::default()
    };
    Some(match user.as_str() {
        "<token>" => DockerCredentials {
            identitytoken: Some(secret),
            ..server
        },
        _ => DockerCredentials {
            username: Some(user),
            password: Some(secret),
            ..server
        },
    })
}

async fn ask_helper(
    helper: &str,
    registry: &str,
    environment: &Environment,
) -> Option<(String, String)> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    command
        .arg("get")
        .env_clear()
        .envs(environment)
        .kill_on_drop(true);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    child
        .stdin
        .take()?
        .write_all(registry.as_bytes())
        .await
        .ok()?;
    let reply: Value = serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    Some((
        reply["Username"].as_str()?.into(),
        reply["Secret"].as_str()?.into(),
    ))
}

fn folder(environment: &Environment) -> PathBuf {
    let in_home = || Path::new(environment.get("HOME").map_or("/", String::as_str)).join(".docker");
    environment
        .get("DOCKER_CONFIG")
        .filter(|path| !path.is_empty())
        .map_or_else(in_home, PathBuf::from)
}

fn json(file: &Path) -> Value {
    std::fs::read(file)
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_engine_and_credentials_are_found_where_docker_keeps_them() {
        let home = tempfile::tempdir().unwrap();
        let mut environment =
            Environment::from([("HOME".into(), home.path().display().to_string())]);
        let host =
            |environment: &Environment| Endpoint::find(environment).map(|endpoint| endpoint.host);
        assert_eq!(host(&environment).unwrap(), "unix:///var/run/docker.sock");

        let meta = home
            .path()
            .join(".docker/contexts/meta")
            .join(hex::encode(Sha256::digest("mine")));
        std::fs::create_dir_all(&meta).unwrap();
        std::fs::write(
            meta.join("meta.json"),
            r#"{"Endpoints": {"docker": {"Host": "unix:///mine"}}}"#,
        )
        .unwrap();
        let config =
            r#"{"currentContext": "mine", "auths": {"images.test": {"auth": "bWU6YTpi"}}}"#;
        std::fs::write(home.path().join(".docker/config.json"), config).unwrap();
        assert_eq!(host(&environment).unwrap(), "unix:///mine");
        let found = credentials("images.test/app:1", &environment)
            .await
            .unwrap();
        assert_eq!(
            (found.username.unwrap(), found.password.unwrap()),
            ("me".into(), "a:b".into())
        );
        assert!(credentials("library/app", &environment).await.is_none());

        environment.insert("DOCKER_CONTEXT".into(), "gone".into());
        assert!(
            host(&environment)
                .unwrap_err()
                .to_string()
                .contains("`gone`")
        );
        environment.insert("DOCKER_HOST".into(), "unix:///first".into());
        assert_eq!(host(&environment).unwrap(), "unix:///first");
    }
}
