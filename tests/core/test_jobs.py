"""Which processes are jobs and servers, and what is progress for each, from made-up measurements."""

import pytest

from idleness import Policy, Session, fold
from idleness.durations import HOUR, MINUTE, SECOND
from idleness.evidence.jobs import Jobs
from idleness.evidence.processes import Survey, tied_to
from idleness.evidence.roles import Origin, Purpose
from idleness.losses import Loss
from idleness.signals import Opened, Renewed
from tests.core.test_processes import AGENT, process, table

POLICY = Policy()
FED = ("a", "b", None)
TURN = Origin("s", "turn", Purpose.TURN, 500, 500, 5000)


def call(text=None, purpose=Purpose.COMMAND, since=1000, until=2000, **more):
    return Origin("s", f"call{since}", purpose, since - 500, since, until, text, **more)


class Watch:
    """Folds what each look finds, as a proxy does."""

    def __init__(self, *origins, own=()):
        self.jobs, self.origins, self.own, self.now = Jobs(POLICY), origins, own, 0
        self.ledgers = {"s": Session(), "": Session()}

    def look(self, at, *processes, turns=(), session="s"):
        found, self.now = table(AGENT, *processes), at
        survey = Survey(at, 10, found, tied_to(10, found))
        renewals = [(name, Renewed()) for name in self.ledgers]
        for name, signal in *self.jobs.look(survey, self.origins, self.ledgers, turns, self.own), *renewals:
            self.ledgers[name] = fold(self.ledgers[name], signal, at, POLICY)
        return self.holding(session)

    def holding(self, session="s"):
        leases = self.ledgers[session].leases.values()
        return [(each.source, each.program) for each in leases if each.is_live(self.now, POLICY)]


def test_a_job_holds_from_its_birth_to_its_last_process_and_then_settles():
    watch = Watch(TURN, call("npm run build", guess="marked"))
    watch.ledgers["s"] = fold(Session(), Opened("marked", "guess"), 2000, POLICY)
    shell, child = process(11, 10, "sh", "-c", "x", born=1100), process(12, 11, "node", born=HOUR)
    assert watch.look(3000, shell) == [("job", "sh")]
    watch.origins = ()
    assert watch.look(HOUR, shell, child) == [("job", "node")]
    assert watch.look(2 * HOUR) == [("settling", None)]


def test_a_command_that_ends_within_its_call_needs_no_settling():
    watch = Watch(call("make", until=None))
    assert watch.look(1500, process(11, 10, "make", born=1100)) == [("job", "make")]
    assert watch.look(2500) == []


@pytest.mark.parametrize(("born", "is_job"), [(499, False), (500, True), (5010, True), (5011, False)])
def test_a_job_needs_no_call_but_must_be_born_while_its_session_is_at_work(born, is_job):
    assert bool(Watch(TURN).look(9000, process(11, 10, born=born))) is is_job


@pytest.mark.parametrize(
    ("calls", "arguments", "facts", "is_job"),
    [
        ([], ["make"], {"stdio": FED}, True),
        ([], ["node", "mcp.js"], {"stdio": FED, "awaits_input": True}, False),
        ([], ["bash", "-lc", "read x"], {"stdio": FED, "awaits_input": True}, True),
        ([], ["bash"], {"stdio": FED}, False),
        ([], ["agent-code-host"], {}, False),
        ([call("make")], ["node", "mcp.js"], {"stdio": FED}, False),
        ([call("make")], ["make"], {"stdio": FED}, True),
        ([call(None)], ["make"], {"stdio": FED}, True),
        ([call("node a.js")], ["node", "mcp.js"], {"stdio": FED, "awaits_input": True}, False),
        ([call("node repl.js")], ["node", "repl.js"], {"stdio": FED, "awaits_input": True}, True),
        ([call("agent -p hi")], ["agent", "-p", "hi"], {}, True),
        ([call(purpose=Purpose.FILES)], ["gopls"], {"stdio": FED}, False),
        ([call(purpose=Purpose.FILES)], ["gopls"], {}, False),
        ([call(purpose=Purpose.FILES)], ["sh", "-c", "make"], {}, True),
        ([call(purpose=Purpose.OTHER)], ["make"], {}, True),
    ],
)
def test_what_only_serves_the_agent_is_no_job(calls, arguments, facts, is_job):
    found = Watch(TURN, *calls, own=("agent",)).look(9000, process(11, 10, *arguments, born=1500, **facts))
    assert bool(found) is is_job


def test_a_helper_behind_wrappers_is_a_job_only_until_it_is_seen_to_wait_for_requests():
    watch = Watch(TURN)
    wrappers = [
        process(11, 10, "npx", "mcp", stdio=FED, born=1500),
        process(12, 11, "sh", "-c", "mcp", stdio=FED, born=1500),
    ]
    assert watch.look(2000, *wrappers) == [("job", "npx")]
    assert watch.look(3000, *wrappers, process(13, 12, "node", stdio=FED, born=2500, awaits_input=True)) == []


