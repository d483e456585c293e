"""Which processes are tied to their agent, from made-up measurements."""

import pytest

from idleness import Policy, Report, Session, fold
from idleness.durations import HOUR, MINUTE, SECOND
from idleness.evidence.effort import Usage
from idleness.evidence.processes import Process, Survey, detached, left_by, tied_to
from idleness.evidence.reports import fold_report
from idleness.signals import Named, Opened, Resumed, Settling, TurnStarted

POLICY = Policy()


def process(pid, parent, *arguments, session=1, stdio=(None, None, None), holds=(), born=0, **facts):
    usage = Usage(parent, born, facts.pop("cpu", 0), 0, facts.pop("network", 0), facts.pop("output", 0))
    return Process(pid, session, usage, arguments or ["x"], stdio, holds, **facts)


def table(*processes):
    return {each.pid: each for each in processes}


AGENT = process(10, 1, stdio=("in", "out", None), holds=("a", "b"))


def test_a_process_is_tied_by_descent_or_by_a_pipe_and_through_others_that_are():
    processes = table(
        AGENT,
        process(11, 10),
        process(12, 10, session=12, stdio=(None, "a", None)),
        process(13, 12, session=12),
        process(14, 1, stdio=("c", "out", None)),  # The end of an orphaned pipeline,
        process(15, 1, stdio=(None, "c", None)),  # and its start.
        process(20, 10, "tmux: server", session=20, holds=("a",)),  # It was only lent that pipe.
        process(21, 20, session=21, stdio=("pts", "pts", "pts")),
        process(22, 1, "/usr/bin/python3", "--token=secret"),
    )
    tied = tied_to(10, processes)
    assert tied == {10, 11, 12, 13, 14, 15}
    assert [(each.pid, each.program) for each in detached(processes, tied)] == [(20, "tmux"), (22, "python3")]


def test_a_shell_that_has_set_its_input_aside_is_still_tied_to_the_agent_that_started_it():
    processes = table(
        AGENT,
        process(11, 10, "bash", "-c", "eval 'npm run dev' </dev/null", session=11, holds=("a",)),
        process(12, 11, "npm", session=11),
        process(20, 10, "bash", "-c", "npm run dev", session=20),
        process(21, 1, "bash", "-c", "npm run dev", session=21, holds=("a",)),
    )
    assert tied_to(10, processes) == {10, 11, 12}


def test_once_the_agent_is_dead_what_was_judged_stays_so_and_children_follow_their_parents():
    processes = table(
        *(process(11, 1, session=11), process(12, 11, session=11), process(20, 1), process(21, 20)),
        *(process(30, 1), process(31, 1, session=31), process(32, 1, session=32, stdio=(None, "a", None))),
    )
    assert left_by({11}, {20}, processes, session=1) == {11, 12, 30, 32}


@pytest.mark.parametrize("name", ["npm run dev --token=secret", "/opt/bin/npm\n--token=secret", "npm=secret"])
def test_a_program_is_named_without_what_it_has_joined_to_its_name(name):
    assert process(1, 0, name).program == "npm"


@pytest.mark.parametrize(("stdio", "found"), [(AGENT.stdio, "ssh"), (("a", "b", None), None)])
def test_only_a_program_that_has_the_agents_own_input_and_output_leads_elsewhere(stdio, found):
    processes = table(AGENT, process(11, 10, "/usr/bin/ssh", "box", stdio=stdio))
    assert Survey(0, 10, processes, {10, 11}).go_between == found


def test_a_suspend_moves_every_bound_on_work_and_no_timer():
    session = Session()
    for signal in TurnStarted(), Opened("build", "x"), Opened("timer", "x", until=HOUR), Settling():
        session = fold(session, signal, 1, POLICY)
    now = 9 * HOUR + 2 * SECOND
    session = fold(session, Resumed(9 * HOUR), now, POLICY)

    build, timer, settling = session.leases.values()
    assert (build.is_live(now, POLICY), build.spent_at(POLICY), build.opened_at) == (True, 17 * HOUR + 1, 1)
    assert (timer.until, settling.until, session.work_at) == (HOUR, 9 * HOUR + 10_001, 9 * HOUR + 1)


def test_a_report_carries_a_commands_program_and_its_suspend_but_no_invented_one():
    def reported(ledger, heard, now, sequence):
        return fold_report(heard, Report.of(ledger, epoch=1, sequence=sequence, now=now), now, POLICY)

    ledger = fold(fold(Session(), Opened("k", "command"), 1, POLICY), Named("k", "make"), 1, POLICY)
    heard = reported(ledger, Session(), 1, 1)
    ledger = fold(ledger, Resumed(9 * HOUR), 9 * HOUR + 1, POLICY)
    [honest] = reported(ledger, heard, 9 * HOUR + 1, 2).leases.values()
    [invented] = reported(ledger, heard, MINUTE + 1, 2).leases.values()
    assert (honest.program, honest.suspended, invented.suspended) == ("make", 9 * HOUR, MINUTE)
