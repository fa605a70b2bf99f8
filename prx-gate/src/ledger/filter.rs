//! Selecting and paging entries.

use super::request::Request;
use super::state::State;

/// Which entries to list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filter {
    /// Those in any of these states.
    pub states: Vec<State>,
    /// Only calls of this tool.
    pub tool: Option<String>,
    /// Only this agent's calls.
    pub agent: Option<String>,
    /// Only the calls that this server holds.
    pub holder: Option<String>,
    /// The order, by when the call was made.
    pub newest_first: bool,
    /// The [`Page::next`] of the page before.
    pub cursor: Option<i64>,
    /// The most entries on the page.
    pub limit: u32,
}

impl Filter {
    /// The open requests, oldest first, a hundred on a page.
    pub fn open() -> Self {
        let states = State::OPEN.to_vec();
        Self { states, tool: None, agent: None, holder: None, newest_first: false, cursor: None, limit: 100 }
    }

    /// Every entry, newest first, a hundred on a page.
    pub fn all() -> Self {
        Self { states: State::ALL.to_vec(), newest_first: true, ..Self::open() }
    }

    pub(super) fn iter_states(&self) -> impl Iterator<Item = State> {
        State::ALL.into_iter().filter(|state| self.states.contains(state))
    }
}

/// A part of a list.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Page {
    /// The entries. Large ones make a page shorter than its limit.
    pub requests: Vec<Request>,
    /// The cursor of the next page, if there is one.
    pub next: Option<i64>,
}
