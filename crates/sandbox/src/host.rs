//! What a sandbox on this machine sees of the host: its mounts, and the system folders if it has no
//! image.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Image, SandboxSpec};
use rustix::process::{getegid, geteuid};

use crate::SandboxRequest;
use crate::layout::{HOME, USER, USER_NAME};

const PATH: &str = SandboxSpec::SYSTEM_PATH;

/// With the host's own zone, a verdict could differ from one machine to the next.
const TIME_ZONE: &str = "/usr/share/zoneinfo/Etc/UTC";

/// The /etc/hosts of a container with no network.
pub const LOOPBACK_HOSTS: &str = "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n";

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

/// These are always hidden, since a container engine would mount anything for whoever asks.
const ENGINE_SOCKETS: &[&str] = &[
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/docker/containerd/containerd.sock",
    "/run/podman/podman.sock",
    "/run/user/{uid}/docker.sock",
    "/run/user/{uid}/podman/podman.sock",
    "{home}/.docker/run/docker.sock",
    "{home}/.docker/desktop/docker.sock",
    "{home}/.colima/docker.sock",
    "{home}/.colima/default/docker.sock",
    "{home}/.colima/default/containerd.sock",
];

/// The host's files that one sandbox sees.
pub struct HostMounts {
    /// An inner mount comes after the one that holds it.
    pub binds: Vec<BindMount>,
    /// Each of these paths within the binds is covered with an empty folder.
    pub masks: Vec<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub struct BindMount {
    /// The real path on the host.
    pub source: PathBuf,
    /// The path in the sandbox.
    pub target: PathBuf,
    pub is_writable: bool,
}

impl BindMount {
    pub fn read_only(source: &Path, target: &Path) -> Self {
        Self {
            source: source.into(),
            target: target.into(),
            is_writable: false,
        }
    }
}

impl HostMounts {
    pub fn for_request(request: &SandboxRequest) -> Result<Self> {
        let mut binds = Self::declared(request)?;
        if request.spec.image == Image::Host {
            binds.extend(system_binds()?);
        }
        binds.extend_from_slice(&request.recipe_mounts);
        binds.extend(socket_covers(&request.recipe_mounts, &request.environment));
        binds.sort_by(|a, b| a.target.cmp(&b.target));
        binds.dedup_by(|later, earlier| later.target == earlier.target);
        let masks = masks(&binds, &request.secret)?;
        Ok(Self { binds, masks })
    }

    /// The mounts that the sandbox's `mount` key asks for.
    pub fn declared(request: &SandboxRequest) -> Result<Vec<BindMount>> {
        let mut binds = Vec::new();
        for (name, target) in request.spec.mounts.iter().zip(request.mounts()?) {
            let source = target
                .canonicalize()
                .with_context(|| format!("can't mount {name} in the sandbox"))?;
            binds.push(BindMount::read_only(&source, &target));
        }
        Ok(binds)
    }
}

/// The real paths of the container engines' sockets that exist.
pub fn engine_sockets(environment: &Environment) -> Vec<PathBuf> {
    let uid = geteuid().as_raw().to_string();
    let home = environment.get("HOME").map_or("", String::as_str);
    let paths = ENGINE_SOCKETS
        .iter()
        .map(|socket| socket.replace("{uid}", &uid).replace("{home}", home));
    paths.flat_map(fs::canonicalize).collect()
}

/// The mounts that cover each engine's socket that these would show.
fn socket_covers(binds: &[BindMount], environment: &Environment) -> Vec<BindMount> {
    let mut covers = Vec::new();
    for bind in binds {
        for socket in engine_sockets(environment) {
            if let Ok(below) = socket.strip_prefix(&bind.source) {
                covers.push(BindMount::read_only(
                    Path::new("/dev/null"),
                    &bind.target.join(below),
                ));
            }
        }
    }
    covers
}

pub fn is_in_system_folder(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|top| path.starts_with(top))
}

/// The mounts that let a sandbox with no image run the host's programs.
pub fn system_binds() -> Result<Vec<BindMount>> {
    if !gatework_platform::HAS_LINUX_PROGRAMS {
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
        Some(BindMount::read_only(&source, &target))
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

/// The symlinks of a sandbox with no image, with their targets. They are the system folders that are
/// symlinks on the host, as `/bin` is to `usr/bin`, and the time zone.
pub fn system_links() -> Vec<(&'static str, PathBuf)> {
    let mut links: Vec<_> = SYSTEM_FOLDERS
        .iter()
        .filter_map(|path| Some((*path, fs::read_link(path).ok()?)))
        .collect();
    if Path::new(TIME_ZONE).exists() {
        links.push(("/etc/localtime", TIME_ZONE.into()));
    }
    links
}

/// The name and content of each file in `/etc` that a sandbox gets in place of the host's.
pub fn replaced_etc_files() -> [(&'static str, String); 4] {
    let passwd =
        format!("root:x:0:0::/root:/bin/sh\n{USER_NAME}:x:{USER}:{USER}::{HOME}:/bin/sh\n");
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

/// The same files for an agent, which runs as the user. Its program takes its shell from them.
pub fn etc_files_for_agent(user: Option<&str>, home: &Path) -> [(&'static str, String); 4] {
    let name = user
        .filter(|name| !name.contains([':', '\n']))
        .unwrap_or("agent");
    let shell = ["/bin/bash", "/bin/sh"]
        .into_iter()
        .find(|shell| Path::new(shell).exists());
    let uid = geteuid().as_raw();
    let gid = getegid().as_raw();
    replaced_etc_files().map(|(file, text)| {
        let own_line = match file {
            "passwd" => format!(
                "{name}:x:{uid}:{gid}::{}:{}\n",
                home.display(),
                shell.unwrap_or_default()
            ),
            "group" => format!("{name}:x:{gid}:\n"),
            "hosts" => format!(
                "127.0.1.1 {}\n",
                rustix::system::uname().nodename().to_string_lossy()
            ),
            _ => String::new(),
        };
        (file, own_line + &text)
    })
}

/// Returns an agent's PATH. The folders that its gate has beyond the system's come first, so that a
/// command such as `python` is the gate's. The agent's own come before the system's, as they do outside.
pub fn path_with_gate_tools(own: Option<&String>, of_gate: Option<&String>) -> String {
    let (system, special): (Vec<&str>, Vec<&str>) = of_gate
        .map_or(PATH, String::as_str)
        .split(':')
        .partition(|folder| PATH.split(':').any(|usual| usual == *folder));
    let own = own.into_iter().flat_map(|path| path.split(':'));
    let mut folders: Vec<&str> = Vec::new();
    for folder in special.into_iter().chain(own).chain(system) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders.join(":")
}

/// The host's folders in which a sandbox with no image finds programs. The usual ones count even
/// under another PATH, since scripts name their interpreters there.
pub fn program_folders(spec: &SandboxSpec, mounts: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = PATH.split(':').map(PathBuf::from).collect();
    if let Some(path) = spec.env.get("PATH") {
        folders.extend(path.split(':').map(PathBuf::from));
    }
    folders.retain(|folder| {
        is_in_system_folder(folder) || mounts.iter().any(|mount| folder.starts_with(mount))
    });
    folders
}
