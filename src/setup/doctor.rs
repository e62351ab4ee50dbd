//! Checks what gatework depends on, and says how to fix what fails. It never calls a model.

mod agents;
mod forge;
mod sandboxes;

use std::path::Path;
use std::sync::Arc;

use gatework_core::environment::Environment;
use gatework_core::pipeline::{DEFAULTS_FILE, Definition, UserConfig};
use gatework_core::record::dollars;
use gatework_core::text::counted;
use gatework_git::{OLDEST_GIT, Repo, check_git_version};
use gatework_memory::{self as memory, Memory, Model, ModelSource};
use gatework_sandbox::agent::SpendingLedger;
use indicatif::BinaryBytes;
use serde::Serialize;

use super::program_output;

pub async fn check_all(repo: Option<&Repo>, environment: Arc<Environment>) -> Vec<DoctorFinding> {
    let mut findings = vec![check_git().await, check_repository(repo)];
    findings.extend(sandboxes::check_engines(&environment).await);
    findings.push(sandboxes::check_isolation(&environment).await);
    findings.push(check_settings(&environment));
    findings.extend(check_limits(&environment));
    for program in &agents::BUILT_IN_PROGRAMS {
        findings.push(program.check(&environment).await);
    }
    if let Some(repo) = repo {
        findings.extend(check_defaults(repo, &environment));
        findings.extend(forge::check(repo, &environment));
    }
    findings.push(check_model(&environment));
    findings.push(check_memory(&environment).await);
    findings
}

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
    /// Goals can run, but some feature is missing.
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

async fn check_git() -> DoctorFinding {
    const NAME: &str = "git";
    let fix = format!("install git {OLDEST_GIT} or newer");
    let Some(version_line) = program_output(Path::new("/"), "git", &["--version"]).await else {
        return DoctorFinding::error(NAME, "it is not on the PATH", fix);
    };
    if let Err(error) = check_git_version(&version_line) {
        return DoctorFinding::error(NAME, error.to_string(), fix);
    }
    DoctorFinding::ok(NAME, version_line)
}

fn check_repository(repo: Option<&Repo>) -> DoctorFinding {
    const NAME: &str = "repository";
    let Some(repo) = repo else {
        let fix = "go to one, or try `gatework demo`";
        return DoctorFinding::warning(NAME, "this folder is in none", fix);
    };
    match repo.resolve("HEAD") {
        Ok(Some(_)) => DoctorFinding::ok(NAME, repo.root.display().to_string()),
        _ => DoctorFinding::error(NAME, "its HEAD names no commit", "run `git fsck`"),
    }
}

/// Shows which of the user's own settings are in force.
fn check_settings(environment: &Environment) -> DoctorFinding {
    const NAME: &str = "settings";
    let file = UserConfig::file(environment).unwrap_or_default();
    let config = match UserConfig::read(environment) {
        Ok(config) => config,
        Err(mistakes) => {
            let hint = mistakes.listed.first().and_then(|first| first.hint.clone());
            let fix = hint.unwrap_or_else(|| format!("mend {}", file.display()));
            return DoctorFinding::error(NAME, mistakes.to_string(), fix);
        }
    };
    let phrases = config.access.phrases();
    let access = if phrases.is_empty() {
        "agents get only the defaults".into()
    } else {
        format!("agents may also {}", phrases.join(", "))
    };
    let memory = if config.shares_memory {
        "all repositories share their memory"
    } else {
        "each repository keeps its memory"
    };
    let source = if file.exists() { "from" } else { "there is no" };
    DoctorFinding::ok(
        NAME,
        format!("{access}, and {memory} ({source} {})", file.display()),
    )
}

