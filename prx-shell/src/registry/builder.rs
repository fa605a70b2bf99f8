//! Putting a registry together.

use super::catalog::BUILT_IN_TOOLS;
use super::handle::Registry;
#[cfg(feature = "approvals")]
use crate::approvals::Approver;
use crate::shell::create_local_executor;
use prx_core::backend::Backend;
use prx_core::config::ConfigError;
use prx_core::dirs::NoHome;
use prx_core::executor::Executor;
use prx_core::text::truncate_for_display;
use prx_core::{Config, Dirs, Tool, ToolError};
use prx_executor::{WorkspaceError, resolve_workspace};
use prx_gate::Services;
use prx_gate::policy::{ApprovalTools, PolicyError};
use std::path::PathBuf;
use std::sync::Arc;

/// The shell tools, with the user's configuration, in the current directory.
pub fn default_tools() -> Result<Registry, SetupError> {
    Registry::builder().build()
}

/// Every configured tool, with the user's configuration, in the current directory.
pub fn all_tools() -> Result<Registry, SetupError> {
    Registry::builder().all_tools().build()
}

impl Registry {
    /// A builder, for a configuration made in code, another workspace, tools of your own or an approval callback.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::default()
    }
}

/// Builds a [`Registry`]. What is not set comes from the environment, as it does for the `prx` command.
#[derive(Default)]
#[must_use]
pub struct RegistryBuilder {
    config: Option<Config>,
    dirs: Option<Dirs>,
    workspace: Option<PathBuf>,
    approval_tools: Option<ApprovalTools>,
    own_tools: Vec<Arc<dyn Tool>>,
    all_tools: bool,
    prepare_ahead: Option<bool>,
    backend: Option<Arc<dyn Backend>>,
    executor: Option<Arc<dyn Executor>>,
    #[cfg(feature = "approvals")]
    approver: Option<Approver>,
}

/// Why a registry cannot be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// There is no home directory.
    #[error(transparent)]
    NoHome(#[from] NoHome),
    /// The configuration is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The policy is wrong.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The workspace cannot be used.
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    /// A built-in tool cannot work with this configuration.
    #[error(transparent)]
    Tool(#[from] ToolError),
    /// An executor was given without an absolute workspace.
    #[error("a registry with its own executor needs an absolute workspace; pass one from Executor::resolve_workspace")]
    ExecutorWorkspace,
    /// Both an executor and a backend were given.
    #[error("a registry with its own executor cannot take a backend; set LocalExecutorOptions::backend instead")]
    BackendWithExecutor,
    /// A tool's name is malformed or taken.
    #[error(
        "cannot register the tool `{}`; give it a name of its own, of lower-case letters, digits and underscores",
        truncate_for_display(name)
    )]
    ToolName {
        /// The name.
        name: String,
    },
}

impl RegistryBuilder {
    /// Uses `config` in place of the user's configuration file.
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Uses these directories in place of those that the environment names.
    pub fn dirs(self, dirs: Dirs) -> Self {
        Self { dirs: Some(dirs), ..self }
    }

    /// Runs calls in `workspace` in place of the current directory.
    pub fn workspace(self, workspace: impl Into<PathBuf>) -> Self {
        Self { workspace: Some(workspace.into()), ..self }
    }

    /// Uses this list in place of `PRX_APPROVAL_TOOLS` and `AIHUMMER_APPROVAL_TOOLS`.
    pub fn approval_tools(self, tools: ApprovalTools) -> Self {
        Self { approval_tools: Some(tools), ..self }
    }

    /// Includes every built-in tool that the configuration turns on, and not only the shell tools.
    pub fn all_tools(self) -> Self {
        Self { all_tools: true, ..self }
    }

    /// Adds a tool of your own.
    pub fn tool(self, tool: impl Tool + 'static) -> Self {
        self.shared_tool(Arc::new(tool))
    }

    /// Adds a tool of your own that something else also holds.
    pub fn shared_tool(mut self, tool: Arc<dyn Tool>) -> Self {
        self.own_tools.push(tool);
        self
    }

