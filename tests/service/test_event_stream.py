"""Events: which changes give one, and how they reach a reader."""

import asyncio
import json
import re

import pytest

from idleness import Policy, Report, Retention, Session
from idleness.durations import DAY, MINUTE, SECOND
from idleness.evidence.ledger import fold
from idleness.evidence.reports import as_one
from idleness.signals import Opened, Released, TurnEnded, TurnStarted, WorkKind
from idleness_adapters.service.http import events as route
from idleness_adapters.service.http.waiting import STOPPING
from tests.core.engine import Inspectable
from tests.core.world import World
from tests.service.served import ADMIN


class Reader:
    """A client of the stream, which reads only while it is `reading`."""

    def __init__(self, api, query="", after=None):
        self.api, self.text, self.reading, self.stopping = api, "", asyncio.Event(), False
        self.reading.set()
        headers = {"authorization": f"Bearer {ADMIN}"} | ({} if after is None else {"last-event-id": after})
        scope = {
            **{"type": "http", "method": "GET", "raw_path": b"/v1/events", "query_string": query.encode()},
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "state": {STOPPING: lambda: self.stopping},
        }
        asked = asyncio.Queue()
        asked.put_nowait({"type": "http.request"})
        self.task = api.spawn(api.app(scope, asked.get, self._take))

    async def _take(self, message):
        await self.reading.wait()
        self.text += message.get("body", b"").decode()

    @property
    def place(self):
        return re.findall(r"^id: (\d+)", self.text, re.M)[-1]

    async def events(self):
        await self.api.clock.advance(SECOND)
        return [json.loads(each) for each in re.findall(r"^data: (.*)", self.text, re.M)]

    async def kinds(self):
        return [each.get("kind", "gap") for each in await self.events()]


async def listening(api, *arguments, **options):
    reader = Reader(api, *arguments, **options)
    await api.clock.settle()
    return reader


async def turn(world, id="w"):
    await world.observe(TurnStarted(), id=id)
    await world.observe(TurnEnded(), id=id)


async def test_each_kind_comes_once_in_order_and_heartbeats_give_none(api):
    reader = await listening(api)
    await api.observe(TurnStarted(), Opened("ask", "acp_permission", kind=WorkKind.QUESTION))
    await api.tell("prompting")
    await api.observe(Released("ask"))
    for _ in range(2):
        await api.tell()
    await api.controller.sleep("w")
    await api.wake()
    await api.tell("prompting")
    await api.controller.sleep("w", force=True)
    api.runtime.fail("wake", times=3)
    await api.controller.request_wake("w")
    await api.clock.advance(5 * SECOND)

    kinds = "question turn_ended slept woke turn_ended lost slept flagged".split()  # noqa: SIM905
    assert (await reader.kinds())[: len(kinds)] == kinds
    question, _, slept, _, _, lost, _, flagged, *_ = await reader.events()
    assert question.keys() == {"kind", "workspace", "labels", "at", "session", "number"}
    assert (slept["depth"], lost["trigger"], lost["lost"][0]["what"]) == ("stopped", "forced", "turn")
    assert flagged["attention"] == "wake_failing"


@pytest.mark.parametrize("way", ["report", "mirror"])
async def test_a_turn_that_falls_between_two_writes_ends_once(api, way):
    reader, ledger, policy = await listening(api), Session(), Policy()
    for sequence, signals in enumerate([[], [TurnStarted(), TurnEnded()], []]):
        await api.clock.advance(SECOND)
        for signal in signals:
            ledger = fold(ledger, signal, api.clock.now(), policy)
        whole = as_one({"a": ledger}, ledger.version, policy)
        report = Report.of(whole, epoch=1, sequence=sequence, now=api.clock.now())
        await (
            api.workspaces.report("w", "s", report)
            if way == "report"
            else api.workspaces.mirror("w", {"s": ledger})
        )
    assert await reader.kinds() == ["turn_ended"]


async def test_a_stream_is_narrowed_by_workspace_and_by_label(api):
    await api.register("a", labels={"team": "pay", "tier": "1"})
    await api.register("b", labels={"team": "payments"})
    readers = [
        await listening(api, each) for each in ("workspace=w&workspace=b", "label=team=pay", "label=tier=2")
    ]
    for id in "w", "a", "b":
        await turn(api, id)
        await api.clock.advance(SECOND)
    heard = [[each["workspace"] for each in await reader.events()] for reader in readers]
    await api.clock.advance(15 * SECOND)
    assert (heard, readers[2].place) == ([["w", "b"], ["a"], []], "3")


