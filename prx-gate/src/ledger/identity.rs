//! The hashes by which a call is looked up. Stored hashes are compared indefinitely, so their encoding never changes.

use super::error::{LedgerError, Result};
use super::new_call::{ApprovalRequirement, MAX_KEY_BYTES, NewCall};
use crate::digest::sha256_hex;
use prx_core::ToolCall;
use serde_json::Value;
use std::os::unix::ffi::OsStrExt;

/// How deep arguments may nest. A JSON reader gives up at 128 levels, and what is stored must stay readable.
const MAX_DEPTH: usize = 64;

/// A validated call with its hashes, which [`Entry`](super::Entry) describes.
pub(super) struct HashedCall<'a> {
    pub new: &'a NewCall,
    /// As canonical JSON.
    pub arguments: String,
    pub identity: String,
    pub effect: String,
    pub binding: Option<String>,
}

impl<'a> HashedCall<'a> {
    pub fn new(new: &'a NewCall) -> Result<Self> {
        let invalid = |problem: &str| Err(LedgerError::Invalid(problem.to_owned()));
        match &new.key {
            Some(key) if key.trim().is_empty() => return invalid("the key is empty; give one, or leave it out"),
            Some(key) if key.len() > MAX_KEY_BYTES => return invalid("the key is over 1024 bytes; give a shorter one"),
            _ => {}
        }
        let review =
            if let ApprovalRequirement::Review { review, .. } = &new.requirement { review } else { &Value::Null };
        if exceeds_depth(&new.call.arguments, MAX_DEPTH) || exceeds_depth(review, MAX_DEPTH) {
            return invalid("the arguments nest deeper than 64 levels; flatten them");
        }
        let arguments = to_canonical_json(&new.call.arguments);
        if arguments.len() > ToolCall::MAX_JSON_BYTES {
            return invalid("the arguments are larger than 8 MiB; send less in one call");
        }
        let workspace = new.workspace.as_os_str().as_bytes();
        let hash_call = |arguments: &str| {
            let mut parts = vec![new.agent.as_bytes(), new.call.name.as_bytes(), arguments.as_bytes(), workspace];
            parts.extend(new.executor.as_deref().map(str::as_bytes));
            hash_parts(&parts)
        };
        let identity = hash_call(&arguments);
        let effect = strip_comment(new).map_or_else(|| identity.clone(), |rest| hash_call(&to_canonical_json(&rest)));
        Ok(Self { new, arguments, binding: compute_binding(&identity, &new.requirement), identity, effect })
    }
}

/// What a decision on the call with this `identity` is bound to.
pub(super) fn compute_binding(identity: &str, requirement: &ApprovalRequirement) -> Option<String> {
    match requirement {
        ApprovalRequirement::None => None,
        ApprovalRequirement::Review { review, .. } => {
            Some(hash_parts(&[identity.as_bytes(), b"review", to_canonical_json(review).as_bytes()]))
        }
        ApprovalRequirement::Staged { .. } => Some(hash_parts(&[identity.as_bytes(), b"staged"])),
    }
}

/// The other arguments of a call that has a comment.
fn strip_comment(new: &NewCall) -> Option<Value> {
    let name = new.comment_argument?;
    let mut arguments = new.call.arguments.as_object().filter(|arguments| arguments.contains_key(name))?.clone();
    arguments.remove(name);
    Some(arguments.into())
}

fn exceeds_depth(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth == 0 || items.iter().any(|item| exceeds_depth(item, depth - 1)),
        Value::Object(members) => depth == 0 || members.values().any(|member| exceeds_depth(member, depth - 1)),
        _ => false,
    }
}

/// `value` as JSON with sorted keys, also where the host application has serde_json keep their order.
fn to_canonical_json(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    value.to_string()
}

fn hash_parts(parts: &[&[u8]]) -> String {
    let mut bytes = Vec::new();
    for part in parts {
        bytes.extend((part.len() as u64).to_le_bytes());
        bytes.extend_from_slice(part);
    }
    sha256_hex(&bytes)
}
