"""The HTTP API of `prx serve`."""

import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support import PATIENCE, PRX, REPOSITORY, STAGED, SUPERVISED, Project, Server, Sleeper, body, shell, until

APPROVALS = "/v1/admin/approvals"
TWO_OF_EACH = '[security.server]\nagents = ["other"]\nreviewers = ["night_shift"]\n'


def send_without_reading(server: Server, command: str, headers: str = "") -> socket.socket:
    url, content = httpx.URL(server.url), json.dumps(shell(command))
    connection = socket.create_connection((url.host, url.port))
    headers += f"Host: {url.host}\r\nAuthorization: Bearer {server.token('agent')}\r\nContent-Length: {len(content)}"
    connection.sendall(f"POST /v1/calls HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode())
    return connection


def test_runs_a_call_and_lists_the_tools(project: Project) -> None:
    server = project.serve()
    result = server.call(shell("echo hello; exit 3"))
    assert (result["output"], result["exit_code"], result["enforced"]["files"]) == ("hello\n", 3, True)
    assert [tool["name"] for tool in server.agent.get("/v1/tools").json()] == ["shell", "shell_job"]
    assert [entry["caller"] for entry in project.audit("start")] == ["http:agent"]


def test_no_data_is_served_without_the_right_token(project: Project) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    request = server.request(shell("touch made"))
    paths = body(server.client(None).get("/openapi.json"))["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path != "/health"]
    routes += [("get", f"/review/{path}") for path in ("list", "version", "requests/{id}", "requests/{id}/diff")]
    nobody, stranger = server.client(None), server.client("not-a-token")
    for method, path in routes:
        url = path.format(id=request, index=0)
        assert [client.request(method, url).status_code for client in (nobody, stranger)] == [401, 401], path
        if path != "/v1/tools":
            other_role = server.admin if path.startswith("/v1/calls") else server.agent
            assert other_role.request(method, url).status_code == 403, path
    assert body(nobody.get("/health")) == {"status": "ok"}
    assert [request["state"] for request in project.open_requests()] == ["pending"]


def test_other_sites_and_rebound_names_are_refused(project: Project) -> None:
    project.configure('[security.server]\nhost_names = ["review.example.com"]\n')
    server = project.serve()
    for headers in {"Host": "example.com"}, {"Origin": "https://example.com"}, {"Sec-Fetch-Site": "cross-site"}:
        assert server.agent.post("/v1/calls", json=shell("touch made"), headers=headers).status_code == 403
        assert server.agent.get("/", headers=headers).status_code == 403
    assert project.read("made") is None
    assert server.agent.get("/v1/tools", headers={"Host": "review.example.com"}).status_code == 200


def test_tokens_come_from_the_environment_and_stay_out_of_reach(project: Project) -> None:
    project.env["PRX_AGENT_TOKEN"] = "agent-secret"
    server = project.serve()
    seen = server.call(shell(f"env; cat {project.state}/admin.token"))["output"]
    assert "agent-secret" not in seen
    assert server.token("admin") not in seen + server.sign_in_link
    project.env["PRX_ADMIN_TOKEN"] = "agent-secret"
    refused = project.run(PRX, "serve", "--listen", "127.0.0.1:0", check=False)
    assert (refused.returncode, "same token" in refused.stderr) == (125, True)


def test_the_sign_in_link_is_not_written_into_the_workspace(project: Project) -> None:
    with (project.workspace / "nohup.out").open("w") as log:
        server = subprocess.Popen([PRX, "serve", "--listen", "0"], cwd=project.workspace, env=project.env, stdout=log)
    with server:
        printed = until(lambda: project.read("nohup.out"))
        server.terminate()
    assert ("Review page" in printed, "token=" in printed) == (True, False)


def test_an_address_in_use_is_explained(project: Project) -> None:
    refused = project.run(PRX, "serve", "--listen", project.serve().url.removeprefix("http://"), check=False)
    assert (refused.returncode, "--listen" in refused.stderr) == (125, True)


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        pytest.param(b"", 400, "empty", id="empty"),
        pytest.param(b"[" * 100_000, 400, "100 levels", id="nested"),
        pytest.param(rb'{"name": "\ud83d"}', 400, "surrogate", id="surrogate"),
        pytest.param(b'{"name": "shel"}', 404, "shell", id="tool"),
        pytest.param(b'{"name": "shell"}', 200, "command", id="arguments"),
        pytest.param(b'{"name": "shell", "name": "mail"}', 400, "twice", id="duplicate"),
        pytest.param(b'{"name": "shell", "workspace": 1}', 400, "workspace", id="workspace"),
        pytest.param(b" " * (9 << 20), 413, "8 MiB", id="large"),
    ],
)
def test_a_bad_call_gets_a_result_that_names_the_cause(
    project: Project, content: bytes, status: int, cause: str
) -> None:
    result = body(project.serve().agent.post("/v1/calls", content=content), status)
    assert (result["status"], cause in result["error"]) == ("sandbox_error", True)


