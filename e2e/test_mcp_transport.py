"""`prx mcp` at the level of bytes: invalid messages, and each kind of standard stream."""

import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any

import pytest

from support import PATIENCE, PRX, SUPERVISED, Json, Project, shell, until

HANDSHAKE = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"elicitation": {}},
    "clientInfo": {"name": "test", "version": "1"},
}
NOBODY_ID = 65534


def encode_request(request_id: Any, method: str, params: Any) -> bytes:
    """The `id` comes last, where the TypeScript SDK puts it."""
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params, "id": request_id}).encode() + b"\n"


def encode_call(request_id: Any, command: str, **arguments: Any) -> bytes:
    return encode_request(request_id, "tools/call", shell(command, **arguments))


INITIALIZE = encode_request("initialize", "initialize", HANDSHAKE)


def start_server(project: Project, **streams: Any) -> subprocess.Popen[bytes]:
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **streams}
    return subprocess.Popen([PRX, "mcp"], cwd=project.workspace, env=project.env, **streams)


def exchange_messages(project: Project, lines: bytes) -> list[Json]:
    """Sends `lines` and then ends the input. Returns all responses."""
    with start_server(project) as server:
        output = server.communicate(lines, timeout=PATIENCE)[0]
    assert server.returncode == 0
    return [json.loads(line) for line in output.splitlines()]


def test_each_invalid_request_gets_an_error_that_names_the_cause(project: Project) -> None:
    def encode_raw_command(request_id: int, raw_json: bytes) -> bytes:
        return encode_call(request_id, "PLACEHOLDER").replace(b'"PLACEHOLDER"', raw_json)

    cases = [
        (encode_call(1, "echo \ud83d"), 1, -32700, "lone UTF-16 surrogate"),
        (encode_raw_command(2, b"[" * 1000 + b"]" * 1000), 2, -32700, "100 levels"),
        (encode_raw_command(3, b'"\xe9"'), 3, -32700, "UTF-8"),
        (encode_raw_command(4, b"NaN"), 4, -32700, "not valid JSON"),
        (encode_raw_command(5, b'"true", "command": "false"'), 5, -32700, "appears twice"),
        (encode_call(6, "x" * (17 << 20)), 6, -32600, "16 MiB"),
        (b'{"id": 7, "method": "ping"}\n', 7, -32600, "jsonrpc"),
        (b'{"jsonrpc": "2.0", "id": 8, "method": "tools/call", "params": {\n', 8, -32700, "EOF"),
        (b'{"jsonrpc": "2.0", "id": 9}\n', 9, -32600, "`method`"),
        (encode_call(1.5, "true"), None, -32600, "`id`"),
        (b"[" + encode_call(10, "true").strip() + b"]\n", None, -32600, "batch"),
        (b"hello\n", None, -32700, "not valid JSON"),
    ]
    ignored = b'\r\n{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"reason": "\\ud83d"}}\n'
    # A byte-order mark is accepted, and the last line needs no line feed.
    last_line = b"\xef\xbb\xbf" + encode_request("last", "ping", {}).strip()
    lines = INITIALIZE + b"".join(case[0] for case in cases) + ignored + last_line
    _, *errors, last_response = exchange_messages(project, lines)
    for response, (_, request_id, code, cause) in zip(errors, cases, strict=True):
        assert (response.get("id"), response["error"]["code"]) == (request_id, code), response
        assert cause in response["error"]["message"]
    assert (last_response["id"], last_response["result"]) == ("last", {})


def test_an_invalid_first_request_gets_an_error(project: Project) -> None:
    [response] = exchange_messages(project, INITIALIZE.replace(b'"test"', rb'"\ud83d"'))
    assert (response["id"], response["error"]["code"]) == ("initialize", -32700)


