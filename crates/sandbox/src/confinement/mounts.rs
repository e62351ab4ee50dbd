//! Works out the mounts that make up an agent's whole file system.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::private_files::{ensure_file, ensure_folder};
use crate::host::BindMount;

/// Why a mount is there, which decides what it gives way to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MountKind {
    /// A path of the host's that every agent gets. It gives way to a given path around it.
    Lent,
    /// A path that `access` gives.
    Given,
    /// A `mount` of the sandbox. It may lie within the checkout, as it may for a gate.
    OfSandbox,
    /// A folder that stands in for one of the user's, and gives way to a given path around it.
    Private,
    /// Something of the call's own, which is always there.
    Call,
}

#[derive(Clone)]
struct AgentMount {
    kind: MountKind,
    source: PathBuf,
    is_writable: bool,
    is_folder: bool,
}

pub struct AgentMounts {
    /// The key is the path inside, so an outer mount comes first. A later mount replaces an earlier.
    by_target: BTreeMap<PathBuf, AgentMount>,
    /// The real paths that stay out of sight, in order.
    hidden: Vec<PathBuf>,
}

impl AgentMounts {
    pub fn new(hidden: Vec<PathBuf>) -> Self {
        let mut hidden: Vec<PathBuf> = hidden.iter().flat_map(|path| path.canonicalize()).collect();
        hidden.sort();
        hidden.dedup();
        Self {
            by_target: BTreeMap::new(),
            hidden,
        }
    }

    /// The source must exist, and be a real path.
    pub fn add(&mut self, kind: MountKind, bind: BindMount) {
        let gives_way_to_hiding = matches!(kind, MountKind::Lent | MountKind::Given);
        if gives_way_to_hiding && self.is_hidden(&bind.source) {
            return;
        }
        let mount = AgentMount {
            kind,
            is_folder: bind.source.is_dir(),
            source: bind.source,
            is_writable: bind.is_writable,
        };
        self.by_target.insert(bind.target, mount);
    }

    /// Mounts a path both as it was written and as it really is, since links lead to the real one.
    pub fn add_at_both_paths(&mut self, kind: MountKind, bind: BindMount) {
        let at_real_path = BindMount {
            target: bind.source.clone(),
            ..bind.clone()
        };
        self.add(kind, at_real_path);
        self.add(kind, bind);
    }

    /// Shows those of the paths that exist, read-only.
    pub fn lend_all(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        for path in paths {
            let path = path.as_ref();
            if path.is_absolute()
                && let Ok(real) = path.canonicalize()
                && real.parent().is_some()
            {
                self.add_at_both_paths(MountKind::Lent, BindMount::read_only(&real, path));
            }
        }
    }

    /// Adds a writable folder, which need not exist yet.
    pub fn add_folder(&mut self, kind: MountKind, source: &Path, target: impl Into<PathBuf>) {
        let mount = AgentMount {
            kind,
            is_writable: true,
            ..AgentMount::read_only_folder(source)
        };
        self.by_target.insert(target.into(), mount);
    }

    /// Adds a folder of the call's, which need not exist yet.
    pub fn add_read_only_folder(&mut self, source: &Path, target: impl Into<PathBuf>) {
        let mount = AgentMount::read_only_folder(source);
        self.by_target.insert(target.into(), mount);
    }

    /// Adds a read-only file that the call needs, which need not exist yet.
    pub fn add_file(&mut self, source: &Path, target: impl Into<PathBuf>) {
        let mount = AgentMount {
            is_folder: false,
            ..AgentMount::read_only_folder(source)
        };
        self.by_target.insert(target.into(), mount);
    }

    /// Covers the hidden paths with empty folders below `covers`, and drops the mounts that give way.
    pub fn settled(mut self, covers: &Path) -> Self {
        self.drop_those_that_give_way();
        for (number, (target, is_folder)) in self.places_that_show_hidden().into_iter().enumerate()
        {
            if is_folder {
                self.add_read_only_folder(&covers.join(number.to_string()), target);
            } else {
                self.add_file(Path::new("/dev/null"), target);
            }
        }
        self
    }

