"""`idleness status` and `why`, and the commands that mend what they show."""

import json
import re

import pytest

from idleness import Policy
from idleness.durations import HOUR
from idleness.evidence.leases import Bound, Lapse
from idleness.signals import Named, Opened
from idleness_adapters.text import sentences
from tests.core.engine import Inspectable


async def a_fleet(world):
    await world.add("a", name="Zebra migration")
    await world.add("b", labels={"ticket": "PAY-4711"})
    await world.workspaces.hold("b", "deploy", HOUR)
    await world.workspaces.hold("b", "demo", 2 * HOUR)
    await world.add("c", labels={"ticket": "PAY-47"})
    await world.controller.sleep("c")
    await world.add("d", policy=Policy(max_attempts=1))
    world.runtime.fail("snapshot")
    return await world.controller.sleep("d")


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        ([], "abcd"),
        (["--search", "MIGRATION zebra"], "a"),
        (["--search", "ticket=pay-47"], "cb"),
        (["--label", "ticket=PAY-47"], "c"),
        (["--working"], "b"),
        (["--idle"], "ad"),
        (["--idle", "--search", "zebra"], "a"),
        (["--state", "asleep"], "c"),
        (["--flagged"], "d"),
    ],
)
def test_a_filter(idleness, earlier, flags, ids):
    earlier(a_fleet)
    listed = json.loads(idleness("status", "--json", *flags).stdout)["workspaces"]
    assert [each["id"] for each in listed] == [*ids]


def test_it_says_what_holds_each_what_it_left_out_and_what_needs_a_person(idleness, earlier):
    earlier(a_fleet)
    said = idleness("status", "--limit", "2").stdout
    assert re.search(r"^b +awake .* work is in flight: a hold \(\w+\), and 1 more$", said, re.M)
    assert "These are the first 2: search, or raise --limit." in said
    assert "3 awake (2 idle), 1 asleep" in said
    assert "Needing attention: 1. `idleness status --flagged` lists them." in said
    assert idleness("status", "--search", "%").stdout.startswith("No workspace matches.")
    assert "--label: write it as KEY=VALUE" in idleness("status", "--label", "ticket", code=2).stderr


def test_a_search_has_a_count_even_of_what_is_left_out(idleness, earlier):
    earlier(a_fleet)
    assert (
        "\n2 matches.\nThese are the first 1:" in idleness("status", "--search", "pay", "--limit", "1").stdout
    )


def test_a_missing_workspace_is_counted_and_listed_as_that_alone(idleness, earlier):
    async def story(world):
        world.configure(runtimes=(engine := Inspectable()))
        for id in "ab":
            await world.add(id)
        engine.gone.add("b")
        await world.controller.wake("b")

    earlier(story)
    assert "1 awake (1 idle), 1 missing;" in idleness("status").stdout
    for state, id in ("awake", "a"), ("missing", "b"):
        assert re.findall(r"^([ab]) +(\w+)", idleness("status", "--state", state).stdout, re.M) == [
            (id, state)
        ]
    assert "To delete its record: idleness delete b\n" in idleness("why", "b").stdout


def test_a_pause_is_named_in_place_of_a_sleep_that_would_never_come(idleness, earlier):
    earlier(lambda world: world.add("w", policy=Policy(idle_after="9h")))
    idleness("pause")
    why, status = idleness("why", "w").stdout, idleness("status").stdout
    assert "It will stay awake, because scheduled sleeps are paused." in why
    assert "it stays awake, because scheduled sleeps are paused" in status
    assert "sleeps in" not in why + status
    assert earlier(lambda world: world.controller.admin.paused())

    idleness("resume")
    assert "It sleeps in " in idleness("why", "w").stdout
    assert not earlier(lambda world: world.controller.admin.paused())


def test_resume_also_ends_a_pause_that_the_owner_began(idleness, earlier):
    earlier(lambda world: world.controller.admin.pause())
    assert "paused, until `idleness resume`" in idleness("status").stdout
    idleness("resume")
    assert not earlier(lambda world: world.controller.admin.paused())


def test_why_says_what_failed_and_how_to_retry_and_a_retry_clears_it(idleness, earlier):
    run = earlier(a_fleet)
    why = idleness("why", "d").stdout
    assert "It will stay awake, because no sleep is attempted until you retry it." in why
    assert "the snapshot failed: the runtime reported an error" in why
    assert f"The error's text is in the service's log, under run {run.id}." in why
    assert "To retry: idleness retry d\n" in why
    assert "It sleeps" not in why

    assert idleness("retry", "d").stdout.startswith("Retried d: a sleep has been asked for.")
    assert "attention" not in idleness("why", "d").stdout + idleness("status").stdout


def test_a_sleep_that_no_owner_takes_up_is_called_overdue(idleness, earlier):
    earlier(lambda world: world.add("w"), ago=HOUR)
    why = idleness("why", "w").stdout
    assert re.search("Its sleep is .* overdue.\nIts proxy or service may not be running", why)


def test_why_names_the_program_of_each_piece_of_work(idleness, earlier):
    async def story(world):
        await world.add("w")
        await world.observe(Opened("k", "acp_tool_call"), Named("k", "sleep"))

    earlier(story)
    assert "  - a tool call (`sleep`) for " in idleness("why", "w").stdout


def test_a_list_of_lapsed_work_can_be_told_apart():
    lapsed = [
        Lapse("acp_tool_call", 0, 1, Bound.CEILING, "sleep"),
        *[Lapse("hold", 0, 1, Bound.MAX_WORK)] * 2,
    ]
    assert sentences.lapses(lapsed) == (
        "a tool call (`sleep`: it made no progress); a hold x2 (it reached max_work)"
    )
