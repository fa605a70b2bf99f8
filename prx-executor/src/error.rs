//! Constructors of the errors that several modules return.

use prx_core::ToolError;

/// The error of a call that could not start because of `cause`.
pub(crate) fn build_unavailable_error(cause: impl ToString) -> ToolError {
    ToolError::Unavailable(cause.to_string())
}

/// The error for a `setting` that needs a cargo `feature` which is off.
pub(crate) fn build_feature_error(setting: &str, feature: &str) -> ToolError {
    ToolError::Unavailable(format!(
        "{setting} needs the `{feature}` feature of prx-shell, which this build lacks; turn the feature on, or change \
         the setting"
    ))
}
