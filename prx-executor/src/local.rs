//! The executor of this host. Each method delegates to the module that has its logic.

use crate::backends::BackendChoice;
use crate::call::{CallScope, SpawnedCommand, spawn_command};
use crate::factory::{SandboxFactory, SandboxRequirements};
use crate::pool::SandboxPool;
use crate::process::LocalProcess;
use crate::request::resolve_paths;
use crate::session::Session;
use crate::sync::lock;
use crate::{probe, proxy, review, subdirectory, workspace};
use prx_core::backend::Backend;
use prx_core::executor::{Executor, ExecutorInfo, ProcessHandle, ProcessRequest};
use prx_core::plan::Environment;
use prx_core::workspace::WorkspaceResolver;
use prx_core::{Config, Dirs, ToolError, async_trait};
use serde_json::Value;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// Runs commands in sandboxes on this host. Dropping it ends every session.
pub struct LocalExecutor {
    factory: Arc<SandboxFactory>,
    pool: Option<Arc<SandboxPool>>,
    sessions: Mutex<HashMap<String, Arc<Session>>>,
}

/// The options of a [`LocalExecutor`].
#[derive(Clone)]
#[non_exhaustive]
pub struct LocalExecutorOptions {
    /// A backend of your own, in place of the configured one. It must give the core guarantees.
    pub backend: Option<Arc<dyn Backend>>,
    /// Whether each session keeps a sandbox between its calls. It is on by default; turn it off for a single call.
    pub prepare_ahead: bool,
}

impl Default for LocalExecutorOptions {
    fn default() -> Self {
        Self { backend: None, prepare_ahead: true }
    }
}

impl LocalExecutor {
    /// An executor with the default options. It needs no runtime. The error names a setting that cannot work.
    pub fn new(config: Arc<Config>, dirs: Arc<Dirs>) -> Result<Self, ToolError> {
        Self::with_options(config, dirs, LocalExecutorOptions::default())
    }

    /// As [`new`](Self::new), with `options`.
    pub fn with_options(
        config: Arc<Config>,
        dirs: Arc<Dirs>,
        options: LocalExecutorOptions,
    ) -> Result<Self, ToolError> {
        let choice = match options.backend {
            Some(backend) => BackendChoice::from_custom_backend(backend, &config),
            None => BackendChoice::from_name(config.sandbox.effective_backend(), &config)?,
        };
        proxy::check_allow_hosts(&config)?;
        if config.sandbox.allow_unsandboxed {
            BackendChoice::for_unsandboxed_call(&config)?;
        }
        Ok(Self {
            factory: Arc::new(SandboxFactory::new(
                config,
                dirs,
                choice,
                Environment::of_process(),
                options.prepare_ahead,
            )),
            pool: options.prepare_ahead.then(|| Arc::new(SandboxPool::new())),
            sessions: Mutex::default(),
        })
    }

    fn release_sessions(&self, sessions: impl IntoIterator<Item = Arc<Session>>) {
        for session in sessions {
            session.ended.cancel();
        }
        if let Some(pool) = &self.pool {
            pool.drop_expired_sandboxes();
        }
    }
}

impl Drop for LocalExecutor {
    fn drop(&mut self) {
        let sessions = std::mem::take(&mut *lock(&self.sessions));
        self.release_sessions(sessions.into_values());
    }
}

#[async_trait]
impl WorkspaceResolver for LocalExecutor {
    async fn resolve_workspace(&self, path: &Path, root: Option<&Path>) -> Result<PathBuf, ToolError> {
        let SandboxFactory { config, dirs, .. } = &*self.factory;
        match root {
            Some(root) => subdirectory::resolve_subdirectory(config, dirs, root, path).await,
            None => workspace::resolve_workspace(Some(path), &dirs.home)
                .map_err(|error| ToolError::Invalid(error.to_string())),
        }
    }
}

#[async_trait]
impl Executor for LocalExecutor {
    fn get_info(&self) -> ExecutorInfo {
        let profile = self.factory.choice.get_first_profile();
        ExecutorInfo {
            is_confined: !profile.is_unconfined,
            network: self.factory.create_planner(SandboxRequirements::new(Path::new("/"))).get_network(&profile),
            supports_host_grants: cfg!(feature = "proxy"),
        }
    }

    async fn check_request(&self, request: &ProcessRequest) -> Result<(), ToolError> {
        resolve_paths(&self.factory, request).map(drop)
    }

    async fn describe_sandbox(&self, request: &ProcessRequest) -> Result<Value, ToolError> {
        let paths = resolve_paths(&self.factory, request)?;
        let requirements =
            SandboxRequirements { grants: &paths.grants, ..SandboxRequirements::new(&request.workspace) };
        let snapshot = self.factory.capture_snapshot(requirements).await?;
        // Only a real sandbox tells which backend `auto` selects.
        let prepared = self.factory.prepare_sandbox(requirements, &snapshot, &mut Vec::new()).await?;
        Ok(review::describe_sandbox(&self.factory.config, request, &paths, &prepared))
    }

    async fn check_staging(&self, workspace: &Path) -> Result<(), ToolError> {
        probe::probe_staging(&self.factory, workspace).await
    }

    async fn spawn_process(&self, request: ProcessRequest) -> Result<Box<dyn ProcessHandle>, ToolError> {
        let session = Arc::clone(lock(&self.sessions).entry(request.session.clone()).or_default());
        let scope = CallScope { factory: Arc::clone(&self.factory), pool: self.pool.clone(), session };
        let SpawnedCommand { command, info, channels } = spawn_command(scope, request).await?;
        // `run_to_end` only builds the future. `next_event` polls it.
        Ok(Box::new(LocalProcess::new(info, channels, command.run_to_end())))
    }

    async fn end_session(&self, session: &str) {
        let session = lock(&self.sessions).remove(session);
        self.release_sessions(session);
    }
}
