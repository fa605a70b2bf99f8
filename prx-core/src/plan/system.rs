//! The host's system directories.

use std::path::Path;

/// The directories that hold the host's programs and their settings.
///
/// No directory with sockets belongs here, so none of `/run` and little of `/var`: a read-only mount does not stop a
/// connection. apk's database lies in `/lib`.
pub const SYSTEM_DIRECTORIES: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/snap",
    "/sys/devices/system",
    "/var/lib/dpkg",
    "/var/lib/rpm",
    "/var/lib/pacman",
];

/// Whether `path`, as it is spelled, lies in one of [`SYSTEM_DIRECTORIES`].
pub fn is_system_path(path: &Path) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    let mut suffixes = SYSTEM_DIRECTORIES.iter().filter_map(|directory| path.strip_prefix(directory.as_bytes()));
    suffixes.any(|suffix| matches!(suffix.first(), None | Some(b'/')))
}
