//! Finds the cluster as kubectl does, but in the submitter's environment.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use gatework_core::environment::Environment;
use gatework_core::record::Digest;
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;

use super::namespace::Namespace;

/// A pod finds the files of its service account in this folder.
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// What it takes to reach one namespace of one cluster.
pub struct ClusterAccess {
    config: Kubeconfig,
    context: Option<String>,
    namespace: Option<String>,
}

impl ClusterAccess {
    /// The kubeconfig decides the context and the namespace, unless they are given.
    pub fn find(
        context: Option<&str>,
        namespace: Option<&str>,
        environment: &Environment,
    ) -> Result<Self> {
        let mut config = load_config(environment)?;
        ensure_context(&config, context)?;
        configure_login_programs(&mut config, environment);
        Ok(Self {
            config,
            context: context.map(String::from),
            namespace: namespace.map(String::from),
        })
    }

    /// Two values with the same digest can share a connection.
    pub fn digest(&self) -> Digest {
        let mut all = json!([self.config, self.context, self.namespace]);
        all.sort_all_objects();
        Digest::of([all.to_string()])
    }

    pub async fn connect(self) -> Result<Namespace> {
        let options = KubeConfigOptions {
            context: self.context,
            ..Default::default()
        };
        let config = Config::from_custom_kubeconfig(self.config, &options)
            .await
            .map_err(|error| anyhow!("can't use the kubeconfig: {error}"))?;
        let name = self.namespace.unwrap_or(config.default_namespace.clone());
        let url = config.cluster_url.to_string();
        let server = url.trim_end_matches('/').to_string();
        let client = tokio::task::spawn_blocking(|| Client::try_from(config))
            .await?
            .map_err(|error| anyhow!("can't log in to {server}: {error}"))?;
        Ok(Namespace {
            client,
            name,
            server,
        })
    }
}

/// The files that would let an agent into the cluster, and so into its own gate.
pub fn credential_files(environment: &Environment) -> Vec<PathBuf> {
    let mut files = config_files(environment);
    if let Some(home) = environment.get("HOME") {
        files.push(Path::new(home).join(".kube"));
    }
    files.push(SERVICE_ACCOUNT.into());
    files
}

fn config_files(environment: &Environment) -> Vec<PathBuf> {
    if let Some(list) = environment.get("KUBECONFIG")
        && !list.is_empty()
    {
        return std::env::split_paths(list).collect();
    }
    match environment.get("HOME") {
        Some(home) => vec![Path::new(home).join(".kube/config")],
        None => Vec::new(),
    }
}

/// Merges the kubeconfig files. If they have no context, the daemon may be running in a pod.
fn load_config(environment: &Environment) -> Result<Kubeconfig> {
    let files = config_files(environment);
    let mut config = Kubeconfig::default();
    for file in files.iter().filter(|file| file.exists()) {
        let merged = Kubeconfig::read_from(file).and_then(|more| config.merge(more));
        config = merged.map_err(|error| {
            // The rest of the parser's message would quote the file, which holds keys.
            let message = error.to_string();
            let summary = message.lines().next().unwrap_or_default();
            anyhow!("can't read the kubeconfig {}: {summary}", file.display())
        })?;
    }
    if !config.contexts.is_empty() {
        return Ok(config);
    }
    in_cluster_config(environment).with_context(|| {
        let files: Vec<String> = files.iter().map(|file| file.display().to_string()).collect();
        format!(
            "no Kubernetes cluster is set up: there is no context in {}, and this is no pod; set KUBECONFIG",
            files.join(" or ")
        )
    })
}

/// The configuration of the pod that this process runs in, if it runs in one.
fn in_cluster_config(environment: &Environment) -> Option<Kubeconfig> {
    let host = environment.get("KUBERNETES_SERVICE_HOST")?;
    let port = environment.get("KUBERNETES_SERVICE_PORT")?;
    let is_ipv6 = host.contains(':');
    let server = if is_ipv6 {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    };
    let namespace = std::fs::read_to_string(format!("{SERVICE_ACCOUNT}/namespace")).ok()?;
    let cluster = json!({
        "server": server,
        "certificate-authority": format!("{SERVICE_ACCOUNT}/ca.crt"),
    });
    let user = json!({"tokenFile": format!("{SERVICE_ACCOUNT}/token")});
    let context = json!({"cluster": "own", "user": "own", "namespace": namespace.trim()});
    let config = json!({
        "clusters": [{"name": "own", "cluster": cluster}],
        "users": [{"name": "own", "user": user}],
        "contexts": [{"name": "own", "context": context}],
        "current-context": "own",
    });
    serde_json::from_value(config).ok()
}

