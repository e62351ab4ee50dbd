//! Defines the bodies of small replies.

use base64::prelude::{BASE64_STANDARD, Engine};
use gatework_git::show_path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::report::Summary;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Goals)]
pub struct GoalList {
    pub goals: Vec<Summary>,
    /// With those that were left out.
    pub total: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Outputs {
    pub files: Vec<OutputFile>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DaemonInfo {
    pub running: bool,
    pub pid: Option<u32>,
    pub socket: Option<String>,
    pub version: Option<String>,
    /// The folder of its database, objects and logs.
    pub state_dir: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Ended)]
pub struct EndedClaim {
    /// The id of what was kept.
    pub value: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OutputFile {
    pub path: String,
    /// Its content, if that is UTF-8.
    pub text: Option<String>,
    /// Its content otherwise.
    pub base64: Option<String>,
}

impl OutputFile {
    pub fn new(path: &[u8], bytes: Vec<u8>) -> Self {
        let path = show_path(path);
        match String::from_utf8(bytes) {
            Ok(text) => Self {
                path,
                text: Some(text),
                base64: None,
            },
            Err(binary) => Self {
                path,
                text: None,
                base64: Some(BASE64_STANDARD.encode(binary.as_bytes())),
            },
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        match (self.text, self.base64) {
            (Some(text), _) => text.into_bytes(),
            (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).unwrap_or_default(),
            (None, None) => Vec::new(),
        }
    }
}
