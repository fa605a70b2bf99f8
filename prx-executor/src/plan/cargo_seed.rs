//! Copies the crates that a workspace has locked from the host's cargo home into the workspace's own.
//!
//! A command that can download needs a cache that it can write, and cargo reads only one. Without these copies,
//! listing any host at all would end the builds that worked offline.

use super::host::HostReader;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open, openat, renameat};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::sys::stat::{Mode, fstatat, mkdirat};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// The names of the workspace's own `registry` and `git` directories in its cache.
pub(super) const OWN_REGISTRY: &str = "cargo-registry";
pub(super) const OWN_GIT: &str = "cargo-git";

/// Lock files are looked for at the top of the workspace and in this many of its entries, never deeper.
const MAX_ENTRIES: usize = 100;
const MAX_LOCKS: usize = 16;
const MAX_LOCK_BYTES: u64 = 1 << 20;
const MAX_PACKAGES: usize = 10_000;

/// The source and the destination of the copies.
#[derive(Debug, PartialEq)]
pub(super) struct CargoSeed {
    /// The host's cargo home, which no command can write.
    pub cargo_home: PathBuf,
    pub workspace: PathBuf,
    /// The directory behind the private `~/.cache`. Commands write it, so no symlink in it is followed.
    pub cache: PathBuf,
    /// A directory that no command can reach.
    pub scratch: PathBuf,
}

impl CargoSeed {
    /// Copies what is missing, unless nothing has changed since the last time; `host` records what decides that. What
    /// cannot be copied is left for cargo to download or to report.
    pub fn copy_locked_packages(&self, host: &HostReader) {
        let directories = [self.workspace.clone()].into_iter().chain(list_children(host, &self.workspace, MAX_ENTRIES));
        let is_file = |path: &PathBuf| host.read_metadata(path).is_ok_and(|metadata| metadata.is_file());
        let locks: Vec<_> =
            directories.map(|directory| directory.join("Cargo.lock")).filter(is_file).take(MAX_LOCKS).collect();
        if locks.is_empty() {
            return;
        }
        let [registries, checkouts] = ["registry/cache", "git/checkouts"]
            .map(|name| list_children(host, &self.cargo_home.join(name), MAX_ENTRIES));
        let registries: Vec<_> = registries.collect();
        let fingerprint = compute_fingerprint(host, locks.iter().chain(&registries).cloned().chain(checkouts));
        let fingerprint_file = self.scratch.join("cargo-seed");
        let is_unchanged = host.read_file(&fingerprint_file, u64::MAX).is_ok_and(|previous| previous == fingerprint);
        if is_unchanged && host.exists(&self.cache.join(OWN_REGISTRY)) {
            return;
        }
        let locks: Vec<_> = locks.iter().filter_map(|lock| read_lock(lock).ok()).collect();
        let packages = locks.iter().flat_map(|lock| lock.split("[[package]]")).filter_map(Package::parse);
        let mut repositories = BTreeSet::new();
        for package in packages.take(MAX_PACKAGES) {
            match package.get_repository_name() {
                Some(name) => drop(repositories.insert(name.to_ascii_lowercase())),
                None => {
                    for registry in &registries {
                        self.copy_crate(registry, &package);
                    }
                }
            }
        }
        self.copy_repositories(&repositories, host);
        let _ = self.open_own_directory(Path::new(OWN_REGISTRY)).and_then(|_| fs::write(fingerprint_file, fingerprint));
    }

    fn copy_crate(&self, registry: &Path, Package { name, version, .. }: &Package<'_>) {
        let Some(registry) = registry.file_name() else { return };
        let lower = name.to_ascii_lowercase();
        let shard = match lower.len() {
            length @ ..=2 => length.to_string(),
            3 => format!("3/{}", &lower[..1]),
            _ => format!("{}/{}", &lower[..2], &lower[2..4]),
        };
        let [cache, index] = ["cache", "index"].map(|part| Path::new(part).join(registry));
        let entry = index.join(".cache").join(shard).join(lower);
        for file in [index.join("config.json"), entry, cache.join(format!("{name}-{version}.crate"))] {
            let _ = self.copy_file(&self.cargo_home.join("registry").join(&file), &Path::new(OWN_REGISTRY).join(&file));
        }
    }