    fn drop_those_that_give_way(&mut self) {
        for (target, mount) in std::mem::take(&mut self.by_target) {
            if !self.gives_way(&target, &mount) {
                self.by_target.insert(target, mount);
            }
        }
    }

    fn gives_way(&self, target: &Path, mount: &AgentMount) -> bool {
        let Some((outer, shown)) = self.showing(target).filter(|(outer, _)| outer.is_hosts())
        else {
            return false;
        };
        // What is in a hidden path is shown by no mount around that path.
        if self.is_hidden(&shown) && !self.is_hidden(&outer.source) {
            return false;
        }
        // Nothing can be mounted on a link. The link leads to the real path, which has its own mount.
        if shown.canonicalize().is_ok_and(|real| real != shown) {
            return true;
        }
        match mount.kind {
            MountKind::Lent => shown == mount.source,
            MountKind::Private => outer.kind == MountKind::Given,
            _ => shown == mount.source && outer.is_writable == mount.is_writable,
        }
    }

    /// Returns each path inside that would show a hidden one, and whether that is a folder.
    fn places_that_show_hidden(&self) -> Vec<(PathBuf, bool)> {
        let mut places: Vec<(PathBuf, bool)> = Vec::new();
        for (target, mount) in self.by_target.iter().filter(|(_, mount)| mount.is_hosts()) {
            let mut last_covered: Option<&Path> = None;
            for hidden in &self.hidden {
                let Ok(below) = hidden.strip_prefix(&mount.source) else {
                    continue;
                };
                let place = target.join(below);
                let is_shown = self
                    .showing(&place)
                    .is_some_and(|(_, shown)| shown == *hidden);
                if is_shown && !last_covered.is_some_and(|outer| hidden.starts_with(outer)) {
                    last_covered = Some(hidden);
                    places.push((place, hidden.is_dir()));
                }
            }
        }
        places
    }

    /// Returns the innermost mount at or around a path inside, and the host's path that it shows there.
    fn showing(&self, path: &Path) -> Option<(&AgentMount, PathBuf)> {
        path.ancestors().find_map(|target| {
            let mount = self.by_target.get(target)?;
            let below = path.strip_prefix(target).ok()?;
            Some((mount, mount.source.iter().chain(below).collect()))
        })
    }

    fn is_hidden(&self, real: &Path) -> bool {
        self.hidden.iter().any(|hidden| real.starts_with(hidden))
    }

    pub fn hides(&self, path: &Path) -> bool {
        let is_shown = self.showing(path).is_some_and(|(_, shown)| shown == path);
        self.is_hidden(path) && !is_shown
    }

    /// Makes the folders below `call` that are mounted, and the places in them that others are mounted
    /// on. An engine would make those too, but would follow a link that the agent left on the way.
    pub fn create_mount_points(&self, call: &Path) -> Result<()> {
        for (target, mount) in &self.by_target {
            if mount.is_folder && mount.source.starts_with(call) {
                ensure_folder(call, &mount.source)?;
            }
            let outer = target.parent().and_then(|parent| self.showing(parent));
            if let (Some((_, parent)), Some(name)) = (outer, target.file_name())
                && parent.starts_with(call)
            {
                let create = if mount.is_folder {
                    ensure_folder
                } else {
                    ensure_file
                };
                create(call, &parent.join(name))
                    .with_context(|| format!("can't make a place for {}", target.display()))?;
            }
        }
        Ok(())
    }

    /// Has each lent mount show what `replace` gives for its source. This must come after `settled`.
    pub fn replace_lent_sources(
        &mut self,
        replace: impl Fn(&Path) -> Result<PathBuf>,
    ) -> Result<()> {
        for mount in self.by_target.values_mut() {
            if mount.kind == MountKind::Lent {
                mount.source = replace(&mount.source)?;
            }
        }
        Ok(())
    }

    pub fn binds(&self) -> Vec<BindMount> {
        let binds = self.by_target.iter().map(|(target, mount)| BindMount {
            source: mount.source.clone(),
            target: target.clone(),
            is_writable: mount.is_writable,
        });
        binds.collect()
    }
}

