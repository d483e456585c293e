"""The reporter, against a scripted service and then against the real one."""

import asyncio
import json
from contextlib import asynccontextmanager
from itertools import pairwise

import httpx
import pytest
import respx

from idleness import Activity, Invalid, Policy, Session, fold
from idleness.durations import HOUR, MINUTE, SECOND
from idleness.evidence.ledger import MAX_LEASES
from idleness.losses import Loss
from idleness.signals import AgentEnded, Opened, Output, Released, Renewed, TurnEnded, TurnStarted
from idleness.testing import FakeClock
from idleness_adapters.reporter import PATIENCE, Reporter
from tests.core.world import T
from tests.service.served import W

URL = "http://service"
SESSION = f"{URL}/v1/workspaces/w/sessions/agent"


class Agent:
    """Folds signals and passes the ledgers on, as the proxy does."""

    def __init__(self, reporter, clock):
        self.reporter, self.clock, self.sessions = reporter, clock, {}

    def does(self, *signals, session="a"):
        for signal in signals:
            before = self.sessions.get(session, Session(Activity.IDLE))
            self.sessions[session] = fold(before, signal, self.clock.now(), Policy())
        self.reporter.update(session, self.sessions[session])

    async def goes_on(self, minutes):
        for _ in range(minutes):
            await self.clock.advance(MINUTE)
            for session in self.sessions:
                self.does(Renewed(), session=session)


class Script:
    def __init__(self):
        self.reports, self.answer, self.gate = [], httpx.Response(204), None

    async def __call__(self, request):
        self.reports.append(json.loads(request.content))
        if self.gate:
            await self.gate.wait()
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


@pytest.fixture
def service(respx_mock):
    respx_mock.post(f"{SESSION}/activity").mock(side_effect=(script := Script()).__call__)
    return script


@pytest.fixture
async def agent(service):
    clock = FakeClock()
    async with Reporter(URL, "w", "token", clock=clock) as reporter:
        await clock.advance(SECOND)
        assert [report["activity"] for report in service.reports] == ["idle"]
        service.reports.clear()
        yield Agent(reporter, clock)
        service.answer, service.gate = httpx.Response(204), None


async def test_turn_edges_go_at_once_and_a_burst_goes_as_one_report(agent, service):
    agent.does(TurnStarted())
    await agent.clock.settle()
    for _ in range(9):
        agent.does(Output())
        await agent.clock.advance(100)
    assert len(service.reports) == 1
    await agent.clock.advance(100)
    agent.does(TurnEnded())
    await agent.clock.settle()
    told = [(each["activity"], each["workClock"]) for each in service.reports]
    assert told == [("prompting", 1), ("prompting", 10), ("idle", 11)]


async def test_one_request_is_in_flight_and_the_next_has_the_latest_state(agent, service):
    service.gate = asyncio.Event()
    for signal in TurnStarted(), TurnEnded(), TurnStarted(), Opened("k", "acp_tool_call"):
        agent.does(signal)
        await agent.clock.settle()
    assert len(service.reports) == 1
    service.gate.set()
    await agent.reporter.flush()
    assert [len(each["leases"]) for each in service.reports] == [0, 1]


async def test_heartbeats_follow_the_services_policy_and_are_not_work(agent, service):
    service.answer = httpx.Response(204, headers={"Idleness-Renew-Every": "5000"})
    await agent.clock.advance(MINUTE + 10 * SECOND)
    assert [(each["sequence"], each["workClock"]) for each in service.reports] == [(2, 0), (3, 0), (4, 0)]


@pytest.mark.parametrize("trouble", [httpx.ConnectError("refused"), httpx.Response(503), httpx.Response(200)])
async def test_retries_back_off_and_the_trouble_is_logged_once(agent, service, trouble, caplog):
    service.answer = trouble
    agent.does(TurnStarted())
    await agent.clock.advance(MINUTE)
    times = [each["sentAt"] for each in service.reports]
    assert [b - a for a, b in pairwise(times[:10])] == [100 << n for n in range(7)] + [10_000] * 2
    service.answer = httpx.Response(204)
    await agent.clock.advance(10 * SECOND)
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "activity is not being reported",
        "activity is being reported again",
    ]


async def test_a_turn_is_acknowledged_only_by_a_report_that_holds_it(agent, service):
    service.gate = earlier = asyncio.Event()
    agent.does(Output())
    await agent.clock.settle()
    agent.does(TurnStarted())
    waiting = asyncio.create_task(agent.reporter.acknowledged("a"))
    service.gate = asyncio.Event()
    earlier.set()
    await agent.clock.settle()
    assert not waiting.done()
    service.gate.set()
    assert await waiting is True


async def test_a_turn_that_is_too_late_is_refused_until_the_service_says_otherwise(agent, service):
    service.answer = httpx.Response(409, json={"error": "too_late", "message": "stopping"})
    agent.does(TurnStarted())
    assert await agent.reporter.acknowledged("a") is False
    service.answer = httpx.Response(204)
    assert await agent.reporter.acknowledged("a") is True


async def test_an_unreachable_service_delays_a_turn_by_the_stated_time_at_most(agent, service):
    service.answer = httpx.ConnectError("refused")
    agent.does(TurnStarted())
    waiting = asyncio.create_task(agent.reporter.acknowledged("a"))
    await agent.clock.advance(PATIENCE - 1)
    assert not waiting.done()
    await agent.clock.advance(1)
    assert waiting.result() is True


