use crate::{assert_failed, context};
use prx_core::{Config, Status, Tool, ToolResult};
use prx_tools::Mail;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

fn tool(settings: &str) -> Mail {
    Mail::from_config(&Config::from_toml(&format!("[security.tools.mail]\n{settings}")).unwrap()).unwrap()
}

fn letter() -> Value {
    json!({"to": "Ann <a@example.com>, b@example.com", "cc": ["c@example.com"], "subject": "Hi", "body": "x\n.\ny"})
}

/// Sends a mail to a server that gives `reply` to the line that starts with `line`, or hangs up there if it is empty.
/// Gives the result and all that the server read.
async fn send(tls: &str, line: &'static str, reply: &'static str) -> (ToolResult, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = thread::spawn(move || {
        let (mut stream, mut read, mut in_message) = (listener.accept().unwrap().0, String::new(), false);
        stream.write_all(b"220 ready\r\n").unwrap();
        for received in BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok) {
            read += &format!("{received}\n");
            if in_message && received != "." {
                continue;
            }
            let usual = if received == "DATA" { "354 go on" } else { "250 fine" };
            let answer = if received.starts_with(line) { reply } else { usual };
            in_message = answer.starts_with("354");
            if answer.is_empty() || write!(stream, "{answer}\r\n").is_err() {
                break;
            }
        }
        read
    });
    let tool = tool(&format!("host = '127.0.0.1'\nport = {port}\nfrom = 'agent@example.org'\ntls = '{tls}'"));
    let result = tool.execute(&letter(), &context()).await;
    (result, server.join().unwrap())
}

#[tokio::test]
async fn a_mail_goes_to_every_recipient_with_the_calls_id() {
    let (result, read) = send("none", "QUIT", "").await;
    assert!(result.success && result.output.contains("<call1@example.org>"), "{result:?}");
    assert_eq!(read.matches("RCPT TO:").count(), 3);
    assert!(read.contains("Message-ID: <call1@example.org>\n") && read.contains("\nx\n..\ny\n.\n"), "{read}");
}

#[tokio::test]
async fn the_status_says_whether_the_mail_may_have_left() {
    for (line, reply, status, cause) in [
        ("EHLO", "", Status::SandboxError, "nothing was sent"),
        ("RCPT TO:<b@", "550 no such \x1b[2Kuser", Status::SandboxError, r"b@example.com: permanent error (550)"),
        ("DATA", "250 odd", Status::SandboxError, "answered DATA with 250"),
        (".", "554 spam", Status::Exited, "refused the mail"),
        (".", "451 later", Status::Exited, "refused the mail"),
        (".", "", Status::Unknown, "<call1@example.org>"),
        (".", "nonsense", Status::Unknown, "did not confirm"),
    ] {
        let (result, read) = send("none", line, reply).await;
        assert_failed(&result, status, cause);
        assert!(!result.error.unwrap().contains('\x1b'));
        assert_eq!(read.matches("Subject:").count(), usize::from(line == "."), "{read}");
    }
}

#[tokio::test]
async fn a_server_without_starttls_gets_nothing() {
    let (result, read) = send("starttls", "QUIT", "").await;
    assert_failed(&result, Status::SandboxError, "STARTTLS");
    assert!(!read.contains("MAIL"), "{read}");
}

#[test]
fn what_cannot_be_sent_is_refused_before_anyone_is_asked() {
    let server = "host = 'mail.example.com'\nfrom = 'agent@example.org'\n";
    let refusal = |settings: &str, arguments| tool(settings).inspect(&arguments, &context()).unwrap_err().to_string();
    for (settings, advice) in [
        (String::new(), "set host and from"),
        ("host = 'mail.example.com:587'\nfrom = 'agent@example.org'".into(), "under port"),
        (format!("{server}username = 'agent'\ntls = 'none'"), "unencrypted"),
        (format!("{server}username = 'agent'\npassword_env = 'hunter2'"), "password_env names"),
        (format!("{server}ehlo_name = \"a\\r\\nRSET\""), "ehlo_name is"),
        (format!("{server}[security.network]\nair_gap = true"), "air_gap"),
    ] {
        let refusal = refusal(&settings, letter());
        assert!(refusal.contains(advice) && !refusal.contains("hunter2"), "{refusal}");
    }
    for (to, advice) in [
        (json!("nobody"), "not a mail address"),
        (json!("a@example.com\r\nBcc: b@example.com"), "not a mail address"),
        (json!([]), "give an address"),
        (json!(vec!["a@example.com"; 101]), "at most 100"),
        (json!(7), "list of addresses"),
    ] {
        let refusal = refusal(server, json!({"to": to, "subject": "", "body": ""}));
        assert!(refusal.contains(advice), "{refusal}");
    }
}
