//! The SMTP server, and the exchange with it, step by step so that it is known whether the message left.

use crate::sending::Deadline;
use lettre::Message;
use lettre::address::Envelope;
use lettre::message::Mailbox;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, MailParameter};
use lettre::transport::smtp::response::Severity;
use prx_core::blocking::run_on_thread;
use prx_core::config::{MailConfig, MailTls};
use prx_core::text::escape_control_characters;
use prx_core::tool::Event;
use prx_core::{CallContext, Status, ToolError, ToolResult};
use prx_egress::{CertificateDer, Destination, Host, resolve, with_causes};
use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

const TABLE: &str = "security.tools.mail";
const DEFAULT_PASSWORD_ENV: &str = "PRX_SMTP_PASSWORD";
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Settings that are complete enough to send with.
pub(super) struct Server {
    pub destination: Destination,
    pub from: Mailbox,
    tls: MailTls,
    client_id: ClientId,
    credentials: Option<Credentials>,
}

impl Server {
    pub fn new(settings: &MailConfig) -> Result<Self, ToolError> {
        let (host, from) = match (&settings.host, &settings.from) {
            (Some(host), Some(from)) => (host, from),
            (None, None) => return Err(unavailable(format!("set host and from in [{TABLE}]"))),
            (None, _) => return Err(unavailable(format!("set host in [{TABLE}]"))),
            (_, None) => return Err(unavailable(format!("set from in [{TABLE}]"))),
        };
        let host = host.trim().parse().map_err(|_| {
            unavailable(format!("{TABLE}.host is {host:?}; write a name or an address, and the port under port"))
        })?;
        let from =
            from.trim().parse().map_err(|_| unavailable(format!("{TABLE}.from is {from:?}; write an address")))?;
        let usual_port = match settings.tls {
            MailTls::Starttls => 587,
            MailTls::Tls => 465,
            MailTls::None => 25,
        };
        Ok(Self {
            credentials: credentials(settings, &host)?,
            destination: Destination { host, port: settings.port.map_or(usual_port, u16::from) },
            client_id: select_client_id(settings, &from)?,
            from,
            tls: settings.tls,
        })
    }

    pub async fn deliver(
        &self,
        message: &Message,
        roots: Vec<CertificateDer<'static>>,
        deadline: &Deadline,
        context: &CallContext,
    ) -> ToolResult {
        let server = self.destination.to_string();
        context.report(Event::Connection { target: &server, refused: None });
        let mut connection = match deadline.run(self.begin(message.envelope(), roots)).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(cause)) => return ToolResult::failed(Status::SandboxError, format!("nothing was sent: {cause}")),
            Err(interrupted) => return interrupted.before_sending(),
        };
        let id = message.headers().get_raw("Message-ID").unwrap_or_default();
        let unknown = |cause: &str| {
            let advice = format!("ask whether {id} arrived before sending it again");
            ToolResult::failed(Status::Unknown, format!("{server} did not confirm the mail ({cause}); {advice}"))
        };
        let result = match deadline.run(connection.message(&message.formatted())).await {
            Ok(Ok(reply)) if reply.code().severity == Severity::PositiveCompletion => {
                let recipients: Vec<_> = message.envelope().to().iter().map(ToString::to_string).collect();
                ToolResult::ok(format!("{server} accepted the mail for {}\nMessage-ID: {id}\n", recipients.join(", ")))
            }
            Ok(Err(error)) if error.status().is_some() => {
                ToolResult::failed(Status::Exited, format!("{server} refused the mail: {}", describe(&error)))
            }
            Ok(Ok(reply)) => return unknown(&format!("it answered {}", reply.code())),
            Ok(Err(error)) => return unknown(&describe(&error)),
            Err(interrupted) => return unknown(&interrupted.cause),
        };
        // The server has given its verdict on the message, so a failed QUIT changes nothing.
        let _ = tokio::time::timeout(QUIT_TIMEOUT, connection.quit()).await;
        result
    }

    /// Everything before the message itself. Until that is sent, the server delivers to nobody.
    async fn begin(
        &self,
        envelope: &Envelope,
        roots: Vec<CertificateDer<'static>>,
    ) -> Result<AsyncSmtpConnection, String> {
        let server = &self.destination;
        let mut connection = self.connect(roots).await.map_err(|error| {
            format!(
                "cannot connect to {server}: {}; check host, port, tls, ca_file and ehlo_name in [{TABLE}]",
                describe(&*error)
            )
        })?;
        if let Some(credentials) = &self.credentials {
            connection.auth(DEFAULT_MECHANISMS, credentials).await.map_err(|error| {
                format!(
                    "cannot sign in to {server}: {}; check username and password_env in [{TABLE}]",
                    describe(&error)
                )
            })?;
        }
        let failed = |step: &str, error| format!("{server} did not take {step}: {}", describe(&error));
        let international = envelope.to().iter().chain(envelope.from()).any(|address| !address.to_string().is_ascii());
        let sender =
            Mail::new(envelope.from().cloned(), Vec::from_iter(international.then_some(MailParameter::SmtpUtfEight)));
        connection.command(sender).await.map_err(|error| failed("the sender", error))?;
        for address in envelope.to() {
            let recipient = Rcpt::new(address.clone(), Vec::new());
            connection.command(recipient).await.map_err(|error| failed(&format!("the recipient {address}"), error))?;
        }
        let reply = connection.command(Data).await.map_err(|error| failed("the mail", error))?;
        // A server that is not waiting for the message would read its lines as commands.
        if reply.code().severity != Severity::PositiveIntermediate {
            return Err(format!("{server} answered DATA with {}", reply.code()));
        }
        Ok(connection)
    }

    async fn connect(
        &self,
        roots: Vec<CertificateDer<'static>>,
    ) -> Result<AsyncSmtpConnection, Box<dyn Error + Send + Sync>> {
        let host = match &self.destination.host {
            Host::Name(name) => name.clone(),
            Host::Address(address) => address.to_string(),
        };
        // lettre reads the host's root certificates from disk here.
        let build_tls_parameters = move || {
            let mut builder = TlsParameters::builder(host);
            for root in roots {
                builder = builder.add_root_certificate(Certificate::from_der(root.to_vec())?);
            }
            builder.build_rustls()
        };
        let (implicit_tls, starttls) = match self.tls {
            MailTls::None => (None, None),
            mode => {
                let parameters = run_on_thread("load the root certificates", build_tls_parameters).await??;
                if mode == MailTls::Tls { (Some(parameters), None) } else { (None, Some(parameters)) }
            }
        };
        let addresses = resolve(&self.destination).await?;
        let mut connection =
            AsyncSmtpConnection::connect_tokio1(&addresses[..], None, &self.client_id, implicit_tls, None).await?;
        if let Some(parameters) = starttls {
            connection.starttls(parameters, &self.client_id).await?;
        }
        Ok(connection)
    }
}

