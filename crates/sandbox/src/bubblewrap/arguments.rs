//! Builds the arguments of `bwrap` for one sandbox.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;

use super::folder::{file_owner, work_folder};
use super::underlay::Underlay;
use crate::SandboxRequest;
use crate::host::{self, HostMounts};
use crate::layout::{DIFF, HOME, USER, VIEW};

/// The arguments for a sandbox whose files are in `folder`. They end with all privileges given up,
/// and the caller adds the variables and the command.
pub fn for_sandbox(
    request: &SandboxRequest,
    folder: &Path,
    underlay: &Underlay,
) -> Result<Vec<OsString>> {
    let mut arguments = BwrapArguments::default();
    arguments.add_namespaces();
    arguments.add_writable_folders(folder, underlay);
    // Only root could enter a folder that bubblewrap makes for a link or a mount.
    arguments.add_option("--dir", "/etc");
    for (path, target) in host::system_links() {
        arguments.add_pair("--symlink", target, path);
    }
    if request.diff.is_some() {
        arguments.add_pair("--ro-bind", folder.join("diff"), DIFF);
    }
    for (name, _) in host::replaced_etc_files() {
        arguments.add_pair("--ro-bind", folder.join(name), format!("/etc/{name}"));
    }
    if request.spec.network {
        for file in ["/etc/resolv.conf", "/etc/hosts"] {
            arguments.add_pair("--ro-bind-try", file, file);
        }
    } else {
        arguments.add(&["--unshare-net"]);
    }
    arguments.add_host_mounts(&HostMounts::for_request(request)?);
    arguments.add_option("--remount-ro", "/");
    arguments.add_option("--chdir", VIEW);
    arguments.add_user_change();
    Ok(arguments.words)
}

#[derive(Default)]
struct BwrapArguments {
    words: Vec<OsString>,
}

impl BwrapArguments {
    fn add_namespaces(&mut self) {
        self.add(&["--die-with-parent", "--new-session"]);
        self.add(&["--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try"]);
        self.add(&["--unshare-uts", "--hostname", "gate"]);
        self.add_option("--cap-drop", "ALL");
        self.add_option("--proc", "/proc");
        self.add_option("--dev", "/dev");
    }

    fn add_writable_folders(&mut self, folder: &Path, underlay: &Underlay) {
        for (name, target, below) in [
            ("view", VIEW, underlay.below_view()),
            ("home", HOME, underlay.below_home()),
            ("tmp", "/tmp", None),
            ("tmp", "/var/tmp", None),
            ("shm", "/dev/shm", None),
        ] {
            self.add_option("--dir", target);
            if let Some(below) = below {
                self.add_option("--overlay-src", below);
                self.add_pair("--overlay", folder.join(name), work_folder(folder, name));
                self.add(&[target]);
            } else {
                self.add_pair("--bind", folder.join(name), target);
            }
        }
    }

    fn add_host_mounts(&mut self, mounts: &HostMounts) {
        for bind in &mounts.binds {
            self.add_option("--dir", bind.target.parent().unwrap_or(&bind.target));
            let option = if bind.is_writable {
                "--bind"
            } else {
                "--ro-bind"
            };
            self.add_pair(option, &bind.source, &bind.target);
        }
        for mask in &mounts.masks {
            self.add_option("--tmpfs", mask);
            self.add_option("--remount-ro", mask);
        }
    }

    /// Root becomes the checks' user through `setpriv`. Anyone else gets a user namespace.
    fn add_user_change(&mut self) {
        let user = USER.to_string();
        if file_owner().is_some() {
            for capability in ["CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP"] {
                self.add_option("--cap-add", capability);
            }
            self.add(&["--", "setpriv", "--reuid", &user, "--regid", &user]);
            self.add(&["--clear-groups", "--inh-caps=-all", "--bounding-set=-all"]);
        } else {
            self.add(&["--unshare-user", "--uid", &user, "--gid", &user, "--"]);
        }
    }

    fn add(&mut self, words: &[&str]) {
        self.words.extend(words.iter().map(OsString::from));
    }

    fn add_option(&mut self, option: &str, value: impl AsRef<OsStr>) {
        self.words.push(option.into());
        self.words.push(value.as_ref().into());
    }

    fn add_pair(&mut self, option: &str, first: impl AsRef<OsStr>, second: impl AsRef<OsStr>) {
        self.add_option(option, first);
        self.words.push(second.as_ref().into());
    }
}
