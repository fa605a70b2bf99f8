//! Calls through `prx-shell`, from this process.

use super::{Kind, new_key};
use crate::site::Site;
use anyhow::Result;
use prx_shell::{ApprovalTools, CallOptions, Registry, ToolCall, ToolResult};
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

/// The flavour of the host's runtime.
#[derive(Debug, Clone, Copy)]
pub enum Threads {
    /// The current thread.
    One,
    /// This many workers.
    Workers(usize),
}

/// A registry and its runtime.
pub struct Library<'a> {
    site: &'a Site,
    registry: Registry,
    runtime: Runtime,
}

impl<'a> Library<'a> {
    /// A registry with the defaults.
    pub fn new(site: &'a Site, threads: Threads) -> Result<Self> {
        Self::build(site, threads, true)
    }

    /// A registry that never prepares a sandbox ahead.
    pub fn cold(site: &'a Site) -> Result<Self> {
        Self::build(site, Threads::One, false)
    }

    fn build(site: &'a Site, threads: Threads, ahead: bool) -> Result<Self> {
        let builder = Registry::builder().config(site.config()?).dirs(site.dirs.clone()).workspace(&site.workspace);
        let registry = builder.approval_tools(ApprovalTools::default()).prepare_ahead(ahead).build()?;
        let runtime = match threads {
            Threads::One => Builder::new_current_thread().enable_all().build(),
            Threads::Workers(count) => Builder::new_multi_thread().worker_threads(count).enable_all().build(),
        };
        Ok(Self { site, registry, runtime: runtime? })
    }

    /// The time of a call of `true`.
    pub fn call(&self, kind: Kind) -> Result<Duration> {
        self.call_after(Duration::ZERO, kind)
    }

    /// The time of a call of `true`, after a pause in which the runtime runs.
    pub fn call_after(&self, pause: Duration, kind: Kind) -> Result<Duration> {
        let options = CallOptions::new().staged(kind == Kind::Staged);
        let options = if kind == Kind::Keyed { options.key(new_key()) } else { options };
        let registry = self.registry.clone();
        let (result, took) = self.runtime.block_on(self.runtime.spawn(async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let began = Instant::now();
            (registry.call_with(ToolCall::shell("true"), options).await, began.elapsed())
        }))?;
        self.site.check(&result).map(|()| took)
    }

    /// The result of `line`, unchecked.
    pub fn run(&self, line: &str) -> ToolResult {
        self.runtime.block_on(self.registry.run(line))
    }

    /// The time in which `session_count` named sessions make one call each, all at once. The sessions stay open.
    pub fn call_in_sessions(&self, session_count: usize) -> Result<Duration> {
        let call_in_session = |index: usize| {
            let (registry, options) = (self.registry.clone(), CallOptions::new().session(index.to_string()));
            async move { registry.call_with(ToolCall::shell("true"), options).await }
        };
        let start_time = Instant::now();
        let results = self
            .runtime
            .block_on(async { (0..session_count).map(call_in_session).collect::<JoinSet<_>>().join_all().await });
        let duration = start_time.elapsed();
        results.iter().try_for_each(|result| self.site.check(result)).map(|()| duration)
    }

    /// The time in which `width` tasks make `each` calls.
    pub fn calls_at_once(&self, width: usize, each: usize) -> Result<Duration> {
        let calls = |registry: Registry| async move {
            let mut results = Vec::new();
            for _ in 0..each {
                results.push(registry.run("true").await);
            }
            results
        };
        let began = Instant::now();
        let all = async { (0..width).map(|_| calls(self.registry.clone())).collect::<JoinSet<_>>().join_all().await };
        let (results, took) = (self.runtime.block_on(all), began.elapsed());
        results.iter().flatten().try_for_each(|result| self.site.check(result)).map(|()| took)
    }
}
