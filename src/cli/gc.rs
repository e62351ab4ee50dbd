//! The `gc` command, which frees disk space.

use gatework_core::text::counted;
use gatework_daemon::report::text::table;
use gatework_daemon::wire::{GcRequest, GcResult};
use indicatif::BinaryBytes;

use super::{CommandResult, Printer};
use crate::client::Client;

pub async fn run(printer: &Printer, client: &Client, request: GcRequest) -> CommandResult {
    let result: GcResult = client.post("/v1/gc", &request).await?;
    printer.warnings(&result.notes);
    printer.result(&result, || result_text(&result))
}

fn result_text(result: &GcResult) -> String {
    let mut rows = Vec::new();
    for (noun, freed) in [
        ("object", &result.objects),
        ("record", &result.records),
        ("log", &result.logs),
        ("layer", &result.layers),
    ] {
        rows.push(vec![
            format!("  {}", counted(freed.count as u64, noun)),
            BinaryBytes(freed.bytes).to_string(),
        ]);
    }

    let freed = if result.dry_run {
        "Would free"
    } else {
        "Freed"
    };
    let mut text = format!("{freed} {}:\n{}", BinaryBytes(result.bytes), table(rows));
    let deleted = if result.dry_run {
        "Would delete"
    } else {
        "Deleted"
    };
    for branch in &result.branches {
        text += &format!("{deleted} the merged branch {branch}.\n");
    }
    if !result.forgotten.is_empty() {
        let forgot = if result.dry_run {
            "Would forget"
        } else {
            "Forgot"
        };
        text += &format!("{forgot} {}.\n", result.forgotten.join(", "));
    }
    text
}
