//! Finds the cluster as kubectl does, but in the submitter's environment.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kube::api::{ApiResource, DynamicObject};
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use serde_json::json;

use crate::TransientError;
use gatework_core::environment::Environment;
use gatework_core::record::Digest;

/// Where a pod finds its own account.
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const ANSWER_TIME: Duration = Duration::from_secs(30);

/// What it takes to reach one namespace of one cluster.
pub struct Access {
    config: Kubeconfig,
    context: Option<String>,
    namespace: Option<String>,
}

#[derive(Clone)]
pub struct Namespace {
    pub client: Client,
    pub name: String,
    pub server: String,
}

fn config_files(environment: &Environment) -> Vec<PathBuf> {
    match environment
        .get("KUBECONFIG")
        .filter(|list| !list.is_empty())
    {
        Some(list) => std::env::split_paths(list).collect(),
        None => environment
            .get("HOME")
            .iter()
            .map(|home| Path::new(home).join(".kube/config"))
            .collect(),
    }
}

/// The files that would let an agent into the cluster, and so into its own gate.
pub fn credentials(environment: &Environment) -> Vec<PathBuf> {
    let usual = environment
        .get("HOME")
        .map(|home| Path::new(home).join(".kube"));
    config_files(environment)
        .into_iter()
        .chain(usual)
        .chain([ACCOUNT.into()])
        .collect()
}

impl Access {
    pub fn find(
        context: Option<&String>,
        namespace: Option<&String>,
        environment: &Environment,
    ) -> Result<Self> {
        let (files, mut config) = (config_files(environment), Kubeconfig::default());
        for file in files.iter().filter(|file| file.exists()) {
            let merged = Kubeconfig::read_from(file).and_then(|more| config.merge(more));
            // The parser's own message would quote the file, which holds keys.
            config = merged.map_err(|error| {
                let error = error.to_string();
                let summary = error.lines().next().unwrap_or_default();
                anyhow!("can't read the kubeconfig {}: {summary}", file.display())
            })?;
        }
        if config.contexts.is_empty() {
            config = in_cluster(environment).with_context(|| {
                let files = Vec::from_iter(files.iter().map(|file| file.display().to_string()));
                format!(
                    "no Kubernetes cluster is set up: there is no context in {}, and this is no pod; set KUBECONFIG",
                    files.join(" or ")
                )
            })?;
        }
        let names = Vec::from_iter(config.contexts.iter().map(|context| context.name.as_str()));
        match context
            .or(config.current_context.as_ref())
            .filter(|name| !name.is_empty())
        {
            Some(name) if names.contains(&name.as_str()) => {}
            Some(name) => {
                bail!(
                    "the kubeconfig has no context `{name}`, only {}",
                    names.join(", ")
                )
            }
            None => {
                bail!("the kubeconfig has no current context; name one as `kubernetes.context`")
            }
        }
        // A program that fetches a token runs as the submitter would run it, but can ask nothing.
        for exec in config
            .auth_infos
            .iter_mut()
            .filter_map(|user| user.auth_info.as_mut()?.exec.as_mut())
        {
            let inherited = environment.iter().map(|(name, value)| {
                HashMap::from([
                    ("name".into(), name.clone()),
                    ("value".into(), value.clone()),
                ])
            });
            exec.env = Some(
                inherited
                    .chain(exec.env.take().into_iter().flatten())
                    .collect(),
            );
            exec.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        Ok(Self {
            config,
            context: context.cloned(),
            namespace: namespace.cloned(),
        })
    }

    /// The same for all that can share a connection.
    pub fn digest(&self) -> Digest {
        let mut all = json!([self.config, self.context, self.namespace]);
        all.sort_all_objects();
        Digest::of([all.to_string()])
    }

    pub async fn open(self) -> Result<Namespace> {
        let options = KubeConfigOptions {
            context: self.context,
            ..Default::default()
        };
        let config = Config::from_custom_kubeconfig(self.config, &options).await;
        let config = config.map_err(|error| anyhow!("can't use the kubeconfig: {error}"))?;
        let name = self.namespace.unwrap_or(config.default_namespace.clone());
        let server = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_string();
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await?;
        let client = client.map_err(|error| anyhow!("can't log in to {server}: {error}"))?;
        Ok(Namespace {
            client,
            name,
            server,
        })
    }
}

fn in_cluster(environment: &Environment) -> Option<Kubeconfig> {
    let host = environment.get("KUBERNETES_SERVICE_HOST")?;
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host.clone()
    };
    let server = format!(
        "https://{host}:{}",
        environment.get("KUBERNETES_SERVICE_PORT")?
    );
    let namespace = std::fs::read_to_string(format!("{ACCOUNT}/namespace")).ok()?;
    let config = json!({
        "clusters": [{"name": "own", "cluster": {"server": server, "certificate-authority": format!("{ACCOUNT}/ca.crt")}}],
        "users": [{"name": "own", "user": {"tokenFile": format!("{ACCOUNT}/token")}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own", "namespace": namespace.trim()}}],
        "current-context": "own",
    });
    serde_json::from_value(config).ok()
}

impl Namespace {
    /// Objects stay JSON, since few of their fields are read.
    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.client.clone(),
            &self.name,
            &ApiResource::erase::<K>(&()),
        )
    }

