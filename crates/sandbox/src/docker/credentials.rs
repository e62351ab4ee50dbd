//! Finds what `docker login` stored for a registry, in the configuration file or with a helper
//! program.

use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bollard::auth::DockerCredentials;
use gatework_core::environment::Environment;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::config;

/// The configuration file knows Docker Hub by this name.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// A helper program prints its answer in this form.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RegistryLogin {
    username: String,
    secret: String,
}

/// Returns the credentials for the registry that holds an image, if there are any.
pub async fn for_image(image: &str, environment: &Environment) -> Option<DockerCredentials> {
    let registry = registry_of(image);
    let settings = config::read(environment, "config.json");
    let helper = settings["credHelpers"][registry].as_str();
    let login = match helper.or(settings["credsStore"].as_str()) {
        Some(helper) => ask_helper(helper, registry, environment).await?,
        None => decode_login(settings["auths"][registry]["auth"].as_str()?)?,
    };
    let mut credentials = DockerCredentials {
        serveraddress: Some(registry.into()),
        ..Default::default()
    };
    if login.username == "<token>" {
        credentials.identitytoken = Some(login.secret);
    } else {
        credentials.username = Some(login.username);
        credentials.password = Some(login.secret);
    }
    Some(credentials)
}

fn registry_of(image: &str) -> &str {
    let Some((first_part, _)) = image.split_once('/') else {
        return DOCKER_HUB;
    };
    let is_host = first_part.contains(['.', ':']) || first_part == "localhost";
    if is_host && first_part != "docker.io" {
        first_part
    } else {
        DOCKER_HUB
    }
}

/// The file holds a login as `user:secret` in Base64.
fn decode_login(encoded: &str) -> Option<RegistryLogin> {
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (username, secret) = decoded.split_once(':')?;
    Some(RegistryLogin {
        username: username.into(),
        secret: secret.into(),
    })
}

async fn ask_helper(
    helper: &str,
    registry: &str,
    environment: &Environment,
) -> Option<RegistryLogin> {
    let mut child = tokio::process::Command::new(format!("docker-credential-{helper}"))
        .arg("get")
        .env_clear()
        .envs(environment)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    let mut input = child.stdin.take()?;
    input.write_all(registry.as_bytes()).await.ok()?;
    // The helper answers once its input is closed.
    drop(input);
    let output = child.wait_with_output().await.ok()?;
    serde_json::from_slice(&output.stdout).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::docker::config::test_home;

    const CONFIG: &str = r#"{"auths": {"images.test": {"auth": "bWU6YTpi"}}}"#;

    #[tokio::test]
    async fn a_stored_login_is_used_for_its_registry() {
        let (_home, environment) = test_home(&[("config.json", CONFIG)]);
        let found = for_image("images.test/app:1", &environment).await.unwrap();
        assert_eq!(found.username.unwrap(), "me");
        assert_eq!(found.password.unwrap(), "a:b");
    }

    #[tokio::test]
    async fn no_login_goes_to_another_registry() {
        let (_home, environment) = test_home(&[("config.json", CONFIG)]);
        assert!(for_image("library/app", &environment).await.is_none());
    }
}
