//! Describes and reads `access`: what an agent, `prepare` or `warm` is given beyond the defaults.

use super::reader::Reader;
use super::yaml::Value;
use crate::hosts::HostRule;

pub(super) const KEYS: &[&str] = &["read", "write", "hosts"];

/// Each path is absolute, or starts with `~`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub hosts: Vec<HostRule>,
}

impl Access {
    pub(super) fn from_yaml(reader: &mut Reader, value: Option<&Value>) -> Self {
        let Some(fields) = value.and_then(|value| reader.fields(value, "`access`", KEYS)) else {
            return Self::default();
        };
        Self {
            read: reader.each(fields.get("read"), read_path),
            write: reader.each(fields.get("write"), read_path),
            hosts: reader.each(fields.get("hosts"), read_host),
        }
    }

    /// Returns all that either of the two gives.
    pub fn with(&self, more: &Self) -> Self {
        Self {
            read: [&self.read[..], &more.read].concat(),
            write: [&self.write[..], &more.write].concat(),
            hosts: [&self.hosts[..], &more.hosts].concat(),
        }
    }

    pub fn opens_network(&self) -> bool {
        self.hosts.iter().any(HostRule::is_every_host)
    }

    /// Returns a phrase such as `read ~/notes` for each thing that is given.
    pub fn phrases(&self) -> Vec<String> {
        let read = self.read.iter().map(|path| format!("read {path}"));
        let write = self.write.iter().map(|path| format!("write {path}"));
        let hosts = self.hosts.iter().map(|host| {
            if host.is_every_host() {
                "reach every host".into()
            } else {
                format!("reach {host}")
            }
        });
        read.chain(write).chain(hosts).collect()
    }
}

fn read_path(reader: &mut Reader, value: &Value) -> Option<String> {
    let text = reader.non_blank(value, "a path")?;
    let path = text.trim_end_matches('/');
    let is_absolute = path == "~" || path.starts_with("~/") || path.starts_with('/');
    if !is_absolute || path.split('/').any(|part| part == "..") {
        let rule = "give a path below `/` or `~`, with no `..`";
        return reader.fail(value.span, format!("bad path `{text}`: {rule}"));
    }
    if path.contains('*') {
        let rule = "give a whole folder or one file, with no `*`";
        return reader.fail(value.span, format!("bad path `{text}`: {rule}"));
    }
    Some(path.into())
}

fn read_host(reader: &mut Reader, value: &Value) -> Option<HostRule> {
    let text = reader.non_blank(value, "a host")?;
    match HostRule::parse(&text) {
        Ok(rule) => Some(rule),
        Err(advice) => reader.fail(value.span, format!("bad host `{text}`: {advice}")),
    }
}
