"""The manual's examples, run as they are written. The Rust tests load its configuration files."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from support import PATIENCE, PRX, REPOSITORY, Project, read_code_blocks, until

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("*/*.md")])


def replay(project: Project, page: str) -> None:
    """Types the page's first console block into one shell, and expects the output that the page shows."""
    # The pages stand in for a request's id, and `jq` is not installed.
    prelude = f"""
        prx() {{ '{PRX}' "$@"; }}
        waiting() {{ prx approvals list | cut -d' ' -f1; }}
        jq() {{ python3 -c 'import json, sys; print(json.load(sys.stdin)["output"])'; }}
    """
    lines = read_code_blocks(page, "console")[0].splitlines()
    typed = [re.sub(r" (ID|e573)$", " $(waiting)", line[2:]) for line in lines if line.startswith("$ ")]
    done = project.run("sh", "-c", prelude + "\n".join(typed), check=False)

    def settled(text: str) -> str:
        return re.sub(r"\b[0-9a-f]{16}\b|\S+T\S+Z|/\S+/", "", text)

    for shown in (line for line in lines if not line.startswith("$ ")):
        assert settled(shown) in settled(done.stdout + done.stderr).splitlines()


def test_a_call_from_the_command_line(project: Project) -> None:
    replay(project, "docs/cli.md")


def test_an_approval(project: Project) -> None:
    replay(project, "docs/approvals.md")
    assert project.read("log.txt") == "released\n"


def test_a_staged_call(project: Project) -> None:
    (project.workspace / "notes.txt").write_text("TODO\n")
    replay(project, "docs/staged.md")
    assert project.read("notes.txt") == "DONE\n"
    assert not project.open_requests()


def test_a_policy_check(project: Project) -> None:
    project.configure(read_code_blocks("docs/policy.md", "toml")[1])
    replay(project, "docs/policy.md")


def test_a_mistake_in_the_configuration(project: Project) -> None:
    (project.workspace / "prx.toml").write_text("[security.resources]\nmax_memory = 1\n")
    replay(project, "docs/configuration.md")


@pytest.mark.parametrize("page", ["docs/shell-tool.md", "docs/tools.md"])
def test_tool_calls_are_accepted(project: Project, page: str) -> None:
    (project.workspace / "crates/app").mkdir(parents=True)
    project.configure(read_code_blocks("docs/tools.md", "toml")[0])
    # Each becomes a request, so nothing is sent.
    project.env |= {"PRX_APPROVAL_TOOLS": "shell,mail,http_request", "PRX_SMTP_PASSWORD": "unused"}
    calls = read_code_blocks(page, "json")
    for call in calls:
        done = project.run("sh", "-c", 'printf %s "$1" | "$0" call --no-wait', PRX, call, check=False)
        assert json.loads(done.stdout)["status"] == "pending", done.stdout
    assert len(project.open_requests()) == len(calls) > 0


def test_the_rust_snippets(project: Project) -> None:
    source = [line.strip() for line in (REPOSITORY / "prx-shell/examples/manual.rs").read_text().splitlines()]
    for snippet in read_code_blocks("README.md", "rust") + read_code_blocks("docs/library.md", "rust"):
        assert all(line.strip() in source for line in snippet.splitlines()), snippet

    script = project.workspace / "app/deploy.sh"
    script.parent.mkdir()
    script.write_text("echo deployed >> log\n")
    script.chmod(0o755)
    project.configure('[[security.tool_policy.rules]]\nprefix = ["make"]\ndecision = "supervised"\n')
    example = Path(PRX).with_name("examples") / "manual"
    with subprocess.Popen(
        [example], cwd=project.workspace, env=project.env, stdout=subprocess.PIPE, text=True
    ) as first:
        deploy = until(lambda: [request for request in project.open_requests() if request["key"]])
        project.run(PRX, "approvals", "approve", deploy[0]["id"])
        said = first.communicate(timeout=PATIENCE)[0]
    assert said == "git status: exited\nmake docs: exited\n./deploy.sh: exited, replayed: false\n"
    assert project.run(example).stdout.endswith("replayed: true\n")
    assert project.read("app/log") == "deployed\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page: Path) -> None:
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], name
