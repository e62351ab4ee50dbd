//! Rules that say which hosts an agent, `prepare` or `warm` may reach.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

const EVERY_HOST: &str = "*";

/// Allows one host, or with `*.` all the names below one. Without a port, it allows every port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostRule {
    host: String,
    port: Option<u16>,
}

impl HostRule {
    /// The host may be an IPv6 address, with or without its brackets.
    pub fn new(host: &str, port: Option<u16>) -> Self {
        let host = host.trim_start_matches('[').trim_end_matches([']', '.']);
        let host = match host.parse::<IpAddr>() {
            Ok(address) => address.to_string(),
            Err(_) => host.to_ascii_lowercase(),
        };
        Self { host, port }
    }

    /// Reads a rule as a person writes it. The error says what to write instead.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains('/') {
            return Err("give only the host, as in example.com or localhost:8080");
        }
        let rule = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<IpAddr>().is_err() => {
                let port = port.parse().ok().filter(|port| *port != 0);
                Self::new(host, Some(port.ok_or("a port is a number up to 65535")?))
            }
            _ => Self::new(text, None),
        };
        let name = rule.host.strip_prefix("*.").unwrap_or(&rule.host);
        if !rule.is_every_host() && !rule.is_address() && !is_name(name) {
            return Err("give a name, `*.` and a name, an address, or \"*\" for every host");
        }
        Ok(rule)
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// Whether this rule allows a connection to the host and port of `wanted`.
    pub fn allows(&self, wanted: &Self) -> bool {
        if self.port.is_some() && self.port != wanted.port {
            return false;
        }
        if self.is_every_host() || (self.is_localhost() && wanted.is_localhost()) {
            return true;
        }
        match self.host.strip_prefix('*') {
            Some(suffix) => wanted.is_remote_name() && wanted.host.ends_with(suffix),
            None => self.host == wanted.host,
        }
    }

    pub fn is_every_host(&self) -> bool {
        self.host == EVERY_HOST && self.port.is_none()
    }

    /// Whether the host is one of the usual ways to say "this machine".
    pub fn is_localhost(&self) -> bool {
        ["localhost", "127.0.0.1", "::1", "0.0.0.0"].contains(&self.host.as_str())
    }

    /// Whether the host is a name that doesn't stand for this machine. A resolver takes text such as
    /// `127.1` or `0x7f000001` for an address, so the last part of a name must start with a letter.
    pub fn is_remote_name(&self) -> bool {
        let last_part = self.host.rsplit('.').next().unwrap_or_default();
        is_name(&self.host)
            && last_part != "localhost"
            && last_part.starts_with(|c: char| c.is_ascii_alphabetic())
    }

    fn is_address(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok()
    }
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    text.split('.')
        .all(|part| !part.is_empty() && part.chars().all(is_allowed))
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            None => f.write_str(&self.host),
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
        }
    }
}

/// Returns the YAML that would allow these hosts.
pub fn line_that_allows(hosts: &[String]) -> String {
    let quoted: Vec<String> = hosts.iter().map(|host| format!("{host:?}")).collect();
    format!("access: {{hosts: [{}]}}", quoted.join(", "))
}

/// Who asked for a host, which decides where its `access` goes.
#[derive(Clone, Copy)]
pub enum HostAsker {
    Agent,
    Recipe,
}

/// Says which hosts were refused and how to allow them. Returns None if there were none.
pub fn describe_refusals(hosts: &[String], asker: HostAsker) -> Option<String> {
    if hosts.is_empty() {
        return None;
    }
    let place = match asker {
        HostAsker::Agent => "the agent's entry under `agents`",
        HostAsker::Recipe => "`prepare` or `warm`",
    };
    Some(format!(
        "gatework refused to connect to {}; `{}` would allow that, in {place} or in your \
         gatework/config.yaml",
        hosts.join(", "),
        line_that_allows(hosts)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rule: &str, wanted: &str) -> bool {
        let (host, port) = wanted.rsplit_once(':').unwrap();
        let wanted = HostRule::new(host, port.parse().ok());
        HostRule::parse(rule).unwrap().allows(&wanted)
    }

    #[test]
    fn a_rule_allows_each_spelling_of_its_host() {
        for (rule, wanted) in [
            ("Example.com", "EXAMPLE.com.:8443"),
            ("example.com:443", "example.com:443"),
            ("*.example.com", "a.b.example.com:80"),
            ("localhost:80", "127.0.0.1:80"),
            ("[::1]:80", "localhost:80"),
            ("fd00:0::1", "[fd00::1]:80"),
            ("*", "10.0.0.1:22"),
        ] {
            assert!(allows(rule, wanted), "{rule} {wanted}");
        }
    }

    #[test]
    fn a_rule_allows_nothing_that_only_looks_like_its_host() {
        for (rule, wanted) in [
            ("example.com", "a.example.com:443"),
            ("example.com", "example.com.other.test:443"),
            ("example.com:443", "example.com:80"),
            ("*.example.com", "badexample.com:443"),
            ("*.example.com", "example.com:443"),
            ("*.1", "127.0.0.1:80"),
            ("localhost:80", "localhost:81"),
            ("localhost:80", "127.0.0.9:80"),
        ] {
            assert!(!allows(rule, wanted), "{rule} {wanted}");
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in [
            "https://example.com",
            "a b",
            "a:0",
            "a:b",
            "*a.com",
            "*:80",
            ":80",
            ".",
        ] {
            assert!(HostRule::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_spelling_of_an_address_is_a_remote_name() {
        for host in ["127.1", "2130706433", "0x7f000001", "[::1]", "a.localhost"] {
            assert!(!HostRule::new(host, None).is_remote_name(), "{host}");
        }
    }
}
