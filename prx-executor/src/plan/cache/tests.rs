//! The cache against real changes of the host. The oracle is a plan computed without it.

use super::plan_cache::{PlanCache, PlanRequest};
use super::tracker::MAX_AGE;
use crate::plan::fixture::HostFixture;
use proptest::prelude::*;
use prx_core::ToolError;
use prx_core::backend::BackendProfile;
use prx_core::plan::Plan;
use prx_workspace::protected::Survey;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const SETUP: &str = "
    mkdir -p home/.cargo/bin home/.nvm/versions/node/v1/bin home/.nvm/versions/node/v1/etc tools/1/bin tools/2/bin
    mkdir -p home/project/.git home/.config/git shown state
    touch home/.cargo/bin/cargo shown/file
    ln -s 1 tools/current
    printf '[include]\npath = ~/included\n' > home/.gitconfig
    printf '[user]\nname = A\n' > home/included
    ln home/included outside/hard-link
    echo '[build]' > home/.cargo/config.toml
    echo '*.a' > home/.config/git/ignore";

/// Each of these changes the plan of a new fixture.
const RELEVANT_CHANGES: &[&str] = &[
    "echo token > home/.nvm/vars",
    "echo _auth=a > home/.nvm/versions/node/v1/etc/npmrc",
    "mkdir -p home/.nvm/versions/node/v2/etc; echo _auth=a > home/.nvm/versions/node/v2/etc/npmrc",
    "echo 'jobs = 1' >> home/.cargo/config.toml",
    "mv tools/1 tools/old$$; mkdir -p tools/1/bin",
    "ln -sfn 2 tools/current",
    "mv tools tools$$",
    "mkdir -p home/.local/bin",
    "mv home/project home/old$$; mkdir home/project",
    "rm -r home/project",
    "printf '[user]\nemail = a@example.com\n' >> home/.gitconfig",
    "printf '[user]\nname = B\n' > home/new; mv home/new home/included",
    "printf '[user]\nname = C\n' > outside/hard-link",
    "printf '[core]\nexcludesFile = ~/none\n' > home/project/.git/config",
    "echo '*.b' >> home/.config/git/ignore",
    "mkdir -p home/project/a/b; touch home/project/a/b/.env",
    "touch home/project/.envrc",
    "mv cache cache$$",
    "for directory in cache/*/tmp; do mv $directory $directory$$; done",
    "chmod 1755 home/project",
    "chmod 600 shown/file",
    "ln shown/file outside/link$$",
];

/// These revert or extend the changes above, or are irrelevant.
const OTHER_CHANGES: &[&str] = &[
    "mkdir -p home/project/.git",
    "rm -r home/project/a",
    "mv home/project/a outside/a$$; ln -s ../../outside/a$$ home/project/a",
    "rm home/.nvm/vars",
    "echo fund=false > home/.nvm/versions/node/v1/etc/npmrc",
    "ln -sfn current tools/current",
    "ln -sfn 1 tools/current",
    "rm home/included",
    "rm -r cache/*",
    "chmod 0 cache/*/tmp",
    "chmod 755 home/project",
    ORDINARY_WORK,
];

const ORDINARY_WORK: &str = "
    for directory in . home home/project home/project/.git cache/*/tmp cache/*/cache state; do
        mkdir $directory/work; echo a > $directory/file; chmod +x $directory/file; rm -r $directory/work $directory/file
    done";

struct CacheFixture {
    host: HostFixture,
    cache: PlanCache,
    uncached: PlanCache,
    /// The tests share the inotify queue, and one of them overflows it.
    _lock: MutexGuard<'static, ()>,
}

