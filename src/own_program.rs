//! Names this program in the scripts that are saved to call it later, such as hooks and completions.

use std::path::Path;

use anyhow::{Context, Result};
use gatework_core::environment::{locate, own_environment};

pub const PROGRAM: &str = "gatework";

/// A name on the PATH outlasts an upgrade that moves the program, so it is preferred to a path.
pub fn lasting_name() -> Result<String> {
    if !locate(PROGRAM, Path::new("/"), &own_environment()).is_empty() {
        return Ok(PROGRAM.into());
    }
    let path = std::env::current_exe().context("can't find gatework's own program")?;
    Ok(path.display().to_string())
}
