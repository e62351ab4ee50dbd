//! Checks that each engine can start a sandbox, and that agents can be isolated.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{EngineChoice, Image, SandboxSpec};
use gatework_git::ObjectStore;
use gatework_platform::HAS_LINUX_PROGRAMS;
use gatework_sandbox::gate::Gate;
use gatework_sandbox::{
    Backends, BubblewrapIsolation, IMAGE_VARIABLE, SandboxRequest, TaskContext,
};
use tokio_util::sync::CancellationToken;

use super::{DoctorFinding, DoctorStatus};
use crate::setup::find_on_path;

const ENGINE_VARIABLE: &str = "GATEWORK_ENGINE";
const MAC_DOCKER_FIX: &str =
    "start Docker Desktop, or run `brew install colima docker` and `colima start`";

pub async fn check_engines(environment: &Arc<Environment>) -> Vec<DoctorFinding> {
    let chosen = environment
        .get(ENGINE_VARIABLE)
        .map(String::as_str)
        .filter(|name| !matches!(*name, "" | "auto"));
    let mut engines = vec![EngineChoice::Docker];
    if HAS_LINUX_PROGRAMS || chosen == Some(EngineChoice::Bubblewrap.name()) {
        engines.push(EngineChoice::Bubblewrap);
    }
    // A cluster is touched only if the user has chosen it.
    if chosen == Some(EngineChoice::Kubernetes.name()) {
        engines.push(EngineChoice::Kubernetes);
    }

    let mut findings = Vec::new();
    for engine in engines {
        findings.push(check_engine(engine, environment).await);
    }
    require_one_engine(&mut findings, chosen);
    if let Some(name) = chosen
        && !EngineChoice::NAMES.iter().any(|(known, _)| *known == name)
    {
        findings.push(DoctorFinding::error(
            ENGINE_VARIABLE,
            format!("there is no engine `{name}`"),
            "unset it, or set it to docker, bubblewrap or kubernetes",
        ));
    }
    findings
}

pub async fn check_isolation(environment: &Environment) -> DoctorFinding {
    const NAME: &str = "isolation";
    const GIVEN: &str = "with only the files and hosts that they are given";
    let Err(no_bubblewrap) = BubblewrapIsolation::working_program(environment) else {
        return DoctorFinding::ok(NAME, format!("agents run under bubblewrap, {GIVEN}"));
    };
    let no_container = match Backends::for_queries()
        .check_local_containers(environment)
        .await
    {
        Ok(None) => return DoctorFinding::ok(NAME, format!("agents run in containers, {GIVEN}")),
        Ok(Some(_)) => {
            let detail =
                format!("agents run in their sandbox's image in Docker's virtual machine, {GIVEN}");
            return DoctorFinding::ok(NAME, detail);
        }
        Err(why) => why,
    };
    if !HAS_LINUX_PROGRAMS {
        let fix = "mend that, as docs/guides/macos.md says. Until then, only an agent with `isolation: none` runs";
        return DoctorFinding::error(NAME, format!("{no_container:#}"), fix);
    }
    let detail =
        format!("{no_bubblewrap:#}, and no Docker engine on this machine can confine an agent");
    let fix = bubblewrap_fix(environment);
    let fix = format!("{fix}. Until then, only an agent with `isolation: none` runs");
    DoctorFinding::error(NAME, detail, fix)
}

/// Turns the engines' warnings into errors if no engine works. If the user has chosen an engine,
/// only that one counts.
fn require_one_engine(findings: &mut [DoctorFinding], chosen: Option<&str>) {
    let candidates: Vec<&mut DoctorFinding> = findings
        .iter_mut()
        .filter(|finding| chosen.is_none_or(|name| name == finding.name))
        .collect();
    let has_working_engine = candidates
        .iter()
        .any(|finding| finding.status == DoctorStatus::Ok);
    if !has_working_engine {
        for finding in candidates {
            finding.status = DoctorStatus::Error;
        }
    }
}

