//! Reads environment variables, and finds the programs and folders that they point to.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Environment variables, by name.
pub type Environment = BTreeMap<String, String>;

/// A download behind a company's proxy needs these. They are passed on if set, and never stored.
pub const PROXIES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
];
/// These variables name certificate files, which a sandbox must mount as well.
pub const CERTIFICATES: &[&str] = &[
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "GIT_SSL_CAINFO",
];

/// A forge's token may be in any of these.
pub const FORGE_TOKENS: &[&str] = &[
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "GITEA_TOKEN",
];

pub const CONFIG_VARIABLE: &str = "GATEWORK_CONFIG";
pub const MEMORY_VARIABLE: &str = "GATEWORK_MEMORY";
pub const MODEL_VARIABLE: &str = "GATEWORK_MODEL";

/// Returns this process's environment, without any variable that isn't UTF-8. The paths that
/// gatework reads are made absolute, since the daemon has another working folder.
pub fn own_environment() -> Environment {
    let mut environment = Environment::new();
    for (name, value) in std::env::vars_os() {
        if let Ok(name) = name.into_string()
            && let Ok(value) = value.into_string()
        {
            environment.insert(name, value);
        }
    }
    for name in [CONFIG_VARIABLE, MEMORY_VARIABLE, MODEL_VARIABLE] {
        if let Some(path) = environment.get_mut(name)
            && path != "none"
        {
            let absolute = std::path::absolute(&path).unwrap_or_default();
            *path = absolute.display().to_string();
        }
    }
    if let Some(list) = environment.get_mut("KUBECONFIG") {
        let files = std::env::split_paths(list).filter_map(|file| std::path::absolute(file).ok());
        let absolute = std::env::join_paths(files).unwrap_or_default();
        *list = absolute.to_string_lossy().into();
    }
    environment
}

/// Finds every executable file that a program's name may mean. The first is the one that would run.
pub fn locate(program: &str, working_folder: &Path, environment: &Environment) -> Vec<PathBuf> {
    let search_path = if program.contains('/') {
        // An empty entry stands for the working folder.
        ""
    } else {
        environment
            .get("PATH")
            .map_or("/usr/bin:/bin", String::as_str)
    };
    std::env::split_paths(search_path)
        .map(|folder| working_folder.join(folder).join(program))
        .filter(|file| is_executable(file))
        .collect()
}

fn is_executable(file: &Path) -> bool {
    file.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Returns the folder that an XDG variable names, or else `in_home` below the home folder.
pub fn user_folder(environment: &Environment, variable: &str, in_home: &str) -> Option<PathBuf> {
    let absolute_path = |name: &str| {
        let path = environment.get(name).map(Path::new);
        path.filter(|path| path.is_absolute())
    };
    match absolute_path(variable) {
        Some(folder) => Some(folder.into()),
        None => Some(absolute_path("HOME")?.join(in_home)),
    }
}
