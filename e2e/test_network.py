"""Real clients behind `allow_hosts`: listed servers answer, and nothing else is reached."""

import socket
from collections.abc import Callable

import pytest

from sandboxes import Sandbox, targets
from sites import Authority, Site, library
from support import PRX, Project

MakeSite = Callable[..., Site]


def curl(_sandbox: Sandbox, site: Site) -> str:
    return f"curl -fsS {site.url}/hello"


def git(_sandbox: Sandbox, site: Site) -> str:
    site.offer_repository("repository", {"hello": "from the site"})
    return f"git clone -q {site.url}/repository/.git copy && cat copy/hello"


def pip(sandbox: Sandbox, site: Site) -> str:
    sandbox.needs_host_program("pip")
    site.offer_wheel()
    options = "" if site.url.startswith("https") else f"--trusted-host {site.host}"
    install = f"/usr/bin/python3 -m pip install --disable-pip-version-check {options} -t lib -i {site.url}/simple"
    return f"{install} greeting && /usr/bin/python3 lib/greeting.py"


def npm(sandbox: Sandbox, site: Site) -> str:
    sandbox.needs_host_program("npm")
    site.offer_npm_package()
    options = f"--prefix . --no-audit --no-update-notifier --registry {site.url}/npm"
    return f"npm install {options} greeting && node node_modules/greeting"


def cargo(sandbox: Sandbox, site: Site) -> str:
    site.offer_crate("greeting")
    make_crate(sandbox, site, "greeting")
    return "cargo check && echo from the site"


def make_crate(sandbox: Sandbox, site: Site, *crates: str, more: str = "") -> None:
    sandbox.add_rust()
    files = library("project")
    lines = [f'{name} = {{ version = "1", registry = "site" }}' for name in crates]
    files["Cargo.toml"] += "\n".join(["[dependencies]", *lines, more])
    files[".cargo/config.toml"] = f'registries.site.index = "sparse+{site.url}/index/"'
    for name, content in files.items():
        path = sandbox.project.workspace / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
@pytest.mark.parametrize("client", [curl, git, pip, npm, cargo])
def test_a_client_fetches_only_from_a_listed_host(
    sandbox: Sandbox, make_site: MakeSite, authority: Authority, client: Callable[[Sandbox, Site], str], secure: bool
) -> None:
    site = make_site(tls=authority if secure else None)
    (sandbox.project.workspace / "ca.pem").write_bytes(authority.file.read_bytes())
    variables = ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"]
    command = "".join(f'export {name}="$PWD/ca.pem"; ' for name in variables) + client(sandbox, site)

    sandbox.allow(make_site().host)
    refused = sandbox.call(command)
    assert (refused["status"], refused["success"]) == ("exited", False), refused
    assert targets(refused) == [("network", site.host)]
    assert refused["blocked"][0]["grant"] == "security.network.allow_hosts"
    assert not site.requests

    sandbox.allow(site.host)
    assert "from the site" in sandbox.output(command)
    logged = {(entry["target"], entry["allowed"]) for entry in sandbox.project.audit("connection")}
    assert logged == {(site.host, True), (site.host, False)}


def test_a_server_of_the_commands_own_works_beside_the_proxy(sandbox: Sandbox, site: Site) -> None:
    sandbox.allow(site.host)
    script = f"""
import http.server, threading, urllib.request
urllib.request.urlretrieve("{site.url}/hello", "fetched")
server = http.server.HTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://localhost:{{server.server_port}}/fetched").read().decode())
"""
    assert "from the site" in sandbox.output(f"python3 - <<'END'{script}END")


def test_a_listed_name_reaches_no_unlisted_loopback_address(sandbox: Sandbox, make_site: MakeSite) -> None:
    site = make_site(address="127.0.0.1")
    name = f"localhost:{site.port}"
    command = f"curl -fsS http://{name}/hello"
    sandbox.allow(name)
    refused = sandbox.call(command)
    assert targets(refused) == [("network", name)]
    assert not site.requests
    assert sandbox.granted(command, refused["blocked"][0]["grants"])["output"] == "from the site"


def test_a_redirect_to_an_unlisted_host_is_refused(sandbox: Sandbox, site: Site, make_site: MakeSite) -> None:
    other = make_site(address="127.0.0.3")
    command = f"curl -fsSL {site.url}/to/{other.url}/hello"
    sandbox.allow(site.host)
    assert targets(sandbox.call(command)) == [("network", other.host)]
    assert not other.requests
    sandbox.allow(site.host, other.host)
    assert sandbox.output(command) == "from the site"


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.2"])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "dns"])
def test_a_socket_that_passes_the_proxy_by_reaches_nothing(sandbox: Sandbox, address: str, kind: int) -> None:
    with socket.socket(socket.AF_INET, kind) as server:
        server.bind((address, 0))
        server.setblocking(False)
        is_stream = kind == socket.SOCK_STREAM
        if is_stream:
            server.listen()
        receive: Callable[[], object] = (lambda: server.accept()[0].close()) if is_stream else (lambda: server.recv(99))
        port = server.getsockname()[1]
        query = b"\0\1\1\0\0\1\0\0\0\0\0\0\7example\3com\0\0\1\0\1"
        step = f"connect(({address!r}, {port}))" if is_stream else f"sendto({query!r}, ({address!r}, {port}))"
        (sandbox.project.workspace / "send.py").write_text(
            f"import socket\nprint('started', flush=True)\nsocket.socket(type={int(kind)}).{step}"
        )
        sandbox.allow(f"{address}:{port}")
        assert sandbox.call("python3 send.py")["output"].startswith("started")
        with pytest.raises(BlockingIOError):
            receive()
        sandbox.project.run("python3", "send.py")
        receive()