/// The argument of EHLO: `ehlo_name`, or else the host's name, or the sender's domain if that name is not valid.
fn select_client_id(settings: &MailConfig, from: &Mailbox) -> Result<ClientId, ToolError> {
    if let Some(name) = &settings.ehlo_name {
        return parse_client_id(name).ok_or_else(|| {
            unavailable(format!("{TABLE}.ehlo_name is {name:?}; write a name such as agent.example.com, or an address"))
        });
    }
    let system = nix::sys::utsname::uname()
        .map_err(|error| unavailable(format!("cannot read the host's name: {error}; set {TABLE}.ehlo_name")))?;
    // A host name of digits alone would be parsed as an address.
    let host_id = parse_client_id(&system.nodename().to_string_lossy()).filter(|id| matches!(id, ClientId::Domain(_)));
    host_id
        .or_else(|| parse_client_id(from.email.domain()))
        .ok_or_else(|| unavailable(format!("the host has no valid name; set {TABLE}.ehlo_name")))
}

/// Parses a domain name, or an IP address with or without the brackets of SMTP.
fn parse_client_id(text: &str) -> Option<ClientId> {
    let text = text.trim();
    let literal = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let text = literal.map_or(text, |address| address.strip_prefix("IPv6:").unwrap_or(address));
    Some(match text.parse().ok()? {
        Host::Name(name) => ClientId::Domain(name),
        Host::Address(IpAddr::V4(address)) => ClientId::Ipv4(address),
        Host::Address(IpAddr::V6(address)) => ClientId::Ipv6(address),
    })
}

fn credentials(settings: &MailConfig, host: &Host) -> Result<Option<Credentials>, ToolError> {
    let username = match (&settings.username, &settings.password_env) {
        (Some(username), _) => username,
        (None, Some(_)) => return Err(unavailable(format!("set username beside password_env in [{TABLE}]"))),
        (None, None) => return Ok(None),
    };
    let is_loopback = match host {
        Host::Name(name) => name == "localhost",
        Host::Address(address) => address.is_loopback(),
    };
    if settings.tls == MailTls::None && !is_loopback {
        return Err(unavailable(format!(
            "the password would go to {host} unencrypted; set {TABLE}.tls to \"starttls\""
        )));
    }
    // The setting's value stays out of the message: people put the password itself there by mistake.
    let missing = match settings.password_env {
        Some(_) => format!("set the variable that {TABLE}.password_env names to the password"),
        None => format!("set {DEFAULT_PASSWORD_ENV} to the password, or name another variable in {TABLE}.password_env"),
    };
    let password = std::env::var(settings.password_env.as_deref().unwrap_or(DEFAULT_PASSWORD_ENV).trim());
    let password = password.ok().filter(|password| !password.is_empty()).ok_or_else(|| unavailable(missing))?;
    Ok(Some(Credentials::new(username.clone(), password)))
}

fn unavailable(advice: String) -> ToolError {
    ToolError::Unavailable(format!("mail is not set up: {advice}"))
}

fn describe(error: &dyn Error) -> String {
    escape_control_characters(&with_causes(error)).into_owned()
}
