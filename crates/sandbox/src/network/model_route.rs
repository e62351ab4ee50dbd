//! Keeps a model's API key outside. The agent holds a placeholder and a base URL that leads to the
//! proxy, which puts the key in the placeholder's stead on the model's own routes.

use anyhow::{Context, Result, ensure};
use gatework_core::environment::Environment;
use gatework_core::secrets::new_token;
use hyper::Uri;
use hyper::header::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

use super::KeyCommand;

/// A key is put only into these headers. An API might send the value of any other one back.
const KEY_HEADERS: [&str; 3] = ["x-api-key", "api-key", "authorization"];

#[derive(Clone, Serialize, Deserialize)]
pub struct ModelRoute {
    /// The scheme, host and port of the real API.
    origin: String,
    /// The path of the real base URL, with no slash at its end.
    prefix: String,
    /// The model's routes, below the prefix.
    paths: Vec<String>,
    keys: Vec<HiddenKey>,
}

#[derive(Clone, Serialize, Deserialize)]
struct HiddenKey {
    source: KeySource,
    placeholder: String,
}

#[derive(Clone, Serialize, Deserialize)]
enum KeySource {
    /// `name` is that of the variable or the setting that held the key.
    Fixed {
        name: String,
        key: String,
    },
    Command(KeyCommand),
}

impl ModelRoute {
    pub fn new(base_url: &str, paths: &[&str]) -> Result<Self> {
        let url = url::Url::parse(base_url).context("the model's base URL is not a URL")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the model's base URL must start with http:// or https://"
        );
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            prefix: url.path().trim_end_matches('/').into(),
            paths: paths.iter().map(ToString::to_string).collect(),
            keys: Vec::new(),
        })
    }

    /// Takes a key, and returns the placeholder for it. Nobody can guess one, so another process
    /// that gets to the proxy can't spend the key.
    pub fn hide(&mut self, name: &str, key: &str) -> Result<String> {
        self.add_source(KeySource::Fixed {
            name: name.into(),
            key: key.trim().into(),
        })
    }

    /// Returns the placeholder for whatever key the command prints.
    pub fn hide_command(&mut self, command: KeyCommand) -> Result<String> {
        self.add_source(KeySource::Command(command))
    }

    fn add_source(&mut self, source: KeySource) -> Result<String> {
        let placeholder = format!("gatework-placeholder-{}", new_token()?);
        self.keys.push(HiddenKey {
            source,
            placeholder: placeholder.clone(),
        });
        Ok(placeholder)
    }

    /// Replaces the value of a variable with a placeholder, if the variable is set.
    pub fn hide_variable(&mut self, variables: &mut Environment, name: &str) -> Result<()> {
        if let Some(value) = variables.get_mut(name).filter(|value| !value.is_empty()) {
            *value = self.hide(name, value)?;
        }
        Ok(())
    }

    /// Returns each fixed key with its name.
    pub fn keys(&self) -> impl Iterator<Item = (&String, &String)> {
        self.keys.iter().filter_map(|hidden| match &hidden.source {
            KeySource::Fixed { name, key } => Some((name, key)),
            KeySource::Command(_) => None,
        })
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The base URL that the agent gets, given the origin of the proxy as the agent sees it.
    pub fn base_url_at(&self, proxy: &str) -> String {
        format!("{proxy}{}", self.prefix)
    }

    /// Returns where a request to the proxy's own address really goes.
    pub(super) fn real_uri(&self, asked: &Uri) -> Result<Uri> {
        let path = asked.path_and_query().map_or("/", |path| path.as_str());
        ensure!(path.starts_with('/'), "that is not a path");
        Ok(format!("{}{path}", self.origin).parse()?)
    }

    /// Puts the keys into the headers, if the path is one of the model's routes.
    pub(super) async fn add_keys(&self, path: &str, headers: &mut HeaderMap) -> Result<()> {
        let below_prefix = path.strip_prefix(&self.prefix);
        if !below_prefix.is_some_and(|path| self.paths.iter().any(|route| route == path)) {
            return Ok(());
        }
        for name in KEY_HEADERS {
            let Some(value) = headers.get_mut(name) else {
                continue;
            };
            for hidden in &self.keys {
                for scheme in ["", "Bearer "] {
                    if *value == format!("{scheme}{}", hidden.placeholder) {
                        let key = match &hidden.source {
                            KeySource::Fixed { key, .. } => key.clone(),
                            KeySource::Command(command) => command.key().await?,
                        };
                        *value = HeaderValue::from_str(&format!("{scheme}{key}"))
                            .context("the key has a character that can't be sent")?;
                    }
                }
            }
        }
        Ok(())
    }
}
