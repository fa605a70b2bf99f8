//! What the tests of the shell tools share.

use crate::support::TestEnvironment;
use prx_shell::{Registry, ToolCall, ToolResult};
use serde_json::Value;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// A test environment with a directory outside its home, which holds `file`.
pub struct Fixture {
    environment: TestEnvironment,
    pub outside: PathBuf,
}

impl Deref for Fixture {
    type Target = TestEnvironment;

    fn deref(&self) -> &TestEnvironment {
        &self.environment
    }
}

impl Fixture {
    pub fn new() -> Self {
        let environment = TestEnvironment::new();
        let outside = environment.dirs.home.with_file_name("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "canary").unwrap();
        Self { environment, outside }
    }

    pub fn build_registry(&self, settings: &str) -> Registry {
        self.builder(settings).build().unwrap()
    }

    pub fn write_file(&self, path: &str, content: &str) {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn has_file(&self, path: &str) -> bool {
        self.workspace.join(path).exists()
    }
}

pub async fn call_shell(registry: &Registry, arguments: Value) -> ToolResult {
    registry.call(ToolCall::new("shell", arguments)).await
}

#[track_caller]
pub fn assert_error(result: &ToolResult, part: &str) {
    assert!(result.error.as_ref().is_some_and(|error| error.contains(part)), "no {part:?} in {result:#?}");
}

/// A long `sleep` that can be distinguished from every other process of the host.
pub struct Sleeper(pub String);

impl Sleeper {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self(format!("sleep 300.{:07}{:03}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn is_alive(&self) -> bool {
        let line = format!("{}\0", self.0.replace(' ', "\0"));
        let mut processes = fs::read_dir("/proc").unwrap().flatten();
        processes.any(|entry| fs::read(entry.path().join("cmdline")).is_ok_and(|cmdline| cmdline == line.as_bytes()))
    }
}

/// Waits for `condition`. The timeout is so long that only a hang reaches it.
pub async fn wait_until(condition: impl Fn() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < Duration::from_secs(60), "the condition did not hold within 60 s");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
