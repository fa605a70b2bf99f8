//! The order in which `auto` tries backends, with fake backends.

use super::*;
use prx_core::backend::{Backend, BackendProfile, Launch, Report, Stop};
use prx_core::config::{BackendName, SandboxConfig};
use prx_core::{Enforced, async_trait};
use std::sync::Mutex;

const NAMES: [BackendName; 4] =
    [BackendName::Landlock, BackendName::Firejail, BackendName::Bubblewrap, BackendName::Docker];

/// What a backend gives: `A`ll, the `C`ore, the core and `L`oopback, `T`oo little, or it is `U`navailable or
/// `R`efuses the plan.
struct FakeBackend(char, BackendName, Arc<Mutex<String>>);

struct FakeSandbox(Enforced);

#[async_trait]
impl Backend for FakeBackend {
    fn name(&self) -> &str {
        self.1.name()
    }

    fn get_profile(&self, _: &SandboxConfig) -> BackendProfile {
        let mut profile = BackendProfile::default();
        profile.is_cheap_to_probe = self.1 == BackendName::Landlock;
        profile.uses_image = self.1 == BackendName::Docker;
        profile
    }

    async fn prepare(&self, _: &Plan) -> Result<Box<dyn Sandbox>, BackendError> {
        self.2.lock().unwrap().push_str(&self.name()[..1]);
        let core = Enforced::only(&Guarantee::CORE);
        Ok(Box::new(FakeSandbox(match self.0 {
            'A' => Enforced::all(),
            'C' => core,
            'L' => core.with(Guarantee::Loopback, true),
            'T' => core.with(Guarantee::Files, false),
            'R' => return Err(BackendError::NotStarted("refused".into())),
            _ => return Err(BackendError::Unavailable("not installed".into())),
        })))
    }
}

#[async_trait]
impl Sandbox for FakeSandbox {
    fn enforced(&self) -> Enforced {
        self.0
    }

    async fn start(&mut self, _: Launch) -> Result<(), BackendError> {
        unreachable!("choosing starts no command")
    }

    async fn next(&mut self) -> Result<Report, BackendError> {
        unreachable!("choosing starts no command")
    }

    fn stop(&mut self, _: Stop) {}
}

/// Chooses as a new process would. Gives the backend or the error, and the initials of the backends that were tried.
async fn select_backend(root: &Path, host: &str, settings: &str) -> (String, String) {
    let root = root.canonicalize().unwrap();
    let [home, state, cache, default_config, workspace] =
        ["home", "state", "cache", "config", "workspace"].map(|name| root.join(name));
    std::fs::create_dir_all(&workspace).unwrap();
    let tried = Arc::<Mutex<String>>::default();
    let config = Arc::new(Config::from_toml(settings).unwrap());
    let create_candidate =
        |(name, behavior)| Arc::new(Candidate::new(Arc::new(FakeBackend(behavior, name, Arc::clone(&tried))), &config));
    let choice = BackendChoice::Auto(NAMES.into_iter().zip(host.chars()).map(create_candidate).collect());
    let environment = Environment::from_iter([("PATH", root.join("bin"))]);
    let factory =
        SandboxFactory::new(config, Arc::new(Dirs { home, state, cache, default_config }), choice, environment, false);
    let requirements = SandboxRequirements::new(&workspace);
    let snapshot = factory.capture_snapshot(requirements).await.unwrap();
    let prepared = factory.prepare_sandbox(requirements, &snapshot, &mut Vec::new()).await;
    let chosen = prepared.map_or_else(|error| error.to_string(), |prepared| prepared.candidate.backend.name().into());
    (chosen, tried.lock().unwrap().clone())
}

#[tokio::test]
async fn the_best_backend_is_taken_and_slow_probes_are_not_repeated() {
    for (host, settings, chosen, first, later) in [
        ("AAAA", "", "landlock", "l", "l"),
        ("CUAA", "", "bubblewrap", "lfb", "b"),
        ("CLUA", "", "landlock", "lfb", "l"),
        ("CLUA", "security.sandbox.require = ['loopback']", "firejail", "lfb", "lf"),
        ("CTRU", "", "landlock", "lfb", "l"),
        ("RAAA", "", "firejail", "lf", "lf"),
        ("UUUC", "", "docker", "lfbd", "d"),
        ("UTUC", "", "docker", "lfbd", "fd"),
    ] {
        let root = tempfile::tempdir().unwrap();
        for tried in [first, later] {
            assert_eq!(select_backend(root.path(), host, settings).await, (chosen.into(), tried.into()), "{host}");
        }
    }
}

#[tokio::test]
async fn a_change_of_the_host_is_noticed() {
    let root = tempfile::tempdir().unwrap();
    assert_eq!(select_backend(root.path(), "CUUU", "").await.0, "landlock");
    std::fs::create_dir(root.path().join("bin")).unwrap();
    assert_eq!(select_backend(root.path(), "CUAU", "").await.0, "bubblewrap");
}

#[tokio::test]
async fn when_no_backend_works_each_is_named_and_tried_again() {
    let root = tempfile::tempdir().unwrap();
    let (error, _) = select_backend(root.path(), "TUUU", "").await;
    assert!(error.contains("`files` guarantee") && error.contains("docker: not installed"), "{error}");
    assert_eq!(select_backend(root.path(), "TUAU", "").await.0, "bubblewrap");
}
