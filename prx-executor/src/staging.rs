//! The disk quota of a staged call.

use prx_core::Config;
use prx_core::plan::Plan;

/// Returns once the staging directories of `plan` hold more than `max_staged_mb`, and never for an unstaged plan.
#[cfg_attr(not(feature = "staging"), allow(unused_variables))]
pub(crate) async fn wait_until_quota_exceeded(plan: &Plan, config: &Config) {
    #[cfg(feature = "staging")]
    if let Some(staging) = &plan.staging {
        use std::time::{Duration, Instant};
        const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);

        let max_bytes = config.resources.max_staged_mb.saturating_mul(1 << 20);
        let mut poll_interval = MIN_POLL_INTERVAL;
        loop {
            tokio::time::sleep(poll_interval).await;
            let (staging, start_time) = (staging.clone(), Instant::now());
            let usage = prx_core::blocking::run_blocking(move || prx_workspace::staged::disk_usage(&staging)).await;
            if usage.is_ok_and(|bytes| bytes > max_bytes) {
                return;
            }
            // A large tree takes long to measure, which must not cost the command a core.
            poll_interval = MIN_POLL_INTERVAL.max(start_time.elapsed() * 4);
        }
    }
    std::future::pending().await
}
