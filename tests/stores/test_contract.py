"""What every store must do. `MemoryStore` is the plainest statement of it."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace

import pytest

from idleness import (
    Conflict,
    Reason,
    Run,
    Selection,
    SleepController,
    State,
    Task,
    TaskStatus,
    Wait,
    Workspace,
)
from idleness.records.queries import Lane, Query, Snapshot, Switch, Tally
from idleness.records.registration import WorkspaceRegistration
from idleness.records.runs import Kind, Trigger
from idleness.records.schedule import Attention, Schedule
from idleness.records.sleep_totals import SleepTotals
from idleness.records.states import WorkspaceStage
from idleness.records.waits import Condition
from idleness.signals import Opened, Released, TurnStarted
from idleness.testing import MemoryStore
from idleness_adapters.stores import open_store
from tests.core.world import T, World

SLEEPS = Lane("service", "default", "sleep_at")
ONE_OF_EACH = [
    Workspace("w", "service", "default", 1, 2, registration=WorkspaceRegistration(labels={"zone": "é\0'?"})),
    Run("r", Kind.SLEEP, Trigger.DUE, "w", "policy", 3),
    Task("t", TaskStatus.QUEUED, "parent", wait_ids=("x",)),
    Wait("x", "w", "s", "key", ("t",), Condition.ANY, 4, 2**53),
    Snapshot("r", "w", "default", {}, 7, "ref"),
    Switch("paused", True),
]


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def unopened(request):
    if request.param == "memory":
        return nullcontext(MemoryStore())
    return open_store(request.getfixturevalue(f"{request.param}_db"))


@pytest.fixture
async def store(unopened):
    async with unopened as store:
        yield store


def workspace(id, name=None, labels=(), reason=None, attention=None, sleep_at=None, tend_at=None, **fields):
    schedule = Schedule(reason=reason, attention=attention, sleep_at=sleep_at, tend_at=tend_at)
    plain = Workspace(id, "service", "default", 0, 0, registration=WorkspaceRegistration(name, dict(labels)))
    return replace(plain, schedule=schedule, **fields)


async def ids(store, kind, *arguments, **options):
    return [record.id for record in await store.find(Query(kind, *arguments, **options))]


async def test_every_kind_of_record_reads_back_as_it_was_written_and_can_be_deleted(store):
    await store.commit(ONE_OF_EACH)
    stored = [await store.get(type(record), record.id) for record in ONE_OF_EACH]
    assert stored == [replace(record, version=1) for record in ONE_OF_EACH]
    await store.commit((), stored)
    assert [await store.get(type(record), record.id) for record in ONE_OF_EACH] == [None] * 6


async def test_a_write_needs_the_stored_version_and_raises_it(store):
    await store.commit([Switch("s", True)])
    await store.commit([Switch("s", False, version=1)])
    for version in 0, 1, 3:
        with pytest.raises(Conflict):
            await store.commit([Switch("s", True, version)])
        with pytest.raises(Conflict):
            await store.commit((), [Switch("s", True, version)])
    assert await store.get(Switch, "s") == Switch("s", False, version=2)


async def test_a_deleted_record_is_not_brought_back_by_a_late_write(store):
    await store.commit([workspace("w")])
    seen = await store.get(Workspace, "w")
    await store.commit((), [seen])
    with pytest.raises(Conflict):
        await store.commit([seen])


async def test_a_commit_is_all_or_nothing(store):
    await store.commit([Task("kept")])
    with pytest.raises(Conflict):
        await store.commit([workspace("w"), Switch("s", True, version=9)], [Task("kept", version=1)])
    assert (await ids(store, Workspace), await ids(store, Task)) == ([], ["kept"])


async def test_of_rival_commits_one_wins_and_bystanders_do_not_suffer(store):
    rivals = [store.commit([Task("t", created_at=n), Switch(f"rival{n}", True)]) for n in range(10)]
    *ends, bystander = await asyncio.gather(*rivals, store.commit([Task("other")]), return_exceptions=True)
    winner = (await store.get(Task, "t")).created_at
    assert [type(end) for end in ends] == [type(None) if n == winner else Conflict for n in range(10)]
    assert (bystander, await ids(store, Switch)) == (None, [f"rival{winner}"])


async def test_a_workspace_that_is_made_again_starts_above_its_old_version(store):
    await store.commit([workspace("w")])
    for _ in range(5):
        await store.commit([await store.get(Workspace, "w")])
    old = await store.get(Workspace, "w")
    await store.commit((), [old])
    await store.commit([workspace("w")])
    assert (await store.get(Workspace, "w")).version > old.version


async def test_more_calls_at_once_than_fit_in_a_batch_each_get_their_own_answer(store):
    await asyncio.gather(*(store.commit([Task(f"t{n}", created_at=n)]) for n in range(1200)))
    found = await asyncio.gather(*(store.get(Task, f"t{n}") for n in range(1201)))
    assert [task and task.created_at for task in found] == [*range(1200), None]


async def test_ids_are_exact_and_sort_by_code_point(store):
    names = ["a", "A", "a ", "a-b", "ab", "Z", "_", "é", "😀", "\uffff", "10", "9", "?", "$1", '"', "\\", "'"]
    await store.commit([Task(name) for name in names])
    assert await ids(store, Task) == sorted(names)
    assert [(await store.get(Task, name)).id for name in names] == names


@pytest.mark.parametrize("id", ["\0", "\ud800", "x" * 10_000], ids=["nul", "surrogate", "long"])
async def test_an_id_that_no_record_could_have_is_simply_not_found(store, id):
    assert await store.get(Task, id) is None
    assert await ids(store, Task, {"active_under": id}) == []


async def test_a_query_filters_orders_bounds_and_pages(store):
    ends = {"a": 30, "b": 10, "c": 20, "d": 20, "live": None}
    await store.commit([workspace(id, ended_at=at) for id, at in ends.items()])
    await store.commit([workspace("asleep", stage=WorkspaceStage.FROZEN)])
    assert await ids(store, Workspace, {"state": "asleep"}) == ["asleep"]
    assert await ids(store, Workspace, after=("b", "b"), limit=2) == ["c", "d"]
    assert await ids(store, Workspace, order="ended_at") == ["b", "c", "d", "a"]
    assert await ids(store, Workspace, order="ended_at", up_to=20) == ["b", "c", "d"]
    assert await ids(store, Workspace, order="ended_at", after=(20, "c")) == ["d", "a"]
    assert await ids(store, Workspace, order="ended_at", after=(20, "d"), descending=True) == ["c", "b"]


async def test_a_query_follows_a_change_to_a_derived_attribute(store):
    await store.commit([Task("t", TaskStatus.QUEUED, "parent")])
    assert await ids(store, Task, {"active_under": "parent"}) == ["t"]
    await store.commit([Task("t", TaskStatus.FAILED, "parent", version=1)])
    assert await ids(store, Task, {"active_under": "parent"}) == []


async def test_a_lane_holds_one_owner_one_runtime_and_one_due_time(store):
    others = [
        workspace("a", owner="proxy", sleep_at=1),
        workspace("b", runtime="box", sleep_at=1),
        workspace("c", tend_at=1),
    ]
    await store.commit(others)
    assert (await store.earliest_due(SLEEPS), await store.take_due(SLEEPS, 9, 9, 99)) == (None, [])
    assert await store.take_due(replace(SLEEPS, due="tend_at"), 9, 9, 99) == ["c"]


async def test_the_longest_due_are_taken_first_and_stay_hidden_until_written(store):
    await store.commit([workspace(id, sleep_at=at) for id, at in {"a": 3, "b": 1, "c": 2, "d": 4}.items()])
    assert await store.take_due(SLEEPS, 3, 2, 50) == ["b", "c"]
    assert await store.take_due(SLEEPS, 3, 2, 60) == ["a"]
    assert await store.earliest_due(SLEEPS) == 4
    await store.commit([workspace("c", sleep_at=2, version=1)])
    assert await store.take_due(SLEEPS, 50, 9, 70) == ["c", "d", "b"]


async def test_sweeps_at_the_same_time_take_different_workspaces(store):
    await store.commit([workspace(f"w{n:02}", sleep_at=n) for n in range(60)])
    taken = await asyncio.gather(*(store.take_due(SLEEPS, 99, 10, 999) for _ in range(6)))
    assert sorted(id for some in taken for id in some) == await ids(store, Workspace)


async def test_the_tally_counts_and_sums_each_group(store):
    asleep = {"stage": WorkspaceStage.STOPPED, "totals": SleepTotals(slept_for=5), "state_since": 2**53}
    await store.commit([workspace("a", **asleep), workspace("b", **asleep)])
    await store.commit([workspace("c", reason=Reason.IDLE, ended_at=1)])
    assert sorted(await store.tally(), key=lambda row: row.state) == [
        Tally("asleep", None, None, False, 2, 10, 2**54),
        Tally("awake", "idle", None, True, 1, 0, 0),
    ]


async def test_a_workspace_lives_its_whole_life_on_it(store):
    async with World(store) as world:
        controller = world.controller
        await world.add("w", "parent")
        await world.observe(TurnStarted(), Opened("a", "test"), Released("a"))
        await world.report("idle")
        await controller.tasks.put("child", "in_progress", "parent")
        await controller.tasks.wait("w", "s", "key", ["child"])
        await world.sweep_after(T)
        assert await world.reason() == "child_work_active"
        await controller.tasks.put("child", "completed")
        await world.sweep_after(0)
        await world.sweep_after(T)
        await controller.wake("w")
        assert world.runtime.steps == ["notify", "snapshot", "verify", "stop", "wake"]
        assert await controller.admin.delete("w") == 3
        await world.clock.advance("31d")
        await controller.gc()
        assert [await ids(store, type(record)) for record in ONE_OF_EACH] == [[]] * 6


FLEET = [
    workspace("api-1", name="Zebra migration", labels={"ticket": "PAY-4711"}, reason=Reason.TURN_ACTIVE),
    workspace("api-2", labels={"ticket": "pay-4711", "team": "Straße"}, reason=Reason.IDLE_INTERVAL_PENDING),
    workspace(
        "ÉTÉ", name="100% done", labels={"a": "b=c", "nul": "\0"}, stage=WorkspaceStage.STOPPED, ended_at=1
    ),
    workspace(
        "web_1",
        labels={"ticket": "PAY-47110"},
        stage=WorkspaceStage.STARTING,
        attention=Attention.WAKE_FAILING,
    ),
    workspace("web_2", reason=Reason.TURN_UNKNOWN, attention=Attention.BLOCKED),
    workspace("web_3", reason=Reason.IDLE, stage=WorkspaceStage.PREPARING),
]
SELECTIONS = [
    (Selection(text="zebra MIGRATION"), "api-1"),
    (Selection(text="migration api"), "api-1"),
    (Selection(text="ticket=pay-4711"), "api-1 api-2 web_1"),
    (Selection(text="été"), "ÉTÉ"),
    (Selection(text="STRASSE"), "api-2"),
    (Selection(text="%"), "ÉTÉ"),
    (Selection(text="_"), "web_1 web_2 web_3"),
    (Selection(text="\0"), "ÉTÉ"),
    (Selection(text="\ud800"), ""),
    (Selection(text="1zebra"), ""),
    (Selection(labels=[("ticket", "PAY-4711")]), "api-1"),
    (Selection(labels=[("ticket", "pay-4711"), ("team", "Straße")]), "api-2"),
    (Selection(labels=[("a", "b=c")]), "ÉTÉ"),
    (Selection(labels=[("a=b", "c")]), ""),
    (Selection(working=True), "api-1 web_2"),
    (Selection(working=False), "api-2"),
    (Selection(working=True, state=State.ASLEEP), ""),
    (Selection(flagged=True), "web_1 web_2"),
    (Selection(flagged=True, state=State.WAKING, text="WEB"), "web_1"),
    (Selection(ended=True), "ÉTÉ"),
    (Selection(ended=False, text="e"), "api-1 api-2 web_1 web_2 web_3"),
]


async def test_a_selection_finds_the_same_whole_and_a_page_at_a_time(store):
    await store.commit(FLEET)
    workspaces = SleepController(store).workspaces
    for selection, expected in SELECTIONS:
        paged = page = await workspaces.page(selection, limit=1)
        while page.next:
            paged += (page := await workspaces.page(selection, after=page.next, limit=1))
        whole = await workspaces.page(selection)
        assert [each.id for each in whole] == [each.id for each in paged] == expected.split(), selection
    summary = await SleepController(store).summary()
    assert (summary.working, summary.idle, summary.flagged) == (2, 1, 2)


async def test_a_search_follows_a_change_of_name_and_a_deletion(store):
    controller = SleepController(store)

    async def found(text):
        return [each.id for each in await controller.workspaces.page(Selection(text=text))]

    await controller.workspaces.register("w", name="before")
    await controller.workspaces.register("w", name="after")
    assert (await found("before"), await found("after")) == ([], ["w"])
    await controller.admin.delete("w")
    assert await found("after") == []
