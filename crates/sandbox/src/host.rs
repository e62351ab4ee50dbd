//! What a sandbox sees of the host: system folders if it has no image, and its mounts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{HOME, SandboxRequest, USER};
use gatework_core::pipeline::{Image, SandboxSpec};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const VARIABLES: [(&str, &str); 2] = [("PATH", PATH), ("LANG", "C.UTF-8")];

const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
];

/// What programs need of `/etc`. Nothing here holds a secret or names a user.
const ETC: &[&str] = &[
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
const ETC_PREFIXES: &[&str] = &["python3", "java-"];

#[derive(Default)]
pub struct Mounts {
    /// Each a path on the host, and where it shows, read-only.
    pub binds: Vec<(PathBuf, PathBuf)>,
    /// Places within those to cover with an empty folder.
    pub masks: Vec<PathBuf>,
}

/// The system folders that are symlinks here, as `/bin` is to `usr/bin`, with their targets.
pub fn links() -> Vec<(&'static str, PathBuf)> {
    SYSTEM
        .iter()
        .filter_map(|path| Some((*path, fs::read_link(path).ok()?)))
        .collect()
}

/// Files of `/etc` that stand in for the host's.
pub fn own_etc() -> [(&'static str, String); 4] {
    let passwd = format!("root:x:0:0::/root:/bin/sh\nnobody:x:{USER}:{USER}::{HOME}:/bin/sh\n");
    [
        ("passwd", passwd),
        ("group", format!("root:x:0:\nnogroup:x:{USER}:\n")),
        (
            "nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\n".into(),
        ),
        ("hosts", "127.0.0.1 localhost gate\n::1 localhost\n".into()),
    ]
}

/// The host's folders that a sandbox with no image finds programs in. The usual ones count even
/// under another PATH, since scripts name their interpreters there.
pub fn program_folders(spec: &SandboxSpec, mounts: &[PathBuf]) -> Vec<PathBuf> {
    let own = spec
        .env
        .get("PATH")
        .into_iter()
        .flat_map(|path| path.split(':'));
    let is_shown = |folder: &PathBuf| {
        SYSTEM.iter().any(|system| folder.starts_with(system))
            || mounts.iter().any(|mount| folder.starts_with(mount))
    };
    PATH.split(':')
        .chain(own)
        .map(PathBuf::from)
        .filter(is_shown)
        .collect()
}

pub fn mounts(request: &SandboxRequest) -> Result<Mounts> {
    let mut mounts = Mounts::default();
    if request.spec.image == Image::Host {
        if !cfg!(target_os = "linux") {
            bail!(
                "a sandbox needs an `image` or a `build` here: only on Linux can it use the host's programs"
            );
        }
        let system = SYSTEM
            .iter()
            .map(PathBuf::from)
            .filter(|path| !path.is_symlink());
        let versioned = fs::read_dir("/etc")?.flatten().filter(|entry| {
            ETC_PREFIXES
                .iter()
                .any(|prefix| entry.file_name().to_string_lossy().starts_with(prefix))
        });
        let etc = ETC
            .iter()
            .map(|name| Path::new("/etc").join(name))
            .chain(versioned.map(|entry| entry.path()));
        mounts.binds.extend(
            system
                .chain(etc)
                .filter_map(|path| Some((path.canonicalize().ok()?, path))),
        );
    }
    for (mount, path) in request.spec.mounts.iter().zip(request.mounts()?) {
        let source = path
            .canonicalize()
            .with_context(|| format!("can't mount {mount} in the sandbox"))?;
        mounts.binds.push((source, path));
    }
    // An inner mount goes after the one that holds it.
    mounts.binds.sort_by(|a, b| a.1.cmp(&b.1));
    mounts.binds.dedup();
    for (source, target) in &mounts.binds {
        for secret in request.secret.iter().filter(|secret| secret.is_dir()) {
            match secret.strip_prefix(source) {
                Ok(rest) if rest.as_os_str().is_empty() => {
                    bail!(
                        "can't mount {}: a sandbox never sees the repository or gatework's own folders",
                        target.display()
                    );
                }
                Ok(rest) => mounts.masks.push(target.join(rest)),
                Err(_) => {}
            }
        }
    }
    mounts.masks.sort();
    mounts
        .masks
        .dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(mounts)
}
