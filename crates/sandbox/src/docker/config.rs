//! Reads the configuration folder of the docker command.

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
