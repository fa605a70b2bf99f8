//! From the arguments of `mail` to a message.

use super::header::{build_address_header, build_subject_header};
use crate::sending::check_body_size;
use lettre::Message;
use lettre::address::Envelope;
use lettre::message::header::{ContentTransferEncoding, ContentType};
use lettre::message::{Mailbox, Mailboxes};
use prx_core::ToolError;
use prx_egress::Host;
use schemars::JsonSchema;
use serde::Deserialize;

/// What every SMTP server must accept (RFC 5321).
const MAX_RECIPIENTS: usize = 100;
const MAX_ADDRESS_LIST_BYTES: usize = 32 * 1024;
const MAX_SUBJECT_BYTES: usize = 900;

/// One plain-text email.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// The recipients, each as `name@example.com` or `Name <name@example.com>`.
    to: Addresses,
    /// Who gets a copy.
    cc: Option<Addresses>,
    /// The subject, on one line.
    subject: String,
    /// The text.
    body: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "to and cc each take an address or a list of addresses")]
#[schemars(inline)]
enum Addresses {
    One(String),
    Many(Vec<String>),
}

impl Addresses {
    fn parse(&self, field: &str) -> Result<Vec<Mailbox>, ToolError> {
        let entries = match self {
            Self::One(entry) => std::slice::from_ref(entry),
            Self::Many(entries) => entries,
        };
        if entries.iter().map(String::len).sum::<usize>() > MAX_ADDRESS_LIST_BYTES {
            return Err(ToolError::Invalid(format!(
                "{field} is too long; give at most {MAX_ADDRESS_LIST_BYTES} bytes"
            )));
        }
        let mut mailboxes = Vec::new();
        for entry in entries.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty()) {
            let parsed = entry.parse::<Mailboxes>().ok().filter(|_| !entry.contains(char::is_control));
            mailboxes.extend(parsed.ok_or_else(|| {
                ToolError::Invalid(format!(
                    "{entry:?} in {field} is not a mail address; write name@example.com or Name <name@example.com>"
                ))
            })?);
        }
        Ok(mailboxes)
    }
}

/// Arguments that have been checked.
pub(super) struct Draft {
    to: Vec<Mailbox>,
    cc: Vec<Mailbox>,
    subject: String,
    body: String,
}

impl Draft {
    pub fn new(arguments: Arguments) -> Result<Self, ToolError> {
        let to = arguments.to.parse("to")?;
        let cc = arguments.cc.map_or(Ok(Vec::new()), |cc| cc.parse("cc"))?;
        if to.is_empty() || to.len() + cc.len() > MAX_RECIPIENTS {
            return Err(ToolError::Invalid(format!("give an address in to, and at most {MAX_RECIPIENTS} in all")));
        }
        if arguments.subject.len() > MAX_SUBJECT_BYTES {
            return Err(ToolError::Invalid(format!("the subject is too long; give at most {MAX_SUBJECT_BYTES} bytes")));
        }
        check_body_size(&arguments.body)?;
        // An encoded line break is harmless here, but becomes a real one in software that decodes and resends it.
        let subject = arguments.subject.trim();
        if subject.contains(char::is_control) {
            return Err(ToolError::Invalid("the subject holds a line break or control character; remove it".into()));
        }
        Ok(Self { to, cc, subject: subject.into(), body: arguments.body })
    }

    pub fn recipients(&self) -> Vec<&str> {
        self.to.iter().chain(&self.cc).map(|mailbox| mailbox.email.as_ref()).collect()
    }

    pub fn into_message(self, from: &Mailbox, call_id: &str) -> Result<Message, ToolError> {
        let cannot_build = |error| ToolError::Invalid(format!("cannot build the mail: {error}"));
        // An identifier cannot hold encoded words, so an international domain is written as Punycode.
        let domain = match from.email.domain().parse::<Host>() {
            Ok(host) if !from.email.domain().is_ascii() => host.to_string(),
            _ => from.email.domain().into(),
        };
        let recipients = self.to.iter().chain(&self.cc).map(|mailbox| mailbox.email.clone()).collect();
        let mut message = Message::builder()
            .envelope(Envelope::new(Some(from.email.clone()), recipients).map_err(cannot_build)?)
            .raw_header(build_address_header("From", std::slice::from_ref(from)))
            .raw_header(build_subject_header(&self.subject))
            .message_id((!call_id.is_empty()).then(|| format!("<{call_id}@{domain}>")))
            .raw_header(build_address_header("To", &self.to));
        if !self.cc.is_empty() {
            message = message.raw_header(build_address_header("Cc", &self.cc));
        }
        // Quoted-printable leaves no bare carriage return for a server to take as the end of the message.
        let message = message.header(ContentType::TEXT_PLAIN).header(ContentTransferEncoding::QuotedPrintable);
        let message = message.header(lettre::message::header::MIME_VERSION_1_0).body(self.body);
        message.map_err(cannot_build)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn no_text_adds_a_header_or_a_bare_line_break(
            name in "(Bcc: x|[ \"\\\\,é\r\n]){0,3}",
            subject in "(Bcc: x|=\\?utf-8\\?q\\?=0A\\?=|[ .é\n\u{2028}]){1,6}",
            body in "(Bcc: x|=\\?utf-8\\?q\\?=0A\\?=|[ .é\0\r\n\u{2028}]){0,30}",
        ) {
            let to = Addresses::One(format!("{name} <to@example.com>"));
            if let Ok(draft) = Draft::new(Arguments { to, cc: None, subject, body }) {
                let message = draft.into_message(&"from@example.com".parse().unwrap(), "id").unwrap().formatted();
                let message = String::from_utf8(message).unwrap();
                prop_assert!(message.is_ascii() && !message.replace("\r\n", "").contains(['\r', '\n', '\0']));
                let head = message.split("\r\n\r\n").next().unwrap();
                prop_assert_eq!(head.lines().filter(|line| !line.starts_with(' ')).count(), 8, "{}", head);
            }
        }

        #[test]
        fn no_line_exceeds_76_bytes(
            names in proptest::collection::vec("[a-c]{1,90}|[a .]{0,90}|[a é日]{1,90}", 1..8),
            subject in "[a-c]{0,200}|[a-e ]{0,200}|[a é😀]{0,200}",
            body in "[a é\n]{0,20}[a é]{0,200}",
        ) {
            let to = Addresses::Many(names.iter().map(|name| format!("\"x{name}\" <to@example.com>")).collect());
            let draft = Draft::new(Arguments { to, cc: None, subject, body }).unwrap();
            let message = draft.into_message(&"from@example.com".parse().unwrap(), "id").unwrap().formatted();
            for line in String::from_utf8(message).unwrap().lines() {
                prop_assert!(line.len() <= 76, "{}", line);
            }
        }
    }
}
