//! Settings that are read from text or worked out from others.

use super::{BackendName, ConfigError, DockerConfig, SandboxConfig};
use crate::suggest::did_you_mean;
use crate::text::truncate_for_display;
use std::fmt;
use std::str::FromStr;

impl SandboxConfig {
    /// The backend, with `enabled = false` taken as `none`.
    pub fn effective_backend(&self) -> BackendName {
        if self.enabled { self.backend } else { BackendName::None }
    }
}

impl BackendName {
    /// Every choice.
    pub const ALL: [Self; 6] = [Self::Auto, Self::Landlock, Self::Firejail, Self::Bubblewrap, Self::Docker, Self::None];
}

impl fmt::Display for BackendName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for BackendName {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        Self::ALL.into_iter().find(|backend| backend.name().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let hint = did_you_mean(name, &Self::ALL.map(Self::name));
            ConfigError::new(format!("there is no backend `{}`; {hint}", truncate_for_display(name)))
        })
    }
}

impl DockerConfig {
    /// `memory_limit` in bytes. `None` if it is unset, or is something that validation refuses.
    pub fn memory_limit_bytes(&self) -> Option<u64> {
        let text = self.memory_limit.as_ref()?.trim().to_ascii_lowercase();
        let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
        let shift = match &text[number.len()..] {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            "t" | "tb" | "tib" => 40,
            _ => return None,
        };
        let bytes = number.trim_end().parse::<f64>().ok()? * (1_u64 << shift) as f64;
        // Docker refuses less than 6 MiB.
        (6.0 * 1024.0 * 1024.0..1e18).contains(&bytes).then_some(bytes as u64)
    }

    /// `cpu_limit` in billionths of a CPU. `None` if it is unset, or is something that validation refuses.
    pub fn nano_cpus(&self) -> Option<i64> {
        let cpus: f64 = self.cpu_limit.as_ref()?.trim().parse().ok()?;
        (0.01..=65536.0).contains(&cpus).then(|| (cpus * 1e9).round() as i64)
    }
}