async def test_a_wrong_token_is_logged_and_delays_nothing(agent, service, caplog):
    service.answer = httpx.Response(401, json={"error": "unauthorized", "message": "this token is not valid"})
    agent.does(TurnStarted())
    assert await agent.reporter.acknowledged("a") is True
    assert caplog.messages == ["activity is not being reported: this token is not valid"]


async def test_leaving_sends_the_last_state_but_does_not_wait_for_ever(service):
    clock, service.gate = FakeClock(), asyncio.Event()

    async def run():
        async with Reporter(URL, "w", "token", clock=clock):
            pass

    leaving = asyncio.create_task(run())
    await clock.advance(PATIENCE)
    assert (leaving.done(), len(service.reports)) == (True, 1)


async def test_no_id_of_the_agents_leaves_the_machine(agent, respx_mock):
    agent.does(TurnStarted(), Opened("raw-tool-id", "acp_tool_call"), session="raw-session-id")
    await agent.reporter.flush()
    sent = b"".join(call.request.url.raw_path + call.request.content for call in respx_mock.calls)
    assert b"acp_tool_call" in sent
    assert b"raw-" not in sent


@pytest.mark.parametrize(
    ("url", "token", "field"),
    [
        ("localhost:4353", "t", "--server"),
        ("http://h:99999", "t", "--server"),
        (URL, "", "IDLENESS_TOKEN"),
        (URL, "é", "IDLENESS_TOKEN"),
    ],
)
def test_a_bad_url_or_token_is_named(url, token, field):
    with pytest.raises(Invalid, match=field):
        Reporter(url, "w", token)


@asynccontextmanager
async def reporting(api, **options):
    """An agent whose reporter reaches the real application."""
    with respx.mock:
        respx.route(host="service").mock(side_effect=api.transport.handle_async_request)
        async with Reporter(URL, "w", api.tokens["w"], clock=api.clock, **options) as reporter:
            yield Agent(reporter, api.clock)


async def test_it_reports_as_the_session_that_the_platform_registered_or_opens_its_own(api):
    async with reporting(api, session="s") as first, reporting(api) as second:
        first.does(TurnStarted())
        await first.reporter.flush()
        await second.reporter.flush()
        sessions = [(each["id"], each["taskId"], each["activity"]) for each in (await api.view())["sessions"]]
    assert sessions == [("s", "parent", "prompting"), ("agent", None, "idle")]


async def test_the_workspace_sleeps_a_full_interval_after_the_last_of_its_sessions_work(api):
    async with reporting(api) as agent:
        agent.does(TurnStarted(), session="a")
        agent.does(TurnStarted(), Opened("k", "acp_tool_call"), TurnEnded(), session="b")
        await agent.goes_on(5)
        assert len((await api.view())["verdict"]["blockers"]) == 2
        agent.reporter.close_session("a")
        del agent.sessions["a"]
        await agent.goes_on(20)
        assert await api.reason() == "runtime_work_lease_active"
        agent.does(Released("k"), session="b")
        await agent.goes_on(14)
        assert await api.state() == "awake"
        await agent.goes_on(3)
        assert (await api.state(), api.runtime.steps) == ("asleep", ["snapshot", "verify", "stop"])


async def test_more_leases_than_fit_in_a_report_still_hold_to_the_last(api):
    async with reporting(api) as agent:
        for session in "ab":
            agent.does(*(Opened(str(n), "acp_tool_call") for n in range(MAX_LEASES)), session=session)
        agent.does(Opened("timer", "claude_timer", until=api.clock.now() + HOUR), session="c")
        await agent.reporter.flush()
        assert (await api.view())["verdict"]["retryAt"] == api.clock.now() + HOUR


async def test_an_agent_that_the_stop_kills_does_not_wake_its_workspace(api):
    async with reporting(api) as agent:
        pause = api.runtime.pause("stop")
        agent.does(TurnStarted(), Opened("dev server", "acp_tool_call"), TurnEnded())
        await agent.goes_on(31)
        assert await api.state() == "stopping"
        agent.does(AgentEnded())
    pause.resume()
    await api.clock.advance(MINUTE)
    assert (await api.state(), api.runtime.steps[-1]) == ("asleep", "stop")


async def test_a_prompt_and_a_stop_cannot_cross(api):
    async with reporting(api) as agent:
        verifying, stopping = api.runtime.pause("verify"), api.runtime.pause("stop")
        await api.clock.advance(T)
        agent.does(TurnStarted())
        assert await agent.reporter.acknowledged("a") is True
        verifying.resume()
        agent.does(TurnEnded())
        await api.clock.advance(T - 1)
        assert "stop" not in api.runtime.steps

        await api.clock.advance(1)
        agent.does(TurnStarted())
        assert await agent.reporter.acknowledged("a") is False
        agent.does(TurnEnded())
        stopping.resume()
        await api.clock.advance(SECOND)
        assert (await api.ok("GET", W))["state"] == "awake"


async def test_an_agent_that_cannot_reopen_its_sessions_keeps_its_workspace_awake_while_it_lives(api):
    await api.ok("PUT", W, json={"runtime": "default", "policy": {"sleepMode": "stop"}})
    async with reporting(api) as agent:
        agent.does(TurnStarted(), TurnEnded())
        agent.reporter.update("b", Session(Activity.IDLE, losses=(Loss.CONVERSATION,)))
        await agent.goes_on(40)
        assert (await api.state(), await api.reason()) == ("awake", "cannot_reopen")
        agent.reporter.close_session("b")
        await agent.goes_on(3)
        assert await api.state() == "asleep"
