//! Timestamps, and how long things last in the ledger.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// How long a request waits to be decided, and an approval to be used.
pub const REQUEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How long a rejection also answers identical calls that have no key.
pub const REJECTION_LIFETIME: Duration = Duration::from_secs(3600);
/// How long arguments and results are kept after an entry ends. Keys are never deleted.
pub const RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// Milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The time on this host's clock.
    pub fn now() -> Self {
        Self(0).saturating_add(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    pub(super) fn saturating_add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    pub(super) fn to_rfc3339(self) -> String {
        const END_OF_9999: i64 = 253_402_300_799_999;
        let since_epoch = Duration::from_millis(self.0.clamp(0, END_OF_9999).unsigned_abs());
        humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).to_string()
    }
}