async def test_a_reader_resumes_on_another_replica_and_is_told_of_a_gap(api):
    await turn(api)
    first = await listening(api)
    await turn(api)
    assert await first.kinds() == ["turn_ended"]
    first.stopping = True
    await api.clock.advance(SECOND)
    assert first.task.done()

    await api.controller.sleep("w")
    await api.restart()
    second = await listening(api, after=first.place)
    assert await second.kinds() == ["slept"]
    assert await (await listening(api, after="99")).kinds() == ["gap"]

    api.clock.jump(DAY + MINUTE)
    await api.wake()
    await api.controller.gc(Retention())
    await api.restart()
    assert await (await listening(api, after=first.place)).kinds() == ["gap", "woke"]
    assert (await api.call("GET", "/v1/events", headers={"Last-Event-ID": "x"})).status_code == 422


async def test_a_stalled_reader_delays_nobody_and_an_outage_loses_nothing(api, monkeypatch):
    monkeypatch.setattr(route, "_REMEMBERED", 2)
    await api.restart()
    slow, quick = await listening(api), await listening(api)
    slow.reading.clear()
    for count in range(1, 7):
        await turn(api)
        assert len(await quick.events()) == count
    await turn(api)
    api.link.broken = True
    await api.clock.advance(SECOND)
    api.link.broken = False
    slow.reading.set()
    for reader in slow, quick:
        assert [each["number"] for each in await reader.events()] == [*range(1, 8)]


async def test_replicas_that_write_and_number_at_once_agree_on_one_order(store, monkeypatch):
    monkeypatch.setattr("idleness.controller.events.PAGE", 4)
    worlds, ids = [World(store), World(store)], [f"w{n}" for n in range(6)]

    async def work(world, id):
        await world.add(id)
        for _ in range(2):
            await turn(world, id)
            await world.controller.events.latest()

    await asyncio.gather(*(work(worlds[n % 2], id) for n, id in enumerate(ids)))
    events = worlds[0].controller.events
    last = await events.latest()
    found = [each for after in range(0, last, 4) for each in await events.between(after, last)]
    assert ([each.number for each in found], sorted(each.workspace for each in found)) == (
        [*range(1, 13)],
        sorted(ids * 2),
    )


async def kinds(world):
    stream = world.controller.events
    return [
        f"{each.kind} {each.depth or ''}".strip() for each in await stream.between(0, await stream.latest())
    ]


async def test_a_thaw_that_only_leads_to_a_stop_is_no_wake():
    async with World() as world:
        world.configure(Policy(sleep_mode="freeze", max_frozen="1h"))
        await world.add("w")
        await world.start()
        await world.clock.advance("2h")
        assert await kinds(world) == ["slept frozen", "slept stopped"]

        await world.controller.wake("w")
        world.runtime.fail("snapshot", times=2)
        await world.clock.advance("2h")
        assert (await kinds(world))[2:] == ["woke stopped", "slept frozen", "woke frozen", "slept stopped"]


async def test_a_wake_does_not_end_the_turn_that_asked_for_it():
    async with World(runtimes=(runtime := Inspectable())) as world:
        await world.add("w")
        runtime.fail("stop")
        world.spawn(world.controller.sleep("w"))
        await world.clock.advance("1h")
        await world.report("prompting")
        workspace = await world.controller.wake("w")
        assert (workspace.sessions["s"].turn_open, workspace.totals.losses) == (True, 0)


@pytest.mark.parametrize("how", ["it died frozen", "the stop's answer was lost"])
async def test_a_wake_that_finds_it_stopped_tells_of_what_that_has_lost(how):
    async with World(runtimes=(runtime := Inspectable())) as world:
        await world.add("w")
        if how == "it died frozen":
            await world.report(losses=["shell"])
        else:
            await world.report("prompting")
            runtime.fail("stop", times=4)
        world.spawn(world.controller.sleep("w", force=how != "it died frozen"))
        await world.clock.advance(MINUTE)
        runtime.stopped.add("w")
        await world.controller.wake("w")
        assert ((await kinds(world))[-2:], (await world.get()).totals.losses) == (["lost", "woke stopped"], 1)
