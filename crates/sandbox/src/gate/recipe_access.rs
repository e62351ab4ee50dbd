//! Decides what `prepare` and `warm` can reach: their variables, the paths that they are given, and
//! through a proxy the package registries.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gatework_core::environment::{CERTIFICATES, Environment, PROXIES};
use gatework_core::pipeline::{Access, Recipe, SandboxSpec, UserConfig};
use gatework_core::secrets::Secrets;
use tempfile::TempDir;

use super::Gate;
use crate::host::BindMount;
use crate::layout::{HOME, NETWORK};
use crate::network::{
    Forwarder, LentGatework, NetworkProxy, ProxySettings, hosts_in_manifests, hosts_named_by,
    is_open_index, package_hosts,
};
use crate::{RelayedSocket, Sandbox, SandboxRequest};

/// The sandbox for one recipe, and the way out of it.
pub(super) struct RecipeAccess {
    pub request: SandboxRequest,
    /// These say what the recipe is given beyond the defaults.
    pub phrases: Vec<String>,
    /// The values of these variables are masked.
    secret: Environment,
    /// This is None where the recipe has the engine's own network.
    proxied: Option<Proxied>,
}

struct Proxied {
    proxy: NetworkProxy,
    /// These words go before the recipe's command.
    forwarder: Vec<String>,
    /// A sandbox in a virtual machine reaches the proxy by this.
    relayed: Option<RelayedSocket>,
    _folder: TempDir,
}

impl RecipeAccess {
    pub fn command(&self, recipe: &Recipe) -> Vec<String> {
        let forwarder = self
            .proxied
            .iter()
            .flat_map(|proxied| proxied.forwarder.clone());
        forwarder.chain(recipe.run.argv()).collect()
    }

    /// Gives a sandbox that has started its way to the proxy, unless a mount has done that.
    pub async fn connect(&self, sandbox: &mut dyn Sandbox) -> Result<()> {
        match self
            .proxied
            .as_ref()
            .and_then(|proxied| proxied.relayed.as_ref())
        {
            Some(socket) => sandbox.relay(socket).await,
            None => Ok(()),
        }
    }

    pub fn secrets(&self) -> Secrets {
        Secrets::new(&self.secret)
    }

    pub fn refused_hosts(&self) -> Vec<String> {
        let secrets = self.secrets();
        let hosts = self
            .proxied
            .iter()
            .flat_map(|proxied| proxied.proxy.refused_hosts());
        hosts.map(|host| secrets.mask(&host)).collect()
    }
}

impl Gate {
    /// What the recipe's `access` and the user's settings give. The paths that the user lets every
    /// agent write are left out, since an agent could steer a layer through them.
    pub(super) fn access_of(&self, recipe: &Recipe) -> Result<Access> {
        let of_user = Access {
            write: Vec::new(),
            ..UserConfig::read(&self.request.environment)?.access
        };
        let mut access = of_user.with(&recipe.access);
        if recipe.is_untrusted {
            access.read.clear();
            access.write.clear();
        }
        Ok(access)
    }

    /// Asks for the gate's sandbox with nothing of the goal in it, and starts its proxy.
    pub(super) async fn recipe_access(&self, recipe: &Recipe) -> Result<RecipeAccess> {
        let access = self.access_of(recipe)?;
        let can_confine = self.engine.can_confine();
        let mut spec = SandboxSpec::clone(&self.request.spec);
        spec.network = access.opens_network() || !can_confine;
        spec.services.clear();

        let mut request = self.request.clone();
        let secret = self.secret_variables(recipe, &spec)?;
        request.variables = self.public_variables(&mut spec);
        request.variables.extend(secret.clone());
        request.spec = spec.into();
        request.diff = None;
        request.task_context.time = recipe.timeout;
        request.task_context.makes_layer = true;

        let mut usable = access.clone();
        request.drop_unusable_paths(&mut usable, |_| false);
        let mut phrases = usable.phrases();
        if can_confine {
            request.recipe_mounts = self.given_mounts(&access)?;
            self.copy_certificates(&mut request)?;
        } else {
            ensure!(
                recipe.access.read.is_empty() && recipe.access.write.is_empty(),
                "`access` gives `prepare` or `warm` a path, but the sandbox is not on this machine"
            );
            phrases = vec!["reach every host, since the sandbox is not on this machine".into()];
        }
        let mut proxied = None;
        if !request.spec.network {
            proxied = Some(self.start_proxy(&access, &mut request).await?);
        }
        Ok(RecipeAccess {
            request,
            phrases,
            secret,
            proxied,
        })
    }

    /// The certificates, which are added to the sandbox's mounts, and the package indexes that need no
    /// password.
    fn public_variables(&self, spec: &mut SandboxSpec) -> Environment {
        let mut variables = Environment::new();
        for (name, value) in self.request.environment.iter() {
            if spec.env.contains_key(name) {
                continue;
            }
            let is_certificate =
                CERTIFICATES.contains(&name.as_str()) && self.can_mount(Path::new(value));
            if is_certificate {
                spec.mounts.push(value.clone());
            }

            if is_certificate || is_open_index(name, value) || name.eq_ignore_ascii_case("no_proxy")
            {
                variables.insert(name.clone(), value.clone());
            }
        }
        variables
    }

