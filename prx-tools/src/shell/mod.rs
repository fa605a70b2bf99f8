//! The `shell` and `shell_job` tools. They reach the workspace's host only through an [`Executor`].
//!
//! `tool.rs` has one call from top to bottom.

mod arguments;
mod description;
mod job_tool;
mod jobs;
mod process;
mod tool;

use prx_core::executor::Executor;
use prx_core::{Config, Tool};
use std::sync::Arc;

/// The `shell` and `shell_job` tools, in that order. `config` must have the same limits as the executor's own.
pub fn create_shell_tools(config: Arc<Config>, executor: Arc<dyn Executor>) -> Vec<Arc<dyn Tool>> {
    let jobs = Arc::new(jobs::Jobs::new(&config.resources));
    let job_tool = job_tool::JobTool::new(Arc::clone(&jobs));
    vec![Arc::new(tool::ShellTool::new(config, executor, jobs)), Arc::new(job_tool)]
}
