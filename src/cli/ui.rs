//! The `ui` command, which serves the live page until Ctrl-C.

use gatework_daemon::wire::DaemonInfo;
use serde_json::json;

use super::{CliExit, CommandResult, Printer};
use crate::client::Client;
use crate::ui::PageServer;

pub async fn run(printer: &Printer, client: Client, port: u16) -> CommandResult {
    // This request starts the daemon, which the page doesn't do merely to read.
    client.get::<DaemonInfo>("/v1/daemon").await?;
    let server = PageServer::bind(client, port).await?;
    let url = server.url();
    if printer.json {
        printer.write(format!("{}\n", json!({"url": url})))?;
    } else {
        printer.write(format!("{url}\n"))?;
    }
    printer.message(
        "Open that in a browser. Whoever has its token can approve and land. \
         Ctrl-C stops the page, and goals go on.",
    );
    tokio::select! {
        served = server.serve() => served?,
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(CliExit::Done)
}
