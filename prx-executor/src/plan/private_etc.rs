//! Finds what in `/etc` is not for everyone to read.
//!
//! Root stays the owner of those files when it has no capabilities, and no table knows every program's key file.
//! The walk takes milliseconds, so its result is cached in the state directory.

use super::draft::PendingWrite;
use super::error::PlanError;
use super::host::HostReader;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

const CACHE_FILE: &str = "private-etc.v1";
const CACHE_MAX_AGE: Duration = Duration::from_secs(600);

pub(super) fn list_private_paths(
    state: &Path,
    host: &HostReader,
    writes: &mut Vec<PendingWrite>,
) -> Result<Vec<String>, PlanError> {
    let cache_file = state.join(CACHE_FILE);
    let text = match read_unexpired_cache(&cache_file, host) {
        Some(text) => text,
        None => {
            // The whole tree is too large to watch. The next plan depends on the cache file instead.
            host.mark_uncacheable();
            let mut text = String::new();
            collect_private_paths(Path::new("/etc"), host, &mut text)?;
            writes.push(PendingWrite::CacheFile { path: cache_file, content: text.clone().into_bytes() });
            text
        }
    };
    Ok(text.split_terminator('\0').map(str::to_owned).collect())
}

fn read_unexpired_cache(cache_file: &Path, host: &HostReader) -> Option<String> {
    let written_at = host.read_metadata(cache_file).ok()?.modified().ok()?;
    let etc = host.resolve(Path::new("/etc")).ok()?.path;
    let etc_modified_at = host.read_metadata_with_times(&etc).ok()?.modified().ok()?;
    if written_at.elapsed().ok()? >= CACHE_MAX_AGE || etc_modified_at >= written_at {
        return None;
    }
    String::from_utf8(host.read_file(cache_file, u64::MAX).ok()?).ok()
}

fn collect_private_paths(directory: &Path, host: &HostReader, found: &mut String) -> Result<(), PlanError> {
    for entry in host.list_directory(directory)? {
        // A lock such as `group.lock` may be gone by the time it is to be hidden, which would fail the call.
        let is_transient = entry.file_name().as_encoded_bytes().ends_with(b".lock");
        if is_transient || entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
            continue;
        }
        let (Ok(metadata), path) = (entry.metadata(), entry.path()) else { continue };
        let is_public = metadata.mode() & 0o004 != 0;
        if is_public && metadata.is_dir() {
            collect_private_paths(&path, host, found)?;
        } else if !is_public && metadata.size() > 0 {
            found.extend([&*path.to_string_lossy(), "\0"]);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn only_what_is_not_public_is_found() {
        let etc = tempfile::tempdir().unwrap();
        fs::create_dir(etc.path().join("app")).unwrap();
        for (name, mode) in [("app/key", 0o600), ("app/settings", 0o644), ("group.lock", 0o600)] {
            fs::write(etc.path().join(name), "x").unwrap();
            fs::set_permissions(etc.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        let mut found = String::new();
        collect_private_paths(etc.path(), &HostReader::default(), &mut found).unwrap();
        assert_eq!(found, format!("{}/app/key\0", etc.path().display()));
    }
}
