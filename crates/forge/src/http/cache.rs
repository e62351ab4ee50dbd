//! Keeps replies with their ETags, so that the next run can ask conditionally too. Losing any of them
//! costs only a request, so no failure here is an error.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gatework_core::record::Digest;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use url::Url;

use super::Reply;

const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

pub(super) struct ReplyCache {
    folder: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CachedReply {
    pub etag: String,
    link: Option<String>,
    body: String,
}

impl ReplyCache {
    /// Also removes the replies that are old.
    pub fn open(parent: Option<&Path>) -> Self {
        let folder = parent.map(|parent| parent.join("replies"));
        let folder = folder.filter(|folder| fs::create_dir_all(folder).is_ok());
        for file in folder.iter().flat_map(fs::read_dir).flatten().flatten() {
            let modified = file.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_AGE)) {
                let _ = fs::remove_file(file.path());
            }
        }
        Self { folder }
    }

    pub fn get(&self, url: &Url) -> Option<CachedReply> {
        let file = self.folder.as_ref()?.join(file_name(url));
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    /// Only JSON is kept. A log is read once, and may hold a secret.
    pub fn put(&self, url: &Url, etag: &str, reply: &Reply) {
        let is_json = reply.status == 200 && reply.body.starts_with(['{', '[']);
        let Some(folder) = self.folder.as_ref().filter(|_| is_json) else {
            return;
        };
        let cached = CachedReply {
            etag: etag.into(),
            link: reply.link.clone(),
            body: reply.body.clone(),
        };
        if let Ok(file) = NamedTempFile::new_in(folder)
            && let Ok(json) = serde_json::to_vec(&cached)
            && fs::write(&file, json).is_ok()
        {
            let _ = file.persist(folder.join(file_name(url)));
        }
    }
}

impl CachedReply {
    pub fn into_reply(self) -> Reply {
        Reply {
            status: 200,
            body: self.body,
            link: self.link,
        }
    }
}

fn file_name(url: &Url) -> String {
    Digest::of([url.as_str()]).to_string()
}
