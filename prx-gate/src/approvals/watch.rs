//! Waiting for any request to change, whichever process changes it.

use crate::ledger::{ChangeListener, Ledger, LedgerError};

/// Reports when any request has changed.
#[derive(Debug)]
pub struct Watch {
    ledger: Ledger,
    listener: ChangeListener,
    last_revision: Option<u64>,
}

impl Watch {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self { listener: ledger.subscribe(), ledger, last_revision: None }
    }

    /// Returns at once the first time, and after that when a request has been made or has changed since.
    /// Dropping the future loses nothing.
    pub async fn changed(&mut self) -> Result<(), LedgerError> {
        loop {
            let revision = self.ledger.run_blocking(Ledger::get_revision).await?;
            if self.last_revision.replace(revision) != Some(revision) {
                return Ok(());
            }
            self.listener.wait_for_change().await;
        }
    }
}