def test_an_invalid_form_response_leaves_the_request_open(project: Project) -> None:
    project.configure(SUPERVISED + "[security.server]\napproval_wait_seconds = 0\n")
    client_socket, server_socket = socket.socketpair()
    client_socket.settimeout(PATIENCE)
    with server_socket:
        server = start_server(project, stdin=server_socket, stdout=server_socket)
    with server, client_socket, client_socket.makefile("rb") as messages:
        client_socket.sendall(INITIALIZE + encode_call(1, "touch created"))
        form = next(message for message in map(json.loads, messages) if message.get("method") == "elicitation/create")
        result = {"action": "accept", "content": {"decision": "approve", "reason": "\ud83d"}}
        client_socket.sendall(json.dumps({"jsonrpc": "2.0", "result": result, "id": form["id"]}).encode() + b"\n")
        assert json.loads(messages.readline())["result"]["structuredContent"]["status"] == "pending"
    assert (server.returncode, project.read("created")) == (0, None)


def test_a_client_that_does_not_read_blocks_no_call(project: Project) -> None:
    with start_server(project) as server:
        assert server.stdin
        server.stdin.write(INITIALIZE)
        for index in range(3):
            server.stdin.write(encode_call(index, f"seq 100000; touch created{index}"))
            server.stdin.flush()
            until((project.workspace / f"created{index}").exists)
        responses = [json.loads(line) for line in server.communicate(timeout=PATIENCE)[0].splitlines()[1:]]
    assert [response["result"]["structuredContent"]["output"][-7:] for response in responses] == ["100000\n"] * 3


def test_a_write_error_is_reported(project: Project) -> None:
    with open("/dev/full", "wb") as full, start_server(project, stdout=full, stderr=subprocess.PIPE) as server:
        stderr = server.communicate(INITIALIZE, timeout=PATIENCE)[1]
    assert (server.returncode, b"No space left" in stderr) == (125, True)


def test_the_soft_descriptor_limit_is_raised_for_prx_alone(project: Project) -> None:
    command = ["prlimit", "--nofile=128:1024", PRX, "mcp"]
    with subprocess.Popen(
        command, cwd=project.workspace, env=project.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        assert server.stdin
        assert server.stdout
        server.stdin.write(INITIALIZE)
        server.stdin.flush()
        server.stdout.readline()
        assert re.search(r"Max open files +1024 +1024", Path(f"/proc/{server.pid}/limits").read_text())
        stdout, _ = server.communicate(encode_call(1, "ulimit -n"), timeout=PATIENCE)
        assert json.loads(stdout)["result"]["structuredContent"]["output"] == "128\n"


def run_without_threads(project: Project, *arguments: str, **streams: Any) -> subprocess.CompletedProcess[bytes]:
    """Runs prx under `ulimit -u 1`. That limit does not bind root, who therefore changes to another user."""
    program, credentials = PRX, dict[str, Any]()
    if os.geteuid() == 0:
        program = str(shutil.copy(PRX, project.root / "prx"))
        project.run("chown", "-R", f"{NOBODY_ID}:{NOBODY_ID}", project.root)
        credentials = {"user": NOBODY_ID, "group": NOBODY_ID, "extra_groups": []}
    command = ["prlimit", "--nproc=1", program, *arguments]
    process = subprocess.run(
        command, cwd=project.workspace, env=project.env, capture_output=True, timeout=PATIENCE, **credentials, **streams
    )
    assert b"panicked" not in process.stderr + process.stdout, process.stderr
    return process


@pytest.mark.parametrize(("stdin_kind", "key"), [("pipe", None), ("file", None), ("pipe", "key")])
def test_mcp_responds_when_no_thread_can_start(project: Project, stdin_kind: str, key: str | None) -> None:
    requests_path = project.root / "requests"
    requests_path.write_bytes(INITIALIZE + encode_call(1, "true", idempotency_key=key))
    with requests_path.open("rb") as requests:
        streams = {"input": requests.read()} if stdin_kind == "pipe" else {"stdin": requests}
        process = run_without_threads(project, "mcp", **streams)
    result = json.loads(process.stdout.splitlines()[1])["result"]["structuredContent"]
    assert (process.returncode, result["status"]) == (0, "sandbox_error")


def test_serve_reports_that_no_thread_can_start(project: Project) -> None:
    process = run_without_threads(project, "serve", "--listen", "0")
    assert (process.returncode, b"ulimit -u" in process.stderr) == (125, True)