/// Fails unless the kubeconfig has the context that is named, or else a current one.
fn ensure_context(config: &Kubeconfig, named: Option<&str>) -> Result<()> {
    let name = named.or(config.current_context.as_deref()).unwrap_or("");
    if name.is_empty() {
        bail!("the kubeconfig has no current context; name one as `kubernetes.context`");
    }
    let contexts = config.contexts.iter();
    let known: Vec<&str> = contexts.map(|context| context.name.as_str()).collect();
    if !known.contains(&name) {
        bail!(
            "the kubeconfig has no context `{name}`, only {}",
            known.join(", ")
        );
    }
    Ok(())
}

/// Makes each program that fetches a token run with the submitter's environment, and with no way to
/// ask a question.
fn configure_login_programs(config: &mut Kubeconfig, environment: &Environment) {
    let users = config.auth_infos.iter_mut();
    for program in users.filter_map(|user| user.auth_info.as_mut()?.exec.as_mut()) {
        let mut variables = Vec::new();
        for (name, value) in environment {
            variables.push(HashMap::from([
                ("name".into(), name.clone()),
                ("value".into(), value.clone()),
            ]));
        }
        variables.extend(program.env.take().unwrap_or_default());
        program.env = Some(variables);
        program.interactive_mode = Some(ExecInteractiveMode::Never);
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// A home folder, and an environment that names it.
    struct KubeHome {
        folder: TempDir,
        environment: Environment,
    }

    impl KubeHome {
        fn empty() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let home = folder.path().display().to_string();
            let environment = Environment::from([("HOME".into(), home)]);
            Self {
                folder,
                environment,
            }
        }

        /// Has the usual kubeconfig, and two more that `KUBECONFIG` lists.
        fn with_list() -> Self {
            let mut home = Self::empty();
            home.write_config(".kube/config", "usual", 1);
            let first = home.write_config("a", "a", 2);
            let second = home.write_config("b", "b", 3);
            let list = format!("{first}:/no/such/file:{second}");
            home.environment.insert("KUBECONFIG".into(), list);
            home
        }

        fn write_config(&self, path: &str, name: &str, port: u16) -> String {
            let context = json!({"cluster": name, "user": name, "namespace": name});
            let config = json!({
                "clusters": [{"name": name, "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
                "users": [{"name": name, "user": {"token": "hunter2"}}],
                "contexts": [{"name": name, "context": context}],
                "current-context": name,
            });
            let file = self.folder.path().join(path);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(&file, config.to_string()).unwrap();
            file.display().to_string()
        }

        /// Returns the server and the namespace. No request is sent.
        async fn find(&self, context: Option<&str>, namespace: Option<&str>) -> String {
            let access = ClusterAccess::find(context, namespace, &self.environment).unwrap();
            let namespace = access.connect().await.unwrap();
            format!("{} {}", namespace.server, namespace.name)
        }

        fn error(&self, context: Option<&str>) -> String {
            let access = ClusterAccess::find(context, None, &self.environment);
            format!("{:#}", access.err().unwrap())
        }
    }

    #[test]
    fn with_no_kubeconfig_the_error_says_what_to_set() {
        assert!(KubeHome::empty().error(None).contains("set KUBECONFIG"));
    }

    #[tokio::test]
    async fn the_kubeconfig_in_the_home_folder_is_the_default() {
        let home = KubeHome::empty();
        home.write_config(".kube/config", "usual", 1);
        assert_eq!(home.find(None, None).await, "http://127.0.0.1:1 usual");
    }

    #[tokio::test]
    async fn the_first_listed_file_decides_the_current_context() {
        let found = KubeHome::with_list().find(None, None).await;
        assert_eq!(found, "http://127.0.0.1:2 a");
    }

    #[tokio::test]
    async fn what_the_pipeline_names_wins_over_the_kubeconfig() {
        let found = KubeHome::with_list().find(Some("b"), Some("own")).await;
        assert_eq!(found, "http://127.0.0.1:3 own");
    }

    #[test]
    fn the_error_for_an_unknown_context_lists_the_known_ones() {
        let error = KubeHome::with_list().error(Some("c"));
        assert!(error.ends_with("no context `c`, only a, b"));
    }

    #[test]
    fn a_damaged_kubeconfig_is_never_quoted() {
        let home = KubeHome::with_list();
        std::fs::write(home.folder.path().join("b"), "users: [{token: hunter2\n").unwrap();
        let error = home.error(None);
        assert!(error.starts_with("can't read the kubeconfig"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
