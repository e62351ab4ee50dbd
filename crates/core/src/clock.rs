//! Reads the wall clock. The engine never does, since each event comes with its time.

use crate::record::Millis;

/// Returns the time to put on a record.
pub fn now() -> Millis {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_millis() as Millis
}