impl AgentMount {
    fn read_only_folder(source: &Path) -> Self {
        Self {
            kind: MountKind::Call,
            source: source.into(),
            is_writable: false,
            is_folder: true,
        }
    }

    /// Whether the mount shows files of the user's or the system's, among which a hidden one may be.
    fn is_hosts(&self) -> bool {
        !matches!(self.kind, MountKind::Private | MountKind::Call)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    /// A home that holds a checkout and some tools. The checkout is hidden, and the home is private.
    struct Host {
        folder: TempDir,
        mounts: AgentMounts,
    }

    impl Host {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let root = folder.path();
            for path in ["home/code/repo/venv", "home/tools", "call"] {
                fs::create_dir_all(root.join(path)).unwrap();
            }
            let mut mounts = AgentMounts::new(vec![root.join("home/code/repo")]);
            mounts.add_folder(
                MountKind::Private,
                &root.join("call/home"),
                root.join("home"),
            );
            Self { folder, mounts }
        }

        fn add(&mut self, kind: MountKind, path: &str) {
            let target = self.folder.path().join(path);
            let bind = BindMount {
                source: target.canonicalize().unwrap(),
                target,
                is_writable: kind == MountKind::Given,
            };
            self.mounts.add_at_both_paths(kind, bind);
        }

        fn settled(self) -> Vec<String> {
            let root = self.folder.path();
            let short = |path: &Path| path.strip_prefix(root).unwrap().display().to_string();
            let binds = self.mounts.settled(&root.join("call/covers")).binds();
            let lines = binds
                .iter()
                .map(|bind| format!("{} < {}", short(&bind.target), short(&bind.source)));
            lines.collect()
        }
    }

    #[test]
    fn a_given_home_replaces_the_private_one_but_for_what_is_hidden() {
        let mut host = Host::new();
        host.add(MountKind::Lent, "home/tools");
        host.add(MountKind::Given, "home");
        assert_eq!(
            host.settled(),
            ["home < home", "home/code/repo < call/covers/0"]
        );
    }

    #[test]
    fn nothing_within_a_hidden_path_can_be_given() {
        let mut host = Host::new();
        host.add(MountKind::Given, "home/code/repo");
        host.add(MountKind::Lent, "home/code/repo/venv");
        assert_eq!(host.settled(), ["home < call/home"]);
    }

    #[test]
    fn a_hidden_path_is_covered_under_each_name_of_a_given_one() {
        let mut host = Host::new();
        symlink("code", host.folder.path().join("home/link")).unwrap();
        host.add(MountKind::Given, "home/link");
        let mounts = host.settled();
        assert!(
            mounts.contains(&"home/code/repo < call/covers/0".into()),
            "{mounts:?}"
        );
        assert!(
            mounts.contains(&"home/link/repo < call/covers/1".into()),
            "{mounts:?}"
        );
    }

    #[test]
    fn a_mount_of_the_sandbox_stays_within_a_given_path_or_a_hidden_one() {
        let mut host = Host::new();
        host.add(MountKind::Given, "home");
        host.add(MountKind::OfSandbox, "home/tools");
        host.add(MountKind::OfSandbox, "home/code/repo/venv");
        assert_eq!(
            host.settled()[2..],
            [
                "home/code/repo/venv < home/code/repo/venv",
                "home/tools < home/tools"
            ]
        );
    }

    #[test]
    fn a_link_that_an_agent_left_on_the_way_to_a_mount_is_not_followed() {
        let mut host = Host::new();
        host.add(MountKind::OfSandbox, "home/code/repo/venv");
        let root = host.folder.path();
        fs::create_dir(root.join("call/home")).unwrap();
        symlink(root.join("home/tools"), root.join("call/home/code")).unwrap();
        host.mounts.create_mount_points(&root.join("call")).unwrap();
        assert!(root.join("call/home/code/repo/venv").is_dir());
        assert!(!root.join("home/tools/repo").exists());
    }
}
