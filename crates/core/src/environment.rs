//! The variables that a process is given, and what is found by them.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Environment variables, by name.
pub type Environment = BTreeMap<String, String>;

/// What a download behind a company's proxy needs. They are passed on if set, and never stored.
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
/// These name files, which are mounted too.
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

pub const MEMORY_VARIABLE: &str = "GATEWORK_MEMORY";
pub const MODEL_VARIABLE: &str = "GATEWORK_MODEL";

/// This process's environment, less any variable that isn't UTF-8. Folders are made absolute,
/// since the daemon has another working folder.
pub fn own_environment() -> Environment {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    let mut all = Environment::from_iter(std::env::vars_os().filter_map(as_text));
    for (_, path) in all.iter_mut().filter(|(name, value)| {
        [MEMORY_VARIABLE, MODEL_VARIABLE].contains(&name.as_str()) && *value != "none"
    }) {
        *path = std::path::absolute(&path).map_or(String::new(), |path| path.display().to_string());
    }
    if let Some(list) = all.get_mut("KUBECONFIG") {
        let files = std::env::split_paths(list).filter_map(|file| std::path::absolute(file).ok());
        *list = std::env::join_paths(files)
            .unwrap_or_default()
            .to_string_lossy()
            .into();
    }
    all
}

/// Every executable file that a name may mean, the first being the one that would run.
pub fn locate(program: &str, folder: &Path, environment: &Environment) -> Vec<PathBuf> {
    let path = environment
        .get("PATH")
        .map_or("/usr/bin:/bin", String::as_str);
    let folders = std::env::split_paths(if program.contains('/') { "" } else { path });
    let files = folders.map(|place| folder.join(place).join(program));
    files
        .filter(|file| {
            file.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        })
        .collect()
}

/// The folder that an XDG variable names, or else its default.
pub fn user_folder(environment: &Environment, variable: &str, in_home: &str) -> Option<PathBuf> {
    let absolute = |name: &str| {
        environment
            .get(name)
            .map(Path::new)
            .filter(|path| path.is_absolute())
    };
    absolute(variable)
        .map(Into::into)
        .or_else(|| Some(absolute("HOME")?.join(in_home)))
}