    /// Asks `approver` about each request that a call waits for.
    #[cfg(feature = "approvals")]
    pub fn approver(self, approver: Approver) -> Self {
        Self { approver: Some(approver), ..self }
    }

    /// Whether each session keeps a sandbox between its calls. It is on by default; turn it off for a single call.
    pub fn prepare_ahead(self, prepare_ahead: bool) -> Self {
        Self { prepare_ahead: Some(prepare_ahead), ..self }
    }

    /// Runs commands on a backend of your own, whatever the configuration names. It must give the core guarantees.
    pub fn backend(self, backend: impl Backend + 'static) -> Self {
        Self { backend: Some(Arc::new(backend)), ..self }
    }

    /// Runs commands through `executor`, which has its own sandbox settings, backend and pool.
    ///
    /// [`workspace`](Self::workspace) must then be a real path on the executor's host, from `resolve_workspace`.
    pub fn executor(self, executor: Arc<dyn Executor>) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// Checks the settings and builds the registry. It needs no runtime.
    pub fn build(self) -> Result<Registry, SetupError> {
        let dirs = Arc::new(self.dirs.map_or_else(Dirs::from_env, Ok)?);
        let config = Arc::new(match self.config {
            Some(config) => config.validate().map(|()| config)?,
            None => Config::load(None, &dirs)?,
        });
        let (workspace, executor): (_, Arc<dyn Executor>) = match (self.executor, self.workspace) {
            (Some(_), _) if self.backend.is_some() => return Err(SetupError::BackendWithExecutor),
            (Some(executor), Some(workspace)) if workspace.is_absolute() => (workspace, executor),
            (Some(_), _) => return Err(SetupError::ExecutorWorkspace),
            (None, workspace) => (
                resolve_workspace(workspace.as_deref(), &dirs.home)?,
                create_local_executor(self.backend, &config, Arc::clone(&dirs), self.prepare_ahead.unwrap_or(true))?,
            ),
        };

        let mut tools = prx_tools::create_shell_tools(Arc::clone(&config), Arc::clone(&executor));
        if self.all_tools {
            tools.extend(configured_tools(&config)?);
        }
        for tool in self.own_tools {
            check_name(tool.name(), &tools)?;
            tools.push(tool);
        }
        let approval_tools = self.approval_tools.unwrap_or_else(ApprovalTools::from_env);
        let services = Services::new(config, dirs, workspace, executor, tools, BUILT_IN_TOOLS, &approval_tools)?;
        #[cfg(feature = "approvals")]
        let services = services.with_approver(self.approver);
        Ok(Registry(prx_gate::Registry::new(services)?))
    }
}

/// The built-in tools that exist only when their table does.
fn configured_tools(config: &Config) -> Result<Vec<Arc<dyn Tool>>, SetupError> {
    for (name, feature, is_lacking) in [
        ("mail", "mail", config.tools.mail.is_some() && !cfg!(feature = "mail")),
        ("http_request", "http", config.tools.http_request.is_some() && !cfg!(feature = "http")),
    ] {
        if is_lacking {
            let problem =
                format!("this build lacks the tool; build it with the `{feature}` feature, or remove the table");
            return Err(config.error_at(&["tools", name], problem).into());
        }
    }
    let tools: [Option<Arc<dyn Tool>>; _] = [
        #[cfg(feature = "mail")]
        prx_tools::Mail::from_config(config).map(|tool| Arc::new(tool) as _),
        #[cfg(feature = "http")]
        prx_tools::HttpRequest::from_config(config).map(|tool| Arc::new(tool) as _),
    ];
    Ok(tools.into_iter().flatten().collect())
}

fn check_name(name: &str, taken: &[Arc<dyn Tool>]) -> Result<(), SetupError> {
    let is_plain = !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain && taken.iter().all(|tool| tool.name() != name) {
        Ok(())
    } else {
        Err(SetupError::ToolName { name: name.to_owned() })
    }
}