def test_without_a_network_the_result_says_how_to_ask(sandbox: Sandbox, site: Site) -> None:
    # A label this long fits in no DNS query, so nobody is asked for it.
    [note] = sandbox.call(f"curl -sS http://{'x' * 64}.invalid/")["notes"]
    assert "allow_hosts" in note
    command = curl(sandbox, site)
    assert not sandbox.call(command)["success"]
    assert sandbox.granted(command, {"hosts": [site.host]})["output"] == "from the site"
    assert not sandbox.call(command)["success"]
    assert site.requests == ["/hello"]


def test_the_air_gap_wins_over_every_setting_and_grant(sandbox: Sandbox, site: Site) -> None:
    opened = "sandbox.allow_network = true\nsandbox.bubblewrap.allow_network = true\nsandbox.allow_unsandboxed = true\n"
    opened += 'sandbox.docker.network = "host"\n'
    command = f"echo started; env | grep -i _proxy; {curl(sandbox, site)} 2>/dev/null"
    sandbox.allow(site.host, more=f"{opened}network.air_gap = true")
    assert sandbox.call(command)["output"] == "started\n"
    for grants in [{"hosts": [site.host]}, {"unsandboxed": True}]:
        result = sandbox.call(command, grants=grants)
        assert (result["status"], "air_gap" in result["error"]) == ("denied", True)
    assert not site.requests
    sandbox.allow(site.host, more=opened)
    assert sandbox.output(command) == "started\nfrom the site"


def test_the_upstream_proxy_is_used_and_its_password_stays_outside(
    sandbox: Sandbox, site: Site, make_site: MakeSite
) -> None:
    upstream = make_site(address="127.0.0.3")
    sandbox.project.env["http_proxy"] = f"http://agent:secret@{upstream.host}"
    sandbox.allow(site.host)
    assert "secret" not in sandbox.output(f"env; curl -sS {site.url}/hello")
    assert (upstream.requests, site.requests) == ([f"{site.url}/hello"], [])


def test_crates_that_the_host_has_stay_usable_whatever_is_listed(
    sandbox: Sandbox, site: Site, make_site: MakeSite
) -> None:
    site.offer_crate("cached")
    site.offer_crate("fresh")
    from_git = f'from_git = {{ git = "file://{site.offer_repository("from_git", library("from_git"))}" }}'
    make_crate(sandbox, site, "cached", more=from_git)
    sandbox.project.run("cargo", "fetch")
    build = "rm -rf target; cargo check"
    site.requests.clear()
    for hosts in [[], [make_site().host], []]:
        sandbox.allow(*hosts)
        sandbox.output(build)
    assert not site.requests

    make_crate(sandbox, site, "cached", "fresh", more=from_git)
    assert sandbox.granted("cargo fetch", {"hosts": [site.host]})["success"]
    sandbox.output(build)
    assert not list(sandbox.project.home.glob(".cargo/registry/cache/*/fresh*"))


@pytest.mark.parametrize("kind", ["landlock", "bubblewrap"])
def test_cargo_reuses_the_hosts_build_in_a_workspace_in_the_home(project: Project, site: Site, kind: str) -> None:
    project.workspace = project.workspace.rename(project.home / "project")
    sandbox = Sandbox(project, kind)
    site.offer_crate("cached")
    make_crate(sandbox, site, "cached")
    project.run("cargo", "check")
    assert "Fresh cached" in sandbox.output("cargo check -v")
    assert "Fresh cached" in project.run("cargo", "check", "-v").stderr


def test_plain_run_prints_the_host_after_a_failure(project: Project, site: Site) -> None:
    project.configure('security.network.allow_hosts = ["example.com"]')
    last_line = project.run(PRX, "run", f"curl -fsS {site.url}", check=False).stderr.splitlines()[-1]
    assert site.host in last_line
    assert "security.network.allow_hosts" in last_line


def test_a_bad_pattern_is_an_error_with_its_line(project: Project) -> None:
    project.configure('[security.network]\nallow_hosts = [\n  "example.com",\n  "https://example.org/",\n]')
    done = project.run(PRX, "run", "true", check=False)
    assert done.returncode == 125
    assert "line 4: security.network.allow_hosts" in done.stderr
    assert "without a scheme" in done.stderr
