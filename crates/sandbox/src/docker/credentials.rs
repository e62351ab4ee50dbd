//! Finds what `docker login` stored for a registry, in the configuration file or with a helper
//! program.

use std::collections::{BTreeSet, HashMap};
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bollard::auth::DockerCredentials;
use futures_util::future::join_all;
use gatework_core::environment::Environment;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::config;

/// The configuration file knows Docker Hub by this name.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// With this user name, the secret is an identity token and no password.
const TOKEN_USER: &str = "<token>";

/// A helper program prints its answer in this form.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RegistryLogin {
    username: String,
    secret: String,
}

/// Returns the credentials for the registry that holds an image, if there are any.
pub async fn for_image(image: &str, environment: &Environment) -> Option<DockerCredentials> {
    let settings = config::read(environment, "config.json");
    for_registry(registry_of(image), &settings, environment).await
}

/// Returns every login by its registry. As the docker command does, a build takes them all, since only
/// the engine works out which images it needs.
pub async fn for_build(environment: &Environment) -> HashMap<String, DockerCredentials> {
    let settings = config::read(environment, "config.json");
    let lists = ["auths", "credHelpers"].map(|key| settings[key].as_object());
    let addresses = lists.into_iter().flatten().flat_map(|list| list.keys());
    let registries: BTreeSet<&str> = addresses.map(|address| registry_at(address)).collect();
    let logins = registries.into_iter().map(async |registry| {
        let login = for_registry(registry, &settings, environment).await?;
        Some((registry.to_string(), login))
    });
    join_all(logins).await.into_iter().flatten().collect()
}

async fn for_registry(
    registry: &str,
    settings: &Value,
    environment: &Environment,
) -> Option<DockerCredentials> {
    let helper = entry_for(registry, &settings["credHelpers"]).and_then(|(_, name)| name.as_str());
    let stored = entry_for(registry, &settings["auths"]);
    let login = match helper.or(settings["credsStore"].as_str()) {
        Some(helper) if !helper.is_empty() => {
            let address = stored.map_or(registry, |(address, _)| address);
            ask_helper(helper, address, environment).await?
        }
        _ => stored_login(stored?.1)?,
    };
    let mut credentials = DockerCredentials {
        serveraddress: Some(registry.into()),
        ..Default::default()
    };
    if login.username == TOKEN_USER {
        credentials.identitytoken = Some(login.secret);
    } else {
        credentials.username = Some(login.username);
        credentials.password = Some(login.secret);
    }
    Some(credentials)
}

/// Finds a registry's entry under its own name, or else under a URL. Returns that name too.
fn entry_for<'a>(registry: &str, list: &'a Value) -> Option<(&'a str, &'a Value)> {
    let entries = list.as_object()?.iter();
    let matching = entries.filter(|(address, _)| registry_at(address) == registry);
    let (address, entry) = matching.min_by_key(|(address, _)| *address != registry)?;
    Some((address, entry))
}

/// Returns the registry that a name or a URL stands for.
fn registry_at(address: &str) -> &str {
    let without_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    match without_scheme.split('/').next().unwrap_or_default() {
        "docker.io" | "index.docker.io" => DOCKER_HUB,
        host => host,
    }
}

fn stored_login(entry: &Value) -> Option<RegistryLogin> {
    match entry["identitytoken"].as_str() {
        Some(token) if !token.is_empty() => Some(RegistryLogin {
            username: TOKEN_USER.into(),
            secret: token.into(),
        }),
        _ => decode_login(entry["auth"].as_str()?),
    }
}

fn registry_of(image: &str) -> &str {
    let Some((first_part, _)) = image.split_once('/') else {
        return DOCKER_HUB;
    };
    let is_host = first_part.contains(['.', ':']) || first_part == "localhost";
    if is_host {
        registry_at(first_part)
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

    const UNDER_URLS: &str = r#"{"auths": {
        "https://images.test/v2/": {"auth": "MDAwMDo=", "identitytoken": "made-up"},
        "https://index.docker.io/v1/": {"auth": "bWU6YTpi"},
        "logged-out.test": {}
    }}"#;

    #[tokio::test]
    async fn an_identity_token_is_found_under_a_url() {
        let (_home, environment) = test_home(&[("config.json", UNDER_URLS)]);
        let found = for_image("images.test/app", &environment).await.unwrap();
        assert_eq!(found.identitytoken.unwrap(), "made-up");
        assert_eq!(found.password, None);
    }

    #[tokio::test]
    async fn a_build_gets_every_login() {
        let (_home, environment) = test_home(&[("config.json", UNDER_URLS)]);
        let registries = BTreeSet::from_iter(for_build(&environment).await.into_keys());
        assert_eq!(Vec::from_iter(registries), [DOCKER_HUB, "images.test"]);
    }

    #[tokio::test]
    async fn no_login_goes_to_another_registry() {
        let (_home, environment) = test_home(&[("config.json", CONFIG)]);
        assert!(for_image("library/app", &environment).await.is_none());
    }
}