/// Shows the user's limits and today's spending. Settings with a mistake have a finding already.
fn check_limits(environment: &Environment) -> Option<DoctorFinding> {
    let limits = UserConfig::read(environment).ok()?.limits;
    let spent = UserConfig::limits_folder(environment)
        .and_then(|folder| SpendingLedger::below(&folder).spent_today(environment).ok())
        .unwrap_or(0.0);
    if let Some(reason) = limits.daily_limit_reached(spent) {
        let fix = "raise it in your settings, or wait until tomorrow";
        return Some(DoctorFinding::warning("limits", reason, fix));
    }
    let of_limit = limits
        .usd_per_day
        .map(|usd| format!(" of {}", dollars(usd)));
    let detail = format!(
        "{} at once, {} of layers in each repository, and {}{} spent today",
        counted(limits.agents as u64, "agent"),
        BinaryBytes(limits.disk),
        dollars(spent),
        of_limit.unwrap_or_default()
    );
    Some(DoctorFinding::ok("limits", detail))
}

/// Checks the repository's defaults file, and the agents that it declares.
fn check_defaults(repo: &Repo, environment: &Environment) -> Vec<DoctorFinding> {
    if !repo.root.join(DEFAULTS_FILE).exists() {
        let detail = "there is none, so `gatework do` needs --check and --agent";
        return vec![DoctorFinding::warning(
            DEFAULTS_FILE,
            detail,
            "gatework init",
        )];
    }
    let definition = Definition {
        file: DEFAULTS_FILE.into(),
        ..Definition::default()
    };
    let pipeline = match definition.read(&repo.root, &|| Ok(Vec::new())) {
        Ok((_, pipeline)) => pipeline,
        Err(mistakes) => {
            let fix = format!("gatework validate {DEFAULTS_FILE}");
            return vec![DoctorFinding::error(
                DEFAULTS_FILE,
                mistakes.to_string(),
                fix,
            )];
        }
    };
    let detail = "it is valid; `gatework gate` tries its contract";
    let mut findings = vec![DoctorFinding::ok(DEFAULTS_FILE, detail)];
    findings.extend(agents::check_declared(&pipeline, &repo.root, environment));
    findings
}

fn check_model(environment: &Environment) -> DoctorFinding {
    const NAME: &str = "embedding model";
    let warning = |problem: &str, fix: &str| {
        let detail = format!("{problem}, so the memory is searched by words alone");
        DoctorFinding::warning(NAME, detail, fix)
    };
    match ModelSource::of(environment) {
        ModelSource::Folder(folder) => match Model::load(&folder) {
            Ok(_) => DoctorFinding::ok(NAME, folder.display().to_string()),
            Err(error) => {
                let fix = format!("unset GATEWORK_MODEL, or mend {}", folder.display());
                warning(&format!("{error:#}"), &fix)
            }
        },
        ModelSource::Hub(_) => {
            let megabytes = ModelSource::BYTES / 1_000_000;
            let fix = format!(
                "`gatework memory search test` downloads it ({megabytes} MB); \
                 a goal does so too, without waiting"
            );
            warning("it isn't downloaded yet", &fix)
        }
        ModelSource::None(reason) => {
            let fix = if cfg!(feature = "embeddings") {
                "allow the download, or set GATEWORK_MODEL to a folder that holds it"
            } else {
                "install a gatework that has it"
            };
            warning(&reason, fix)
        }
    }
}

async fn check_memory(environment: &Environment) -> DoctorFinding {
    const NAME: &str = "memory";
    match describe_memory(environment).await {
        Ok(detail) => DoctorFinding::ok(NAME, detail),
        Err(error) => {
            let fix = "move that file away, or set GATEWORK_MEMORY to another folder";
            DoctorFinding::warning(NAME, format!("{error:#}"), fix)
        }
    }
}

async fn describe_memory(environment: &Environment) -> anyhow::Result<String> {
    let file = memory::location(environment)?;
    let Some(memory) = Memory::open(&file).await? else {
        return Ok("it is empty so far".into());
    };
    memory.close().await;
    Ok(file.display().to_string())
}
