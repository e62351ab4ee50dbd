//! Reads the configuration folder of the docker command.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gatework_core::environment::Environment;
use serde_json::Value;

/// The folder that `DOCKER_CONFIG` names, or else `~/.docker`.
pub fn folder(environment: &Environment) -> PathBuf {
    if let Some(folder) = environment.get("DOCKER_CONFIG")
        && !folder.is_empty()
    {
        return folder.into();
    }
    let home = environment.get("HOME").map_or("/", String::as_str);
    Path::new(home).join(".docker")
}

/// Reads a file of that folder. One that is missing or damaged reads as `null`.
pub fn read(environment: &Environment, file: &str) -> Value {
    let bytes = std::fs::read(folder(environment).join(file)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

/// Returns the build arguments that the `proxies` of `config.json` stand for.
pub fn proxy_arguments(environment: &Environment) -> HashMap<String, String> {
    let proxies = &read(environment, "config.json")["proxies"];
    let for_engine = environment
        .get("DOCKER_HOST")
        .and_then(|host| proxies.get(host));
    let settings = for_engine.unwrap_or(&proxies["default"]);
    let mut arguments = HashMap::new();
    for kind in ["http", "https", "ftp", "no", "all"] {
        if let Some(value) = settings[format!("{kind}Proxy")].as_str() {
            let name = format!("{kind}_proxy");
            arguments.insert(name.to_uppercase(), value.into());
            arguments.insert(name, value.into());
        }
    }
    arguments
}

/// Makes a home folder with these files below its `.docker`, and an environment that names it.
#[cfg(test)]
pub fn test_home(files: &[(&str, &str)]) -> (tempfile::TempDir, Environment) {
    let home = tempfile::tempdir().unwrap();
    let environment = Environment::from([("HOME".into(), home.path().display().to_string())]);
    for (name, content) in files {
        let file = home.path().join(".docker").join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content).unwrap();
    }
    (home, environment)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxies_of_an_engine_replace_the_default_ones() {
        let text = r#"{"proxies": {
            "default": {"httpsProxy": "http://usual.test"},
            "tcp://engine.test:2375": {"noProxy": "near.test"}
        }}"#;
        let (_home, mut environment) = test_home(&[("config.json", text)]);
        let usual = proxy_arguments(&environment);
        assert_eq!(usual["HTTPS_PROXY"], "http://usual.test");

        environment.insert("DOCKER_HOST".into(), "tcp://engine.test:2375".into());
        let expected = ["NO_PROXY", "no_proxy"].map(|name| (name.into(), "near.test".into()));
        assert_eq!(proxy_arguments(&environment), HashMap::from(expected));
    }
}