def test_a_kept_shell_holds_nothing_but_its_jobs_do_even_one_that_is_a_fork_of_it():
    shell, watch = process(11, 10, "bash", stdio=FED, born=1500, folder="/w/web"), Watch(TURN)
    assert watch.look(9000, shell) == []
    assert watch.look(9500, shell, process(12, 11, "bash", born=1600)) == [("job", "bash")]
    assert (watch.jobs.shell_has_left({"/w"}), watch.jobs.shell_has_left({"/w/web"})) == (True, False)


@pytest.mark.parametrize(("marked", "is_job"), [(True, True), (False, False)])
def test_a_child_that_looks_detached_is_a_job_if_the_agent_says_that_it_runs_it(marked, is_job):
    watch = Watch(TURN, call("make", background=marked))
    assert bool(watch.look(9000, process(11, 10, "make", session=11, born=1500))) is is_job


@pytest.mark.parametrize("use", [{"cpu": 1}, {"output": 1}])
def test_a_job_that_progresses_holds_beyond_max_work(use):
    watch = Watch(TURN)
    for hours in range(1, 30):
        totals = {name: each * hours * 3600 for name, each in use.items()}
        assert watch.look(hours * HOUR, process(11, 10, born=1500, **totals)) == [("job", "x")]


def test_a_silent_job_holds_for_max_work_and_is_then_a_loss():
    watch, job = Watch(TURN), process(11, 10, born=1500)
    watch.look(2000, job)
    assert (watch.look(8 * HOUR, job), watch.look(8 * HOUR + 2000, job)) == ([("job", "x")], [])
    assert [each.loss(watch.now) for each in watch.ledgers["s"].leases.values()] == [Loss.JOB]


@pytest.mark.parametrize(("use", "holds"), [("output", False), ("network", True)])
def test_a_server_must_be_used_and_its_logging_does_not_count(use, holds):
    watch = Watch(TURN)
    for minutes in range(1, 40):
        held = watch.look(minutes * MINUTE, process(11, 10, born=1500, listens=True, **{use: minutes * 9000}))
    assert held == [("server", "x")] * holds


def test_what_runs_a_server_or_reads_it_is_part_of_it_and_a_test_beside_it_is_not():
    processes = [
        process(11, 10, "sh", "-c", "npm start | tee log & pytest", born=1500),
        process(12, 11, "npm", stdio=(None, "p", None), born=1500),
        process(13, 12, "node", stdio=(None, "p", None), born=1501, listens=True),
        process(14, 13, "esbuild", born=1502),
        process(15, 11, "tee", stdio=("p", None, None), born=1503),
    ]
    watch = Watch(TURN)
    assert watch.look(2000, *processes[:2]) == [("job", "npm")]
    assert watch.look(3000, *processes) == [("server", "npm")]
    assert watch.look(4000, *processes, process(16, 11, "pytest")) == [("server", "npm"), ("job", "pytest")]


def test_what_an_mcp_call_leaves_running_holds_as_a_server():
    assert Watch(TURN, call(purpose=Purpose.MCP)).look(9000, process(11, 10, born=1500)) == [("server", "x")]


def test_a_jobs_progress_counts_for_the_agents_own_lease_on_it_and_for_no_other_job():
    watch, turns = Watch(call("a"), call("b", since=4000, until=4500)), [("s", 500, 5000)]
    watch.ledgers["s"] = fold(Session(), Opened("task", "task"), 2000, POLICY)
    for at in 4800, MINUTE // 2, MINUTE:
        watch.look(
            at, process(11, 10, "a", born=1500, output=at), process(12, 10, "b", born=4100), turns=turns
        )
    assert [each.progress_at for each in watch.ledgers["s"].leases.values()] == [MINUTE, MINUTE, 4800]


def test_a_gates_look_a_moment_after_the_last_measures_nothing():
    watch = Watch(TURN)
    for at in HOUR, HOUR + 5:
        watch.look(at, process(11, 10, born=1500, cpu=at - HOUR))
    [before] = watch.ledgers["s"].leases.values()
    watch.look(HOUR + 15 * SECOND, process(11, 10, born=1500, cpu=5))
    [after] = watch.ledgers["s"].leases.values()
    assert (before.progress_at, after.progress_at) == (HOUR, HOUR + 15 * SECOND)


def test_a_job_outlives_the_close_of_its_session():
    watch, job = Watch(TURN), process(11, 10, born=1500)
    watch.look(2000, job)
    del watch.ledgers["s"]
    assert watch.look(3000, job, session="") == [("job", "x")]
    watch.ledgers["s"] = Session()
    assert (watch.look(4000, job), watch.holding("")) == ([("job", "x")], [])


@pytest.mark.parametrize(
    ("purpose", "wrote", "asked"),
    [(Purpose.OTHER, 9, True), (Purpose.OTHER, 0, False), (Purpose.COMMAND, 9, False)],
)
def test_a_helper_that_answers_during_a_call_of_no_known_kind_may_be_an_mcp_server(purpose, wrote, asked):
    watch = Watch(call(purpose=purpose, since=4000, until=4500))
    watch.look(1000, process(11, 10, stdio=FED, output=100))
    watch.look(5000, process(11, 10, stdio=FED, output=100 + wrote))
    assert watch.jobs.asked_helpers == ({"s"} if asked else set())
