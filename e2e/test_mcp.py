"""`prx mcp` with the official client, in both generations of the protocol."""

import asyncio
from typing import Any

import pytest
from mcp import MCPError, types

from support import PRX, STAGED, SUPERVISED, Json, Project, Sleeper, call, read_code_blocks, until

NO_WAIT = "[security.server]\napproval_wait_seconds = 0\n"
LONG_WAIT = "[security.server]\napproval_wait_seconds = 100\n"


@pytest.fixture(params=["legacy", "2026-07-28"])
def mode(request: pytest.FixtureRequest) -> str:
    return str(request.param)


class User:
    """Gives the same answer to every question that the client shows."""

    def __init__(self, action: str, **content: Any) -> None:
        self.answer = types.ElicitResult.model_validate({"action": action, "content": content or None})
        self.questions: list[str] = []

    async def __call__(self, _context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        self.questions.append(params.message)
        return self.answer


async def test_lists_the_tools_with_their_limits(project: Project, mode: str) -> None:
    project.configure("[security.tools.http_request]\n")
    async with project.mcp("--timeout", "77", mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert set(tools) == {"shell", "shell_job", "http_request"}
    assert "77" in (tools["shell"].description or "")
    for tool in tools.values():
        assert "idempotency_key" in tool.input_schema["properties"]
        assert tool.output_schema
        assert "status" in tool.output_schema["properties"]


def collect_keywords(schema: Json) -> set[str]:
    assert isinstance(schema["type"], str), schema
    subschemas = [*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])]
    return set(schema).union(*map(collect_keywords, subschemas))


async def test_tools_have_portable_schemas_and_annotations(project: Project) -> None:
    project.configure(read_code_blocks("docs/tools.md", "toml")[0])
    project.env["PRX_SMTP_PASSWORD"] = "unused"
    async with project.mcp() as client:
        tools = (await client.list_tools()).tools
    http_schemas = [tool["parameters"] for tool in project.serve().agent.get("/v1/tools").json()]
    for schema in [tool.input_schema for tool in tools] + http_schemas:
        assert collect_keywords(schema) <= {"type", "description", "properties", "required", "items", "enum"}
    assert {tool.name for tool in tools} == {"shell", "shell_job", "mail", "http_request"}
    for tool in tools:
        assert tool.annotations
        hints = (tool.annotations.read_only_hint, tool.annotations.destructive_hint, tool.annotations.open_world_hint)
        assert hints == ((False, False, False) if tool.name == "shell_job" else (False, True, True))


async def test_resources_and_prompts_are_empty_lists(project: Project, mode: str) -> None:
    async with project.mcp(mode=mode) as client:
        assert (await client.list_resources()).resources == []
        assert (await client.list_resource_templates()).resource_templates == []
        assert (await client.list_prompts()).prompts == []


async def test_quoted_numbers_and_booleans_are_accepted(project: Project) -> None:
    async with project.mcp() as client:
        assert (await call(client, command="sleep 600", timeout_seconds="0.1"))["status"] == "timed_out"
        job_id = (await call(client, command="true", background="true", grants={"read": None}))["job_id"]
        assert (await call(client, "shell_job", job_id=job_id, action="wait", timeout_seconds="100"))["success"]


async def test_runs_commands_in_the_sandbox(project: Project, mode: str) -> None:
    async with project.mcp(mode=mode) as client:
        done = await call(client, command="echo out; cat; echo err >&2")
        failed = await call(client, command="echo why; exit 3")
    assert (done["output"], done["success"], done["is_error"]) == ("out\nerr\n", True, False)
    assert done["enforced"]["files"]
    assert failed["is_error"]
    assert failed["text"].startswith("why\n[prx] status: exited, exit_code: 3")


async def test_output_is_cut_to_what_a_model_can_read(project: Project) -> None:
    async with project.mcp() as client:
        result = await call(client, command="seq 100000")
    assert len(result["output"]) <= 65536
    assert result["output"].endswith("100000\n")
    assert f"omitted_bytes: {result['omitted_bytes']}" in result["text"]
    project.configure("[security.resources]\nmax_output_bytes = 1048576\n")
    async with project.mcp() as client:
        assert not (await call(client, command="seq 100000"))["omitted_bytes"]


async def test_bad_calls_say_what_is_wrong(project: Project) -> None:
    async with project.mcp() as client:
        assert "command" in (await call(client))["text"]
        assert "idempotency_key" in (await call(client, command="true", idempotency_key=7))["text"]
        with pytest.raises(MCPError, match="shell"):
            await call(client, "shel", command="true")
        assert (await call(client, command="true", idempotency_key=None))["success"]