async fn check_engine(engine: EngineChoice, environment: &Arc<Environment>) -> DoctorFinding {
    let Err(error) = start_sandbox(engine, environment).await else {
        return DoctorFinding::ok(engine.name(), describe_success(engine, environment));
    };
    let error = format!("{error:#}");
    if error.contains("needs an `image`") {
        let detail = "it answers, and each sandbox needs an `image` or a `build`";
        return DoctorFinding::ok(engine.name(), detail);
    }
    let fix = engine_fix(engine, &error, environment);
    DoctorFinding::warning(engine.name(), error, fix)
}

fn describe_success(engine: EngineChoice, environment: &Environment) -> String {
    if engine != EngineChoice::Kubernetes {
        return "a sandbox starts, and runs a command".into();
    }
    match pod_image(environment) {
        Some(image) => format!("a pod of {image} starts, and runs a command"),
        None => {
            format!(
                "a pod starts, and each sandbox needs an `image` unless {IMAGE_VARIABLE} is set"
            )
        }
    }
}

fn engine_fix(engine: EngineChoice, error: &str, environment: &Environment) -> &'static str {
    match engine {
        EngineChoice::Bubblewrap => bubblewrap_fix(environment),
        EngineChoice::Kubernetes if error.contains("the image") => {
            "set GATEWORK_KUBERNETES_IMAGE to an image with /bin/sh, \
             and see that the nodes can pull it and BusyBox"
        }
        EngineChoice::Kubernetes => {
            "check `kubectl config current-context`, and apply deploy/kubernetes to its namespace"
        }
        _ if !HAS_LINUX_PROGRAMS => MAC_DOCKER_FIX,
        _ if error.to_lowercase().contains("permission denied") => {
            "join the group: `sudo usermod -aG docker $USER`, then log in again"
        }
        _ => "install and start Docker, or set DOCKER_HOST; only images and services need it",
    }
}

fn bubblewrap_fix(environment: &Environment) -> &'static str {
    if find_on_path("bwrap", environment).is_some() {
        "allow unprivileged user namespaces: on Ubuntu, run `sudo apt install apparmor-profiles` and \
         `sudo apparmor_parser -r /usr/share/apparmor/extra-profiles/bwrap-userns-restrict`, and link \
         that file into /etc/apparmor.d; elsewhere see `sysctl user.max_user_namespaces`"
    } else if HAS_LINUX_PROGRAMS {
        "install bubblewrap, as with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`"
    } else {
        "use Docker, since bubblewrap is only for Linux"
    }
}

/// Starts an empty sandbox on this engine, and runs a command in it.
async fn start_sandbox(engine: EngineChoice, environment: &Arc<Environment>) -> Result<()> {
    let folder = tempfile::tempdir().context("can't make a temporary folder")?;
    let request = SandboxRequest {
        spec: sandbox_spec(engine, environment).into(),
        context: None,
        variables: Environment::new(),
        environment: environment.clone(),
        secret: Arc::default(),
        recipe_mounts: Vec::new(),
        store: ObjectStore::open(&folder.path().join("objects"), gix::hash::Kind::Sha1)?,
        layers: folder.path().join("layers"),
        diff: None,
        task_context: TaskContext {
            name: "doctor".into(),
            ..TaskContext::default()
        },
    };
    // The label is unique, so that cleaning up removes no container of a daemon or another doctor.
    let label = format!("doctor-{:016x}", fastrand::u64(..));
    let backends = Backends::new(&label, &label, folder.path().join("sandboxes"));
    let backend = backends.choose(&request.spec, environment).await?;
    let probed = Gate::new(backend, request, CancellationToken::new())
        .probe(&[])
        .await;
    backends.shut_down().await;
    probed?;
    Ok(())
}

fn sandbox_spec(engine: EngineChoice, environment: &Environment) -> SandboxSpec {
    let mut spec = SandboxSpec {
        engine,
        ..SandboxSpec::default()
    };
    if engine == EngineChoice::Kubernetes {
        let image = pod_image(environment).unwrap_or(&spec.kubernetes.helper_image);
        spec.image = Image::Named(image.clone());
        spec.memory = 64 << 20;
        spec.kubernetes.patience = Duration::from_secs(5);
    }
    spec
}

fn pod_image(environment: &Environment) -> Option<&String> {
    environment
        .get(IMAGE_VARIABLE)
        .filter(|name| !name.is_empty())
}
