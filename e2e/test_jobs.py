"""Background jobs belong to one MCP connection or one agent token, and end with it."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from support import Json, Project, Sleeper, body, call, shell

PORT = 47311
SERVE = f"python3 -u -m http.server {PORT} --bind 127.0.0.1"
FETCH = f"python3 -c \"import socket; socket.create_connection(('127.0.0.1', {PORT}))\""
FETCH_WHEN_UP = f"until {FETCH} 2>/dev/null; do sleep 0.1; done"


def job(job_id: str, action: str) -> Json:
    return {"name": "shell_job", "arguments": {"job_id": job_id, "action": action}}


def pid_of_mcp_server(project: Project) -> int:
    """The child of this process that runs in the project's workspace."""
    children = [pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]
    [pid] = [pid for pid in children if Path(f"/proc/{pid}/cwd").resolve() == project.workspace]
    return int(pid)


async def test_closing_the_connection_ends_its_jobs(project: Project) -> None:
    sleeper = Sleeper()
    async with project.mcp() as client:
        started = await call(client, command=f"setsid {sleeper.command} & wait", background=True)
        assert (started["status"], started["is_error"]) == ("running", False)
        assert started["job_id"] in started["text"]
        await asyncio.to_thread(sleeper.wait_for_start)
    assert not sleeper.is_running()


async def test_a_successful_kill_is_not_an_error(project: Project) -> None:
    async with project.mcp() as client:
        job_id = (await call(client, command=Sleeper().command, background=True))["job_id"]
        killed = await call(client, "shell_job", job_id=job_id, action="kill")
        assert (killed["status"], killed["error"], killed["is_error"]) == ("cancelled", None, False)
        job_id = (await call(client, command="exit 3", background=True))["job_id"]
        for action in ("wait", "kill"):
            failed = await call(client, "shell_job", job_id=job_id, action=action)
            assert (failed["exit_code"], failed["is_error"]) == (3, True)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
async def test_killing_prx_mcp_ends_its_jobs(project: Project, how: signal.Signals) -> None:
    sleeper = Sleeper()
    async with project.mcp() as client:
        await call(client, command=f"setsid {sleeper.command} & wait", background=True)
        await asyncio.to_thread(sleeper.wait_for_start)
        os.kill(pid_of_mcp_server(project), how)
        await asyncio.to_thread(sleeper.wait_for_end)


async def test_another_connection_cannot_read_kill_or_reach_a_job(project: Project) -> None:
    async with project.mcp() as owner, project.mcp() as other:
        job_id = (await call(owner, command=SERVE, background=True))["job_id"]
        assert (await call(owner, command=FETCH_WHEN_UP))["success"]
        assert "ConnectionRefusedError" in (await call(other, command=FETCH))["output"]
        for action in ("read", "wait", "kill"):
            refused = await call(other, "shell_job", job_id=job_id, action=action)
            assert (refused["is_error"], refused["output"]) == (True, "")
        assert (await call(owner, command=FETCH))["success"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_stopping_prx_serve_ends_its_jobs(project: Project, how: signal.Signals) -> None:
    sleeper, server = Sleeper(), project.serve()
    assert server.call(shell(f"setsid {sleeper.command} & wait", background=True))["status"] == "running"
    sleeper.wait_for_start()
    server.stop(how)
    sleeper.wait_for_end()


def test_another_token_cannot_read_kill_or_reach_a_job(project: Project) -> None:
    project.configure('[security.server]\nagents = ["other"]\n')
    server = project.serve()
    other = server.client(server.token("agent.other"))
    job_id = server.call(shell(SERVE, background=True))["job_id"]
    assert server.call(shell(FETCH_WHEN_UP))["success"]
    assert "ConnectionRefusedError" in body(other.post("/v1/calls", json=shell(FETCH)))["output"]
    for action in ("read", "wait", "kill"):
        refused = other.post("/v1/calls", json=job(job_id, action)).json()
        assert (refused["success"], refused["output"]) == (False, "")
    # The session is the token's, on whichever connection.
    same = server.client(server.token("agent"))
    assert "Serving HTTP" in body(same.post("/v1/calls", json=job(job_id, "read")))["output"]
    assert server.call(job(job_id, "kill"))["status"] == "cancelled"


def test_a_job_that_needed_approval_joins_its_agents_session(project: Project) -> None:
    project.configure('[[security.tool_policy.rules]]\nprefix = ["sleep"]\ndecision = "supervised"\n')
    sleeper, server = Sleeper(), project.serve()
    request = server.request(shell(sleeper.command, background=True))
    server.decide(request, "approve")
    job_id = server.outcome(request)["job_id"]
    sleeper.wait_for_start()
    server.call(job(job_id, "kill"))
    assert not sleeper.is_running()
