"""What processes are to their agent, and what counts as their progress, from made-up measurements."""

import random

import pytest

from idleness import Policy, Report, Session, fold
from idleness.durations import HOUR, MINUTE, SECOND
from idleness.evidence.effort import Usage
from idleness.evidence.jobs import Jobs, Survey
from idleness.evidence.polling import polled
from idleness.evidence.processes import Process, ToolUse, detached, left_by, tied_to
from idleness.evidence.reports import fold_report
from idleness.signals import Computed, Named, Opened, Progressed, Released, Resumed, Settling, TurnStarted

POLICY = Policy()


def process(pid, parent, *arguments, session=1, stdio=(None, None, None), holds=(), born=0, cpu=0):
    return Process(pid, session, Usage(parent, born, cpu, 0), arguments or ["x"], stdio, holds)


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


def use(since=1000, until=2000, text="npm run dev", **more):
    return ToolUse("s", f"call{since}", since, 500, until, text, True, **more)


def look(commands, at, uses, *processes, turns=(), leasing=True):
    found = table(AGENT, *processes)
    signals = commands.look(Survey(at, 10, found, tied_to(10, found)), uses, turns, leasing=leasing)
    return [signal for _, signal in signals]


def kinds(signals):
    return [type(each) for each in signals]


def test_a_command_is_leased_from_its_calls_end_to_its_last_process():
    commands, shell, server = (
        Jobs(POLICY),
        process(11, 10, "sh", "-c", "x", born=1100),
        process(12, 11, "node", born=HOUR),
    )
    assert look(commands, 1500, [use(until=None)], shell) == [Named("call1000", "sh")]
    opened, guess, _ = look(commands, 3000, [use(guess="marked")], shell)
    assert (opened.source, guess) == ("command", Released("marked", reusable=True))
    assert look(commands, HOUR, [], shell, server) == [Named(opened.key, "node")]
    assert look(commands, 2 * HOUR, []) == [Settling(), Released(opened.key)]


@pytest.mark.parametrize(("born", "is_command"), [(499, False), (500, True), (3000, True), (3001, False)])
def test_a_command_is_born_about_the_time_of_its_call_and_never_before_its_turn(born, is_command):
    assert (Opened in kinds(look(Jobs(POLICY), 9000, [use()], process(11, 10, born=born)))) is is_command


def test_a_server_behind_a_wrapper_is_no_command():
    wrapper = process(11, 10, "npx", "mcp", stdio=("a", "b", None), born=1500)
    server = process(12, 11, "node", "mcp", stdio=("a", "b", None), born=1600)
    assert look(Jobs(POLICY), 9000, [use()], wrapper, server) == []


def test_where_the_agent_tells_of_its_tasks_commands_are_only_named():
    assert kinds(look(Jobs(POLICY), 9000, [use()], process(11, 10, born=1500), leasing=False)) == [Named]


@pytest.mark.parametrize(("parent", "signals"), [(10, [Computed]), (1, [])])
def test_a_task_in_its_own_session_makes_progress_but_an_orphan_does_not(parent, signals):
    commands, turns = Jobs(POLICY), [("s", 500, 5000)]
    look(commands, 3000, [], process(11, parent, session=11, born=1500), turns=turns)
    assert (
        kinds(look(commands, MINUTE, [], process(11, parent, session=11, born=1500, cpu=50), turns=turns))
        == signals
    )


def test_a_gates_look_a_moment_after_the_last_measures_nothing():
    commands = Jobs(POLICY)
    look(commands, 3000, [use()], process(11, 10, born=1500))
    assert Progressed not in kinds(look(commands, 3005, [use()], process(11, 10, born=1500, cpu=1)))
    assert Progressed in kinds(look(commands, 18_000, [use()], process(11, 10, born=1500, cpu=1)))


def test_a_script_that_runs_whenever_a_connection_closes_is_polling():
    runs = [(at - 15, at + 5) for at in range(3000, 15_000, 3000)]
    closes = {"ci": list(range(3000, 15_000, 3000)), **{f"tab{n}": [137 * n] for n in range(100)}}
    assert polled(runs, 15_000, closes, since=0)
    assert not polled(runs, 15_000, closes, since=12_500)


@pytest.mark.parametrize("logs_every", [200, 1000, 5000])
def test_one_that_only_logs_beside_a_busy_browser_is_not(logs_every):
    runs, credited = [(at, at + 20) for at in range(0, MINUTE, logs_every)], 0
    for seed in range(40):
        chance = random.Random(seed)
        closes = {
            str(n): [chance.randrange(MINUTE) for _ in range(chance.choice([1, 2, 30]))] for n in range(20)
        }
        credited += polled(runs, MINUTE, closes, since=45_000)
    assert credited <= 1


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
