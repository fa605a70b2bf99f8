//! What a model is told when a command failed to reach a host without ever asking the proxy.

use super::finished::FinishedCommand;
use prx_core::ToolResult;
use prx_core::plan::Network;

/// How resolvers and the kernel fail where there is no network, in lower case. A refused connection is left out: that
/// is also what the command gets from a server of its own that is not up.
const SYMPTOMS: [&str; 11] = [
    "could not resolve",
    "couldn't resolve",
    "unable to resolve host",
    "failure in name resolution",
    "temporary failure resolving",
    "name or service not known",
    "network is unreachable",
    "enetunreach",
    "getaddrinfo e",
    "unknownhostexception",
    "dial tcp: lookup",
];

/// Beyond this, the output of a command that succeeded is more likely a log or source code than its own error line.
const MAX_BYTES_OF_SUCCESS: usize = 4096;

/// A note and not an entry of `blocked`, as only the command's word says that it tried. What it states is true anyhow.
pub(super) fn find_network_note(
    finished: &FinishedCommand<'_>,
    result: &ToolResult,
    lowercase: &str,
) -> Option<String> {
    let is_own_error = !result.success || lowercase.len() <= MAX_BYTES_OF_SUCCESS;
    if !result.enforced.network || !is_own_error || !SYMPTOMS.iter().any(|symptom| lowercase.contains(symptom)) {
        return None;
    }
    let note = match finished.plan.network {
        Network::Open => return None,
        Network::Off if finished.config.network.air_gap => {
            "the sandbox has no network, and no grant opens one while security.network.air_gap is set"
        }
        Network::Off if finished.plan.staging.is_some() => "a staged call has no network, whatever the settings allow",
        Network::Off => {
            "the sandbox has no network; to reach a host, list it in security.network.allow_hosts, or ask for it with \
             the argument \"grants\": {\"hosts\": [\"HOST\"]}"
        }
        Network::Proxy(_) => {
            "the sandbox has no DNS and no direct route; a program reaches the allowed hosts only through the proxy \
             that $http_proxy and $https_proxy name"
        }
    };
    Some(note.to_owned())
}
