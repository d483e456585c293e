"""Which of a workspace's processes are somebody's work, and which folders a stop keeps."""

from dataclasses import replace

import pytest

from idleness import Policy, Session
from idleness.durations import HOUR, MINUTE, SECOND
from idleness.evidence.effort import Usage
from idleness.evidence.expected import Expected
from idleness.evidence.jobs import Jobs
from idleness.evidence.mounts import first_not_kept
from idleness.evidence.occupants import SESSION, occupants_in
from idleness.evidence.processes import Process, Survey
from idleness.signals import Progressed

RESIDENT, LOOK, PTY = 90, 92, "/dev/pts/1"


def process(pid, parent, session, command, born=HOUR // 2, **more):
    return Process(pid, session, Usage(parent, born, 0, 0), command.split(), **more)


SERVICES = [
    process(1, 0, 1, "supervisord -n", 0),
    process(2, 1, 1, "worker"),
    process(3, 1, 3, "postgres", 5 * SECOND, listens=True),
    process(4, 3, 4, "postgres: autovacuum"),
    process(5, 1, 5, "cron", 6 * SECOND),
    process(6, 5, 6, "sh -c backup"),
    process(7, 1, 7, "sshd -D", 6 * SECOND, listens=True),
    process(8, 1, 8, "apt-daily", is_a_unit=True),
    process(RESIDENT, 1, RESIDENT, "python -m resident", listens=True),
    process(91, 0, 91, "sh -c enter"),
    process(LOOK, 91, 91, "python -m bridge"),
]
TMUX = [process(20, 1, 20, "tmux: server", listens=True), process(21, 20, 21, "-bash", terminal=PTY)]
LOGIN = process(20, 7, 20, "sshd: zoe")


def seen(*more, at=HOUR, tied=(), left=(), **expected):
    survey = Survey(at, RESIDENT, {each.pid: each for each in (*SERVICES, *more)}, tied)
    return survey, occupants_in(survey, [LOOK], left, Expected(**expected))


def named(*more, **how):
    (survey, found), jobs = seen(*more, **how), Jobs(Policy())
    jobs.follow(survey, found.roles, {SESSION: Session()})
    return sorted(f"{each.source} {each.program}" for each in jobs.running.values())


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ([], []),
        ([process(20, 0, 20, "curl localhost", HOUR - SECOND)], []),
        ([process(20, 0, 20, "make all")], ["job make"]),
        ([process(20, 0, 20, "bash", terminal=PTY)], ["terminal bash"]),
        (
            [process(20, 0, 20, "bash", terminal=PTY), process(21, 20, 20, "make", HOUR, terminal=PTY)],
            ["job make", "terminal bash"],
        ),
        (TMUX, []),
        ([*TMUX, process(22, 21, 21, "cargo build", terminal=PTY)], ["job cargo"]),
        ([process(20, 1, 19, "make", 3 * SECOND)], ["job make"]),
        ([process(20, 1, 19, "vite", listens=True)], ["server vite"]),
        ([process(20, 1, 19, "vite", 3 * SECOND, listens=True, from_outside=True)], ["server vite"]),
        ([process(20, 1, 19, "vite", 3 * SECOND, listens=True, folder="/work")], ["server vite"]),
        ([process(20, 1, 19, "mongod --fork", 3 * SECOND, listens=True, folder="/")], []),
        ([process(20, 1, 20, "redis-server", 3 * SECOND, is_anothers=True)], []),
        ([process(20, 1, 19, "make", 3 * SECOND, is_anothers=True)], ["job make"]),
        ([process(20, 0, 20, "bash -s"), process(21, 20, 20, "psql", HOUR)], ["job psql"]),
        (
            [process(20, 0, 20, "screenshot-tests"), process(21, 1, 21, "cron-tests")],
            ["job cron-tests", "job screenshot-tests"],
        ),
        ([LOGIN], []),
        ([LOGIN, process(21, 20, 21, "-zsh", terminal=PTY)], ["terminal zsh"]),
        ([LOGIN, process(21, 20, 21, "rsync --server")], ["job rsync"]),
        ([process(20, 2, 20, "bash", terminal=PTY)], ["terminal bash"]),
        ([process(20, RESIDENT, RESIDENT, "claude"), process(21, 20, 21, "make")], []),
    ],
)
def test_people_and_their_work_are_told_from_what_the_workspace_starts(more, expected):
    assert named(*more) == expected


@pytest.mark.parametrize(("typed_at", "expected"), [(None, ["job make"]), (5, ["job make", "terminal bash"])])
def test_an_entrypoint_that_is_a_prompt_is_a_persons(typed_at, expected):
    shell = process(1, 0, 1, "bash", 0, terminal=PTY, typed_at=typed_at)
    survey = Survey(HOUR, RESIDENT, {1: shell, 2: process(2, 1, 1, "make", terminal=PTY)}, ())
    (jobs := Jobs(Policy())).follow(
        survey, occupants_in(survey, [], (), Expected()).roles, {SESSION: Session()}
    )
    assert sorted(f"{each.source} {each.program}" for each in jobs.running.values()) == expected


def test_an_sshd_that_is_the_entrypoint_has_services_as_well_as_logins():
    login = process(20, 1, 20, "sshd: zoe"), process(21, 20, 21, "rsync --server")
    assert named(process(1, 0, 1, "sshd -D", 0), *login) == ["job rsync"]