    pub async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match tokio::time::timeout(ANSWER_TIME, request).await {
            Ok(answer) => answer.map_err(|error| self.explained(error)),
            Err(_) => Err(self.silent("timed out")),
        }
    }

    /// A setback, unless only a person can mend it.
    pub fn explained(&self, error: kube::Error) -> anyhow::Error {
        let status = match error {
            kube::Error::Api(status) => status,
            error => return self.silent(anyhow::Error::from(error).root_cause()),
        };
        let (server, said) = (&self.server, status.message.trim());
        match status.code {
            401 => anyhow!("the cluster at {server} refused the login ({said}); log in again"),
            403 if said.contains("exceeded quota") => TransientError(said.into()).into(),
            403 if said.contains(" cannot ") => {
                anyhow!("{said}; deploy/kubernetes/rbac.yaml grants what gatework needs")
            }
            403 | 422 => anyhow!("the cluster refused: {said}"),
            404 if said.starts_with("namespaces") => {
                anyhow!("the cluster at {server} has no namespace `{}`", self.name)
            }
            _ => TransientError(format!("the cluster answered: {said}")).into(),
        }
    }

    fn silent(&self, why: impl std::fmt::Display) -> anyhow::Error {
        TransientError(format!(
            "no Kubernetes cluster answers at {} ({why})",
            self.server
        ))
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_cluster_is_found_as_kubectl_finds_it() {
        let home = tempfile::tempdir().unwrap();
        let write = |path: &str, name: &str, port: u16| {
            let file = home.path().join(path);
            let config = json!({
                "clusters": [{"name": name, "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
                "users": [{"name": name, "user": {"token": "hunter2"}}],
                "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
                "current-context": name,
            });
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(&file, config.to_string()).unwrap();
            file.display().to_string()
        };
        let found =
            async |environment: &Environment, context: Option<&str>, namespace: Option<&str>| {
                let [context, namespace] = [context, namespace].map(|name| name.map(String::from));
                match Access::find(context.as_ref(), namespace.as_ref(), environment) {
                    Ok(access) => access
                        .open()
                        .await
                        .map(|it| format!("{} {}", it.server, it.name))
                        .unwrap(),
                    Err(error) => format!("{error:#}"),
                }
            };
        let mut environment =
            Environment::from([("HOME".into(), home.path().display().to_string())]);
        assert!(
            found(&environment, None, None)
                .await
                .contains("set KUBECONFIG")
        );
        write(".kube/config", "usual", 1);
        assert_eq!(
            found(&environment, None, None).await,
            "http://127.0.0.1:1 usual"
        );
        let list = format!(
            "{}:/no/such/file:{}",
            write("a", "a", 2),
            write("b", "b", 3)
        );
        environment.insert("KUBECONFIG".into(), list);
        assert_eq!(
            found(&environment, None, None).await,
            "http://127.0.0.1:2 a"
        );
        assert_eq!(
            found(&environment, Some("b"), Some("own")).await,
            "http://127.0.0.1:3 own"
        );
        assert!(
            found(&environment, Some("c"), None)
                .await
                .ends_with("no context `c`, only a, b")
        );
        std::fs::write(home.path().join("b"), "users: [{token: hunter2\n").unwrap();
        let error = found(&environment, None, None).await;
        assert!(
            error.starts_with("can't read the kubeconfig") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
