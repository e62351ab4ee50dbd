//! The `doctor` command, which prints what works on this machine and how to fix the rest.

use gatework_core::environment::own_environment;
use gatework_core::text::clean_line;
use gatework_daemon::report::text::{Mark, paint, symbol};
use gatework_daemon::wire::{DaemonInfo, VERSION};
use hyper::Method;
use serde_json::json;

use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, current_repository};
use crate::setup::doctor::{DoctorFinding, DoctorStatus, check_all};

pub async fn run(printer: &Printer) -> CommandResult {
    let repo = current_repository().ok();
    let mut findings = check_all(repo.as_ref(), own_environment().into()).await;
    if let Some(repo) = repo
        && let Some(problem) = daemon_problem(&Client::new(repo)).await
    {
        let finding = DoctorFinding::error("daemon", problem, "gatework daemon stop");
        findings.push(finding);
    }

    let is_ok = findings
        .iter()
        .all(|finding| finding.status != DoctorStatus::Error);
    printer.result(&json!({"ok": is_ok, "checks": findings}), || {
        let verdict = if is_ok {
            "Gates can run here. What is marked ! is optional."
        } else {
            "Mend what is marked ✗ first."
        };
        format!("{}\n{verdict}\n", findings_text(&findings, printer.colour))
    })?;
    if is_ok {
        Ok(CliExit::Done)
    } else {
        Ok(CliExit::Trouble)
    }
}

/// Says what is wrong with the daemon, if one is running.
async fn daemon_problem(client: &Client) -> Option<String> {
    let info: DaemonInfo = match client.if_running(Method::GET, "/v1/daemon").await {
        Ok(info) => info?,
        Err(failure) => return Some(failure.reason),
    };
    let version = info.version?;
    if version == VERSION {
        return None;
    }
    Some(format!("it is gatework {version}, not {VERSION}"))
}

fn findings_text(findings: &[DoctorFinding], colour: bool) -> String {
    let widths = findings.iter().map(|finding| finding.name.chars().count());
    let width = widths.max().unwrap_or(0);
    let mut text = String::new();
    for finding in findings {
        let mark = match finding.status {
            DoctorStatus::Ok => Mark::Good,
            DoctorStatus::Warning => Mark::Alert,
            DoctorStatus::Error => Mark::Bad,
        };
        let name = clean_line(&finding.name);
        let detail = clean_line(&finding.detail);
        text += &format!("{} {name:width$}  {detail}\n", symbol(mark, colour));
        if let Some(fix) = &finding.fix {
            let label = paint(mark, "fix:", colour);
            text += &format!("  {:width$}  {label} {}\n", "", clean_line(fix));
        }
    }
    text
}
