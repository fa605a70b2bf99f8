//! What all calls of one registry share.

#[cfg(feature = "approvals")]
use crate::approvals::{Approvals, Approver};
use crate::audit::{AuditLog, AuditSink, Auditor, FileAuditSink};
use crate::catalog::CatalogEntry;
#[cfg(feature = "approvals")]
use crate::ledger::LedgerStore;
use crate::policy::{ApprovalTools, Policy, PolicyError};
use prx_core::suggest::did_you_mean;
use prx_core::text::truncate_for_display;
use prx_core::workspace::WorkspaceResolver;
use prx_core::{Config, Dirs, Tool};
use std::path::PathBuf;
use std::sync::Arc;

/// The tools, policy and stores that a [`Registry`](crate::Registry) is made of.
pub struct Services {
    pub(crate) config: Arc<Config>,
    pub(crate) dirs: Arc<Dirs>,
    pub(crate) workspace: PathBuf,
    pub(crate) workspace_resolver: Arc<dyn WorkspaceResolver>,
    pub(crate) tools: Arc<[Arc<dyn Tool>]>,
    catalog: &'static [CatalogEntry],
    pub(crate) policy: Policy,
    /// `None` if the configuration turns the audit log off.
    pub(crate) auditor: Option<Arc<Auditor>>,
    #[cfg(feature = "approvals")]
    pub(crate) approvals: Approvals,
    #[cfg(feature = "approvals")]
    pub(crate) approver: Option<Approver>,
}

impl Services {
    /// Builds the policy for `tools`, with the ledger and the audit log in the state directory of `dirs`. Nothing is
    /// opened yet. `workspace` is the real path for calls that name no other.
    pub fn new(
        config: Arc<Config>,
        dirs: Arc<Dirs>,
        workspace: PathBuf,
        workspace_resolver: Arc<dyn WorkspaceResolver>,
        tools: Vec<Arc<dyn Tool>>,
        catalog: &'static [CatalogEntry],
        approval_tools: &ApprovalTools,
    ) -> Result<Self, PolicyError> {
        let default_decisions = tools.iter().map(|tool| (tool.name(), tool.default_decision()));
        let policy = Policy::new(&config, default_decisions, catalog, approval_tools)?;
        let audit_sink = Arc::new(FileAuditSink::new(AuditLog::new(&dirs.state)));
        let services = Self {
            #[cfg(feature = "approvals")]
            approvals: Approvals::new(Arc::clone(&dirs)),
            #[cfg(feature = "approvals")]
            approver: None,
            config,
            dirs,
            workspace,
            workspace_resolver,
            tools: tools.into(),
            catalog,
            policy,
            auditor: None,
        };
        Ok(services.with_audit_sink(audit_sink))
    }

    /// Sends the records of calls to `sink`, unless the configuration turns the audit log off.
    #[must_use]
    pub fn with_audit_sink(self, sink: Arc<dyn AuditSink>) -> Self {
        Self { auditor: self.config.audit.enabled.then(|| Auditor::new(sink)), ..self }
    }

    /// Keeps requests and keys in `store`.
    #[cfg(feature = "approvals")]
    #[must_use]
    pub fn with_ledger_store(self, store: Arc<dyn LedgerStore>) -> Self {
        Self { approvals: Approvals::with_store(Arc::clone(&self.dirs), store), ..self }
    }

    /// Asks `approver` about each request that a call waits for, unless the call has an approver of its own.
    #[cfg(feature = "approvals")]
    #[must_use]
    pub fn with_approver(self, approver: Option<Approver>) -> Self {
        Self { approver, ..self }
    }

    /// The registered tool `name`. The error is a message for the caller.
    pub(crate) fn find_tool(&self, name: &str) -> Result<&dyn Tool, String> {
        if let Some(tool) = self.tools.iter().find(|tool| tool.name() == name) {
            return Ok(tool.as_ref());
        }
        let hint = match self.find_catalog_entry(name).and_then(|entry| entry.unregistered_hint) {
            Some(hint) => hint.to_owned(),
            None => did_you_mean(name, &self.tools.iter().map(|tool| tool.name()).collect::<Vec<_>>()),
        };
        Err(format!("there is no tool `{}`; {hint}", truncate_for_display(name)))
    }

    pub(crate) fn find_catalog_entry(&self, name: &str) -> Option<&CatalogEntry> {
        self.catalog.iter().find(|entry| entry.name == name)
    }
}
