"""Runs Codex against a mock of the Responses API that makes one call of prx's `shell` tool.

Usage: unshare --net python mock_model.py COMMAND CODEX [ARGUMENT...]

It prints the requests that the mock received as a JSON array. The network namespace has only loopback.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SIOCSIFFLAGS = 0x8914
IFF_UP = 1
CODEX_TIMEOUT_SECONDS = 100
# Plugin sync and analytics would try other hosts, and delay the exit while they retry.
CODEX_SETTINGS = ["model_provider=mock", "model=mock", "features.plugins=false", "analytics.enabled=false"]

requests: list[dict[str, Any]] = []


def build_output_item(request: dict[str, Any]) -> dict[str, Any]:
    if any(item.get("type") == "function_call_output" for item in request["input"]):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    arguments = json.dumps({"command": sys.argv[1]})
    return {"type": "function_call", "call_id": "1", "namespace": "mcp__prx", "name": "shell", "arguments": arguments}


class ResponsesHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in (
            {"type": "response.output_item.done", "item": build_output_item(requests[-1])},
            {"type": "response.completed", "response": {"id": f"response-{len(requests)}"}},
        ):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


def enable_loopback() -> None:
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def main() -> int:
    enable_loopback()
    server = ThreadingHTTPServer(("127.0.0.1", 0), ResponsesHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    provider = f'{{name = "mock", base_url = "http://127.0.0.1:{server.server_port}/v1"}}'
    options = [f"--config={setting}" for setting in (f"model_providers.mock={provider}", *CODEX_SETTINGS)]
    codex = subprocess.run([*sys.argv[2:], *options], stdout=sys.stderr, timeout=CODEX_TIMEOUT_SECONDS)
    json.dump(requests, sys.stdout)
    return codex.returncode


if __name__ == "__main__":
    sys.exit(main())
