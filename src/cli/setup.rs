//! `init`, `doctor`, `schema`, `completions` and `ui`.

use serde_json::json;

use super::args::Cli;
use super::{CliExit, Client, CommandResult, Out, repository};
use crate::setup::doctor::{DoctorFinding, DoctorStatus, examine};
use crate::setup::{Language, init};
use crate::ui::Server;
use gatework_core::environment::own_environment;
use gatework_core::pipeline::{DEFAULTS_FILE, SchemaOf};
use gatework_core::text::clean_line;
use gatework_daemon::api::{DaemonInfo, VERSION};
use gatework_daemon::report::text::{Mark, paint, symbol};

pub async fn init(out: &Out, language: Option<Language>, with_image: bool) -> CommandResult {
    let repo = repository()?;
    let mut started = init::init(&repo.root, language, with_image, &own_environment()).await?;
    started.notes.extend(
        repo.resolve("HEAD")?
            .is_none()
            .then(|| "This branch has no commit yet. Make one first.".into()),
    );
    out.result(&started, || {
        let line = |mark, text: String| format!("{} {}\n", symbol(mark, out.colour), clean_line(&text));
        let written = started.written.iter().map(|path| line(Mark::Good, format!("wrote {path}")));
        let kept = started.kept.iter().map(|path| line(Mark::Plain, format!("kept {path}, which was there")));
        let notes = started.notes.iter().map(|note| line(Mark::Alert, note.clone()));
        let next = match started.language {
            Some(_) => format!(
                "  gatework gate                    # the contract should pass on your files as they are\n  \
                 gatework do \"Fix the login bug\"  # one agent, with what {DEFAULTS_FILE} says\n  \
                 gatework run {} --objective TEXT",
                init::PIPELINE
            ),
            None => "  gatework do \"Fix the login bug\" --check \"make test\"".into(),
        };
        format!("{}\nNext:\n{next}\n", String::from_iter(written.chain(kept).chain(notes)))
    })
}

pub async fn doctor(out: &Out) -> CommandResult {
    let repo = repository().ok();
    let mut findings = examine(repo.as_ref(), own_environment().into()).await;
    if let Some(client) = repo.map(Client::new) {
        let problem = match client
            .if_running::<DaemonInfo>(hyper::Method::GET, "/v1/daemon")
            .await
        {
            Ok(info) => info
                .and_then(|info| info.version)
                .filter(|version| version != VERSION)
                .map(|version| format!("it is gatework {version}, not {VERSION}")),
            Err(failure) => Some(failure.reason),
        };
        findings.extend(
            problem.map(|detail| DoctorFinding::error("daemon", detail, "gatework daemon stop")),
        );
    }
    let is_ok = findings
        .iter()
        .all(|finding| finding.status != DoctorStatus::Error);
    out.result(&json!({"ok": is_ok, "checks": findings}), || {
        let width = findings
            .iter()
            .map(|finding| finding.name.chars().count())
            .max()
            .unwrap_or(0);
        let lines = findings.iter().map(
            |DoctorFinding {
                 name,
                 status,
                 detail,
                 fix,
             }| {
                let mark = match status {
                    DoctorStatus::Ok => Mark::Good,
                    DoctorStatus::Warning => Mark::Alert,
                    DoctorStatus::Error => Mark::Bad,
                };
                let fix = fix.iter().map(|fix| {
                    format!(
                        "  {:width$}  {} {}\n",
                        "",
                        paint(mark, "fix:", out.colour),
                        clean_line(fix)
                    )
                });
                format!(
                    "{} {:width$}  {}\n{}",
                    symbol(mark, out.colour),
                    clean_line(name),
                    clean_line(detail),
                    String::from_iter(fix)
                )
            },
        );
        let verdict = if is_ok {
            "Gates can run here. What is marked ! is optional."
        } else {
            "Mend what is marked ✗ first."
        };
        format!("{}\n{verdict}\n", String::from_iter(lines))
    })?;
    Ok(if is_ok {
        CliExit::Done
    } else {
        CliExit::Trouble
    })
}

pub fn schema(out: &Out, of: SchemaOf) -> CommandResult {
    let schema = of.json()?;
    out.result(&schema, || format!("{schema:#}\n"))
}

pub fn completions(out: &Out, shell: clap_complete::Shell) -> CommandResult {
    // The generator would offer hidden commands too.
    let all = Cli::grammar();
    let shown = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .cloned();
    let mut grammar = clap::Command::new("gatework")
        .version(VERSION)
        .args(all.get_arguments().cloned())
        .subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar, "gatework", &mut script);
    let script = String::from_utf8_lossy(&script);
    out.result(
        &json!({"shell": shell.to_string(), "script": script}),
        || script.to_string(),
    )
}

pub async fn ui(out: &Out, client: Client, port: u16) -> CommandResult {
    client.get::<DaemonInfo>("/v1/daemon").await?;
    let server = Server::bind(client, port).await?;
    out.write(if out.json {
        format!("{}\n", json!({"url": server.url()}))
    } else {
        server.url() + "\n"
    })?;
    out.aside("Open that in a browser. Whoever has its token can approve and land. Ctrl-C stops the page, and goals go on.");
    tokio::select! {
        served = server.serve() => served?,
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(CliExit::Done)
}
