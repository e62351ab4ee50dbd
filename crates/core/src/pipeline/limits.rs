//! Reads `limits` in the user's settings, which hold across all of their goals.

use super::budget::read_dollars;
use super::reader::Reader;
use super::sandbox::parse_size;
use super::yaml::Value;
use crate::record::dollars;

pub(super) const KEYS: &[&str] = &["agents", "usd_per_day", "disk"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// How many agents may run at once, over all repositories.
    pub agents: usize,
    /// What the agents of all repositories may spend on one local calendar day.
    pub usd_per_day: Option<f64>,
    /// How many bytes of layers each repository keeps between runs.
    pub disk: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            agents: 8,
            usd_per_day: None,
            disk: 2 << 30,
        }
    }
}

impl Limits {
    /// Every reason that is about the daily limit names it in this way.
    pub const DAILY_SETTING: &str = "`limits.usd_per_day`";

    pub(super) fn from_yaml(reader: &mut Reader, value: Option<&Value>) -> Self {
        let default = Self::default();
        let Some(fields) = value.and_then(|value| reader.fields(value, "`limits`", KEYS)) else {
            return default;
        };
        let agents = reader.number(fields.get("agents"), 1..=10_000);
        Self {
            agents: agents.unwrap_or(default.agents),
            usd_per_day: read_dollars(reader, fields.get("usd_per_day")),
            disk: read_disk(reader, fields.get("disk")).unwrap_or(default.disk),
        }
    }

    /// Says why no agent may run, if today's spending has reached the limit.
    pub fn daily_limit_reached(&self, spent: f64) -> Option<String> {
        let limit = self.usd_per_day.filter(|limit| spent >= *limit)?;
        Some(format!(
            "today's budget for all your goals is spent ({} of {}, by {})",
            dollars(spent),
            dollars(limit),
            Self::DAILY_SETTING
        ))
    }
}

/// A size needs its unit, since whoever writes `5` doesn't mean five bytes.
fn read_disk(reader: &mut Reader, value: Option<&Value>) -> Option<u64> {
    let value = value?;
    let text = reader.text(value)?;
    if let Some(bytes) = parse_size(&text)
        && (0.0..1e18).contains(&bytes)
        && (bytes == 0.0 || text.ends_with(char::is_alphabetic))
    {
        return Some(bytes as u64);
    }
    let message = format!("expected a size with a unit, such as 500MiB or 10GiB, not `{text}`");
    reader.fail(value.span, message)
}
