"""Fixtures that every test can ask for, and what CI demands of its host."""

import ctypes
import os
import re
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from sandboxes import KINDS, Sandbox
from sites import Authority, Site
from support import Project

# Every skip that CI accepts, as patterns of whole test names.
EXPECTED_SKIPS = [
    r"test_protected_and_hidden_paths_name_their_own_settings\[landlock-without-namespaces\]",
    r"test_the_grant_of_a_blocked_path_lets_the_command_through\[docker-node .*\]",
    r"test_a_client_fetches_only_from_a_listed_host\[docker-(pip|npm|cargo)-https?\]",
    r"test_crates_that_the_host_has_stay_usable_whatever_is_listed\[docker\]",
]
ABI_VARIABLE = "PRX_TEST_LANDLOCK_ABI"
SYS_LANDLOCK_CREATE_RULESET = 444
LANDLOCK_CREATE_RULESET_VERSION = 1


def pytest_sessionstart() -> None:
    """Checks the kernel's Landlock ABI against the expected one: a number, or a minimum such as `6+`."""
    if "CI" not in os.environ and ABI_VARIABLE not in os.environ:
        return
    actual = ctypes.CDLL(None).syscall(SYS_LANDLOCK_CREATE_RULESET, None, None, LANDLOCK_CREATE_RULESET_VERSION)
    expected = re.fullmatch(r"(\d+)(\+?)", os.environ.get(ABI_VARIABLE, ""))
    if not expected or not (actual >= int(expected[1]) if expected[2] else actual == int(expected[1])):
        raise pytest.UsageError(f"{ABI_VARIABLE} is {os.environ.get(ABI_VARIABLE)}, but the Landlock ABI is {actual}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """In CI, fails a test that is skipped and not in `EXPECTED_SKIPS`, and one that is listed and passes."""
    report = yield
    is_decided = report.skipped or (report.when == "call" and report.passed)
    is_listed = any(re.fullmatch(pattern, item.name) for pattern in EXPECTED_SKIPS)
    if "CI" in os.environ and is_decided and report.skipped != is_listed:
        report.longrepr = f"{item.name} {report.outcome}, against EXPECTED_SKIPS: {report.longrepr}"
        report.outcome = "failed"
    return report


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture
def project() -> Iterator[Project]:
    project = Project(Path(tempfile.mkdtemp(prefix="prx-")).resolve())
    yield project
    project.close()


@pytest.fixture(params=KINDS)
def sandbox(project: Project, request: pytest.FixtureRequest) -> Sandbox:
    return Sandbox(project, request.param)


@pytest.fixture(scope="session")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def make_site(tmp_path: Path) -> Iterator[Callable[..., Site]]:
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Site(Path(tempfile.mkdtemp(dir=tmp_path)), **options)))


@pytest.fixture
def site(make_site: Callable[..., Site]) -> Site:
    return make_site()
