//! The record of what was allowed and refused, bounded against floods.

use crate::{Destination, Refusal};
use prx_core::result::Blocked;
use prx_core::tool::{Event, Observer};
use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_BLOCKED: usize = 32;
/// This many connections of each outcome are reported, and the first to each of this many destinations.
const MAX_EVENTS: usize = 1000;

pub(crate) struct Record {
    observer: Option<Observer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    blocked: Vec<Blocked>,
    // Counted apart, so that a flood of refusals cannot hide a connection that was made.
    allowed: Tally,
    refused: Tally,
    /// The destinations of the attempts that are not recorded yet, by attempt id.
    pending: BTreeMap<u64, Destination>,
    next_attempt_id: u64,
}

/// A connection whose name is being resolved. If it is abandoned it is recorded as allowed, since the DNS query has
/// already carried the name out.
pub(crate) struct Attempt<'a> {
    record: &'a Record,
    id: u64,
}

impl Attempt<'_> {
    /// Records the attempt, unless it is recorded already.
    pub fn complete(&self, refusal: Option<&Refusal>) {
        let destination = self.record.state().pending.remove(&self.id);
        if let Some(destination) = destination {
            self.record.add(&destination, refusal);
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.complete(None);
    }
}

#[derive(Default)]
struct Tally {
    reported: usize,
    unreported: u64,
    destinations: HashSet<String>,
}

impl Tally {
    /// Counts a connection, and says whether to report it.
    fn count(&mut self, target: &str) -> bool {
        let is_new = self.destinations.len() < MAX_EVENTS && self.destinations.insert(target.to_owned());
        let report = is_new || self.reported < MAX_EVENTS;
        self.reported += usize::from(report);
        self.unreported += u64::from(!report);
        report
    }
}

impl Record {
    pub fn new(observer: Option<Observer>) -> Self {
        Self { observer, state: Mutex::default() }
    }

    pub fn start_attempt(&self, destination: &Destination) -> Attempt<'_> {
        let mut state = self.state();
        let id = state.next_attempt_id;
        state.next_attempt_id += 1;
        state.pending.insert(id, destination.clone());
        Attempt { record: self, id }
    }

    fn add(&self, destination: &Destination, refusal: Option<&Refusal>) {
        let target = destination.to_string();
        let mut state = self.state();
        if let Some(refusal) = refusal
            && state.blocked.len() < MAX_BLOCKED
            && state.blocked.iter().all(|blocked| blocked.target != target)
        {
            state.blocked.push(refusal.blocked());
        }
        let report = if refusal.is_some() { state.refused.count(&target) } else { state.allowed.count(&target) };
        drop(state);
        if report {
            self.report(&target, refusal.map(ToString::to_string).as_deref());
        }
    }

    pub fn blocked(&self) -> Vec<Blocked> {
        self.state().blocked.clone()
    }

    /// Reports the attempts that are still pending, and how many connections were past the bound.
    pub fn finish(&self) {
        let pending = std::mem::take(&mut self.state().pending);
        for destination in pending.values() {
            self.add(destination, None);
        }
        let allowed = std::mem::take(&mut self.state().allowed.unreported);
        let refused = std::mem::take(&mut self.state().refused.unreported);
        for (count, refused) in [(allowed, None), (refused, Some("not allowed"))] {
            if count > 0 {
                self.report(&format!("{count} more connections"), refused);
            }
        }
    }

    fn report(&self, target: &str, refused: Option<&str>) {
        if let Some(observer) = &self.observer {
            observer(Event::Connection { target, refused });
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;

    fn create_record() -> (Record, Arc<Mutex<Vec<String>>>) {
        let targets = Arc::new(Mutex::new(Vec::new()));
        let reported = Arc::clone(&targets);
        let record = Record::new(Some(Arc::new(move |event| {
            if let Event::Connection { target, .. } = event {
                reported.lock().unwrap().push(target.to_owned());
            }
        })));
        (record, targets)
    }

    #[test]
    fn an_attempt_is_reported_once_even_if_its_lookup_is_abandoned() {
        let (record, targets) = create_record();
        let start_attempt = |name| record.start_attempt(&Destination::parse(name, Some(80)).unwrap());
        start_attempt("completed.example").complete(None);
        drop(start_attempt("dropped.example"));
        let pending = start_attempt("pending.example");
        record.finish();
        let expected = ["completed.example:80", "dropped.example:80", "pending.example:80"];
        assert_eq!(*targets.lock().unwrap(), expected);
        drop(pending);
        assert_eq!(*targets.lock().unwrap(), expected);
    }

    #[test]
    fn a_flood_is_counted_and_hides_no_new_host() {
        let (record, targets) = create_record();
        let to = |name: &str| Destination::parse(name, Some(80)).unwrap();
        for number in 0..3000 {
            let destination = to(&format!("host{number}.example"));
            record.add(&destination, Some(&Refusal::NotListed { destination: destination.clone() }));
            record.add(&to("example.com"), None);
        }
        record.add(&to("example.org"), None);
        record.finish();
        let targets = targets.lock().unwrap();
        assert_eq!(targets[2 * MAX_EVENTS..], ["example.org:80", "2000 more connections", "2000 more connections"]);
        assert_eq!(record.blocked().len(), MAX_BLOCKED);
    }
}
