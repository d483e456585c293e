"""Finding an engine, and staying with it, against stand-ins that answer as the engines' sources say."""

import asyncio
import hashlib
import json
import ssl
import subprocess
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from idleness import Call, Cause, Invalid, Presence, RuntimeFailure, SystemClock
from idleness_adapters.cli.runtimes import open_runtimes
from idleness_adapters.cli.settings import load
from idleness_adapters.runtimes.engines.docker_host import DockerHost

CALL = Call("w", "", 0, None, {})


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def opened(stack, tmp_path, monkeypatch):
    for name in "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in ("absent", "empty", "a", "b")))
    (tmp_path / "empty").touch()

    async def open(kind, more=""):
        (tmp_path / "fleet.toml").write_text(f'[runtimes.x]\nkind = "{kind}"\n{more}')
        runtimes = open_runtimes(load(tmp_path / "fleet.toml", None, {}), SystemClock(), check=True)
        return (await stack.enter_async_context(runtimes))["x"]

    return open


@pytest.fixture
def serve(stack):
    async def serve(answer, tls=None):
        await (runner := web.ServerRunner(web.Server(answer))).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=256).start()
        return f"127.0.0.1:{runner.addresses[0][1]}"

    return serve


def certify(folder, name):
    """`cert.pem` and `key.pem`, signed by themselves."""
    folder.mkdir(parents=True, exist_ok=True)
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    )
    names = "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *names], cwd=folder, check=True, capture_output=True)
    return (folder / "cert.pem").read_text()


def server_tls(folder):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    return tls


class Docker:
    def __init__(self, **state):
        self.version, self.asked, self.state = "1.41", [], {"Status": "running", "Running": True, **state}

    async def __call__(self, request):
        if request.path == "/version":
            return web.json_response({"ApiVersion": self.version})
        if not request.path.startswith(f"/v{self.version}/"):
            return web.json_response({"message": "client version is too old"}, status=400)
        self.asked.append(verb := request.path.rpartition("/")[2])
        if verb in ("start", "stop"):
            self.state = {"Status": "running" if verb == "start" else "exited", "Running": verb == "start"}
            return web.Response(status=204)
        config = {"Labels": {"idleness.enable": "true"}}
        return web.json_response(
            {"Id": "1", "Name": "/w", "State": self.state, "Config": config, "HostConfig": {}}
        )


def add_context(folder, name, host):
    """Returns the folder for its certificates."""
    digest = hashlib.sha256(name.encode()).hexdigest()
    (meta := folder / "contexts/meta" / digest).mkdir(parents=True)
    (meta / "meta.json").write_text(json.dumps({"Name": name, "Endpoints": {"docker": {"Host": host}}}))
    return folder / "contexts/tls" / digest / "docker"


def test_docker_is_found_in_the_order_of_its_own_command(opened, tmp_path, monkeypatch):
    for name in "desktop", "rootless":
        add_context(tmp_path, name, f"unix://{tmp_path}/{name}")
    (tmp_path / "config.json").write_text('{"currentContext": "desktop"}')
    assert DockerHost.find(None).url.endswith("/desktop")
    (tmp_path / "config.json").write_text('{"currentContext": "rootless"}')
    assert DockerHost.find(None).url.endswith("/desktop"), "a reload must not move the fleet"
    monkeypatch.setenv("DOCKER_CONTEXT", "rootless")
    assert DockerHost.find(None).url.endswith("/rootless")
    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    with pytest.raises(Invalid, match="cannot read Docker's context 'absent'"):
        DockerHost.find(None)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/variable")
    assert DockerHost.find(None).url.endswith("/variable")
    assert DockerHost.find(f"unix://{tmp_path}/given").url.endswith("/given")


