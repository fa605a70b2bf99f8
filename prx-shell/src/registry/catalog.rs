//! What the gate needs to know about the built-in tools.

use prx_gate::CatalogEntry;

/// Every built-in tool, whether or not this build or a registry has it.
pub const BUILT_IN_TOOLS: &[CatalogEntry] = &[
    CatalogEntry { runs_commands: true, comment_argument: Some("reason"), ..CatalogEntry::new("shell") },
    CatalogEntry::new("shell_job"),
    CatalogEntry {
        unregistered_hint: Some(
            "it exists only among all tools, when the configuration has a [security.tools.mail] table",
        ),
        ..CatalogEntry::new("mail")
    },
    CatalogEntry {
        unregistered_hint: Some(
            "it exists only among all tools, when the configuration has a [security.tools.http_request] table",
        ),
        ..CatalogEntry::new("http_request")
    },
];
