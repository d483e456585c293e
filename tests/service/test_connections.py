"""Clients that are silent, slow, odd or too many, on a real socket."""

import asyncio
import json
import socket
from contextlib import suppress

import pytest
import websockets
from fastapi import WebSocket

from idleness import Limits
from idleness_adapters.service.http import connections, open_files, server
from idleness_adapters.service.http.connections import SECONDS, Awaited
from tests.service.processes import Service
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
        async with asyncio.timeout(60):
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
    running, clients = server.Server(api.app), []

    async def open_one(data=b""):
        clients.append(Client(*await asyncio.open_connection(*listener.getsockname())))
        clients[-1].writer.write(data)
        return clients[-1]

    open_one.server, open_one.open = running, running.acceptor.connections
    with server.listen("127.0.0.1", 0) as listener:
        open_one.url = server.url_of(listener).replace("http", "ws")
        serving = asyncio.create_task(running.serve([listener]))
        yield open_one
        for client in clients:
            client.writer.transport.abort()
        running.should_exit = running.force_exit = True
        await serving
        api.tasks += running.acceptor.requests


def let_time_pass(connect, seconds):
    for each in connect.open():
        each.since -= seconds
        each.end_if_late(connections.monotonic())


async def until(probe):
    async with asyncio.timeout(60):
        while not probe():
            await asyncio.sleep(0.01)


async def test_a_client_that_stalls_anywhere_in_a_request_is_timed_out(connect, monkeypatch):
    monkeypatch.setitem(SECONDS, Awaited.HEAD, 0.1)
    monkeypatch.setitem(SECONDS, Awaited.BODY, 0.2)
    whole = request("POST", ACTIVITY, REPORT)
    for client in [await connect(part) for part in (b"", b"\r\n", whole[:20], whole[:-3])]:
        assert (await client.last_words()).startswith(b"HTTP/1.1 408")


async def test_dribbling_a_head_buys_no_time_and_an_idle_connection_has_longer(connect):
    slow, idle = await connect(b"GET /healthz HTTP/1.1\r\n"), await connect(request("GET", "/healthz"))
    await idle.answer()
    let_time_pass(connect, SECONDS[Awaited.HEAD] - 1)
    slow.writer.write(b"Host: test\r\n")
    idle.writer.write(request("GET", "/healthz"))
    await idle.answer()
    let_time_pass(connect, 2)
    assert (await slow.last_words()).startswith(b"HTTP/1.1 408")
    let_time_pass(connect, SECONDS[Awaited.BODY])
    assert len(connect.open()) == 1
    let_time_pass(connect, SECONDS[Awaited.NEXT_REQUEST])
    assert await idle.last_words() == b""


async def test_a_request_that_is_being_served_may_take_as_long_as_it_needs(api, connect):
    pause = api.runtime.pause("snapshot")
    client = await connect(request("POST", f"{W}/sleep"))
    await pause.reached()
    let_time_pass(connect, 3600)
    pause.resume()
    assert (await client.answer())[0] == 200


async def test_a_websocket_may_be_silent_for_as_long_as_it_likes(api, connect):
    @api.app.websocket("/echo")
    async def echo(peer: WebSocket):
        await peer.accept()
        async for text in peer.iter_text():
            await peer.send_text(text)

    authorized = {"Authorization": f"Bearer {ADMIN}"}
    async with websockets.connect(f"{connect.url}/echo", additional_headers=authorized, proxy=None) as peer:
        let_time_pass(connect, 3600)
        await peer.send("still here")
        assert (await peer.recv(), len(connect.open())) == ("still here", 1)


async def test_a_client_that_never_reads_is_let_go(connect):
    client = await connect(request("GET", "/openapi.json") * 1000)
    await client.answer()

    def let_go():
        let_time_pass(connect, SECONDS[Awaited.NEXT_REQUEST] + 1)
        return not connect.open()

    await until(let_go)


async def test_one_that_was_refused_before_its_body_gets_no_second_answer_and_no_more_time(connect):
    client = await connect(request("POST", ACTIVITY, REPORT).replace(ADMIN.encode(), b"")[:-3])
    assert (await client.answer())[0] == 401
    let_time_pass(connect, SECONDS[Awaited.BODY] + 1)
    assert await client.last_words() == b""


async def test_a_body_that_is_too_large_is_not_taken_for_a_head(connect):
    client = await connect(request("POST", ACTIVITY, b" " * 2**20) + request("GET", "/healthz"))
    assert [(await client.answer())[0] for _ in range(2)] == [413, 200]


@pytest.mark.parametrize(
    "key", ["Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n", ""], ids=["refused", "bad"]
)
async def test_a_websocket_that_ends_gives_back_its_room(connect, key):
    upgrade = f"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n{key}"
    head = request("GET", "/v1/workspaces/none/acp", b"", upgrade)
    client = await connect(head.replace(b"Content-Length: 0\r\n", b""))  # websockets 15 takes it for a body.
    assert (await client.answer())[0] == (404 if key else 400)
    await until(lambda: not connect.open())


def test_malformed_requests_are_refused_and_do_not_fill_the_log(tmp_path):
    with Service(tmp_path) as service:
        service.start()
        with socket.create_connection(("127.0.0.1", service.port)) as client:
            client.sendall(b"not HTTP\r\n\r\n")
            assert client.recv(1024).startswith(b"HTTP/1.1 400")
        assert [line["message"] for line in service.log() if line["level"] != "info"] == []


async def test_a_head_has_a_limit(connect):
    client = await connect(b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * connections.MAX_HEAD)
    assert await client.answer() == (400, b"A request's head may have at most 65536 bytes.")


async def test_a_client_that_offers_http2_is_served_body_and_all(api, connect):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    client = await connect(request("POST", ACTIVITY, REPORT, offer))
    assert (await client.answer())[0] == 204
    client.writer.write(request("GET", W, b"", offer))
    assert json.loads((await client.answer())[1])["verdict"]["reason"] == "prompt_turn_active"


async def test_silent_clients_make_room_for_a_report_before_a_reporter_must(connect, monkeypatch):
    monkeypatch.setitem(SECONDS, Awaited.HEAD, 3600)
    regular = await connect(request("POST", ACTIVITY, REPORT))
    await regular.answer()
    for _ in range(CAP + 2):
        await connect()
    await until(lambda: len(connect.open()) == CAP)
    let_time_pass(connect, 1)
    assert (await (await connect(request("POST", ACTIVITY, REPORT))).answer())[0] == 204
    assert len(connect.open()) <= CAP
    regular.writer.write(request("POST", ACTIVITY, REPORT))
    assert (await regular.answer())[0] == 204


async def test_requests_that_wait_leave_room_for_reports_and_wakes_are_still_stored(api, connect):
    await api.register("asleep")
    await api.controller.sleep("asleep")
    pause = api.runtime.pause("wake")
    for _ in range(CAP * 3 // 4):
        await connect(request("GET", "/v1/workspaces/asleep/visit"))
    await until(lambda: len(connect.server.acceptor.requests) == CAP * 3 // 4)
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
    assert (await api.get()).custody.claim.expires_at == api.clock.now()
    assert [record for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize("path", ["/healthz", "/", "/page/page.js"])
async def test_what_needs_no_token_answers_head(api, path):
    assert (await api.call("HEAD", path, token=None)).status_code == 200


def test_fewer_calls_run_at_once_where_files_are_few_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(open_files, "raise_limit", lambda: 4096)
    assert open_files.fitted(Limits(), runtimes=2).concurrent_calls == 32
    assert open_files.fitted(Limits(concurrent_calls=500), runtimes=2).concurrent_calls == 500
