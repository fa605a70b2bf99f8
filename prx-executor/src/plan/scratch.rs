//! What persists between calls for each workspace: its temporary directory and its caches.

pub use prx_core::plan::scratch::{make_private, remove};
use sha2::{Digest, Sha256};
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// How long a workspace's directories are kept after their last use.
pub const EXPIRY: Duration = Duration::from_secs(30 * DAY.as_secs());

/// The subdirectories that back the sandbox's `/tmp` and `~/.cache`.
pub(super) const TEMP_NAME: &str = "tmp";
pub(super) const CACHE_NAME: &str = "cache";

const DAY: Duration = Duration::from_secs(24 * 3600);
const NAME_BYTES: usize = 10;

/// The directory of `workspace` under prx's `cache`.
pub fn get_directory(cache: &Path, workspace: &Path) -> PathBuf {
    let digest = Sha256::digest(workspace.as_os_str().as_encoded_bytes());
    let digits = digest[..NAME_BYTES].iter().flat_map(|byte| [byte >> 4, byte & 15]);
    cache.join(digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect::<String>())
}

/// Every workspace's directory under `cache`. Nothing else that lies there is ever removed.
pub fn list_directories(cache: &Path) -> Vec<PathBuf> {
    let is_digest = |name: &str| name.len() == 2 * NAME_BYTES && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_str().is_some_and(is_digest)).map(|entry| entry.path()).collect()
}

/// Whether the directory with `metadata` was marked as used within the last day.
pub(super) fn is_recent(metadata: &Metadata) -> bool {
    get_age(metadata).is_some_and(|age| age < DAY)
}

pub(super) fn mark_used(directory: &Path) -> io::Result<()> {
    File::open(directory)?.set_modified(SystemTime::now())
}

/// Removes the directories under `cache` that were unused for [`EXPIRY`].
pub(super) fn remove_expired(cache: &Path) {
    for directory in list_directories(cache) {
        if directory.symlink_metadata().is_ok_and(|metadata| get_age(&metadata).is_some_and(|age| age > EXPIRY)) {
            // The next maintenance retries a failed removal.
            let _ = remove(&directory);
        }
    }
}

fn get_age(metadata: &Metadata) -> Option<Duration> {
    Some(metadata.modified().ok()?.elapsed().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn unused_directories_expire_even_with_inaccessible_subdirectories() {
        let cache = tempfile::tempdir().unwrap();
        let [old, new] = ["/old", "/new"].map(|workspace| get_directory(cache.path(), Path::new(workspace)));
        let foreign = cache.path().join("notes");
        fs::create_dir_all(old.join("locked/inner")).unwrap();
        fs::set_permissions(old.join("locked"), fs::Permissions::from_mode(0o000)).unwrap();
        fs::create_dir(&foreign).unwrap();
        for directory in [&old, &foreign] {
            File::open(directory).unwrap().set_modified(SystemTime::now() - EXPIRY - DAY).unwrap();
        }
        make_private(&new).unwrap();
        remove_expired(cache.path());
        assert!(new.exists() && foreign.exists() && !old.exists());
    }
}