def test_a_key_runs_a_call_once_for_each_agent(project: Project) -> None:
    project.configure(TWO_OF_EACH)
    server, append = project.serve(), shell("echo x >> log")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: server.call(append, key="one"), range(8)))
    assert sorted(result["replayed"] for result in results) == [False] + [True] * 7
    assert "key" in server.call(shell("echo y >> log"), key="one", expect=409)["error"]
    other = server.client(server.token("agent.other"))
    assert not body(other.post("/v1/calls", json=append, headers={"Idempotency-Key": "one"}))["replayed"]
    assert project.read("log") == "x\nx\n"


def test_a_workspace_must_lie_beneath_the_servers_own(project: Project) -> None:
    project.configure('[security.sandbox]\nhidden_paths = ["secrets", "service/.env"]\n')
    project.run("git", "init")
    project.run("git", "config", "core.hooksPath", "tools/hooks")
    for folder in ("app", "secrets/keys", "service", ".vscode", "tools/hooks"):
        (project.workspace / folder).mkdir(parents=True)
    (project.workspace / "service/.env").write_text("canary")
    (project.workspace / "link").symlink_to(project.state)
    server = project.serve()
    for name in ("app", str(project.workspace / "app")):
        result = server.call({**shell("pwd; touch ../made"), "workspace": name})
        assert result["output"].startswith(f"{project.workspace}/app\n")
    assert server.call({**shell("true"), "workspace": "."})["success"]
    refused = ["..", "/usr", "link", "missing", "a\0b", "secrets/keys", "service"]
    for name in [*refused, ".git", ".git/hooks", ".vscode", "tools/hooks"]:
        answer = server.agent.post("/v1/calls", json={**shell("touch made"), "workspace": name})
        assert (answer.status_code, "workspace" in answer.text) == (403, True), name
    server.agent.post("/v1/calls", json={**shell("touch hooks/made"), "workspace": "tools"})
    assert not list(project.workspace.rglob("made"))


def test_a_held_call_runs_once_whichever_interface_approves(project: Project) -> None:
    project.configure(SUPERVISED + TWO_OF_EACH)
    server = project.serve()
    first, second = server.request(shell("echo 1 >> log")), server.request(shell("echo 2 >> log"))
    assert server.request(shell("echo 1 >> log")) == first
    assert body(server.agent.get(f"/v1/calls/{first}"), 202)["status"] == "pending"
    body(server.client(server.token("admin.night_shift")).post(f"{APPROVALS}/{first}/approve"))
    until(lambda: project.read("log"))
    project.run(PRX, "approvals", "approve", second)
    assert all(server.outcome(request)["success"] for request in (first, second))
    assert project.read("log") == "1\n2\n"
    assert "already over" in body(server.agent.delete(f"/v1/calls/{first}"), 409)["error"]
    decisions = [entry for entry in server.admin.get("/v1/admin/audit").json() if entry["event"] == "decision"]
    assert decisions[-1]["by"] == "http:night_shift"


def test_an_approval_can_cover_identical_calls(project: Project) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    request = server.request(shell("echo x >> log"))
    server.decide(request, "approve", for_seconds=600)
    assert server.outcome(request)["success"]
    assert server.call(shell("echo x >> log"))["success"]
    assert project.read("log") == "x\nx\n"


def test_an_approved_call_that_cannot_start_says_why_and_keeps_its_approval(project: Project) -> None:
    project.configure(SUPERVISED)
    (project.workspace / "app").mkdir()
    server, call = project.serve(), {**shell("touch made"), "workspace": "app"}
    request = server.request(call)
    (project.workspace / "app").rmdir()
    (project.workspace / "app").symlink_to(project.state)
    server.decide(request, "approve")
    assert "workspace" in server.outcome(request)["error"]
    (project.workspace / "app").unlink()
    (project.workspace / "app").mkdir()
    assert server.call(call)["approval_id"] == request
    assert list(project.root.rglob("made")) == [project.workspace / "app/made"]


