//! The host's system directories, less their secrets.

use super::draft::PendingWrite;
use super::error::PlanError;
use super::host::HostReader;
use super::layout::Layout;
use super::private_etc;
use nix::unistd::{AccessFlags, geteuid};
use prx_core::plan::{Origin, SYSTEM_DIRECTORIES};
use std::io::ErrorKind;
use std::path::Path;

/// Password hashes and private keys. An ordinary user cannot read most of them anyway, and then pays nothing.
const SECRETS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/letsencrypt",
    "/etc/wireguard",
    "/etc/krb5.keytab",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
];

/// With `is_network_open`, it also adds the DNS resolver's file, which is often a symlink into `/run`.
pub(super) fn add_system_directories(layout: &mut Layout, is_network_open: bool, host: &HostReader) {
    for path in SYSTEM_DIRECTORIES.iter().chain(is_network_open.then_some(&"/etc/resolv.conf")) {
        if let Ok(resolved) = host.resolve(Path::new(path)) {
            layout.add_bind(resolved, false, Origin::System);
        }
    }
}

pub(super) fn hide_system_secrets(
    layout: &mut Layout,
    state: &Path,
    host: &HostReader,
    writes: &mut Vec<PendingWrite>,
) -> Result<(), PlanError> {
    let private = if geteuid().is_root() { private_etc::list_private_paths(state, host, writes)? } else { Vec::new() };
    let known = SECRETS.iter().copied().filter(|path| is_reachable(Path::new(path), host));
    for path in known.chain(private.iter().map(String::as_str).filter(|path| !SECRETS.contains(path))) {
        if let Ok(resolved) = host.resolve(Path::new(path)) {
            layout.add_hidden(resolved, Origin::System);
        }
    }
    Ok(())
}

/// A directory of keys often lets a group search it without listing it.
fn is_reachable(path: &Path, host: &HostReader) -> bool {
    match host.check_access(path, AccessFlags::R_OK) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => host.check_access(path, AccessFlags::X_OK).is_ok(),
        result => result.is_ok(),
    }
}
