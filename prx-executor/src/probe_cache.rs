//! The results of probing backends on this host, so that slow probes are not repeated on every call.
//!
//! The cache only decides what is tried: the selected sandbox is always verified. While it is empty there is no file,
//! and it costs one failed `open` in the life of the process.

use crate::sync::lock;
use prx_core::Config;
use prx_core::plan::Environment;
use serde::{Deserialize, Serialize};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

const TIME_TO_LIVE: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct CacheEntry {
    #[serde(rename = "name")]
    key: String,
    #[serde(rename = "host")]
    host_fingerprint: u64,
    #[serde(rename = "seen")]
    insert_time: SystemTime,
}

impl CacheEntry {
    fn is_recent(&self) -> bool {
        self.insert_time.elapsed().is_ok_and(|age| age < TIME_TO_LIVE)
    }
}

struct LoadedEntries {
    entries: Vec<CacheEntry>,
    /// Computed on first use, since that takes many system calls.
    host_fingerprint: Option<u64>,
}

/// A set of keys in a file, each kept for an hour or until the host changes.
pub(crate) struct ProbeCache {
    path: PathBuf,
    config: Arc<Config>,
    environment: Arc<Environment>,
    loaded: Mutex<Option<LoadedEntries>>,
}

impl ProbeCache {
    pub fn new(path: PathBuf, config: Arc<Config>, environment: Arc<Environment>) -> Self {
        Self { path, config, environment, loaded: Mutex::default() }
    }

    pub fn contains(&self, key: &str) -> bool {
        let mut loaded = lock(&self.loaded);
        let LoadedEntries { entries, host_fingerprint } =
            loaded.get_or_insert_with(|| LoadedEntries { entries: self.read_entries(), host_fingerprint: None });
        let mut recent = entries.iter().filter(|entry| entry.key == key && entry.is_recent());
        recent.any(|entry| entry.host_fingerprint == *host_fingerprint.get_or_insert_with(|| self.fingerprint_host()))
    }

    /// Inserts or removes `key`.
    pub fn set_key(&self, key: &str, is_present: bool) {
        if self.contains(key) == is_present {
            return;
        }
        let mut loaded = lock(&self.loaded);
        let host_fingerprint =
            loaded.as_ref().and_then(|loaded| loaded.host_fingerprint).unwrap_or_else(|| self.fingerprint_host());
        let mut entries = self.read_entries();
        entries.retain(|entry| entry.is_recent() && (entry.key != key || entry.host_fingerprint != host_fingerprint));
        if is_present {
            entries.push(CacheEntry { key: key.to_owned(), host_fingerprint, insert_time: SystemTime::now() });
        }
        // If the write fails, the next process only probes again.
        let temporary_path = self.path.with_extension(rustix::thread::gettid().as_raw_nonzero().to_string());
        if let Ok(json) = serde_json::to_vec(&entries) {
            let _ = fs::write(&temporary_path, json).and_then(|()| fs::rename(&temporary_path, &self.path));
        }
        *loaded = Some(LoadedEntries { entries, host_fingerprint: Some(host_fingerprint) });
    }

    pub fn clear(&self) {
        let _ = fs::remove_file(&self.path);
        *lock(&self.loaded) = None;
    }

    fn read_entries(&self) -> Vec<CacheEntry> {
        fs::read(&self.path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// A hash of what a backend depends on: the boot, the user, an outer sandbox, the installed programs and the
    /// settings.
    fn fingerprint_host(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), rustix::process::geteuid().as_raw()).hash(&mut hasher);
        rustix::thread::no_new_privs().ok().hash(&mut hasher);
        fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
        ["/proc/self/ns/user", "/proc/self/ns/mnt"].map(|link| fs::read_link(link).ok()).hash(&mut hasher);
        // Installing a program changes its directory's mtime, as a new AppArmor profile does.
        for directory in self.environment.search_path().iter().chain([&"/etc/apparmor.d".into()]) {
            let mtime = directory.metadata().ok().map(|metadata| (metadata.mtime(), metadata.mtime_nsec()));
            (directory, mtime).hash(&mut hasher);
        }
        serde_json::to_vec(&(&self.config.sandbox, &self.config.network)).ok().hash(&mut hasher);
        hasher.finish()
    }
}
