"""Clients that are silent, slow, odd or too many, on a real socket."""

import asyncio
import json
from contextlib import suppress

import pytest

from idleness import Limits
from idleness_adapters.service.http import connections, open_files, server
from tests.service.served import ACTIVITY, ADMIN, W

CAP = 16
REPORT = b'{"activity": "prompting"}'


def request(method, path, body=b"", headers=""):
    head = f"{method} {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {ADMIN}\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def answer(self):
        head = (await self.reader.readuntil(b"\r\n\r\n")).decode().lower()
        length = int(head.partition("content-length: ")[2].partition("\r")[0] or 0)
        return int(head.split()[1]), await self.reader.readexactly(length)

    async def last_words(self):
        with suppress(ConnectionResetError):
            return await self.reader.read()
        return b""


@pytest.fixture
async def connect(api, monkeypatch):
    """Open a connection and send this. The limit only ends a test that would hang."""
    monkeypatch.setattr(server, "MAX_CONNECTIONS", CAP)
    running, clients = server.configured(api.app), []

    async def open_one(data=b""):
        clients.append(Client(*await asyncio.open_connection(*listener.getsockname())))
        clients[-1].writer.write(data)
        return clients[-1]

    open_one.server = running
    with server.listen("127.0.0.1", 0) as listener:
        serving = asyncio.create_task(running.serve([listener]))
        yield open_one
        for client in clients:
            client.writer.transport.abort()
        running.should_exit = running.force_exit = True
        await serving
        api.tasks += running.server_state.tasks


def let_time_pass(connect, seconds):
    for each in list(connect.server.server_state.connections):
        each.since -= seconds
        each.end_if_late(connections.monotonic())


async def until(probe):
    async with asyncio.timeout(60):
        while not probe():
            await asyncio.sleep(0.01)


async def test_a_client_that_stalls_anywhere_in_a_request_is_timed_out(connect, monkeypatch):
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.1)
    monkeypatch.setattr(connections, "BODY_SECONDS", 0.2)
    whole = request("POST", ACTIVITY, REPORT)
    for client in [await connect(part) for part in (b"", b"\r\n", whole[:20], whole[:-3])]:
        assert (await client.last_words()).startswith(b"HTTP/1.1 408")


async def test_dribbling_a_head_buys_no_time_and_an_idle_connection_has_longer(connect):
    slow, idle = await connect(b"GET /healthz HTTP/1.1\r\n"), await connect(request("GET", "/healthz"))
    await idle.answer()
    let_time_pass(connect, connections.HEAD_SECONDS - 1)
    slow.writer.write(b"Host: test\r\n")
    idle.writer.write(request("GET", "/healthz"))
    await idle.answer()
    let_time_pass(connect, 2)
    assert (await slow.last_words()).startswith(b"HTTP/1.1 408")
    let_time_pass(connect, connections.BODY_SECONDS)
    assert len(connect.server.server_state.connections) == 1
    let_time_pass(connect, connections.IDLE_SECONDS)
    assert await idle.last_words() == b""


async def test_a_request_that_is_being_served_may_take_as_long_as_it_needs(api, connect):
    pause = api.runtime.pause("snapshot")
    client = await connect(request("POST", f"{W}/sleep"))
    await pause.reached()
    let_time_pass(connect, 3600)
    pause.resume()
    assert (await client.answer())[0] == 200


async def test_a_client_that_never_reads_is_let_go(connect):
    await connect(request("GET", "/openapi.json") * 1000)
    await until(lambda: any(each.flow.write_paused for each in connect.server.server_state.connections))
    let_time_pass(connect, connections.IDLE_SECONDS + 1)
    await until(lambda: not connect.server.server_state.connections)


async def test_a_head_has_a_limit(connect):
    client = await connect(b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * connections.MAX_HEAD)
    assert await client.answer() == (400, b"A request's head may have at most 65536 bytes.")


async def test_a_client_that_offers_http2_is_served_body_and_all(api, connect):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    client = await connect(request("POST", ACTIVITY, REPORT, offer) + request("GET", W, b"", offer))
    assert (await client.answer())[0] == 204
    assert json.loads((await client.answer())[1])["verdict"]["reason"] == "prompt_turn_active"


async def test_silent_clients_make_room_for_a_report_before_a_reporter_must(connect, monkeypatch):
    monkeypatch.setattr(connections, "HEAD_SECONDS", 3600)
    regular = await connect(request("POST", ACTIVITY, REPORT))
    await regular.answer()
    for _ in range(CAP + 2):
        await connect()
    await until(lambda: len(connect.server.server_state.connections) == CAP)
    let_time_pass(connect, 1)
    assert (await (await connect(request("POST", ACTIVITY, REPORT))).answer())[0] == 204
    assert len(connect.server.server_state.connections) <= CAP
    regular.writer.write(request("POST", ACTIVITY, REPORT))
    assert (await regular.answer())[0] == 204


async def test_requests_that_wait_leave_room_for_reports_and_wakes_are_still_stored(api, connect):
    await api.register("asleep")
    await api.controller.sleep("asleep")
    pause = api.runtime.pause("wake")
    for _ in range(CAP * 3 // 4):
        await connect(request("GET", "/v1/workspaces/asleep/visit"))
    await until(lambda: len(connect.server.server_state.tasks) == CAP * 3 // 4)
    await pause.reached()

    client = await connect()
    for asked, status in (
        (request("GET", "/v1/workspaces/asleep/visit"), 503),
        (request("POST", f"{W}/sleep"), 503),
        (request("POST", "/v1/workspaces/asleep/wake"), 202),
        (request("POST", ACTIVITY, REPORT), 204),
        (request("GET", "/healthz"), 200),
    ):
        client.writer.write(asked)
        assert (await client.answer())[0] == status


async def test_a_sleep_that_a_stop_cuts_short_is_answered_and_leaves_no_traceback(api, connect, caplog):
    pause = api.runtime.pause("snapshot")
    client = await connect(request("POST", f"{W}/sleep"))
    await pause.reached()
    connect.server.config.timeout_graceful_shutdown = 0.01
    connect.server.should_exit = True
    status, body = await client.answer()
    assert (status, json.loads(body)["message"]) == (503, "the service is stopping; try again")
    assert (await api.get()).claim.expires_at == api.clock.now()
    assert [record for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize("path", ["/healthz", "/", "/page/page.js"])
async def test_what_needs_no_token_answers_head(api, path):
    assert (await api.call("HEAD", path, token=None)).status_code == 200


def test_fewer_calls_run_at_once_where_files_are_few_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(open_files, "raise_limit", lambda: 4096)
    assert open_files.fitted(Limits(), runtimes=2).concurrent_calls == 32
    assert open_files.fitted(Limits(concurrent_calls=500), runtimes=2).concurrent_calls == 500
