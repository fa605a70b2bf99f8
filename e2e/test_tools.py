"""`mail` and `http_request` over TLS, with a real SMTP server."""

import email
import email.policy
import gzip
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult, Envelope, LoginPassword

from sandboxes import call
from sites import Authority, Site
from support import PRX, Json, Project

ALLOWED = '[security]\ntool_policy.tools = { mail = "allow", http_request = "allow" }\n'
LETTER = {"to": "Zoë <team@example.com>", "cc": "copy@example.com", "subject": "Grüße", "body": "one\n.\nzwölf\n"}
MAIL = {"name": "mail", "arguments": LETTER}


def get(url: str) -> Json:
    return {"name": "http_request", "arguments": {"url": url}}


class SecureInbox:
    """An SMTP server that wants TLS and a password."""

    def __init__(self, authority: Authority, tls: str) -> None:
        self.envelopes: list[Envelope] = []
        with socket.create_server(("127.0.0.2", 0)) as probe:
            port = probe.getsockname()[1]
        self.settings = f"""{ALLOWED}
            [security.tools.mail]
            host = "127.0.0.2"
            port = {port}
            tls = "{tls}"
            from = "Agent <agent@example.com>"
            username = "agent"
        """
        starts = tls == "starttls"
        options: dict[str, Any] = {"tls_context" if starts else "ssl_context": authority.server}
        self.controller = Controller(
            self, "127.0.0.2", port, authenticator=self.sign_in, auth_require_tls=starts, **options
        )
        self.controller.start()

    @staticmethod
    def sign_in(_server: object, _session: object, _envelope: object, _how: str, login: LoginPassword) -> AuthResult:
        return AuthResult(success=(login.login, login.password) == (b"agent", b"right"), handled=False)

    async def handle_DATA(self, _server: object, _session: object, envelope: Envelope) -> str:
        self.envelopes.append(envelope)
        return "250 OK"


@pytest.fixture(params=["starttls", "tls"])
def inbox(request: pytest.FixtureRequest, authority: Authority) -> Iterator[SecureInbox]:
    inbox = SecureInbox(authority, request.param)
    yield inbox
    inbox.controller.stop()


def test_mail_needs_a_trusted_server_and_the_password(
    project: Project, inbox: SecureInbox, authority: Authority
) -> None:
    trusted = f'{inbox.settings}ca_file = "{authority.file}"'
    for settings, password, cause in [
        (inbox.settings, "right", "certificate"),
        (trusted, "", "PRX_SMTP_PASSWORD"),
        (trusted, "wrong", "cannot sign in"),
        (f"{trusted}\n[security.network]\nair_gap = true", "right", "air_gap"),
    ]:
        project.configure(settings)
        project.env["PRX_SMTP_PASSWORD"] = password
        assert cause in call(project, MAIL, "--key", "one")["error"]
    assert not inbox.envelopes

    project.configure(trusted)
    results = [call(project, MAIL, "--key", "one") for _ in range(2)]
    assert [(result["success"], result["replayed"]) for result in results] == [(True, False), (True, True)]
    [envelope] = inbox.envelopes
    assert envelope.rcpt_tos == ["team@example.com", "copy@example.com"]
    message = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
    assert (message["To"], message["Subject"]) == (LETTER["to"], LETTER["subject"])
    assert message.get_content().replace("\r\n", "\n").rstrip() == LETTER["body"].rstrip()
    assert message["Message-ID"] in results[0]["output"]
    assert '"right"' not in (project.state / "audit.jsonl").read_text()


def test_https_needs_a_trusted_certificate_for_that_host(
    project: Project, authority: Authority, make_site: Callable[..., Site]
) -> None:
    site, misnamed = make_site(tls=authority), make_site(tls=authority, address="127.0.0.3")
    settings = f'{ALLOWED}network.allow_hosts = ["{site.host}", "{misnamed.host}"]\n[security.tools.http_request]\n'
    project.configure(settings)
    untrusted = call(project, get(f"{site.url}/hello"))
    project.configure(f'{settings}ca_file = "{authority.file}"')
    for result in [untrusted, call(project, get(f"{misnamed.url}/hello"))]:
        assert (result["status"], "certificate" in result["error"]) == ("sandbox_error", True)
    assert call(project, get(f"{site.url}/hello"))["output"].endswith("\n\nfrom the site")
    assert (site.requests, misnamed.requests) == (["/hello"], [])
    assert project.audit("connection")[-1]["target"] == site.host


@pytest.mark.parametrize(
    ("response", "expected_success", "expected_note_count"),
    [
        (b"\r\ntext", True, 1),
        (b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b"text"), True, 0),
        (b"Content-Length: 5\r\n\r\ntext", False, 0),
        (b"Transfer-Encoding: chunked\r\n\r\n4\r\ntext\r\n", False, 0),
    ],
    ids=["no-length", "gzip", "short", "chunked"],
)
def test_tls_may_end_without_close_notify_unless_the_body_is_truncated(
    project: Project, authority: Authority, response: bytes, expected_success: bool, expected_note_count: int
) -> None:
    with socket.create_server(("127.0.0.2", 0)) as listener, ThreadPoolExecutor() as executor:
        listener.settimeout(60)
        host = f"127.0.0.2:{listener.getsockname()[1]}"
        project.configure(f'{ALLOWED}network.allow_hosts = ["{host}"]\ntools.http_request.ca_file = "{authority.file}"')
        pending_result = executor.submit(call, project, get(f"https://{host}/"))
        # Closing an SSLSocket sends no close_notify.
        with authority.server.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\n" + response)
        result = pending_result.result()
    assert result["output"].endswith("\n\ntext")
    assert (result["success"], len(result["notes"])) == (expected_success, expected_note_count)


def test_http_request_is_supervised_and_exists_only_with_its_table(project: Project, site: Site) -> None:
    assert "security.tools.http_request" in call(project, get(site.url))["error"]
    project.configure(f'[security]\nnetwork.allow_hosts = ["{site.host}"]\n[security.tools.http_request]')
    pending = call(project, get(f"{site.url}/hello"))
    assert (pending["status"], site.requests) == ("pending", [])
    project.run(PRX, "approvals", "approve", pending["approval_id"])
    assert call(project, get(f"{site.url}/hello"))["success"]
    assert site.requests == ["/hello"]


def test_a_lookup_without_a_thread_is_an_error(project: Project, make_site: Callable[..., Site]) -> None:
    site = make_site(address="127.0.0.1")
    project.configure(f"""{ALLOWED}network.allow_hosts = ["localhost:{site.port}", "{site.host}"]
        tools.http_request = {{}}
        tools.mail = {{ host = "localhost", port = {site.port}, tls = "none", from = "agent@example.com" }}
    """)
    request = get(f"http://localhost:{site.port}/hello")
    assert call(project, request)["success"]
    # No stack of this size can be mapped. Unlike a process limit, that also stops root's threads.
    project.env["RUST_MIN_STACK"] = str(1 << 60)
    for tool_call in [request, MAIL]:
        result = call(project, tool_call)
        assert result["status"] == "sandbox_error"
        assert "cannot start a thread" in result["error"]