async def test_a_key_runs_a_call_once_across_connections(project: Project) -> None:
    for replayed in (False, True):
        async with project.mcp() as client:
            result = await call(client, command="echo x >> log", idempotency_key="one")
        assert (result["success"], result["replayed"], "replayed" in result["text"]) == (True, replayed, replayed)
    assert project.read("log") == "x\n"


async def test_cancelling_kills_the_command(project: Project, mode: str) -> None:
    sleeper = Sleeper()
    async with project.mcp("--timeout", "600", mode=mode) as client:
        running = asyncio.create_task(call(client, command=sleeper.command))
        await asyncio.to_thread(sleeper.wait_for_start)
        running.cancel()
        await asyncio.to_thread(sleeper.wait_for_end)
        assert (await call(client, command="true"))["success"]
    assert "cancelled" in [entry["status"] for entry in project.audit("end")]


async def test_a_long_call_reports_progress(project: Project, mode: str) -> None:
    reports: list[tuple[float, str]] = []

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        reports.append((progress, message or ""))
        if sum("compiling" in text for _, text in reports) == 2:
            (project.workspace / "seen").touch()

    command = "echo compiling; until [ -e seen ]; do sleep 0.1; done"
    async with project.mcp(mode=mode) as client:
        result = await client.call_tool("shell", {"command": command}, progress_callback=on_progress)
    assert not result.is_error
    assert reports[0][0] < reports[1][0]


async def test_the_user_approves_in_the_client(project: Project, mode: str) -> None:
    project.configure(SUPERVISED)
    user = User("accept", decision="approve")
    async with project.mcp(mode=mode, elicitation_callback=user) as client:
        for _ in range(2):
            assert (await call(client, command="echo x >> log # \x1b[2K\u202e", reason="to log"))["success"]
    assert project.read("log") == "x\nx\n"
    assert len(user.questions) == 2
    for part in (r"echo x >> log # \u{1b}[2K\u{202e}", "to log", str(project.workspace)):
        assert part in user.questions[0]
    assert all(entry["by"].startswith("mcp") for entry in project.audit("decision"))


async def test_the_user_rejects_in_the_client(project: Project, mode: str) -> None:
    project.configure(SUPERVISED)
    user = User("accept", decision="reject", reason="not today")
    async with project.mcp(mode=mode, elicitation_callback=user) as client:
        for _ in range(2):
            result = await call(client, command="touch made")
            assert (result["status"], "not today" in result["text"]) == ("rejected", True)
    assert len(user.questions) == 1
    assert project.read("made") is None


@pytest.mark.parametrize("policy", [SUPERVISED, STAGED], ids=["supervised", "staged"])
async def test_a_declined_form_stays_open_and_is_not_shown_again(project: Project, mode: str, policy: str) -> None:
    project.configure(policy + NO_WAIT)
    user = User("decline")
    async with project.mcp(mode=mode, elicitation_callback=user) as client:
        for _ in range(2):
            result = await call(client, command="echo x >> log")
            assert (result["status"], "declined" in result["notes"][-1]) == ("pending", True)
        assert (len(user.questions), project.audit("decision")) == (1, [])
        project.run(PRX, "approvals", "approve", result["approval_id"])
        assert (await call(client, command="echo x >> log"))["success"]
    assert project.read("log") == "x\n"


@pytest.mark.parametrize("action", ["cancel", "accept"])
async def test_an_answer_without_a_choice_decides_nothing(project: Project, mode: str, action: str) -> None:
    project.configure(SUPERVISED + NO_WAIT)
    async with project.mcp(mode=mode, elicitation_callback=User(action)) as client:
        assert (await call(client, command="touch made"))["status"] == "pending"
    assert [request["state"] for request in project.open_requests()] == ["pending"]


async def test_the_client_is_not_asked_when_that_is_turned_off(project: Project, mode: str) -> None:
    project.configure(SUPERVISED + NO_WAIT + "ask_client = false\n")
    user = User("accept", decision="approve")
    async with project.mcp(mode=mode, elicitation_callback=user) as client:
        assert (await call(client, command="touch made"))["status"] == "pending"
    assert not user.questions


