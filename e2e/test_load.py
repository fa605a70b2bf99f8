"""Many clients at once, and a server that runs for long."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support import FULL_SCALE, PRX, Project, Server, body, shell, until

RULES = """
[[security.tool_policy.rules]]
prefix = ["printf"]
decision = "supervised"
[[security.tool_policy.rules]]
prefix = ["touch"]
decision = "staged"
[[security.tool_policy.rules]]
prefix = ["shutdown"]
decision = "deny"
"""


def test_200_clients_at_once_lose_nothing(project: Project) -> None:
    project.configure(RULES)
    server, clients = project.serve(), 200
    start = threading.Barrier(clients)

    def work(number: int) -> None:
        start.wait()
        assert server.call(shell(f"echo plain{number} | tee -a log"))["output"] == f"plain{number}\n"
        for replayed in (False, True):
            assert server.call(shell(f"echo keyed{number} >> log"), key=str(number))["replayed"] == replayed
        request = server.request(shell(f"printf 'held{number}\\n' >> log"))
        server.decide(request, "approve")
        assert server.outcome(request)["success"]

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(work, range(clients)))
    expected = [f"{kind}{number}" for kind in ("plain", "keyed", "held") for number in range(clients)]
    assert sorted((project.read("log") or "").split()) == sorted(expected)
    assert len(project.audit("start")) == len(project.audit("end")) == len(expected)
    project.run(PRX, "audit", "verify")


def count_inotify_watches(process: Path) -> int:
    watch_count = 0
    for path in (process / "fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            watch_count += path.read_text().count("inotify wd:")
    return watch_count


@dataclass
class Footprint:
    memory: int
    descriptors: int
    inotify_watches: int
    children: int
    audit_bytes: int
    ledger_bytes: int
    files: int

    @staticmethod
    def of(server: Server) -> "Footprint":
        process = Path(f"/proc/{server.process.pid}")
        status = dict(line.split(":") for line in (process / "status").read_text().splitlines())
        state = server.project.state
        return Footprint(
            memory=int(status["RssAnon"].split()[0]) << 10,
            descriptors=len(list((process / "fd").iterdir())),
            inotify_watches=count_inotify_watches(process),
            children=sum(len(path.read_text().split()) for path in process.glob("task/*/children")),
            audit_bytes=sum(path.stat().st_size for path in state.glob("audit*")),
            ledger_bytes=sum(path.stat().st_size for path in state.glob("ledger*") if path.is_file()),
            files=sum(1 for folder in (state, server.project.home) for _ in folder.rglob("*")),
        )


def mixed_call(server: Server, number: int) -> None:
    """One call of a kind that `number` picks, followed to its end."""
    kind = random.Random(number).choices(
        [
            "plain",
            "loud",
            "failing",
            "keyed",
            "denied",
            "invalid",
            "approved",
            "rejected",
            "withdrawn",
            "staged",
            "job",
            "private_files",
            "timed_out",
        ],
        [56, 2, 6, 10, 5, 5, 4, 2, 1, 1, 2, 5, 1],
    )[0]
    match kind:
        case "plain":
            assert server.call(shell(f"echo {number}"))["output"] == f"{number}\n"
        case "private_files":
            assert server.call(shell("test ! -e ~/.left && touch ~/.left"))["success"]
        case "timed_out":
            assert server.call(shell("sleep 60", timeout_seconds=0.02))["status"] == "timed_out"
        case "loud":
            assert server.call(shell("yes | head -c 1500000"))["omitted_bytes"]
        case "failing":
            assert server.call(shell("exit 3"))["exit_code"] == 3
        case "keyed":
            for replayed in (False, True):
                assert server.call(shell(f"echo {number}"), key=str(number))["replayed"] == replayed
        case "denied":
            assert server.call(shell("shutdown --help"))["status"] == "denied"
        case "invalid":
            assert server.call({"name": "shell"})["status"] == "sandbox_error"
        case "approved":
            request = server.request(shell(f"printf {number}"))
            server.decide(request, "approve")
            assert server.outcome(request)["output"] == str(number)
        case "rejected":
            server.decide(server.request(shell(f"printf {number}")), "reject")
        case "withdrawn":
            body(server.agent.delete(f"/v1/calls/{server.request(shell(f'printf {number}'))}"))
        case "staged":
            server.decide(server.request(shell(f"touch {number}")), "reject")
        case "job":
            job_id = server.call(shell("sleep 60", background=True))["job_id"]
            server.call({"name": "shell_job", "arguments": {"job_id": job_id, "action": "kill"}})


def test_a_soak_leaves_memory_descriptors_and_disk_flat(project: Project) -> None:
    project.configure(RULES)
    server, calls = project.serve(), 100_000 if FULL_SCALE else 1000
    footprints = []
    with ThreadPoolExecutor(4) as pool:
        for first in range(0, calls, calls // 10):
            list(pool.map(lambda number: mixed_call(server, number), range(first, first + calls // 10)))
            footprints.append(Footprint.of(server))
            print(first + calls // 10, footprints[-1], flush=True)
    warm, last = footprints[2], footprints[-1]
    assert last.memory <= warm.memory + (24 << 20)
    assert last.descriptors <= warm.descriptors + 16
    assert last.inotify_watches <= warm.inotify_watches + 16
    assert last.children <= warm.children + 4
    assert last.files <= warm.files + 24
    assert last.audit_bytes <= 8 * (32 << 20)
    # A key is kept for ever, so the ledger grows with the calls that have one. The rest is its write-ahead log.
    assert last.ledger_bytes <= calls * 1000 + (8 << 20)
    until(lambda: not project.open_requests())
    project.run(PRX, "audit", "verify")
