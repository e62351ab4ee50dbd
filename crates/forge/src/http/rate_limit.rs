//! Remembers until when a forge wants no request. A file holds that too, for the next run from cron.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use ureq::http::HeaderMap;

use super::{Reply, header};
use crate::{ForgeError, ForgeErrorKind, Result};

/// A longer wait is an error, so that a command doesn't seem to hang.
const LONGEST_SLEEP: Duration = Duration::from_secs(90);
/// GitHub asks for this wait where it names none.
const USUAL_WAIT_SECONDS: i64 = 60;
/// A header that asks for more than a day is taken for a mistake.
const LONGEST_WAIT_SECONDS: i64 = 24 * 60 * 60;

pub(super) struct RateLimit {
    until: Cell<Timestamp>,
    file: Option<PathBuf>,
}

impl RateLimit {
    pub fn open(folder: Option<&Path>) -> Self {
        let file = folder.map(|folder| folder.join("no-requests-until"));
        let stored = file
            .as_ref()
            .and_then(|file| fs::read_to_string(file).ok()?.parse().ok());
        Self {
            until: Cell::new(stored.unwrap_or_default()),
            file,
        }
    }

    pub fn wait(&self, host: &str) -> Result<()> {
        let until = self.until.get();
        let left = Duration::try_from(until.duration_since(Timestamp::now())).unwrap_or_default();
        if left > LONGEST_SLEEP {
            let reason = format!("{host} limits its requests, and wants none until {until:.0}");
            return Err(ForgeError::new(ForgeErrorKind::RateLimited, reason));
        }
        std::thread::sleep(left);
        Ok(())
    }

    /// Notes any wait that the reply asks for. Returns whether the forge has turned the request down for that.
    pub fn heed(&self, headers: &HeaderMap, reply: &Reply) -> bool {
        let asked = seconds_to_wait(headers);
        let names_a_limit = || asked.is_some() || reply.body.contains("rate limit");
        let is_turned_down = reply.status == 429 || (reply.status == 403 && names_a_limit());
        if let Some(seconds) = asked.or(is_turned_down.then_some(USUAL_WAIT_SECONDS)) {
            let wait = SignedDuration::from_secs(seconds.clamp(1, LONGEST_WAIT_SECONDS));
            let until = Timestamp::now() + wait;
            self.until.set(until);
            if let Some(file) = &self.file {
                // Without the file, the next run is only told again.
                let _ = fs::write(file, until.to_string());
            }
        }
        is_turned_down
    }
}

fn seconds_to_wait(headers: &HeaderMap) -> Option<i64> {
    let parse_date = |text| {
        Some(
            DateTimeParser::new()
                .parse_timestamp(text)
                .ok()?
                .as_second(),
        )
    };
    // A time is by the forge's clock, which may differ from this machine's.
    let now = header(headers, "date").and_then(parse_date);
    let now = now.unwrap_or_else(|| Timestamp::now().as_second());
    if let Some(after) = header(headers, "retry-after") {
        return after
            .parse()
            .ok()
            .or_else(|| Some(parse_date(after)? - now));
    }
    let is_used_up = header(headers, "x-ratelimit-remaining") == Some("0");
    let reset: i64 = header(headers, "x-ratelimit-reset")
        .filter(|_| is_used_up)?
        .parse()
        .ok()?;
    Some(reset.saturating_sub(now).saturating_add(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_for(pairs: &[(&'static str, &str)]) -> Option<i64> {
        let mut headers = HeaderMap::new();
        headers.insert("date", "Thu, 01 Jan 1970 00:01:00 GMT".parse().unwrap());
        for (name, value) in pairs {
            headers.insert(*name, value.parse().unwrap());
        }
        seconds_to_wait(&headers)
    }

    #[test]
    fn a_wait_is_read_in_each_of_its_forms() {
        assert_eq!(wait_for(&[("retry-after", "7")]), Some(7));
        assert_eq!(
            wait_for(&[("retry-after", "Thu, 01 Jan 1970 00:01:30 GMT")]),
            Some(30)
        );
        let reset = ("x-ratelimit-reset", "100");
        assert_eq!(wait_for(&[("x-ratelimit-remaining", "0"), reset]), Some(41));
        assert_eq!(wait_for(&[("x-ratelimit-remaining", "1"), reset]), None);
    }
}
