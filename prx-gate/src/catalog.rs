//! What the gate is told about built-in tools, whether or not they are registered.

/// One built-in tool. Its name is valid in a policy even where the tool is not registered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CatalogEntry {
    /// The tool's name.
    pub name: &'static str,
    /// Whether the tool runs command lines in the sandbox. Command rules refine the decision on such a tool.
    pub runs_commands: bool,
    /// An argument that only explains a call to its reviewer. A rejection also answers calls that differ in it alone.
    /// The ledger's stored hashes depend on it, so it never changes for a tool.
    pub comment_argument: Option<&'static str>,
    /// What a caller of the tool is told when it is not registered.
    pub unregistered_hint: Option<&'static str>,
}

impl CatalogEntry {
    /// An entry that gives only the name.
    pub const fn new(name: &'static str) -> Self {
        Self { name, runs_commands: false, comment_argument: None, unregistered_hint: None }
    }
}
