"""A throwaway home, workspace and state folder, and the real `prx` started in them."""

import json
import os
import re
import secrets
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import httpx
from mcp import Client, StdioServerParameters

REPOSITORY = Path(__file__).resolve().parent.parent
PRX = str(Path(os.environ.get("PRX_BIN", REPOSITORY / "target/debug/prx")).resolve())
FULL_SCALE = os.environ.get("PRX_TEST_SCALE") == "full"
# Only a hang reaches this.
PATIENCE = 120.0

SUPERVISED = '[security.tool_policy.tools]\nshell = "supervised"\n'
STAGED = '[security.tool_policy.tools]\nshell = "staged"\n'

Json = dict[str, Any]
T = TypeVar("T")


def until(condition: Callable[[], T | None]) -> T:
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def shell(command: str, **arguments: Any) -> Json:
    return {"name": "shell", "arguments": {"command": command, **arguments}}


def read_code_blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.S | re.M)


class Sleeper:
    """A long `sleep` that can be told from every other process by its argument."""

    def __init__(self) -> None:
        self.command = f"sleep 600.{secrets.randbelow(10**9):09}"

    def is_running(self) -> bool:
        wanted = self.command.replace(" ", "\0").encode() + b"\0"
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if path.read_bytes() == wanted:
                    return True
            except OSError:
                continue
        return False

    def wait_for_start(self) -> None:
        until(self.is_running)

    def wait_for_end(self) -> None:
        until(lambda: not self.is_running())


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.home, self.state, self.workspace = root / "home", root / "state", root / "project"
        self.home.mkdir()
        self.workspace.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = Agent\nemail = agent@example.com\n")
        self.config = root / "prx.toml"
        self.configure("")
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "PRX_STATE_DIR": str(self.state),
            "PRX_CONFIG": str(self.config),
        }
        self.servers: list[Server] = []

    def configure(self, toml: str) -> None:
        self.config.write_text(toml)

    def run(self, *words: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            words,
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def open_requests(self) -> list[Json]:
        requests: list[Json] = json.loads(self.run(PRX, "approvals", "list", "--json").stdout)
        return requests

    def audit(self, event: str) -> list[Json]:
        lines = (self.state / "audit.jsonl").read_text().splitlines()
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def read(self, name: str) -> str | None:
        path = self.workspace / name
        return path.read_text() if path.exists() else None

    def mcp(self, *options: str, **client_options: Any) -> Client:
        """The official client, about to start `prx mcp`."""
        server = StdioServerParameters(command=PRX, args=["mcp", *options], env=self.env, cwd=self.workspace)
        return Client(server, read_timeout_seconds=PATIENCE, **client_options)

    def serve(self, *options: str, listen: str = "127.0.0.1:0", launcher: Sequence[str] = ()) -> "Server":
        self.servers.append(Server(self, [*launcher, PRX, "serve", *options, "--listen", listen]))
        return self.servers[-1]

    def close(self) -> None:
        for server in self.servers:
            server.stop()
        # A sandbox that was being prepared can make one last folder as it dies.
        until(lambda: subprocess.run(["rm", "-rf", self.root]).returncode == 0)


class Server:
    """A running `prx serve`, with a client for each of its first two tokens."""

    def __init__(self, project: Project, command: list[str]) -> None:
        self.project = project
        self.process = subprocess.Popen(
            command,
            cwd=project.workspace,
            env=project.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.process.stdout
        links = (re.search(r"(http://\S+)/#token=\S+", line) for line in self.process.stdout)
        link = next(filter(None, links))
        self.sign_in_link, self.url = link[0], link[1]
        self.clients: list[httpx.Client] = []
        self.agent, self.admin = self.client(self.token("agent")), self.client(self.token("admin"))

    def token(self, name: str) -> str:
        from_variable = self.project.env.get(f"PRX_{name.upper()}_TOKEN")
        return from_variable or (self.project.state / f"{name}.token").read_text().strip()

    def client(self, token: str | None) -> httpx.Client:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        transport = httpx.HTTPTransport(limits=httpx.Limits(max_connections=None))
        self.clients.append(httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, transport=transport))
        return self.clients[-1]

    def call(self, call: Json, key: str | None = None, expect: int = 200) -> Json:
        return body(self.agent.post("/v1/calls", json=call, headers={"Idempotency-Key": key} if key else {}), expect)

    def request(self, call: Json, key: str | None = None) -> str:
        """Makes a call that needs a reviewer, and gives the request's id."""
        return str(self.call(call, key, expect=202)["approval_id"])

    def decide(self, request: str, decision: str, expect: int = 200, **content: Any) -> Json:
        return body(self.admin.post(f"/v1/admin/approvals/{request}/{decision}", json=content or None), expect)

    def outcome(self, request: str) -> Json:
        return body(self.agent.get(f"/v1/calls/{request}", params={"wait": int(PATIENCE) - 5}))

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        if self.process.returncode is None:
            self.process.communicate(timeout=PATIENCE)
        for client in self.clients:
            client.close()
        return self.process.returncode


def body(response: httpx.Response, expect: int = 200) -> Json:
    assert response.status_code == expect, response.text
    content: Json = response.json()
    return content


async def call(client: Client, tool: str = "shell", **arguments: Any) -> Json:
    """The structured result of an MCP call, with its text content under `text`."""
    result = await client.call_tool(tool, arguments)
    assert isinstance(result.structured_content, dict)
    text = "".join(block.text for block in result.content if block.type == "text")
    return {**result.structured_content, "text": text, "is_error": result.is_error}
