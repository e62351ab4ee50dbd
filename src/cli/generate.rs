//! The commands that generate files for editors and shells: `schema` and `completions`.

use gatework_core::pipeline::SchemaOf;
use serde_json::json;

use super::{CommandResult, Printer, completion};

pub fn schema(printer: &Printer, of: SchemaOf) -> CommandResult {
    let schema = of.json()?;
    printer.result(&schema, || format!("{schema:#}\n"))
}

pub fn completions(printer: &Printer, shell: clap_complete::Shell) -> CommandResult {
    let script = completion::script_for(shell)?;
    let result = json!({"shell": shell.to_string(), "script": script});
    printer.result(&result, || script.clone())
}