    /// Those of `pass_env`, and the address of the user's own proxy, which may hold a password.
    fn secret_variables(&self, recipe: &Recipe, spec: &SandboxSpec) -> Result<Environment> {
        let submitter = &self.request.environment;
        let mut variables = Environment::clone(submitter);
        variables.retain(|name, address| {
            let is_withheld = recipe.is_untrusted && address.contains('@');
            PROXIES.contains(&name.as_str())
                && !is_withheld
                && !name.eq_ignore_ascii_case("no_proxy")
                && !spec.env.contains_key(name)
        });
        for name in &recipe.pass_env {
            let value = submitter.get(name).with_context(|| {
                format!("{name} is not set, and the sandbox has it in `pass_env`")
            })?;
            variables.insert(name.clone(), value.clone());
        }
        Ok(variables)
    }

    /// A virtual machine gets copies of the certificates, since it may not see the user's files.
    fn copy_certificates(&self, request: &mut SandboxRequest) -> Result<()> {
        let Some(machine) = self.engine.virtual_machine() else {
            return Ok(());
        };
        let submitter = &self.request.environment;
        for name in CERTIFICATES
            .iter()
            .filter(|name| !request.spec.env.contains_key(**name))
        {
            if let Some(value) = submitter.get(*name)
                && let file = Path::new(value)
                && file.is_absolute()
                && file.is_file()
            {
                let source = machine.readable_path(&file.canonicalize()?, submitter)?;
                request
                    .recipe_mounts
                    .push(BindMount::read_only(&source, file));
                request.variables.insert(name.to_string(), value.clone());
            }
        }
        Ok(())
    }

    fn can_mount(&self, path: &Path) -> bool {
        self.engine.can_mount_host_folders() && path.is_absolute() && path.exists()
    }

    /// A path below the user's home is also at its place in the sandbox's, where programs look for it.
    fn given_mounts(&self, access: &Access) -> Result<Vec<BindMount>> {
        let home = self.request.environment.get("HOME");
        let mut binds = Vec::new();
        for given in self.request.given_paths(access)?.into_iter().rev() {
            if self
                .request
                .secret
                .iter()
                .any(|secret| given.source.starts_with(secret))
            {
                continue;
            }
            let below_home = home.and_then(|home| given.target.strip_prefix(home).ok());
            if let Some(below) = below_home.filter(|below| !below.as_os_str().is_empty()) {
                binds.push(BindMount {
                    target: Path::new(HOME).join(below),
                    ..given.clone()
                });
            }
            binds.push(given);
        }
        Ok(binds)
    }

    async fn start_proxy(&self, access: &Access, request: &mut SandboxRequest) -> Result<Proxied> {
        let store = request.store.clone();
        let base = self.base;
        let in_manifests = move || hosts_in_manifests(&store.objects(), base);
        let mut hosts = tokio::task::spawn_blocking(in_manifests).await??;
        hosts.extend(
            [
                access.hosts.clone(),
                package_hosts(),
                request.package_index_hosts(),
            ]
            .concat(),
        );
        hosts.extend(hosts_named_by(&request.variables));

        let mut upstream = Environment::clone(&request.environment);
        upstream.extend(request.spec.env.clone());
        request
            .variables
            .retain(|name, _| !PROXIES.contains(&name.as_str()));
        let mut forwarder = Forwarder::new()?;
        forwarder.send_all_through_proxy(&hosts, &request.spec.env);

        let folder = tempfile::tempdir_in(&request.layers)?;
        let sockets = folder.path().join("network");
        fs::create_dir(&sockets)?;
        let proxy = NetworkProxy::start(&sockets, ProxySettings::new(hosts, None, &upstream))?;
        let mut relayed = None;
        let gatework = if let Some(machine) = self.engine.virtual_machine() {
            let environment = request.environment.clone();
            let lending = tokio::task::spawn_blocking(move || machine.lend_gatework(&environment));
            let gatework = lending.await?.context(
                "`prepare` and `warm` can't be confined, and their `access` doesn't have `hosts: [\"*\"]`",
            )?;
            relayed = Some(forwarder.use_relay(&sockets, &gatework));
            gatework
        } else {
            let mount = BindMount::read_only(&sockets, Path::new(NETWORK));
            request.recipe_mounts.push(mount);
            LentGatework::new(&readable_gatework(folder.path())?)?
        };
        request.recipe_mounts.extend_from_slice(&gatework.mounts);
        Ok(Proxied {
            proxy,
            forwarder: forwarder.command(&gatework)?,
            relayed,
            _folder: folder,
        })
    }
}

/// A sandbox runs as another user. If gatework's file is private, this returns a copy in `folder`.
fn readable_gatework(folder: &Path) -> Result<PathBuf> {
    let installed = gatework_platform::installed_program()?;
    let is_private = installed
        .metadata()
        .is_ok_and(|file| file.permissions().mode() & 0o005 != 0o005);
    if !is_private {
        return Ok(installed);
    }
    let copy = folder.join("gatework");
    fs::copy(installed, &copy)?;
    fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
    Ok(copy)
}