async def test_an_answer_counts_only_for_the_question_that_was_asked(project: Project) -> None:
    project.configure(SUPERVISED + NO_WAIT)
    async with project.mcp(mode="2026-07-28", elicitation_callback=User("cancel")) as client:

        async def send(command: str, state: str | None = None) -> object:
            answers: types.InputResponses = {"approval": User("accept", decision="approve").answer}
            return await client.session.call_tool(
                "shell", {"command": command}, input_responses=answers, request_state=state, allow_input_required=True
            )

        question = await send("touch one")
        assert isinstance(question, types.InputRequiredResult)
        await send("touch one", project.open_requests()[0]["id"])
        await send("touch two", question.request_state)
    assert [request["state"] for request in project.open_requests()] == ["pending", "pending"]
    assert not list(project.workspace.iterdir())


async def test_the_same_call_picks_up_a_later_decision(project: Project, mode: str) -> None:
    project.configure(SUPERVISED + NO_WAIT)
    async with project.mcp(mode=mode) as client:
        wanted, unwanted = await call(client, command="echo x >> log"), await call(client, command="touch made")
    assert (wanted["status"], wanted["approval_id"] in wanted["text"]) == ("pending", True)
    project.run(PRX, "approvals", "approve", wanted["approval_id"])
    project.run(PRX, "approvals", "reject", unwanted["approval_id"], "--reason", "no need")
    async with project.mcp(mode=mode) as client:
        assert (await call(client, command="echo x >> log"))["success"]
        assert "no need" in (await call(client, command="touch made"))["text"]
    assert (project.read("log"), project.read("made")) == ("x\n", None)


async def test_a_waiting_call_runs_when_the_review_page_approves(project: Project, mode: str) -> None:
    project.configure(SUPERVISED + LONG_WAIT)
    server = project.serve()
    async with project.mcp(mode=mode) as client:
        waiting = asyncio.create_task(call(client, command="echo x >> log"))
        [request] = await asyncio.to_thread(until, project.open_requests)
        server.decide(request["id"], "approve")
        assert (await waiting)["success"]
    assert project.read("log") == "x\n"


async def test_a_decision_elsewhere_takes_back_an_open_question(project: Project) -> None:
    project.configure(SUPERVISED)

    async def absent_user(_context: object, _params: object) -> None:
        await asyncio.to_thread(project.run, PRX, "approvals", "approve", project.open_requests()[0]["id"])
        await asyncio.Event().wait()

    async with project.mcp(mode="legacy", elicitation_callback=absent_user) as client:
        assert (await call(client, command="echo ran"))["output"] == "ran\n"


async def test_a_staged_call_asks_with_its_diff(project: Project, mode: str) -> None:
    project.configure(STAGED)
    (project.workspace / "notes").write_text("before\n")
    user = User("accept", decision="approve")
    async with project.mcp(mode=mode, elicitation_callback=user) as client:
        assert (await call(client, command="cat notes"))["success"]
        result = await call(client, command="echo after > notes")
    [question] = user.questions
    assert "-before\n+after" in question
    assert (result["replayed"], "Changes, applied: modified notes" in result["text"]) == (False, True)
    assert project.read("notes") == "after\n"


async def test_a_script_that_looks_binary_is_shown_in_the_question(project: Project) -> None:
    project.configure(STAGED + NO_WAIT)
    user = User("decline")
    async with project.mcp(elicitation_callback=user) as client:
        await call(client, command=r"printf '#\0\necho %s\n' unseen > build.sh")
        assert (await call(client, command="head -c 20000 /dev/zero > blob"))["status"] == "pending"
    [question] = user.questions
    assert "+echo unseen" in question


async def test_asking_again_about_an_applied_change_does_not_run_it_again(project: Project) -> None:
    project.configure(STAGED + NO_WAIT)
    async with project.mcp() as client:
        pending = await call(client, command="echo x >> log")
        assert "not applied yet: added log" in pending["text"]
        assert (await call(client, command="echo x >> log"))["approval_id"] == pending["approval_id"]
        project.run(PRX, "approvals", "approve", pending["approval_id"])
        decided = await call(client, command="echo x >> log")
        assert (decided["success"], decided["replayed"], "run it anew" in decided["text"]) == (True, True, True)
        assert not project.open_requests()
        assert (await call(client, command="echo x >> log"))["status"] == "pending"
    assert project.read("log") == "x\n"


async def test_a_request_too_long_for_a_dialog_is_left_to_other_reviewers(project: Project) -> None:
    project.configure(SUPERVISED + NO_WAIT)
    user = User("accept", decision="approve")
    async with project.mcp(elicitation_callback=user) as client:
        assert (await call(client, command=f"true {'x' * 20_000}; touch made"))["status"] == "pending"
    assert not user.questions
