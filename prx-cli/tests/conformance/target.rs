//! What a case runs on, and what is expected of each.

use prx_core::Guarantee::{self, Metadata, PrivateTmp, ProtectedPaths};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

/// Runs a program as if the host refused user namespaces. The limit that it sets is its own new namespace's.
/// bubblewrap can do the same, but fails now and then while Docker changes the host's mounts.
pub const NO_NAMESPACES: [&str; 7] = ["unshare", "--map-current-user", "--keep-caps", "sh", "-c", FORBID_MORE, "sh"];
const FORBID_MORE: &str =
    r#"echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv --inh-caps=-all --ambient-caps=-all "$@""#;
pub const IMAGE: &str = "prx-sandbox:latest";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// A plain shell, without prx: the control of a containment case.
    Unconfined,
    Landlock,
    LandlockWithoutNamespaces,
    Bubblewrap,
    Firejail,
    Docker,
}

impl Target {
    pub fn backend(self) -> &'static str {
        match self {
            Self::Unconfined => "none",
            Self::Landlock | Self::LandlockWithoutNamespaces => "landlock",
            Self::Bubblewrap => "bubblewrap",
            Self::Firejail => "firejail",
            Self::Docker => "docker",
        }
    }

    /// The guarantees that it does not give. Every run checks that the result reports exactly these as false.
    pub fn lacks(self, is_root: bool) -> &'static [Guarantee] {
        match self {
            Self::LandlockWithoutNamespaces => &[Metadata, ProtectedPaths, PrivateTmp],
            Self::Firejail if !is_root => &[PrivateTmp],
            _ => &[],
        }
    }

    /// Whether the host has what it needs. prx is not asked, so that a fault of its own never becomes a skip.
    pub fn is_on_host(self) -> bool {
        static FOUND: [OnceLock<bool>; 6] = [const { OnceLock::new() }; 6];
        let probe: &[&str] = match self {
            Self::Unconfined => &["true"],
            Self::Landlock => &["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "true"],
            Self::LandlockWithoutNamespaces => &[&NO_NAMESPACES[..], &["true"]].concat(),
            Self::Bubblewrap => &["bwrap", "--version"],
            Self::Firejail => &["firejail", "--version"],
            Self::Docker => &["docker", "image", "inspect", IMAGE],
        };
        let works =
            || Command::new(probe[0]).args(&probe[1..]).stdout(Stdio::null()).status().is_ok_and(|end| end.success());
        let is_there = *FOUND[self as usize].get_or_init(works);
        if !is_there {
            assert!(!crate::prerequisites::is_ci(), "CI must have {self:?}, but `{}` fails", probe.join(" "));
            eprintln!("skipped on {self:?}, because `{}` fails", probe.join(" "));
        }
        is_there
    }
}
