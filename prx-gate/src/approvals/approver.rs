//! Answering a request from the caller's own process.

use crate::ledger::Request;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

/// What an [`Approver`] says.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Run it, once.
    Approve,
    /// Run it, and identical calls too for this long.
    ApproveFor(Duration),
    /// Do not run it. The caller is told this reason, which may be empty.
    Reject(String),
    /// Leave it to another reviewer. The call goes on waiting.
    Undecided,
}

type Callback = dyn Fn(Request) -> Pin<Box<dyn Future<Output = Answer> + Send>> + Send + Sync;

/// A function that is asked about each request that a call waits for.
///
/// The request is stored first, so any other reviewer can decide it too. The function's future is dropped if one does,
/// or if the call stops waiting.
#[derive(Clone)]
pub struct Approver {
    name: String,
    callback: Arc<Callback>,
}

impl Approver {
    /// An approver whose decisions the audit log gives under `name`.
    pub fn new<F>(name: impl Into<String>, callback: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        Self { name: name.into(), callback: Arc::new(move |request| Box::pin(callback(request))) }
    }

    pub(crate) async fn ask(&self, request: Request) -> Answer {
        (self.callback)(request).await
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approver").field("name", &self.name).finish_non_exhaustive()
    }
}
