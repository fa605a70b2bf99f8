"""Mail through `prx serve` and a real SMTP server: once if approved, never if not, and in a form that relays accept."""

import email
import email.policy
import signal
import socket
from collections.abc import Iterator
from email.header import decode_header, make_header
from email.message import EmailMessage, Message
from email.utils import getaddresses

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import Envelope, Session

from sandboxes import call
from support import PRX, Json, Project


class Inbox:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.envelopes: list[Envelope] = []
        self.ehlo_names: list[str | None] = []

    async def handle_DATA(self, _server: object, session: Session, envelope: Envelope) -> str:
        self.ehlo_names.append(session.host_name)
        self.envelopes.append(envelope)
        self.messages.append(email.message_from_bytes(envelope.original_content or b""))
        return "250 OK"


@pytest.fixture
def inbox(project: Project) -> Iterator[Inbox]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    inbox = Inbox()
    controller = Controller(inbox, hostname="127.0.0.1", port=port)
    controller.start()
    # The policy allows mail outright, so only the variable gates it.
    project.configure(f"""
        [security.tool_policy.tools]
        mail = "allow"
        [security.tools.mail]
        host = "127.0.0.1"
        port = {port}
        tls = "none"
        from = "agent@example.com"
    """)
    project.env["AIHUMMER_APPROVAL_TOOLS"] = "mail,http_request"
    yield inbox
    controller.stop()


def mail(subject: str) -> Json:
    return {"name": "mail", "arguments": {"to": "team@example.com", "subject": subject, "body": "It is done."}}


def test_one_mail_arrives_across_a_crash_two_approvals_and_a_repeat(project: Project, inbox: Inbox) -> None:
    server = project.serve()
    request = server.request(mail("Release"), key="release")
    server.stop(signal.SIGKILL)

    server = project.serve()
    assert not inbox.messages
    server.decide(request, "approve")
    server.decide(request, "approve", expect=409)
    project.run(PRX, "approvals", "approve", request, check=False)
    assert server.outcome(request)["success"]
    assert server.call(mail("Release"), key="release")["replayed"]
    server.stop(signal.SIGKILL)

    assert project.serve().call(mail("Release"), key="release")["replayed"]
    assert [message["Subject"] for message in inbox.messages] == ["Release"]


def test_a_rejected_mail_never_arrives(project: Project, inbox: Inbox) -> None:
    server = project.serve()
    request = server.request(mail("Unwanted"), key="unwanted")
    server.decide(request, "reject", reason="wrong list")
    server.stop(signal.SIGKILL)

    server = project.serve()
    server.decide(request, "approve", expect=409)
    assert "wrong list" in server.call(mail("Unwanted"), key="unwanted")["error"]
    control = server.request(mail("Wanted"))
    server.decide(control, "approve")
    assert server.outcome(control)["success"]
    assert [message["Subject"] for message in inbox.messages] == ["Wanted"]


def test_a_newline_in_a_subject_adds_no_header(project: Project, inbox: Inbox) -> None:
    result = project.serve().call(mail("Hello\r\nBcc: other@example.com"))
    assert "subject" in result["error"]
    assert not project.open_requests()
    assert not inbox.messages


def send_mail(project: Project, arguments: Json, wrapper: list[str] | None = None) -> None:
    project.env.pop("AIHUMMER_APPROVAL_TOOLS", None)
    result = call(project, {"name": "mail", "arguments": mail("Hello")["arguments"] | arguments}, wrapper=wrapper)
    assert result["success"], result


def test_ehlo_has_the_host_name_or_the_configured_name(project: Project, inbox: Inbox) -> None:
    # The name is set in a UTS namespace of the call's own.
    script = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
    for host_name in ["build-7.example.org", "(none)"]:
        send_mail(project, {}, ["unshare", "--map-root-user", "--uts", "python3", "-c", script, host_name])
    settings = project.config.read_text()
    for ehlo_name in [" Bücher.example ", "192.0.2.7", "[IPv6:2001:db8::7]"]:
        project.configure(f'{settings}ehlo_name = "{ehlo_name}"')
        send_mail(project, {})
    expected = ["build-7.example.org", "example.com", "xn--bcher-kva.example", "[192.0.2.7]", "[IPv6:2001:db8::7]"]
    assert inbox.ehlo_names == expected


def parse_delivered_message(inbox: Inbox) -> EmailMessage:
    """Parses the last message, after checking that its lines are short and ASCII."""
    content = inbox.envelopes[-1].original_content or b""
    assert content.isascii()
    assert max(map(len, content.split(b"\r\n"))) <= 78
    return email.message_from_bytes(content, policy=email.policy.default)


def test_long_recipient_lists_and_names_are_folded(project: Project, inbox: Inbox) -> None:
    names = ["Zoë", "Doe, J.", 'A "B" C', "x" * 1200, "word " * 300 + "end", "日本語" * 200, "=?utf-8?q?other?="]
    to = [f"recipient{index}@example.com" for index in range(100 - len(names))]
    copies = [(name, f"copy{index}@example.com") for index, name in enumerate(names)]
    cc = ['"{}" <{}>'.format(name.replace('"', '\\"'), address) for name, address in copies]
    send_mail(project, {"to": to, "cc": cc})
    assert [address.addr_spec for address in parse_delivered_message(inbox)["To"].addresses] == to
    assert inbox.envelopes[0].rcpt_tos == to + [address for _, address in copies]
    # The default policy keeps the space between two encoded words of a name, which RFC 2047 says to drop.
    received = getaddresses([inbox.messages[0]["Cc"].replace("\r\n", "")])
    assert [(str(make_header(decode_header(name))), address) for name, address in received] == copies


def test_long_subjects_and_body_lines_arrive_unchanged(project: Project, inbox: Inbox) -> None:
    body = f"{'x' * 5000}\n{'é ' * 2000}\n{'.' * 200}\nend"
    for subject in [
        "word " * 179 + "end",
        "x" * 900,
        "Grüße 😀 " * 60 + "end",
        f"a{' ' * 800}b",
        "=?utf-8?q?=0A?=",
        "",
    ]:
        send_mail(project, {"subject": subject, "body": body})
        message = parse_delivered_message(inbox)
        assert message["Subject"] == subject
        assert message.get_content().replace("\r\n", "\n").rstrip() == body