def test_a_call_can_wait_for_its_decision(project: Project) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.agent.post, "/v1/calls?wait=100", json=shell("echo ran"))
        server.decide(until(project.open_requests)[0]["id"], "approve")
        assert body(waiting.result())["output"] == "ran\n"


def test_a_call_approved_while_the_server_was_away_runs_at_its_return(project: Project) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    request = server.request(shell("echo x >> log"))
    server.stop(signal.SIGKILL)
    project.run(PRX, "approvals", "approve", request)
    assert project.read("log") is None
    servers = [project.serve(), project.serve()]
    assert all(server.outcome(request)["success"] for server in servers)
    assert project.read("log") == "x\n"


def test_a_server_does_not_run_what_was_reviewed_under_other_settings(project: Project) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    request = server.request(shell("touch made"))
    server.stop()
    project.configure(SUPERVISED + "[security.sandbox]\nallow_network = true\n")
    server = project.serve()
    server.decide(request, "approve")
    [renewed] = until(lambda: [each for each in project.open_requests() if each["id"] != request])
    assert project.read("made") is None
    assert renewed["id"] in server.agent.get(f"/v1/calls/{request}").text
    server.decide(renewed["id"], "approve")
    assert server.outcome(renewed["id"])["success"]


def test_a_server_leaves_the_calls_of_others_alone(project: Project) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    theirs = json.loads(project.run(PRX, "run", "--json", "--no-wait", "touch made", check=False).stdout)["approval_id"]
    ours = server.request(shell("true"))
    for request in (theirs, ours):
        server.decide(request, "approve")
    assert server.outcome(ours)["success"]
    assert project.read("made") is None
    assert server.agent.get(f"/v1/calls/{theirs}").status_code == 404


def test_an_agent_sees_only_its_own_calls(project: Project) -> None:
    project.configure(SUPERVISED + TWO_OF_EACH)
    server = project.serve()
    request, other = server.request(shell("true")), server.client(server.token("agent.other"))
    assert [other.request(method, f"/v1/calls/{request}").status_code for method in ("GET", "DELETE")] == [404, 404]
    assert body(other.post("/v1/calls", json=shell("true")), 202)["approval_id"] != request


def test_rejecting_and_withdrawing_are_final(project: Project) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    rejected, withdrawn = server.request(shell("touch one")), server.request(shell("touch two"))
    server.decide(rejected, "reject", reason="too risky")
    assert body(server.agent.delete(f"/v1/calls/{withdrawn}"))["status"] == "rejected"
    for request in (rejected, withdrawn):
        server.decide(request, "approve", expect=409)
    assert "withdrawn" in server.outcome(withdrawn)["error"]
    assert "too risky" in server.outcome(rejected)["error"]
    assert server.call(shell("touch one"))["status"] == "rejected"
    assert not list(project.workspace.iterdir())


def test_deleting_a_running_call_kills_it(project: Project) -> None:
    project.configure(SUPERVISED)
    sleeper, server = Sleeper(), project.serve("--timeout", "600")
    request = server.request(shell(sleeper.command))
    server.decide(request, "approve")
    sleeper.wait_for_start()
    assert body(server.agent.get(f"/v1/calls/{request}"), 202)["status"] == "running"
    assert body(server.agent.delete(f"/v1/calls/{request}"))["status"] == "cancelled"
    assert not sleeper.is_running()


def test_a_crash_during_a_run_leaves_it_for_a_person_to_resolve(project: Project) -> None:
    project.configure(SUPERVISED)
    server, append = project.serve(), shell("echo x >> log; sleep 30")
    request = server.request(append, key="one")
    server.decide(request, "approve")
    until(lambda: project.read("log"))
    server.stop(signal.SIGKILL)
    server = project.serve()
    assert server.outcome(request)["status"] == server.call(append, key="one")["status"] == "unknown"
    assert [each["state"] for each in server.admin.get(APPROVALS).json()] == ["unknown"]
    server.decide(request, "resolve", expect=400)
    server.decide(request, "resolve", ran=True)
    assert server.call(append, key="one")["replayed"]
    assert (project.read("log"), project.open_requests()) == ("x\n", [])


