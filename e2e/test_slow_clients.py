"""HTTP clients that stall do not delay the calls of others."""

import json
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from support import PATIENCE, Project, Server, body, shell, until

# Below the server's shortest timeout of 60 s, so a call that waits for one to expire fails.
CALL_TIMEOUT_SECONDS = 40
MAX_BODY_BYTES = 8 << 20
CONNECTION_LIMIT = 64
LOW_DESCRIPTOR_LIMIT = ["prlimit", f"--nofile={2 * CONNECTION_LIMIT}"]


@pytest.fixture
def connections(project: Project) -> Iterator[ExitStack]:
    """Closes the stalled connections before `project` stops its servers."""
    with ExitStack() as stack:
        yield stack


def open_connection(server: Server, connections: ExitStack, data: bytes, is_slow_reader: bool = False) -> socket.socket:
    connection = connections.enter_context(socket.socket())
    connection.settimeout(CALL_TIMEOUT_SECONDS)
    if is_slow_reader:
        # The server's send buffer scales with the segment size. With loopback's own it absorbs megabytes.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", httpx.URL(server.url).port))
    connection.sendall(data)
    return connection


def encode_headers(server: Server, framing_header: str) -> bytes:
    authorization = f"Authorization: Bearer {server.token('agent')}"
    return f"POST /v1/calls HTTP/1.1\r\nHost: localhost\r\n{authorization}\r\n{framing_header}\r\n\r\n".encode()


def assert_call_succeeds(server: Server, padding_bytes: int = 0) -> None:
    content = json.dumps(shell("echo served")) + " " * padding_bytes
    assert body(server.agent.post("/v1/calls", content=content, timeout=CALL_TIMEOUT_SECONDS))["output"] == "served\n"


@pytest.mark.parametrize("framing_header", ["Transfer-Encoding: chunked", f"Content-Length: {MAX_BODY_BYTES}"])
def test_a_declared_body_reserves_no_memory(project: Project, connections: ExitStack, framing_header: str) -> None:
    server = project.serve()
    for _ in range(32):
        open_connection(server, connections, encode_headers(server, framing_header) + b"1\r\n{\r\n")
    assert_call_succeeds(server)
    assert_call_succeeds(server, padding_bytes=1 << 20)


def test_stalled_uploads_release_their_memory_to_others(project: Project, connections: ExitStack) -> None:
    server = project.serve()
    incomplete_request = encode_headers(server, f"Content-Length: {MAX_BODY_BYTES}") + b" " * (MAX_BODY_BYTES - 1)
    stalled = [open_connection(server, connections, incomplete_request) for _ in range(16)]
    assert_call_succeeds(server)
    assert_call_succeeds(server, padding_bytes=7 << 20)
    assert stalled[0].recv(4096).startswith(b"HTTP/1.1 408")


def test_concurrent_uploads_beyond_the_budget_all_complete(project: Project, connections: ExitStack) -> None:
    server = project.serve()
    # A body that is not UTF-8 is read in full, and then refused without being parsed.
    request = encode_headers(server, f"Content-Length: {MAX_BODY_BYTES}") + b"\xff" * MAX_BODY_BYTES
    with ThreadPoolExecutor(24) as pool:
        responses = pool.map(lambda _: open_connection(server, connections, request).recv(12), range(24))
        assert set(responses) == {b"HTTP/1.1 400"}


@pytest.mark.parametrize("stall", ["connected", "headers", "body", "keep-alive", "response"])
def test_stalled_connections_are_evicted_at_the_limit(project: Project, connections: ExitStack, stall: str) -> None:
    server = project.serve("--timeout", "600", launcher=LOW_DESCRIPTOR_LIMIT)
    data = {
        "connected": b"",
        "headers": b"POST /v1/calls HTTP/1.1\r\nHost: loc",
        "body": encode_headers(server, "Content-Length: 100") + b"{",
        "keep-alive": b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "response": b"GET /review/page.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 40,
    }[stall]
    running_call = json.dumps(shell("touch started; until [ -e finish ]; do sleep 0.1; done")).encode()
    oldest = open_connection(server, connections, encode_headers(server, f"Content-Length: {len(running_call)}"))
    oldest.sendall(running_call)
    until((project.workspace / "started").exists)
    for _ in range(2 * CONNECTION_LIMIT):
        open_connection(server, connections, data, is_slow_reader=stall == "response")
    assert_call_succeeds(server)
    (project.workspace / "finish").touch()
    oldest.settimeout(PATIENCE)
    assert oldest.recv(12) == b"HTTP/1.1 200"