@pytest.mark.parametrize("by", ["context", "variables"])
async def test_dockers_certificates_are_used(serve, opened, tmp_path, monkeypatch, by):
    authority, tls = certify(tmp_path / "server", "server"), server_tls(tmp_path / "server")
    host = f"tcp://{await serve(Docker(), tls)}"
    folder = add_context(tmp_path, "far", host)
    tls.load_verify_locations(cadata=certify(folder, "client"))
    (folder / "ca.pem").write_text(authority)
    variables = {"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(folder)}
    for name, value in ({"DOCKER_CONTEXT": "far"} if by == "context" else variables).items():
        monkeypatch.setenv(name, value)
    assert (await (await opened("docker")).inspect(CALL)).presence is Presence.RUNNING


async def test_more_than_100_calls_can_be_open_over_tcp(serve, opened):
    docker, everybody = Docker(), asyncio.Barrier(101)

    async def once_all_have_asked(request):
        if request.path != "/version":
            await everybody.wait()
        return await docker(request)

    runtime = await opened("docker", f'host = "tcp://{await serve(once_all_have_asked)}"')
    async with asyncio.timeout(120):
        await asyncio.gather(*(runtime.inspect(CALL) for _ in range(101)))


async def test_an_upgrade_past_our_version_of_the_api_fails_no_call(serve, opened):
    runtime = await opened("docker", f'host = "tcp://{await serve(docker := Docker())}"')
    await runtime.inspect(CALL)
    docker.version = "1.52"
    await runtime.stop(CALL)
    assert docker.state["Status"] == "exited"


@pytest.mark.parametrize("status", ["stopping", "running"], ids=["Podman 4", "current Podman"])
async def test_a_wake_finishes_a_stop_that_podman_left_half_done(serve, opened, status):
    docker = Docker(Status=status, Running=False)
    await (await opened("docker", f'host = "tcp://{await serve(docker)}"')).wake(CALL)
    assert [verb for verb in docker.asked if verb != "json"] == ["stop", "start"]


class ApiServer:
    def __init__(self):
        self.token, self.asked = "first", []

    async def __call__(self, request):
        if not self.admits(request):
            return web.json_response({"message": "Unauthorized"}, status=401)
        self.asked.append(request.path.split("/")[-3])
        return web.json_response({"message": "not found", "details": {"name": "w"}}, status=404)

    def admits(self, request):
        return request.headers.get("Authorization") == f"Bearer {self.token}"


def write_kubeconfig(path, server, current, user=None, **cluster):
    """Its context and namespace have the file's name."""
    name = path.name
    config = {
        "current-context": current,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
        "clusters": [{"name": name, "cluster": {"server": server, **cluster}}],
        "users": [{"name": name, "user": user or {"token": "first"}}],
    }
    path.write_text(json.dumps(config))


STATEFUL_SETS = 'kinds = ["StatefulSet"]'


async def test_the_first_files_context_is_taken_and_kept_whatever_changes(serve, opened, tmp_path):
    ours, other = ApiServer(), ApiServer()
    here, there = f"http://{await serve(ours)}", f"http://{await serve(other)}"
    write_kubeconfig(tmp_path / "a", here, "a")
    write_kubeconfig(tmp_path / "b", there, "b")
    runtime = await opened("kubernetes", STATEFUL_SETS)
    await runtime.stop(CALL)

    ours.token = "second"
    write_kubeconfig(tmp_path / "a", here, "b", {"token": "second"})
    await runtime.stop(CALL)
    await (await opened("kubernetes", STATEFUL_SETS)).stop(CALL)  # As after SIGHUP.

    ours.token = "third"
    write_kubeconfig(tmp_path / "a", there, "a")
    for _ in range(2):
        with pytest.raises(RuntimeFailure, match="now leads to") as raised:
            await runtime.stop(CALL)
    with pytest.raises(Invalid, match="now leads to"):
        await (await opened("kubernetes", STATEFUL_SETS)).stop(CALL)
    assert (ours.asked, other.asked, raised.value.cause) == (["a"] * 3, [], Cause.FORBIDDEN)


@pytest.mark.parametrize("refusal", ["401", "handshake"])
async def test_a_renewed_client_certificate_is_used(serve, opened, tmp_path, refusal):
    server, old = ApiServer(), certify(tmp_path / "client", "old")
    server.admits = lambda request: "new" in str(request.get_extra_info("peercert")["subject"])
    certify(tmp_path / "server", "server")
    tls = server_tls(tmp_path / "server")
    user = {"client-certificate": "client/cert.pem", "client-key": "client/key.pem"}
    authority = {"certificate-authority": "server/cert.pem"}
    write_kubeconfig(tmp_path / "a", f"https://{await serve(server, tls)}", "a", user, **authority)
    runtime = await opened("kubernetes", STATEFUL_SETS)

    tls.load_verify_locations(cadata=certify(tmp_path / "client", "new") + old * (refusal == "401"))
    if refusal == "handshake":
        with pytest.raises(RuntimeFailure):
            await runtime.inspect(CALL)
    assert await runtime.inspect(CALL) is Presence.GONE
