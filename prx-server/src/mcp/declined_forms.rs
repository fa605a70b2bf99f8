//! The requests whose approval form the client has declined.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Beyond this count the oldest id is dropped, and its form can be shown again.
const MAX_REQUEST_COUNT: usize = 4096;

/// Request ids, newest first.
#[derive(Default)]
pub(super) struct DeclinedForms(Mutex<VecDeque<String>>);

impl DeclinedForms {
    pub fn insert(&self, request_id: &str) {
        let mut request_ids = self.lock_ids();
        request_ids.truncate(MAX_REQUEST_COUNT - 1);
        request_ids.push_front(request_id.to_owned());
    }

    pub fn contains(&self, request_id: &str) -> bool {
        self.lock_ids().iter().any(|id| id == request_id)
    }

    fn lock_ids(&self) -> MutexGuard<'_, VecDeque<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
