//! What a sandbox on this machine sees of the host: its mounts, and the system folders if it has no
//! image.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Image, SandboxSpec};

use crate::SandboxRequest;
use crate::layout::{HOME, USER};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const SYSTEM_FOLDERS: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
];

/// Programs need these entries of `/etc`. None of them holds a secret or names a user.
const ETC_ENTRIES: &[&str] = &[
    "alternatives",
    "ld.so.cache",
    "os-release",
    "protocols",
    "services",
    "mime.types",
    "fonts",
    "terminfo",
    "ssl/certs",
    "ssl/openssl.cnf",
    "ca-certificates",
    "pki/ca-trust",
    "pki/tls/certs",
    "crypto-policies",
    "perl",
    "java",
    "maven/m2.conf",
    "maven/logging",
];
/// Programs also need the entries of `/etc` that have a version after one of these.
const ETC_PREFIXES: &[&str] = &["python3", "java-"];

/// The host's files that one sandbox sees, all of them read-only.
pub struct HostMounts {
    /// An inner mount comes after the one that holds it.
    pub binds: Vec<BindMount>,
    /// Each of these paths within the binds is covered with an empty folder.
    pub masks: Vec<PathBuf>,
}

#[derive(PartialEq)]
pub struct BindMount {
    /// The real path on the host.
    pub source: PathBuf,
    /// The path in the sandbox.
    pub target: PathBuf,
}

impl HostMounts {
    pub fn for_request(request: &SandboxRequest) -> Result<Self> {
        let mut binds = Vec::new();
        if request.spec.image == Image::Host {
            binds.extend(system_binds()?);
        }
        for (name, target) in request.spec.mounts.iter().zip(request.mounts()?) {
            let source = target
                .canonicalize()
                .with_context(|| format!("can't mount {name} in the sandbox"))?;
            binds.push(BindMount { source, target });
        }
        binds.sort_by(|a, b| a.target.cmp(&b.target));
        binds.dedup();
        let masks = masks(&binds, &request.secret)?;
        Ok(Self { binds, masks })
    }
}

/// The mounts that let a sandbox with no image run the host's programs.
fn system_binds() -> Result<Vec<BindMount>> {
    if !cfg!(target_os = "linux") {
        bail!(
            "a sandbox needs an `image` or a `build` here: only on Linux can it use the host's programs"
        );
    }
    let mut targets: Vec<PathBuf> = SYSTEM_FOLDERS
        .iter()
        .map(PathBuf::from)
        .filter(|folder| !folder.is_symlink())
        .collect();
    targets.extend(ETC_ENTRIES.iter().map(|name| Path::new("/etc").join(name)));
    for entry in fs::read_dir("/etc")?.flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if ETC_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            targets.push(entry.path());
        }
    }
    let existing = targets.into_iter().filter_map(|target| {
        let source = target.canonicalize().ok()?;
        Some(BindMount { source, target })
    });
    Ok(existing.collect())
}

/// The paths in the sandbox at which the binds would show a secret folder.
fn masks(binds: &[BindMount], secret_folders: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut masks = Vec::new();
    for bind in binds {
        for secret in secret_folders.iter().filter(|folder| folder.is_dir()) {
            let Ok(below_source) = secret.strip_prefix(&bind.source) else {
                continue;
            };
            if below_source.as_os_str().is_empty() {
                bail!(
                    "can't mount {}: a sandbox never sees the repository or gatework's own folders",
                    bind.target.display()
                );
            }
            masks.push(bind.target.join(below_source));
        }
    }
    masks.sort();
    masks.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(masks)
}

/// The variables of a command. A sandbox with no image also gets those that an image would set.
pub fn command_variables(request: &SandboxRequest) -> Environment {
    let mut variables = Environment::new();
    if request.spec.image == Image::Host {
        variables.insert("PATH".into(), PATH.into());
        variables.insert("LANG".into(), "C.UTF-8".into());
    }
    variables.extend(request.command_variables());
    variables
}

/// The system folders that are symlinks on the host, as `/bin` is to `usr/bin`, with their targets.
pub fn system_links() -> Vec<(&'static str, PathBuf)> {
    SYSTEM_FOLDERS
        .iter()
        .filter_map(|path| Some((*path, fs::read_link(path).ok()?)))
        .collect()
}

/// The name and content of each file in `/etc` that a sandbox gets in place of the host's.
pub fn replaced_etc_files() -> [(&'static str, String); 4] {
    let passwd = format!("root:x:0:0::/root:/bin/sh\nnobody:x:{USER}:{USER}::{HOME}:/bin/sh\n");
    let group = format!("root:x:0:\nnogroup:x:{USER}:\n");
    let nsswitch = "passwd: files\ngroup: files\nhosts: files dns\n";
    let hosts = "127.0.0.1 localhost gate\n::1 localhost\n";
    [
        ("passwd", passwd),
        ("group", group),
        ("nsswitch.conf", nsswitch.into()),
        ("hosts", hosts.into()),
    ]
}

/// The host's folders in which a sandbox with no image finds programs. The usual ones count even
/// under another PATH, since scripts name their interpreters there.
pub fn program_folders(spec: &SandboxSpec, mounts: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = PATH.split(':').map(PathBuf::from).collect();
    if let Some(path) = spec.env.get("PATH") {
        folders.extend(path.split(':').map(PathBuf::from));
    }
    folders.retain(|folder| {
        let is_system = SYSTEM_FOLDERS.iter().any(|top| folder.starts_with(top));
        is_system || mounts.iter().any(|mount| folder.starts_with(mount))
    });
    folders
}