    /// Cargo names a repository's directory by the end of its URL and a hash.
    fn copy_repositories(&self, names: &BTreeSet<String>, host: &HostReader) {
        let git_cache = self.cargo_home.join("git");
        let has_name = |directory: &PathBuf| {
            let parts = directory.file_name().and_then(|directory| directory.to_str()?.rsplit_once('-'));
            parts.is_some_and(|(start, _hash)| names.contains(&start.to_ascii_lowercase()))
        };
        let mut pending: Vec<_> = list_children(host, &git_cache.join("db"), usize::MAX).filter(has_name).collect();
        while let Some(path) = pending.pop() {
            let own = Path::new(OWN_GIT).join(path.strip_prefix(&git_cache).unwrap_or(&path));
            if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                let _ = self.open_own_directory(&own);
                pending.extend(list_children(host, &path, usize::MAX));
            } else {
                let _ = self.copy_file(&path, &own);
            }
        }
    }

    /// Copies `source` to `own` atomically, unless that is at least as recent.
    fn copy_file(&self, source: &Path, own: &Path) -> io::Result<()> {
        static COPIES: AtomicU64 = AtomicU64::new(0);
        let metadata = source.symlink_metadata()?;
        let (Some(parent), Some(name), true) = (own.parent(), own.file_name(), metadata.is_file()) else {
            return Ok(());
        };
        let directory = self.open_own_directory(parent)?;
        if fstatat(&directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok_and(|own| own.st_mtime >= metadata.mtime()) {
            return Ok(());
        }
        let temporary_path = format!("copy-{}-{}", std::process::id(), COPIES.fetch_add(1, Ordering::Relaxed));
        let temporary_path = self.scratch.join(temporary_path);
        let copied =
            fs::copy(source, &temporary_path).and_then(|_| Ok(renameat(AT_FDCWD, &temporary_path, &directory, name)?));
        copied.inspect_err(|_| drop(fs::remove_file(&temporary_path)))
    }

    /// Opens a directory of the cache, and creates it if it is missing.
    fn open_own_directory(&self, path: &Path) -> io::Result<OwnedFd> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let directory = path.iter().try_fold(open(&self.cache, flags, Mode::empty())?, |parent, name| {
            let _ = mkdirat(&parent, name, Mode::S_IRWXU);
            openat(&parent, name, flags, Mode::empty())
        });
        Ok(directory?)
    }
}

/// An entry of a lock file that cargo would have to fetch.
struct Package<'a> {
    name: &'a str,
    version: &'a str,
    source: &'a str,
}

impl<'a> Package<'a> {
    /// Cargo writes each field on a line of its own. A command may have written anything, so no name is a path.
    fn parse(table: &'a str) -> Option<Self> {
        let field =
            |key| table.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(" = \"")?.strip_suffix('"'));
        let is_word = |text: &&str, marks: &[u8]| {
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
        };
        Some(Self {
            name: field("name").filter(|name| is_word(name, b"-_"))?,
            version: field("version").filter(|version| is_word(version, b".+-"))?,
            source: field("source")?,
        })
    }

    /// The end of its git URL, if it has one.
    fn get_repository_name(&self) -> Option<&'a str> {
        let url = self.source.strip_prefix("git+")?.split(['?', '#']).next()?;
        url.trim_end_matches('/').trim_end_matches(".git").rsplit('/').next()
    }
}

fn read_lock(path: &Path) -> io::Result<String> {
    let file = File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
    io::read_to_string(file.take(MAX_LOCK_BYTES))
}

/// The first entries of `directory`, less its symlinks.
fn list_children(host: &HostReader, directory: &Path, max_count: usize) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = host.read_directory(directory, max_count).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())).map(|entry| entry.path())
}

/// A value that changes when one of `paths` does.
fn compute_fingerprint(host: &HostReader, paths: impl Iterator<Item = PathBuf>) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    for metadata in paths.filter_map(|path| host.read_metadata_with_times(&path).ok()) {
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()).hash(&mut hasher);
    }
    hasher.finish().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seed_fixture(name: &str, prepare: impl Fn(&Path)) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let lock = format!("[[package]]\r\nname = \"{name}\"\r\nversion = \"1.0.0\"\r\nsource = \"registry+x\"\r\n");
        for file in [
            "project/inner/Cargo.lock",
            "host/registry/cache/one/Used-1.0.0.crate",
            "host/registry/cache/one/unused-1.0.0.crate",
            "host/registry/index/one/.cache/us/ed/used",
            "host/secret-1.0.0.crate",
            "cache/other",
            "outside/other",
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, &lock)).unwrap();
        }
        prepare(root.path());
        let [cargo_home, workspace, cache] = ["host", "project", "cache"].map(|name| root.path().join(name));
        CargoSeed { cargo_home, workspace, cache, scratch: root.path().into() }
            .copy_locked_packages(&HostReader::default());
        root
    }

    #[test]
    fn only_what_is_locked_is_copied() {
        let root = seed_fixture("Used", |_| {});
        let own = root.path().join("cache").join(OWN_REGISTRY);
        assert!(own.join("cache/one/Used-1.0.0.crate").exists() && own.join("index/one/.cache/us/ed/used").exists());
        assert!(!own.join("cache/one/unused-1.0.0.crate").exists());
    }

    #[test]
    fn neither_a_name_nor_a_symlink_leads_elsewhere() {
        let root = seed_fixture("../../../secret", |_| {});
        assert_eq!(
            list_children(&HostReader::default(), &root.path().join("cache"), 9).filter(|path| path.is_file()).count(),
            1
        );
        let link =
            |root: &Path| std::os::unix::fs::symlink("../outside", root.join("cache").join(OWN_REGISTRY)).unwrap();
        assert_eq!(
            list_children(&HostReader::default(), &seed_fixture("Used", link).path().join("outside"), 9).count(),
            1
        );
    }
}
