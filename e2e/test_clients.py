"""The client snippets of docs/mcp.md, read from that page. Codex's runs in the real Codex, against a mock model."""

import json
import os
import re
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest

from support import PRX, REPOSITORY, Json, Project, read_code_blocks

CODEX = str(distribution("openai-codex-cli-bin").locate_file("codex_cli_bin/bin/codex"))
DENY = '[security.tool_policy.tools]\nshell = "deny"\n'
CODEX_SNIPPET = read_code_blocks("docs/mcp.md", "toml")[0]


def run_through_codex(project: Project, command: str) -> Json:
    """Has the mock model call `shell` with `command`, and returns the result as the model receives it."""
    [shell_setting] = re.findall(r"`(features\.shell_tool.*?)`", (REPOSITORY / "docs/mcp.md").read_text())
    (project.home / ".codex").mkdir()
    (project.home / ".codex/config.toml").write_text(f"{shell_setting}\n{CODEX_SNIPPET}")
    (project.root / "bin").mkdir()
    (project.root / "bin/prx").symlink_to(PRX)
    project.env["PATH"] = f"{project.root / 'bin'}:{project.env['PATH']}"
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    codex = [CODEX, "exec", "--skip-git-repo-check", "Run the command."]
    process = project.run(*unshare, sys.executable, Path(__file__).with_name("mock_model.py"), command, *codex)
    first_request, last_request = json.loads(process.stdout)
    tool_names = {tool.get("name") for tool in first_request["tools"]}
    assert "mcp__prx" in tool_names
    assert not tool_names & {"shell", "shell_command", "exec_command"}
    [output] = [item["output"] for item in last_request["input"] if item.get("type") == "function_call_output"]
    assert "{" in output, output
    result: Json = json.loads(output[output.index("{") :])
    return result


def test_codex_runs_a_command(project: Project) -> None:
    result = run_through_codex(project, "echo hello | tee created")
    assert (result["output"], result["enforced"]["files"], project.read("created")) == ("hello\n", True, "hello\n")
    assert [entry["caller"] for entry in project.audit("start")] == ["mcp:codex-mcp-client"]


@pytest.mark.parametrize("is_xdg", [False, True], ids=["PRX_CONFIG", "XDG_CONFIG_HOME"])
def test_codex_is_refused_under_a_deny_policy(project: Project, is_xdg: bool) -> None:
    if is_xdg:
        del project.env["PRX_CONFIG"], project.env["PRX_STATE_DIR"]
        project.env |= {"XDG_CONFIG_HOME": str(project.root / "config"), "XDG_STATE_HOME": str(project.state)}
        project.config, project.state = project.root / "config/prx/config.toml", project.state / "prx"
        project.config.parent.mkdir(parents=True)
    project.configure(DENY)
    assert run_through_codex(project, "touch created")["status"] == "denied"
    assert (project.read("created"), len(project.audit("denial"))) == (None, 1)


def test_a_form_that_codex_declines_stays_open(project: Project) -> None:
    project.configure("[security.server]\napproval_wait_seconds = 0\n")
    project.env["PRX_APPROVAL_TOOLS"] = "shell"
    result = run_through_codex(project, "touch created")
    assert (result["status"], "declined" in result["notes"][-1]) == ("pending", True)
    assert [request["state"] for request in project.open_requests()] == ["pending"]
    assert project.read("created") is None


def test_every_snippet_passes_the_same_variables(project: Project) -> None:
    names = tomllib.loads(CODEX_SNIPPET)["mcp_servers"]["prx"]["env_vars"]
    cursor = json.loads(read_code_blocks("docs/mcp.md", "json")[0])["mcpServers"]["prx"]
    assert cursor["env"] == {name: f"${{env:{name}}}" for name in names}
    project.env |= {name: f"value of {name}" for name in names}
    print_arguments = 'claude() { printf "%s\\n" "$@"; }\n'
    arguments = project.run("sh", "-c", print_arguments + read_code_blocks("docs/mcp.md", "sh")[0]).stdout.splitlines()
    assert arguments[3 : arguments.index("--")] == [f"--env={name}=value of {name}" for name in names]


def test_the_configuration_and_state_in_use_are_reported(project: Project) -> None:
    expected = f"prx: loaded the configuration from {project.config}; the state directory is {project.state}\n"
    assert project.run(PRX, "mcp").stderr == expected
    del project.env["PRX_CONFIG"]
    assert f"found no configuration at {project.home}/.config/prx/config.toml" in project.run(PRX, "mcp").stderr
