//! Reading the ledger. What is returned is up to date: expired requests have ended, and dead calls are `unknown`.

use super::error::{LedgerError, Result};
use super::filter::{Filter, Page};
use super::handle::Ledger;
use super::request::Request;
use super::state::State;
use super::store::EntryQuery;
use super::transaction::Transaction;
use std::collections::HashSet;

/// Past this many bytes of arguments and results a page ends early, so that its memory is bounded.
const MAX_PAGE_BYTES: usize = 16 << 20;

impl Ledger {
    /// One page of the entries that `filter` selects.
    pub fn list(&self, filter: &Filter) -> Result<Page> {
        self.refresh_stale_entries()?;
        // A full disk must not keep a reviewer from reading.
        let _ = self.prune_batch();
        Ok(self.read(|transaction| read_page(transaction, filter))?.unwrap_or_default())
    }

    /// How many entries `filter` selects, on all pages. It takes time in proportion to the count.
    pub fn count(&self, filter: &Filter) -> Result<u64> {
        self.refresh_stale_entries()?;
        let count = self.read(|transaction| {
            filter.iter_states().map(|state| transaction.store.count_entries(filter, state)).sum()
        })?;
        Ok(count.unwrap_or(0))
    }

    /// The ids of the staged changes of open requests.
    pub fn list_open_changes(&self) -> Result<HashSet<String>> {
        self.refresh_stale_entries()?;
        let entries = self.read(|transaction| transaction.store.find_entries(EntryQuery::OpenWithChanges))?;
        Ok(entries.into_iter().flatten().filter_map(|entry| entry.change).collect())
    }

    /// The entry with exactly this id.
    pub fn get(&self, id: &str) -> Result<Option<Request>> {
        self.read_fresh(|transaction| transaction.get_entry(id), |transaction, entry| transaction.load_request(entry))
    }

    /// The one entry whose id starts with `id`.
    pub fn show(&self, id: &str) -> Result<Request> {
        let request = self.read_fresh(
            |transaction| transaction.find_by_prefix(id).map(Some),
            |transaction, entry| transaction.load_request(entry),
        )?;
        request.ok_or_else(|| LedgerError::NotFound { id: id.to_owned() })
    }

    /// The state of the entry with exactly this id. It reads neither arguments nor result.
    pub fn get_state(&self, id: &str) -> Result<Option<State>> {
        self.read_fresh(|transaction| transaction.get_entry(id), |_, entry| Ok(entry.state))
    }

    /// A number that differs from the last one this handle gave whenever the ledger has changed.
    pub fn get_revision(&self) -> Result<u64> {
        self.refresh_stale_entries()?;
        Ok(self.read(|transaction| transaction.store.get_revision())?.unwrap_or(0))
    }
}

fn read_page(transaction: &Transaction<'_>, filter: &Filter) -> Result<Page> {
    let limit = filter.limit.max(1);
    let mut entries = Vec::new();
    // An index gives each state in order, so a query for each reads no more than a page.
    for state in filter.iter_states() {
        entries.extend(transaction.store.find_entries(EntryQuery::Page {
            filter,
            state,
            limit: i64::from(limit) + 1,
        })?);
    }
    entries.sort_by_key(|entry| if filter.newest_first { -entry.seq } else { entry.seq });
    let (mut page, mut page_bytes, mut last_seq) = (Page::default(), 0, None);
    for entry in entries {
        if page.requests.len() == limit as usize || page_bytes > MAX_PAGE_BYTES {
            page.next = last_seq;
            break;
        }
        let details = transaction.store.get_details(entry.seq)?;
        if let Some(details) = &details {
            page_bytes += details.arguments.len() + details.result.as_ref().map_or(0, String::len);
        }
        last_seq = Some(entry.seq);
        page.requests.push(transaction.build_request(entry, details.as_ref())?);
    }
    Ok(page)
}
