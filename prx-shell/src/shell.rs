//! The `shell` and `shell_job` tools without a registry, and a probe of a backend.

use prx_core::backend::Backend;
use prx_core::{Config, Dirs, Tool, ToolError};
use prx_executor::{LocalExecutor, LocalExecutorOptions};
use std::sync::Arc;

#[doc(inline)]
pub use prx_executor::{ProbeReport as Trial, probe_backend as try_backend};

/// The `shell` and `shell_job` tools, on the backend that `config` names.
///
/// With `prepare_ahead`, each session keeps a sandbox between its calls. That suits a program that makes more than one
/// call.
pub fn tools(config: Arc<Config>, dirs: Arc<Dirs>, prepare_ahead: bool) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
    let executor = create_local_executor(None, &config, dirs, prepare_ahead)?;
    Ok(prx_tools::create_shell_tools(config, executor))
}

/// As [`tools`], but on a backend of your own, whatever `config` names. It must give the core guarantees.
pub fn tools_on(
    backend: Arc<dyn Backend>,
    config: Arc<Config>,
    dirs: Arc<Dirs>,
    prepare_ahead: bool,
) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
    let executor = create_local_executor(Some(backend), &config, dirs, prepare_ahead)?;
    Ok(prx_tools::create_shell_tools(config, executor))
}

pub(crate) fn create_local_executor(
    backend: Option<Arc<dyn Backend>>,
    config: &Arc<Config>,
    dirs: Arc<Dirs>,
    prepare_ahead: bool,
) -> Result<Arc<LocalExecutor>, ToolError> {
    let mut options = LocalExecutorOptions::default();
    options.backend = backend;
    options.prepare_ahead = prepare_ahead;
    LocalExecutor::with_options(Arc::clone(config), dirs, options).map(Arc::new)
}
