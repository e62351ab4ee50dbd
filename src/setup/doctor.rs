//! Tries what gatework stands on, and says how to mend what fails. It calls no model.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::ask;
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::{
    Adapter, DEFAULTS_FILE, Definition, EngineChoice, Image, SandboxSpec,
};
use gatework_git::{ObjectStore, Repo};
use gatework_memory::{self as memory, Memory, Model, ModelSource};
use gatework_sandbox::agent::{self, why_it_cannot_start};
use gatework_sandbox::gate::Gate;
use gatework_sandbox::{Backends, IMAGE_VARIABLE, SandboxRequest, TaskContext};

/// The first with `init --initial-branch`, which is the newest flag in use.
const LEAST_GIT: (u32, u32) = (2, 28);
const GET_BUBBLEWRAP: &str =
    "install bubblewrap, as with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`";
const ALLOW_BUBBLEWRAP: &str = "allow unprivileged user namespaces: on Ubuntu, load the AppArmor profile `bwrap-userns-restrict`; elsewhere see `sysctl user.max_user_namespaces`";

#[derive(Serialize)]
pub struct DoctorFinding {
    pub name: String,
    pub status: DoctorStatus,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DoctorStatus {
    Ok,
    /// Goals run, but without something.
    Warning,
    /// No goal can run.
    Error,
}

impl DoctorFinding {
    fn ok(name: &str, detail: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            status: DoctorStatus::Ok,
            detail: detail.into(),
            fix: None,
        }
    }

    fn warning(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            status: DoctorStatus::Warning,
            fix: Some(fix.into()),
            ..Self::ok(name, detail)
        }
    }

    pub fn error(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            status: DoctorStatus::Error,
            ..Self::warning(name, detail, fix)
        }
    }
}

pub async fn examine(repo: Option<&Repo>, environment: Arc<Environment>) -> Vec<DoctorFinding> {
    let mut findings = vec![git().await, repository(repo)];
    findings.extend(engines(&environment).await);
    findings.push(match agent::bubblewrap(&environment) {
        Ok(_) => DoctorFinding::ok(
            "isolation",
            "agents run under bubblewrap, away from your checkout",
        ),
        Err(error) => {
            let fix = format!(
                "{}; or give each agent `isolation: container`",
                mend_bubblewrap(&environment)
            );
            DoctorFinding::warning(
                "isolation",
                format!("{error:#}, so agents can reach your checkout"),
                fix,
            )
        }
    });
    for name in ["claude", "codex"] {
        findings.push(agent_program(name, &environment).await);
    }
    findings.extend(
        repo.into_iter()
            .flat_map(|repo| defaults(repo, &environment)),
    );
    findings.extend([model(&environment), memory(&environment).await]);
    findings
}

async fn git() -> DoctorFinding {
    let fix = format!("install git {}.{} or newer", LEAST_GIT.0, LEAST_GIT.1);
    let Some(said) = ask(Path::new("/"), "git", &["--version"]).await else {
        return DoctorFinding::error("git", "it is not on the PATH", fix);
    };
    let mut numbers = said
        .split(|c: char| !c.is_ascii_digit())
        .filter_map(|number| number.parse::<u32>().ok());
    match numbers.next().zip(numbers.next()) {
        Some(version) if version < LEAST_GIT => {
            DoctorFinding::error("git", format!("{said} is too old"), fix)
        }
        _ => DoctorFinding::ok("git", said),
    }
}

fn repository(repo: Option<&Repo>) -> DoctorFinding {
    match repo.map(|repo| (repo, repo.resolve("HEAD"))) {
        None => DoctorFinding::warning(
            "repository",
            "this folder is in none",
            "go to one, or try `gatework demo`",
        ),
        Some((repo, Ok(Some(_)))) => {
            DoctorFinding::ok("repository", repo.root.display().to_string())
        }
        Some(_) => DoctorFinding::error(
            "repository",
            "it has no commit to build on",
            "commit your files",
        ),
    }
}

