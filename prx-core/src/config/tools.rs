//! The settings of the built-in tools other than `shell`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

const DEFAULT_TIMEOUT_SECONDS: NonZeroU32 = NonZeroU32::new(30).unwrap();

/// `[security.tools]`: each tool exists only when its table does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ToolsConfig {
    /// The `mail` tool.
    pub mail: Option<MailConfig>,
    /// The `http_request` tool.
    pub http_request: Option<HttpRequestConfig>,
}

/// `[security.tools.mail]`: the SMTP server that `mail` sends through.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MailConfig {
    /// The server's name or address. No mail is sent without it.
    pub host: Option<String>,
    /// The server's port. Unset, it is 587 for `starttls`, 465 for `tls` and 25 for `none`.
    pub port: Option<NonZeroU16>,
    /// The sender, such as `Agent <agent@example.com>`. No mail is sent without it.
    pub from: Option<String>,
    /// The name or address that prx sends in `EHLO`. Unset, it is this host's name.
    pub ehlo_name: Option<String>,
    /// The name to sign in with. Unset, prx does not sign in.
    pub username: Option<String>,
    /// The variable of prx's environment that holds the password. Unset, it is `PRX_SMTP_PASSWORD`.
    pub password_env: Option<String>,
    /// How the connection is encrypted.
    pub tls: MailTls,
    /// A file of PEM certificates to trust besides the host's.
    pub ca_file: Option<PathBuf>,
    /// The time that one call may take.
    pub timeout_seconds: NonZeroU32,
}

impl Default for MailConfig {
    fn default() -> Self {
        Self {
            host: None,
            port: None,
            from: None,
            ehlo_name: None,
            username: None,
            password_env: None,
            tls: MailTls::Starttls,
            ca_file: None,
            timeout_seconds: DEFAULT_TIMEOUT_SECONDS,
        }
    }
}

/// How an SMTP connection is encrypted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MailTls {
    /// By the STARTTLS command, which the server must offer.
    Starttls,
    /// From its first byte.
    Tls,
    /// Not at all. A password is then sent to a loopback address only.
    None,
}

/// `[security.tools.http_request]`: limits on a request. Its hosts are those of `[security.network]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HttpRequestConfig {
    /// The time that one call may take, redirects included.
    pub timeout_seconds: NonZeroU32,
    /// A file of PEM certificates to trust besides the host's.
    pub ca_file: Option<PathBuf>,
}

impl Default for HttpRequestConfig {
    fn default() -> Self {
        Self { timeout_seconds: DEFAULT_TIMEOUT_SECONDS, ca_file: None }
    }
}
