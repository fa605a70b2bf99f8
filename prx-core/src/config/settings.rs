//! Every setting, with its default.

use crate::{Decision, Guarantee};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The `[security]` table. Every key is optional.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// What a command can reach.
    pub sandbox: SandboxConfig,
    /// Limits on a command.
    pub resources: ResourcesConfig,
    /// Which calls run, ask or are denied.
    pub tool_policy: ToolPolicyConfig,
    /// The hosts that commands and `http_request` may reach.
    pub network: NetworkConfig,
    /// The audit log.
    pub audit: AuditConfig,
    /// The built-in tools other than `shell`.
    pub tools: super::ToolsConfig,
    /// `prx serve` and `prx mcp`.
    pub server: super::ServerConfig,
    /// The file that this was read from. No command can alter it.
    #[serde(skip)]
    pub source: Option<PathBuf>,
}

/// `[security.sandbox]`: what a command can reach.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxConfig {
    /// False means `backend = "none"`.
    pub enabled: bool,
    /// The backend that runs commands.
    pub backend: BackendName,
    /// Arguments added to those that prx gives Firejail.
    pub firejail_args: Vec<String>,
    /// More paths to read. `~/` is the home folder; a relative path is in the workspace.
    pub readonly_paths: Vec<PathBuf>,
    /// More paths to write.
    pub writable_paths: Vec<PathBuf>,
    /// Paths that can be neither read nor written, even inside a granted folder.
    pub hidden_paths: Vec<PathBuf>,
    /// Workspace paths that cannot be changed. When set, it replaces the default list.
    pub protected_paths: Option<Vec<PathBuf>>,
    /// Give commands the host's whole network.
    pub allow_network: bool,
    /// The shell that runs a command line.
    pub shell: PathBuf,
    /// Guarantees beyond the core without which no command runs.
    pub require: Vec<Guarantee>,
    /// Whether a call may ask a reviewer to run outside the sandbox.
    pub allow_unsandboxed: bool,
    /// Settings of the Docker backend.
    pub docker: DockerConfig,
    /// Settings that are added when the bubblewrap backend runs.
    pub bubblewrap: BubblewrapConfig,
}

impl Default for SandboxConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            backend: BackendName::Auto,
            firejail_args: Vec::new(),
            readonly_paths: Vec::new(),
            writable_paths: Vec::new(),
            hidden_paths: Vec::new(),
            protected_paths: None,
            allow_network: false,
            shell: PathBuf::from("/bin/sh"),
            require: Vec::new(),
            allow_unsandboxed: false,
            docker: DockerConfig::default(),
            bubblewrap: BubblewrapConfig::default(),
        }
    }
}

/// A choice of backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BackendName {
    /// The first backend that gives the most on this host.
    Auto,
    /// Landlock and seccomp, in namespaces where the host grants them.
    Landlock,
    /// Firejail.
    Firejail,
    /// Bubblewrap.
    Bubblewrap,
    /// A fresh Docker container for each command.
    Docker,
    /// No isolation.
    None,
}

impl BackendName {
    /// The name used in configuration and results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Landlock => "landlock",
            Self::Firejail => "firejail",
            Self::Bubblewrap => "bubblewrap",
            Self::Docker => "docker",
            Self::None => "none",
        }
    }
}

/// `[security.sandbox.docker]`: settings of the Docker backend.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DockerConfig {
    /// The image that commands run in.
    pub image: String,
    /// The Docker network. When set, it wins over `allow_network`.
    pub network: Option<String>,
    /// A size such as `256m`. The lower of this and `max_memory_mb` holds.
    pub memory_limit: Option<String>,
    /// A number of CPUs, such as `1.0`.
    pub cpu_limit: Option<String>,
}

impl Default for DockerConfig {
    fn default() -> Self {
        Self { image: "prx-sandbox:latest".into(), network: None, memory_limit: None, cpu_limit: None }
    }
}

/// `[security.sandbox.bubblewrap]`: added to the general settings when this backend runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BubblewrapConfig {
    /// When set, it wins over the general `allow_network`.
    pub allow_network: Option<bool>,
    /// More paths to write.
    pub writable_paths: Vec<PathBuf>,
    /// More paths to read.
    pub readonly_paths: Vec<PathBuf>,
}

/// `[security.resources]`: limits on a command. A key that is set wins over the preset.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ResourcesConfig {
    /// The preset that gives the limits which are not set.
    pub limits: LimitsPreset,
    /// The memory that all of a command's processes may hold together, in MiB.
    pub max_memory_mb: Option<u64>,
    /// Wall-clock time, despite the name.
    pub max_cpu_time_seconds: Option<u64>,
    /// Processes alive at once, besides the shell.
    pub max_subprocesses: Option<u32>,
    /// When false, no peak figure is reported. The limit still holds.
    pub memory_monitoring: bool,
    /// The size of a result's output: at most 1048576. Unset, MCP uses 65536.
    pub max_output_bytes: Option<usize>,
    /// Wall-clock time of a background job.
    pub max_job_seconds: u64,
    /// Background jobs running at once in one session.
    pub max_jobs: usize,
    /// The disk that one staged call may take, in MiB.
    pub max_staged_mb: u64,
    /// The disk space that commands must leave free, in MiB. 0 is no reserve.
    pub min_free_disk_mb: u64,
}

impl Default for ResourcesConfig {
    fn default() -> Self {
        Self {
            limits: LimitsPreset::Strict,
            max_memory_mb: None,
            max_cpu_time_seconds: None,
            max_subprocesses: None,
            memory_monitoring: true,
            max_output_bytes: None,
            max_job_seconds: 8 * 3600,
            max_jobs: 8,
            max_staged_mb: 1024,
            min_free_disk_mb: 64,
        }
    }
}

/// A set of limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LimitsPreset {
    /// 512 MiB, 60 seconds and 10 processes.
    Strict,
    /// Scaled to the host, for compilers and test runs.
    Build,
}

/// `[security.tool_policy]`: which calls run, ask or are denied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolPolicyConfig {
    /// The decision for each tool, by name.
    pub tools: BTreeMap<String, Decision>,
    /// Rules that refine the decision for `shell`.
    pub rules: Vec<RuleConfig>,
}

/// One `[[security.tool_policy.rules]]` entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleConfig {
    /// The words that a command starts with.
    pub prefix: Vec<String>,
    /// What happens to a command that matches.
    pub decision: Decision,
    /// Lines that must match, checked when the file loads.
    #[serde(default)]
    pub matches: Vec<String>,
    /// Lines that must not match, checked when the file loads.
    #[serde(default)]
    pub not_matches: Vec<String>,
}

/// `[security.network]`: the hosts that commands and `http_request` may reach.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NetworkConfig {
    /// Names, `*.` patterns, addresses and ranges, each with an optional port.
    pub allow_hosts: Vec<String>,
    /// No network at all, whatever else is set or granted.
    pub air_gap: bool,
}

/// `[security.audit]`: the audit log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AuditConfig {
    /// Whether calls are logged.
    pub enabled: bool,
}

impl Default for AuditConfig {
    fn default() -> Self {
        Self { enabled: true }
    }
}
