"""The audit log under a long-lived server: a held lock, a failed append, and an approved call that cannot start."""

import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sites import Site
from support import SUPERVISED, Json, Project, body, shell, until


def break_audit_log(project: Project) -> None:
    log_path = project.state / "audit.jsonl"
    log_path.rename(project.root / "audit.saved")
    log_path.mkdir()


@pytest.mark.parametrize("lock_pattern", ["audit.head", "protected/*"])
def test_a_held_lock_stalls_no_other_request(project: Project, lock_pattern: str) -> None:
    server = project.serve()
    server.call(shell("true"))
    lock_fd = os.open(next(project.state.glob(lock_pattern)), os.O_RDONLY)
    with ThreadPoolExecutor(8) as pool:
        fcntl.flock(lock_fd, fcntl.LOCK_EX)
        calls = [pool.submit(server.call, shell("true")) for _ in range(8)]
        for _ in range(10):
            time.sleep(0.03)
            body(server.agent.get("/health"))
        # Had the server stalled, these would have timed out on the lock first.
        assert not any(call.done() for call in calls)
        os.close(lock_fd)
        assert all(call.result()["success"] for call in calls)
    assert len(project.audit("end")) == 9


def test_a_connection_that_cannot_be_logged_is_reported(project: Project, tmp_path: Path) -> None:
    site = Site(tmp_path)
    project.configure(f'[security.network]\nallow_hosts = ["{site.host}"]\n')
    server = project.serve()
    command = f"touch started; until test -e broken; do sleep 0.02; done; curl -s {site.url}/hello"
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(server.call, shell(command))
        until((project.workspace / "started").exists)
        break_audit_log(project)
        (project.workspace / "broken").touch()
        notes = call.result()["notes"]
    site.close()
    assert [note.split(":")[0] for note in notes] == ["a connection is not logged", "the end of a call is not logged"]


def test_the_end_of_a_job_that_cannot_be_logged_is_reported(project: Project) -> None:
    server = project.serve()
    job_id = server.call(shell("until test -e broken; do sleep 0.02; done", background=True))["job_id"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.call, {"name": "shell_job", "arguments": {"job_id": job_id, "action": "wait"}})
        until(lambda: len(project.audit("start")) == 2)
        break_audit_log(project)
        (project.workspace / "broken").touch()
        assert any("its job is not logged" in note for note in waiting.result()["notes"])


@pytest.mark.parametrize(
    "call", [shell("true", cwd="removed"), {**shell("true"), "workspace": "removed"}], ids=["cwd", "workspace"]
)
def test_an_approved_call_that_cannot_start_is_logged(project: Project, call: Json) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    (project.workspace / "removed").mkdir()
    approval_id = server.request(call)
    (project.workspace / "removed").rmdir()
    server.decide(approval_id, "approve")
    [end] = until(lambda: project.audit("end"))
    assert (end["status"], end["approval_id"]) == ("sandbox_error", approval_id)
    assert "removed" in end["error"]
    assert end["call_id"] == project.audit("request")[0]["call_id"]
