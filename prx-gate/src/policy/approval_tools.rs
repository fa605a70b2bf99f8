//! The tools that the environment says always need approval.

use super::error::PolicyError;
use prx_core::suggest::did_you_mean;

const VARIABLES: [&str; 2] = ["PRX_APPROVAL_TOOLS", "AIHUMMER_APPROVAL_TOOLS"];

/// Tools whose every call needs approval, unless it is denied. The default is none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ApprovalTools {
    /// Each name, after the variable that holds it.
    names: Vec<(String, String)>,
}

impl ApprovalTools {
    /// The tools that `PRX_APPROVAL_TOOLS` and `AIHUMMER_APPROVAL_TOOLS` name.
    pub fn from_env() -> Self {
        VARIABLES.into_iter().fold(Self::default(), |tools, variable| {
            tools.with_list(variable, &std::env::var_os(variable).unwrap_or_default().to_string_lossy())
        })
    }

    /// Adds a comma-separated `list`, in which spaces and letter case do not matter. Messages call it `variable`.
    #[must_use]
    pub fn with_list(mut self, variable: &str, list: &str) -> Self {
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        self.names.extend(names.map(|name| (variable.to_owned(), name.to_owned())));
        self
    }

    pub(super) fn find_variable(&self, tool: &str) -> Option<&str> {
        self.names.iter().find(|(_, name)| name.eq_ignore_ascii_case(tool)).map(|(variable, _)| variable.as_str())
    }

    /// Fails on a name that is no tool: a typo must not open a gate.
    pub(super) fn check_names(&self, tools: &[&str]) -> Result<(), PolicyError> {
        match self.names.iter().find(|(_, name)| !tools.iter().any(|tool| name.eq_ignore_ascii_case(tool))) {
            None => Ok(()),
            Some((variable, name)) => Err(PolicyError::UnknownApprovalTool {
                variable: variable.clone(),
                name: name.clone(),
                hint: did_you_mean(name, tools),
            }),
        }
    }
}