impl CacheFixture {
    fn new(configure: impl FnOnce(&mut HostFixture)) -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        let lock = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let mut host = HostFixture::new(&[]);
        host.run_script(SETUP).unwrap();
        let entries = ["home/.cargo/bin", "home/.nvm/versions/node/v1/bin", "home/.local/bin", "tools/current/bin"];
        host.variables =
            vec![("PATH", std::env::join_paths(entries.map(|entry| host.root.join(entry))).unwrap().into())];
        host.config.sandbox.hidden_paths = vec!["a/b/.env".into()];
        host.config.sandbox.readonly_paths = vec![host.root.join("shown/file")];
        configure(&mut host);
        let (config, dirs) = (Arc::new(host.config.clone()), Arc::new(host.dirs.clone()));
        let cache = PlanCache::new(config.clone(), dirs.clone(), host.get_environment());
        let uncached = PlanCache::new_disabled(config, dirs, host.get_environment());
        Self { host, cache, uncached, _lock: lock }
    }

    fn get_plan_in(&self, cache: &PlanCache, workspace: &Path) -> Result<Arc<Plan>, ToolError> {
        let HostFixture { grants, dirs, .. } = &self.host;
        let survey = Survey::take(workspace, None, &[], dirs).map_err(|error| ToolError::Invalid(error.to_string()))?;
        cache.get_plan(&PlanRequest { workspace, grants, staging: None, profile: &BackendProfile::default() }, &survey)
    }

    fn get_plan(&self) -> Result<Arc<Plan>, ToolError> {
        self.get_plan_in(&self.cache, &self.host.workspace)
    }

    fn get_fresh_plan(&self) -> Result<Arc<Plan>, ToolError> {
        self.get_plan_in(&self.uncached, &self.host.workspace)
    }

    fn is_cached(&self) -> bool {
        super::watcher::process_events();
        self.cache.with_last_tracker(|tracker| tracker.is_current())
    }

    /// Requests the plan until it is cached. The first plans write files that later ones read.
    fn warm_up(&self) -> Arc<Plan> {
        let mut plans = (0..10).map(|_| self.get_plan().unwrap());
        plans.find(|_| self.is_cached()).expect("the plan was not cached")
    }
}

/// Whether this process has an inotify watch on `path`.
fn is_watched(path: &Path) -> bool {
    let field = format!(" ino:{:x} ", path.metadata().unwrap().ino());
    let mut descriptors = fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
    descriptors.any(|entry| fs::read_to_string(entry.path()).is_ok_and(|text| text.contains(&field)))
}

#[test]
fn each_kind_of_dependency_invalidates_the_plan() {
    for script in RELEVANT_CHANGES {
        let fixture = CacheFixture::new(|_| {});
        let before = fixture.warm_up();
        fixture.host.run_script(script).expect(script);
        let after = fixture.get_plan();
        assert_ne!(after, Ok(before), "{script}");
        assert_eq!(after, fixture.get_fresh_plan(), "{script}");
    }
}

#[test]
fn ordinary_work_keeps_the_plan_cached() {
    let fixture = CacheFixture::new(|_| {});
    let before = fixture.warm_up();
    fixture.host.run_script(ORDINARY_WORK).unwrap();
    assert!(fixture.is_cached());
    assert!(Arc::ptr_eq(&before, &fixture.get_plan().unwrap()));
}

#[test]
fn an_expired_plan_is_computed_again_and_keeps_its_arc() {
    let fixture = CacheFixture::new(|_| {});
    let before = fixture.warm_up();
    fixture.cache.with_last_tracker(|tracker| tracker.advance_age(MAX_AGE));
    assert!(!fixture.is_cached());
    assert!(Arc::ptr_eq(&before, &fixture.warm_up()));
}

#[test]
fn a_change_that_is_lost_in_a_queue_overflow_is_seen() {
    let fixture = CacheFixture::new(|_| {});
    let before = fixture.warm_up();
    let capacity: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let [first, second] = ["first", "second"].map(|name| fixture.host.workspace.join(name));
    fs::write(&first, "").unwrap();
    for _ in 0..=capacity / 4 {
        fs::rename(&first, &second).and_then(|()| fs::rename(&second, &first)).unwrap();
    }
    fixture.host.run_script(RELEVANT_CHANGES[0]).unwrap();
    assert_ne!(fixture.get_plan().unwrap(), before);
}