def test_what_an_agent_answers_for_is_not_counted_twice_and_what_has_left_it_is_counted():
    agents = (
        process(20, RESIDENT, RESIDENT, "claude"),
        process(21, 20, 21, "watch"),
        process(22, 1, 22, "make"),
    )
    assert named(*agents, tied={20, 22}, left={21}) == ["job watch"]


def fed(pid, parent, session, command, pipe, **more):
    return process(pid, parent, session, command, stdio=(f"pipe:[{pipe}]", None, None), **more)


AGENT = [
    fed(20, 0, 20, "npx agent", 1),
    fed(21, 20, 20, "sh -c agent", 1),
    fed(22, 21, 20, "claude", 1),
    fed(23, 22, 23, "mcp", 2, awaits_input=True),
    fed(24, 22, 24, "bash -l", 3),
]
SPOKE_AT = HOUR * 3 // 4


@pytest.mark.parametrize(
    ("more", "proxies", "expected"),
    [
        (AGENT, [], ["job npx", "job mcp"]),
        (AGENT, [SPOKE_AT], []),
        ([LOGIN, fed(21, 20, 21, "claude", 1)], [SPOKE_AT], []),
        ([*AGENT, process(30, 0, 30, "make")], [SPOKE_AT], ["job make"]),
        ([*AGENT, fed(30, 0, 30, "psql", 4, born=SPOKE_AT + MINUTE)], [SPOKE_AT], ["job psql"]),
        ([fed(30, 0, 30, "psql", 4)], [SECOND], ["job psql"]),
        ([AGENT[0], fed(30, 0, 30, "psql", 4)], [SPOKE_AT, SECOND], ["job npx", "job psql"]),
        ([AGENT[0], fed(30, 0, 30, "codex", 4)], [SPOKE_AT] * 2, []),
        ([*AGENT, process(30, 22, 30, "make"), process(31, 30, 30, "cc")], [SPOKE_AT], ["job make"]),
        (
            [process(20, 2, 1, "python /bin/idleness run"), fed(30, 0, 30, "psql", 4)],
            [SPOKE_AT],
            ["job psql"],
        ),
        ([fed(20, 0, 20, "python /bin/idleness run", 1), process(21, 20, 21, "sh -c guard")], [SPOKE_AT], []),
        (
            [
                fed(20, 0, 20, "editor", 1),
                fed(21, 20, 20, "idleness run", 2),
                process(22, 20, 22, "cargo build"),
            ],
            [SPOKE_AT],
            ["job cargo", "job editor"],
        ),
        ([*AGENT, process(30, 24, 24, "vite", listens=True)], [SPOKE_AT], ["server vite"]),
    ],
)
def test_only_its_own_agent_and_helpers_are_left_to_a_proxy_outside(more, proxies, expected):
    assert named(*more, proxies=proxies) == sorted(expected)


@pytest.mark.parametrize(
    ("check", "command", "is_work"),
    [
        ("sleep 3", "sleep 3", False),
        ("sleep 3", "sleep 600", True),
        ("pg_isready && /opt/check --deep", "/opt/check --deep", False),
        ("/opt/check.sh", "/bin/sh /opt/check.sh", False),
        ("/opt/check.sh", "/bin/sh /opt/build.sh", True),
        ("curl -f localhost", "wget localhost", True),
        ("make -q", ["sh", "-c", "make -q"], False),
        ("make -q", ["sh", "-c", "make all"], True),
        ("make healthcheck", "make", True),
        ("python healthcheck.py", "python -", True),
        ("sh -c curl -f 'localhost' >/dev/null 2>&1", "curl -f localhost", False),
    ],
)
def test_a_health_check_is_no_work_however_long_it_takes(check, command, is_work):
    arguments = command.split() if isinstance(command, str) else command
    running = replace(process(20, 0, 20, ""), arguments=arguments), process(21, 20, 20, "cat")
    assert bool(named(*running, checks=[check])) is is_work


def test_a_command_that_has_just_begun_is_undecided_and_a_panes_shell_is_kept():
    found = seen(*TMUX, process(30, 0, 30, "make", HOUR - SECOND))[1]
    assert (found.undecided, found.roles.shells) == ({30}, {21})


def test_typing_is_a_terminals_progress():
    jobs, shell = Jobs(Policy()), process(20, 0, 20, "bash", terminal=PTY)

    def progresses(at, typed_at):
        survey, found = seen(replace(shell, typed_at=typed_at), at=at * HOUR)
        signals = jobs.follow(survey, found.roles, {SESSION: Session()})
        return any(isinstance(each, Progressed) for _, each in signals)

    assert [progresses(1, None), progresses(2, None), progresses(3, 5), progresses(4, 5)] == [
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("folder", "lasting", "kept"),
    [
        ("/work/app", ["/work"], True),
        ("/workshop", ["/work"], False),
        ("/work/scratch/x", ["/work"], False),
        ("/root", ["/work"], False),
        ("/root", ["/"], True),
        ("/work", ["/"], False),
    ],
)
def test_a_folder_is_judged_by_the_mount_that_it_is_on(folder, lasting, kept):
    assert first_not_kept([folder], ["/", "/work", "/work/scratch"], lasting) == (None if kept else folder)