/// One engine is enough, unless the environment asks for another.
async fn engines(environment: &Arc<Environment>) -> Vec<DoctorFinding> {
    let mut findings = Vec::new();
    let chosen = environment
        .get("GATEWORK_ENGINE")
        .map(String::as_str)
        .filter(|name| !matches!(*name, "" | "auto"));
    // A cluster is never touched unasked.
    let cluster = Some(EngineChoice::Kubernetes).filter(|engine| chosen == Some(engine.name()));
    for engine in [EngineChoice::Docker, EngineChoice::Bubblewrap]
        .into_iter()
        .chain(cluster)
    {
        findings.push(match probe(engine, environment).await.map_err(|error| format!("{error:#}")) {
            Ok(()) if engine == EngineChoice::Kubernetes => DoctorFinding::ok(engine.name(), match pod_image(environment) {
                Some(image) => format!("a pod of {image} starts, and runs a command"),
                None => format!("a pod starts, and each sandbox needs an `image` unless {IMAGE_VARIABLE} is set"),
            }),
            Ok(()) => DoctorFinding::ok(engine.name(), "a sandbox starts, and runs a command"),
            Err(error) if error.contains("needs an `image`") => DoctorFinding::ok(engine.name(), "it answers, and each sandbox needs an `image` or a `build`"),
            Err(error) => {
                let fix = match engine {
                    EngineChoice::Bubblewrap => mend_bubblewrap(environment),
EngineChoice::Kubernetes if error.contains("the image") => "set GATEWORK_KUBERNETES_IMAGE to an image with /bin/sh, and see that the nodes can pull it and BusyBox",
                    EngineChoice::Kubernetes => "check `kubectl config current-context`, and apply deploy/kubernetes to its namespace",
                    _ if error.contains("ermission denied") => "join the group: `sudo usermod -aG docker $USER`, then log in again",
                    _ => "install and start Docker, or set DOCKER_HOST; only images and services need it",
                };
                DoctorFinding::warning(engine.name(), error, fix)
            }
        });
    }
    let is_used = |finding: &DoctorFinding| chosen.is_none_or(|name| name == finding.name);
    if !findings
        .iter()
        .any(|finding| is_used(finding) && finding.status == DoctorStatus::Ok)
    {
        findings
            .iter_mut()
            .filter(|finding| is_used(finding))
            .for_each(|finding| finding.status = DoctorStatus::Error);
    }
    if let Some(name) =
        chosen.filter(|name| EngineChoice::NAMES.iter().all(|(known, _)| known != name))
    {
        findings.push(DoctorFinding::error(
            "GATEWORK_ENGINE",
            format!("there is no engine `{name}`"),
            "unset it, or set it to docker, bubblewrap or kubernetes",
        ));
    }
    findings
}

fn pod_image(environment: &Environment) -> Option<&String> {
    environment
        .get(IMAGE_VARIABLE)
        .filter(|name| !name.is_empty())
}

fn mend_bubblewrap(environment: &Environment) -> &'static str {
    match locate("bwrap", Path::new("/"), environment).is_empty() {
        true if cfg!(target_os = "linux") => GET_BUBBLEWRAP,
        true => "use Docker, since bubblewrap is only for Linux",
        false => ALLOW_BUBBLEWRAP,
    }
}

async fn probe(engine: EngineChoice, environment: &Arc<Environment>) -> Result<()> {
    let folder = tempfile::tempdir().context("can't make a temporary folder")?;
    let mut spec = SandboxSpec {
        engine,
        ..SandboxSpec::default()
    };
    if engine == EngineChoice::Kubernetes {
        spec.image = Image::Named(
            pod_image(environment)
                .unwrap_or(&spec.kubernetes.helper_image)
                .clone(),
        );
        (spec.memory, spec.kubernetes.patience) = (64 << 20, Duration::from_secs(5));
    }
    let request = SandboxRequest {
        spec: spec.into(),
        context: None,
        variables: Environment::new(),
        environment: environment.clone(),
        secret: Arc::default(),
        store: ObjectStore::open(&folder.path().join("objects"), gix::hash::Kind::Sha1)?,
        layers: folder.path().join("layers"),
        diff: None,
        task_context: TaskContext {
            name: "doctor".into(),
            ..TaskContext::default()
        },
    };
    // With a label of its own, so that it removes no other's containers.
    let engines = Backends::new(
        format!("doctor-{:016x}", fastrand::u64(..)),
        folder.path().join("sandboxes"),
    );
    let engine = engines.choose(&request.spec, environment).await?;
    let probed = Gate::new(engine, request, CancellationToken::new())
        .probe(&[])
        .await;
    engines.settle().await;
    probed.map(drop)
}