#[test]
fn a_new_mount_invalidates_the_plan() {
    const CHILD_VARIABLE: &str = "PRX_TEST_IN_MOUNT_NAMESPACE";
    if std::env::var_os(CHILD_VARIABLE).is_none() {
        let mut unshare = std::process::Command::new("unshare");
        unshare.args(["--map-root-user", "--mount"]).env(CHILD_VARIABLE, "1");
        if !std::process::Command::new("unshare").args(unshare.get_args()).arg("true").status().unwrap().success() {
            return eprintln!("skipped: this host has no user namespaces");
        }
        let output = unshare.arg(std::env::current_exe().unwrap()).arg("a_new_mount_invalidates").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
    }
    // In a user namespace, the files of unmapped users in `/etc` cannot be read and so cannot be watched.
    let fixture = CacheFixture::new(|_| {});
    fixture.get_plan().unwrap();
    fs::write(fixture.host.dirs.state.join("private-etc.v1"), "").unwrap();
    let before = fixture.warm_up();
    fixture.host.run_script("mount -t tmpfs none tools/1/bin").unwrap();
    let after = fixture.get_plan();
    fixture.host.run_script("umount tools/1/bin").unwrap();
    assert_ne!(after.unwrap(), before);
}

#[test]
fn a_dependency_outside_the_local_file_systems_prevents_caching() {
    let fixture = CacheFixture::new(|host| host.config.sandbox.readonly_paths.push("/sys/kernel".into()));
    for _ in 0..5 {
        assert_eq!(fixture.get_plan().unwrap(), fixture.get_fresh_plan().unwrap());
        assert!(!fixture.is_cached());
    }
    assert!(!is_watched(&fixture.host.workspace));
}

#[test]
fn a_request_with_grants_bypasses_the_cache() {
    let mut fixture = CacheFixture::new(|_| {});
    let before = fixture.warm_up();
    fixture.host.grants.hosts = vec!["example.com".into()];
    assert_ne!(fixture.get_plan().unwrap().network, before.network);
    fixture.host.grants.hosts.clear();
    assert!(Arc::ptr_eq(&before, &fixture.get_plan().unwrap()));
}

#[test]
fn eviction_and_drop_release_the_watches() {
    let fixture = CacheFixture::new(|_| {});
    fixture.warm_up();
    assert!(is_watched(&fixture.host.workspace));
    let HostFixture { grants, dirs, workspace, root, .. } = &fixture.host;
    let (survey, profile) = (Survey::take(workspace, None, &[], dirs).unwrap(), &BackendProfile::default());
    for index in 0..super::plan_cache::MAX_PLAN_COUNT {
        let request = PlanRequest { workspace: &dirs.state.join(index.to_string()), grants, staging: None, profile };
        assert!(fixture.cache.get_plan(&request, &survey).is_err());
    }
    assert!(!is_watched(workspace));

    fixture.warm_up();
    assert!(is_watched(root));
    drop(fixture.cache);
    assert!(!is_watched(root));
}

#[test]
fn a_new_lock_file_is_seeded_under_a_cached_plan() {
    let fixture = CacheFixture::new(|host| {
        host.config.sandbox.allow_network = true;
        host.run_script("mkdir -p home/.cargo/registry/cache/one; touch home/.cargo/registry/cache/one/used-1.crate")
            .unwrap();
    });
    let plan = fixture.warm_up();
    fixture.get_plan().unwrap();
    let lock = "[[package]]\nname = \"used\"\nversion = \"1\"\nsource = \"registry+x\"\n";
    fs::write(fixture.host.workspace.join("Cargo.lock"), lock).unwrap();
    assert!(fixture.is_cached());
    fixture.get_plan().unwrap();
    assert!(plan.scratch.join("cache/cargo-registry/cache/one/used-1.crate").exists());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// The number of requests between changes varies, so that changes land in every stage of the warm-up.
    #[test]
    fn the_cached_plan_always_equals_a_fresh_one(
        steps in prop::collection::vec((prop::sample::select([RELEVANT_CHANGES, OTHER_CHANGES].concat()), 0..4), 1..16),
    ) {
        let fixture = CacheFixture::new(|_| {});
        fixture.warm_up();
        for (script, request_count) in steps {
            // A script fails when an earlier one has removed its operand.
            fixture.host.run_script(script);
            for _ in 0..request_count {
                prop_assert_eq!(fixture.get_plan(), fixture.get_fresh_plan(), "{}", script);
            }
        }
    }
}
