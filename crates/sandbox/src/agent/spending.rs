//! The ledger of what all of a user's agents have spent, in every repository.
//!
//! Only an agent's supervisor writes its cost here, and only what that has grown by. So a cost counts
//! once, and counts even while its daemon is dead. An entry has a time and no day, since only the
//! reader knows the user's time zone.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gatework_core::clock::now;
use gatework_core::environment::Environment;
use gatework_core::record::{Millis, round_usd};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

/// Each file holds the entries of this long a period, and is named by the period's number.
const FILE_MILLIS: Millis = 24 * 60 * 60 * 1000;
/// No local day reaches back further than this many files before the present one.
const EARLIER_FILES_KEPT: u64 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct SpendingLedger {
    folder: PathBuf,
}

impl SpendingLedger {
    pub fn below(limits_folder: &Path) -> Self {
        Self {
            folder: limits_folder.join("spending"),
        }
    }

    /// Returns the dollars spent since midnight, in the time zone of whoever has this environment.
    pub fn spent_today(&self, environment: &Environment) -> Result<f64> {
        self.spent_on_day_of(now(), time_zone_of(environment))
    }

    /// Many processes may do this at once, since a line is appended in one write.
    pub(super) fn add(&self, usd: f64, time: Millis) -> Result<()> {
        let period = time / FILE_MILLIS;
        let path = self.file_of(period);
        if !path.exists() {
            fs::create_dir_all(&self.folder)?;
            self.remove_files_before(period.saturating_sub(EARLIER_FILES_KEPT));
        }
        let mut file = File::options().create(true).append(true).open(path)?;
        // The line break comes first, so that what a full disk left of an entry can't spoil the next.
        Ok(file.write_all(format!("\n{time} {usd}").as_bytes())?)
    }

    fn spent_on_day_of(&self, time: Millis, zone: TimeZone) -> Result<f64> {
        let local = ZonedDateTime::new(Timestamp::from_millisecond(time as i64)?, zone);
        let midnight = local.start_of_day()?.timestamp().as_millisecond() as Millis;
        let mut spent = 0.0;
        for period in midnight / FILE_MILLIS..=time / FILE_MILLIS {
            let path = self.file_of(period);
            let bytes = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.with_context(|| format!("can't read {}", path.display()))?,
            };
            let text = String::from_utf8_lossy(&bytes);
            for (time, usd) in text.lines().filter_map(parse_entry) {
                if time >= midnight {
                    spent += usd;
                }
            }
        }
        Ok(round_usd(spent))
    }

    fn file_of(&self, period: u64) -> PathBuf {
        self.folder.join(period.to_string())
    }

    fn remove_files_before(&self, first_kept: u64) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let period = entry.file_name().to_string_lossy().parse::<u64>();
            if period.is_ok_and(|period| period < first_kept) {
                // Another supervisor may have removed it just now.
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn parse_entry(line: &str) -> Option<(Millis, f64)> {
    let (time, usd) = line.split_once(' ')?;
    let usd = usd.parse().ok().filter(|usd: &f64| usd.is_finite())?;
    Some((time.parse().ok()?, usd))
}

fn time_zone_of(environment: &Environment) -> TimeZone {
    let name = environment
        .get("TZ")
        .map(|name| name.trim_start_matches(':'));
    name.and_then(|name| TimeZone::get(name).or_else(|_| TimeZone::posix(name)).ok())
        .unwrap_or_else(TimeZone::system)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Millis {
        time.parse::<Timestamp>().unwrap().as_millisecond() as Millis
    }

    #[test]
    fn a_day_begins_at_the_users_own_midnight() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = SpendingLedger::below(folder.path());
        ledger.add(1.0, at("2030-05-01T23:59+09")).unwrap();
        ledger.add(0.1, at("2030-05-02T00:00+09")).unwrap();
        ledger.add(0.2, at("2030-05-02T11:00+09")).unwrap();
        let spent_in = |zone: &str| {
            let zone = time_zone_of(&Environment::from([("TZ".into(), zone.into())]));
            ledger.spent_on_day_of(at("2030-05-02T12:00+09"), zone)
        };
        assert_eq!(spent_in("JST-9").unwrap(), 0.3);
        assert_eq!(spent_in("UTC0").unwrap(), 0.2);
        assert_eq!(spent_in("EST5").unwrap(), 1.3);
    }

    #[test]
    fn a_damaged_entry_hides_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = SpendingLedger::below(folder.path());
        let noon = at("2030-05-01T12:00Z");
        ledger.add(1.0, noon).unwrap();
        let file = ledger.file_of(noon / FILE_MILLIS);
        let mut file = File::options().append(true).open(file).unwrap();
        file.write_all(b"\n19\xff\0").unwrap();
        ledger.add(2.0, noon).unwrap();
        assert_eq!(ledger.spent_on_day_of(noon, TimeZone::UTC).unwrap(), 3.0);
    }

    #[test]
    fn the_files_of_past_days_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = SpendingLedger::below(folder.path());
        ledger.add(1.0, at("2030-05-01T12:00Z")).unwrap();
        ledger.add(1.0, at("2030-05-09T12:00Z")).unwrap();
        assert_eq!(fs::read_dir(&ledger.folder).unwrap().count(), 1);
    }
}
