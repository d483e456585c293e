"""People count too."""

import asyncio
import shutil
import subprocess
from contextlib import asynccontextmanager

import httpx
import pytest
from websockets.asyncio.client import unix_connect
from websockets.asyncio.server import serve

from idleness import State
from tests.proxy.peers import until
from tests.service.processes import EXAMPLES

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


async def test_a_visit_wakes_it_and_visits_keep_it_awake(fleet):
    await fleet.sleep()
    for _ in range(5):
        await fleet.ok("GET", "w/visit")
        assert await fleet.state() is State.AWAKE
        await fleet.skip("110s")
    await fleet.skip("1m")
    assert (await fleet.state(), fleet.boxes.steps.count("wake")) == (State.ASLEEP, 1)


async def test_many_visits_cost_one_write(fleet):
    version = (await fleet.get()).version
    await asyncio.gather(*(fleet.ok("GET", "w/visit") for _ in range(50)))
    assert (await fleet.get()).version == version + 1


@pytest.mark.parametrize("step", ["snapshot", "verify", "stop"])
async def test_a_visit_at_each_step_of_a_sleep_finds_it_running(fleet, step):
    pause = fleet.boxes.pause(step)
    sleep = fleet.spawn(fleet.call("POST", "/v1/workspaces/w/sleep"))
    await pause.reached()
    visit = fleet.spawn(fleet.ok("GET", "w/visit"))
    await (fleet.skip("1s") if step == "stop" else visit)
    assert visit.done() == (step != "stop")
    pause.resume()
    await asyncio.gather(visit, sleep)
    assert (await fleet.state(), fleet.boxes.stopped) == (State.AWAKE, set())


async def test_a_visit_says_when_the_wake_fails(fleet):
    await fleet.sleep()
    fleet.boxes.fail("wake")
    response = await fleet.call("GET", "/v1/workspaces/w/visit")
    assert (response.status_code, "the wake failed" in response.text) == (503, True)


@pytest.fixture
def nginx(fleet, tmp_path):
    """The example, in front of a server of the test's own. It gives a browser."""
    if not NGINX:
        pytest.skip("nginx is not installed")

    @asynccontextmanager
    async def before(server):
        site = (EXAMPLES / "nginx.conf").read_text()
        for theirs, ours in {
            "listen 8080": f"listen unix:{tmp_path}/nginx.sock",
            "http://127.0.0.1:4353": fleet.service.url,
            "$workspace:3000": f"127.0.0.1:{server.sockets[0].getsockname()[1]}",
        }.items():
            assert theirs in site
            site = site.replace(theirs, ours)
        scratch = "".join(
            f"{each}_temp_path t;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (tmp_path / "conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http"
            f" {{ {scratch} access_log access; {site} }}"
        )
        with subprocess.Popen([NGINX, "-p", tmp_path, "-e", "stderr", "-c", "conf"]) as process:
            try:
                await until((tmp_path / "nginx.sock").exists)
                transport = httpx.AsyncHTTPTransport(uds=str(tmp_path / "nginx.sock"))
                async with httpx.AsyncClient(transport=transport, timeout=60) as browser:
                    yield browser
            finally:
                process.terminate()

    return before


async def test_the_nginx_example_wakes_a_preview(fleet, nginx, tmp_path):
    seen = []

    async def preview(reader, writer):
        seen.append((await reader.readuntil(b"\r\n\r\n"), set(fleet.boxes.stopped)))
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nthe preview")
        writer.close()

    ticket = (await fleet.ok("POST", "w/tickets"))["ticket"]
    async with await asyncio.start_server(preview, "127.0.0.1") as server, nginx(server) as browser:
        await fleet.sleep()
        refused = await browser.get("http://w.preview.example/")
        assert (refused.status_code, await fleet.state()) == (401, State.ASLEEP)
        page = await browser.get(
            f"http://w.preview.example/_idleness/enter?ticket={ticket}", follow_redirects=True
        )
        form = await browser.post("http://w.preview.example/form", content="a body")
        foreign = await browser.get("http://other.preview.example/", headers={"Cookie": f"idleness={ticket}"})
    assert (page.text, form.text, foreign.status_code) == ("the preview", "the preview", 401)
    assert [stopped for _, stopped in seen] == [set(), set()]
    assert ticket not in (tmp_path / "access").read_text() + str(seen)


async def test_the_nginx_example_passes_a_websocket_after_a_sleep(fleet, nginx, tmp_path):
    async def hot_reload(socket):
        await socket.send(f"reload {await socket.recv()}")

    cookie = {"Cookie": f"idleness={(await fleet.ok('POST', 'w/tickets'))['ticket']}"}
    async with serve(hot_reload, "127.0.0.1", 0) as server, nginx(server):
        await fleet.sleep()
        place = str(tmp_path / "nginx.sock"), "ws://w.preview.example/hmr"
        async with unix_connect(*place, additional_headers=cookie, open_timeout=60) as socket:
            await socket.send("app.js")
            assert (await socket.recv(), await fleet.state()) == ("reload app.js", State.AWAKE)


async def test_the_nginx_example_passes_a_visits_503_and_the_previews_own_500(fleet, nginx):
    async def broken(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 500 Oops\r\n\r\na stack trace")
        writer.close()

    cookie = {"Cookie": f"idleness={(await fleet.ok('POST', 'w/tickets'))['ticket']}"}
    async with await asyncio.start_server(broken, "127.0.0.1") as server, nginx(server) as browser:
        own = await browser.get("http://w.preview.example/", headers=cookie)
        await fleet.skip("1m")
        await fleet.sleep()
        fleet.boxes.fail("wake")
        failed = await browser.get("http://w.preview.example/", headers=cookie)
    assert (own.status_code, own.text) == (500, "a stack trace")
    assert (failed.status_code, failed.headers["Retry-After"]) == (503, "5")
