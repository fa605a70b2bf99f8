//! What works on this host, found by running a command on each backend.

use prx_core::config::BackendName;
use prx_linux::cgroup::Cgroup;
use prx_linux::host;
use prx_shell::shell::try_backend;
use prx_shell::{Config, Dirs, Enforced, Guarantee};
use serde::Serialize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A backend is timed up to this often, for about this long.
const MOST_TRIALS: usize = 9;
const TIMING_BUDGET: Duration = Duration::from_millis(250);

#[derive(Debug, Serialize)]
pub struct Findings {
    pub host: Host,
    /// Where the commands ran.
    pub workspace: String,
    pub backends: Vec<Backend>,
    /// The backend that `auto` takes, or else why it takes none.
    pub auto: Option<String>,
    pub auto_error: Option<String>,
    /// The backend that the settings name, and whether a command runs on it.
    pub configured: BackendName,
    pub works: bool,
    /// Steps that would close gaps.
    pub advice: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Host {
    pub kernel: String,
    pub landlock_abi: Option<i32>,
    /// Whether a cgroup is delegated to prx.
    pub cgroup: bool,
    pub apparmor_restricts_namespaces: bool,
}

#[derive(Debug, Serialize)]
pub struct Backend {
    pub name: BackendName,
    pub available: bool,
    /// Why it cannot be used, and the way out.
    pub error: Option<String>,
    pub enforced: Enforced,
    /// The median time of a call, less prx's own start, policy and audit.
    pub call_ms: Option<f64>,
    pub gaps: Vec<Gap>,
}

#[derive(Debug, Serialize)]
pub struct Gap {
    pub guarantee: Guarantee,
    /// The cause, and the fix if there is one.
    pub cause: String,
}

impl Findings {
    pub async fn gather(config: Config, dirs: Dirs, workspace: PathBuf) -> Self {
        let (configured, config, dirs) = (config.sandbox.effective_backend(), Arc::new(config), Arc::new(dirs));
        let attempt = |name| try_backend(name, Arc::clone(&config), Arc::clone(&dirs), &workspace);
        let mut backends = Vec::new();
        for name in BackendName::ALL.into_iter().filter(|&name| name != BackendName::Auto) {
            let enforced = Enforced::default();
            let mut backend =
                Backend { name, available: false, error: None, enforced, call_ms: None, gaps: Vec::new() };
            match attempt(name).await {
                Ok(trial) => {
                    let mut times = vec![trial.time];
                    while times.len() < MOST_TRIALS
                        && times.iter().sum::<Duration>() < TIMING_BUDGET
                        && let Ok(again) = attempt(name).await
                    {
                        times.push(again.time);
                    }
                    (backend.available, backend.enforced) = (true, trial.enforced);
                    backend.call_ms = Some(median_milliseconds(times));
                    backend.gaps = trial.gaps.into_iter().map(Gap::new).collect();
                }
                Err(error) => backend.error = Some(error.to_string()),
            }
            backends.push(backend);
        }
        let (auto, auto_error) = match attempt(BackendName::Auto).await {
            Ok(trial) => (Some(trial.backend), None),
            Err(error) => (None, Some(error.to_string())),
        };
        let named = backends.iter().find(|backend| backend.name == configured);
        let works = named.map_or(auto.is_some(), |backend| backend.available);
        let host = Host::look();
        let advice = advice(&host, &backends);
        Self {
            host,
            workspace: workspace.to_string_lossy().into(),
            backends,
            auto,
            auto_error,
            configured,
            works,
            advice,
        }
    }
}

impl Gap {
    fn new((guarantee, cause): (Guarantee, Option<String>)) -> Self {
        Self { guarantee, cause: cause.unwrap_or_else(|| "this backend cannot give it; use another".into()) }
    }
}

impl Host {
    fn look() -> Self {
        let (major, minor) = host::get_kernel_version();
        let restriction = std::fs::read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").unwrap_or_default();
        Self {
            kernel: format!("{major}.{minor}"),
            landlock_abi: host::get_landlock_abi().ok(),
            cgroup: Cgroup::is_available(),
            apparmor_restricts_namespaces: restriction.starts_with(b"1"),
        }
    }
}

fn median_milliseconds(mut times: Vec<Duration>) -> f64 {
    times.sort_unstable();
    times[(times.len() - 1) / 2].as_micros() as f64 / 1000.0
}

fn advice(host: &Host, backends: &[Backend]) -> Vec<String> {
    // No setting gives `metadata` up, so its lack shows that the namespaces were refused.
    let lacks_namespaces = backends.iter().any(|at| at.name == BackendName::Landlock && !at.enforced.metadata);
    if !(host.apparmor_restricts_namespaces && lacks_namespaces) {
        return Vec::new();
    }
    let program = std::env::current_exe().unwrap_or_else(|_| "prx".into());
    vec![format!(
        "AppArmor keeps user namespaces from prx. Install its profile, and check that it lists {}:\n  \
         prx doctor --apparmor-profile | sudo tee /etc/apparmor.d/prx\n  \
         sudo apparmor_parser --replace /etc/apparmor.d/prx",
        program.display()
    )]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_is_advised_only_where_it_would_help() {
        let advised = |apparmor_restricts_namespaces, enforced| {
            let host =
                Host { kernel: "6.8".into(), landlock_abi: Some(4), cgroup: false, apparmor_restricts_namespaces };
            let name = BackendName::Landlock;
            let landlock = Backend { name, available: true, error: None, enforced, call_ms: None, gaps: Vec::new() };
            advice(&host, &[landlock]).concat().contains("--apparmor-profile")
        };
        assert!(advised(true, Enforced::only(&Guarantee::CORE)));
        assert!(!advised(true, Enforced::all()));
        assert!(!advised(false, Enforced::only(&Guarantee::CORE)));
    }
}