/// It only looks for a login, since to try one would be to call a model.
async fn agent_program(name: &str, environment: &Environment) -> DoctorFinding {
    let (package, keys, (variable, usual, file), login): (_, &[_], _, _) = match name {
        "claude" => (
            "@anthropic-ai/claude-code",
            &[
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "CLAUDE_CODE_OAUTH_TOKEN",
                "CLAUDE_CODE_USE_BEDROCK",
                "CLAUDE_CODE_USE_VERTEX",
            ],
            ("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
            "run `claude` and log in, or set ANTHROPIC_API_KEY",
        ),
        _ => (
            "@openai/codex",
            &["CODEX_API_KEY", "OPENAI_API_KEY"],
            ("CODEX_HOME", ".codex", "auth.json"),
            "run `codex login`, or set CODEX_API_KEY",
        ),
    };
    let Some(program) = locate(name, Path::new("/"), environment).into_iter().next() else {
        return DoctorFinding::warning(
            name,
            "it is not on the PATH",
            format!("to use it: npm install --global {package}"),
        );
    };
    let Some(version) = ask(Path::new("/"), &program, &["--version"]).await else {
        return DoctorFinding::warning(
            name,
            format!("`{} --version` fails", program.display()),
            format!("install it again: npm install --global {package}"),
        );
    };
    let home = environment
        .get("HOME")
        .map(|home| Path::new(home).join(usual));
    let stored = environment
        .get(variable)
        .map(Into::into)
        .or(home)
        .is_some_and(|folder| folder.join(file).is_file());
    match keys.iter().find(|key| {
        environment
            .get(**key)
            .is_some_and(|value| !value.is_empty())
    }) {
        Some(key) => DoctorFinding::ok(name, format!("{version}, with {key} set (not tried)")),
        None if stored => {
            DoctorFinding::ok(name, format!("{version}, with a stored login (not tried)"))
        }
        None => DoctorFinding::warning(
            name,
            format!("{version}, with no key or stored login in sight"),
            login,
        ),
    }
}

fn defaults(repo: &Repo, environment: &Environment) -> Vec<DoctorFinding> {
    if !repo.root.join(DEFAULTS_FILE).exists() {
        return vec![DoctorFinding::warning(
            DEFAULTS_FILE,
            "there is none, so `gatework do` needs --check and --agent",
            "gatework init",
        )];
    }
    let wanted = Definition {
        file: DEFAULTS_FILE.into(),
        ..Definition::default()
    };
    let pipeline = match wanted.read(&repo.root, &|| Ok(Vec::new())) {
        Ok((_, pipeline)) => pipeline,
        Err(mistakes) => {
            return vec![DoctorFinding::error(
                DEFAULTS_FILE,
                mistakes.to_string(),
                format!("gatework validate {DEFAULTS_FILE}"),
            )];
        }
    };
    let own = pipeline
        .agents
        .iter()
        .filter(|agent| agent.adapter == Adapter::Script || agent.run.to_string() != agent.name);
    let agents = own.map(|agent| {
        let (name, fix) = (
            format!("agent {}", agent.name),
            format!("mend that, or its entry in {DEFAULTS_FILE}"),
        );
        let problem = match agent::environment(agent, environment) {
            Ok(variables) => why_it_cannot_start(&agent.run, &repo.root, &variables, &|_| false),
            Err(error) => Some(format!("{error:#}")),
        };
        problem.map_or(
            DoctorFinding::ok(&name, "its program and variables are there"),
            |problem| DoctorFinding::warning(&name, problem, fix),
        )
    });
    [DoctorFinding::ok(
        DEFAULTS_FILE,
        "it is valid; `gatework gate` tries its contract",
    )]
    .into_iter()
    .chain(agents)
    .collect()
}

fn model(environment: &Environment) -> DoctorFinding {
    const NAME: &str = "embedding model";
    let by_words = |why: &str| format!("{why}, so the memory is searched by words alone");
    match ModelSource::of(environment) {
        ModelSource::Folder(folder) => match Model::load(&folder) {
            Ok(_) => DoctorFinding::ok(NAME, folder.display().to_string()),
            Err(error) => DoctorFinding::warning(
                NAME,
                by_words(&format!("{error:#}")),
                format!("unset GATEWORK_MODEL, or mend {}", folder.display()),
            ),
        },
        ModelSource::Hub(_) => {
            let fix = format!(
                "`gatework memory search test` downloads it ({} MB); a goal does so too, without waiting",
                ModelSource::BYTES / 1_000_000
            );
            DoctorFinding::warning(NAME, by_words("it isn't downloaded yet"), fix)
        }
        ModelSource::None(why) => DoctorFinding::warning(
            NAME,
            by_words(&why),
            "allow the download, or set GATEWORK_MODEL to a folder that holds it",
        ),
    }
}

async fn memory(environment: &Environment) -> DoctorFinding {
    let open = async {
        let file = memory::location(environment)?;
        let Some(memory) = Memory::open(&file).await? else {
            return Ok("it is empty so far".into());
        };
        memory.close().await;
        anyhow::Ok(file.display().to_string())
    };
    match open.await {
        Ok(detail) => DoctorFinding::ok("memory", detail),
        Err(error) => DoctorFinding::warning(
            "memory",
            format!("{error:#}"),
            "move that file away, or set GATEWORK_MEMORY to another folder",
        ),
    }
}