def test_a_disconnect_cancels_only_a_call_without_a_key(project: Project) -> None:
    sleeper, server = Sleeper(), project.serve("--timeout", "600")
    keyed = "touch started; until [ -e go ]; do sleep 0.05; done; echo finished"
    with send_without_reading(server, keyed, "Idempotency-Key: one\r\n"):
        until((project.workspace / "started").exists)
    with send_without_reading(server, sleeper.command):
        sleeper.wait_for_start()
    sleeper.wait_for_end()
    (project.workspace / "go").touch()
    result = server.call(shell(keyed), key="one")
    assert (result["output"], result["replayed"]) == ("finished\n", True)


def test_runs_beyond_the_bound_wait_their_turn(project: Project) -> None:
    project.configure("[security.server]\nmax_concurrent_calls = 1\n")
    server = project.serve()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(server.call, [shell("mkdir turn && sleep 0.05 && rmdir turn")] * 6))
    assert all(result["success"] for result in results)


def test_a_stopping_server_finishes_what_runs(project: Project) -> None:
    server = project.serve()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.call, shell("touch started; until [ -e go ]; do sleep 0.05; done; echo done"))
        until((project.workspace / "started").exists)
        server.process.terminate()
        assert server.process.stdout
        assert any("Stopping" in line for line in server.process.stdout)
        (project.workspace / "go").touch()
        assert running.result()["output"] == "done\n"
    assert server.process.wait(PATIENCE) == 0


def test_a_second_signal_cancels_what_runs_and_records_it(project: Project) -> None:
    sleeper, server = Sleeper(), project.serve("--timeout", "600")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.call, shell(sleeper.command), key="one")
        sleeper.wait_for_start()
        server.process.terminate()
        server.process.send_signal(signal.SIGINT)
        assert running.result()["status"] == "cancelled"
    assert (server.process.wait(PATIENCE), sleeper.is_running()) == (0, False)
    assert project.serve().call(shell(sleeper.command), key="one")["status"] == "cancelled"


def test_requests_are_filtered_and_paged(project: Project) -> None:
    project.configure(SUPERVISED)
    server = project.serve()
    requests = [server.request(shell(f"echo {number}")) for number in range(5)]
    server.decide(requests[2], "reject")

    def listed(query: str) -> list[str]:
        page = server.admin.get(query)
        following = listed(page.links["next"]["url"]) if "next" in page.links else []
        return [request["id"] for request in page.json()] + following

    assert listed(f"{APPROVALS}?state=all&limit=2") == requests[::-1]
    assert listed(f"{APPROVALS}?limit=1&tool=shell") == [requests[number] for number in (4, 3, 1, 0)]
    assert listed(f"{APPROVALS}?state=rejected") == [requests[2]]
    assert listed(f"{APPROVALS}?tool=mail") == []
    for query in ("state=maybe", "limit=0", "stat=all"):
        assert server.admin.get(f"{APPROVALS}?{query}").status_code == 400


def test_a_staged_call_shows_its_diff_and_applies_it(project: Project) -> None:
    project.configure(STAGED)
    (project.workspace / "notes").write_text("before\n")
    server = project.serve()
    assert server.call(shell("cat notes"))["output"] == "before\n"
    pending = server.call(shell("echo after > notes; echo edited"), expect=202)
    assert (pending["output"], pending["changes"]) == ("edited\n", [{"path": "notes", "kind": "modified"}])
    request = pending["approval_id"]
    [file] = body(server.admin.get(f"{APPROVALS}/{request}/diff"))["files"]
    lines = [(line["kind"], line["text"]) for line in file["body"]["hunks"][0]["lines"]]
    assert lines == [("removed", "before"), ("added", "after")]
    assert body(server.admin.get(f"{APPROVALS}/{request}/diff/0")) == file
    assert project.read("notes") == "before\n"
    server.decide(request, "approve")
    assert server.outcome(request)["success"]
    assert project.read("notes") == "after\n"


def test_the_example_in_the_docs_works(project: Project) -> None:
    example = REPOSITORY / "examples/http_agent.py"
    assert example.read_text() in (REPOSITORY / "docs/http.md").read_text()
    project.configure(SUPERVISED)
    server = project.serve()
    env = {"PRX_URL": server.url, "PRX_AGENT_TOKEN": server.token("agent")}
    with subprocess.Popen([sys.executable, example, "echo hello"], env=env, stdout=subprocess.PIPE, text=True) as agent:
        server.decide(until(project.open_requests)[0]["id"], "approve")
        assert agent.communicate(timeout=PATIENCE)[0] == "hello\n"
    assert agent.returncode == 0
