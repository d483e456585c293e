"""The engines' runtimes, as far as they can be tried without an engine. `tests/engines` has the rest."""

import asyncio
import re
import sys

import pytest
from aiohttp import web

from idleness import Call, Cause, Invalid, Presence, RuntimeFailure, Sighting, SystemClock
from idleness_adapters.cli.runtimes import open_runtimes
from idleness_adapters.cli.settings import load
from idleness_adapters.runtimes.engines.engine import Description, emptied
from idleness_adapters.runtimes.engines.labels import joins, labelled
from idleness_adapters.text import sentences
from tests.manual import PAGES, blocks

CALL = Call("w", "", 0, None, {})
ENGINES = PAGES["docs/engines.md"]
KUBECONFIG = """
current-context: c
contexts: [{name: c, context: {cluster: c, namespace: team}}]
clusters: [{name: c, cluster: {server: "http://127.0.0.1:%d"}}]
users: []
"""


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    def open(text):
        (tmp_path / "fleet.toml").write_text(text)
        return open_runtimes(load(tmp_path / "fleet.toml", None, {}), SystemClock(), check=True)

    return open


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('kind = "podman"', 'or an engine: "docker"'),
        (
            'kind = "docker"\nhost = "/run/docker.sock"',
            "host: give a URL such as unix:///",
        ),
        ('kind = "docker"\nhots = "unix:///x"', "did you mean 'host'"),
        ('kind = "docker"\nsnapshot = ["true"]', "verify: a copy needs both"),
        ('kind = "docker"\nsnapshot = "true"', "snapshot: no shell runs it"),
        ('kind = "docker"\nstop = ["true"]', "unknown key 'stop'"),
        ('kind = "kubernetes"\nnamespace = "a/b"', "namespace: "),
        ('kind = "docker"\nselector = "team=a"', "selector: "),
        ('kind = "kubernetes"\nselector = {team = "a,b"}', "selector.team: "),
        ('kind = "kubernetes"\nkinds = ["Deployment"]', "'StatefulSet' or 'Sandbox'"),
        ('kind = "kubernetes"', "kubeconfig: cannot get a cluster and credentials from /"),
        ('kind = "kubernetes"\nkubeconfig = "fleet.toml"', "kubeconfig: cannot get a cluster"),
    ],
)
async def test_a_bad_table_is_an_error_at_the_start(opened, table, problem):
    with pytest.raises(Invalid, match=rf"\[runtimes.x\].*{re.escape(problem)}"):
        async with opened(f"[runtimes.x]\n{table}"):
            pass


async def test_a_missing_extra_is_named(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiodocker", None)
    monkeypatch.delitem(sys.modules, "idleness_adapters.runtimes.engines.docker", raising=False)
    with pytest.raises(Exception, match=r"install idleness with its \[docker\] extra"):
        async with opened('[runtimes.x]\nkind = "docker"'):
            pass


async def test_the_pages_tables_open_while_their_engines_are_down(opened, tmp_path, unused_tcp_port):
    (tmp_path / "kubeconfig").write_text(KUBECONFIG % unused_tcp_port)
    async with opened("".join(blocks(ENGINES, "toml"))) as runtimes:
        errors = await asyncio.gather(
            *(each.inspect(CALL) for each in runtimes.values()), return_exceptions=True
        )
    assert [*map(Cause.of, errors)] == [Cause.UNREACHABLE] * 3


@pytest.mark.parametrize(
    ("status", "body"), [(404, "no route"), (200, "<html>Sign in</html>"), (200, "[]"), (502, "")]
)
@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
async def test_what_is_not_the_engine_is_never_taken_to_say_gone(
    opened, tmp_path, monkeypatch, unused_tcp_port, kind, status, body
):
    async def answer(request):
        if request.path == "/version":
            return web.json_response({"ApiVersion": "1.41"})
        return web.Response(
            status=status, text=body, content_type="application/json" if body == "[]" else "text/html"
        )

    (tmp_path / "kubeconfig").write_text(KUBECONFIG % unused_tcp_port)
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{unused_tcp_port}")
    await (server := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(server, "127.0.0.1", unused_tcp_port).start()
    try:
        async with opened(f'[runtimes.x]\nkind = "{kind}"') as runtimes:
            with pytest.raises(RuntimeFailure):
                await runtimes["x"].inspect(CALL)
    finally:
        await server.cleanup()


def test_each_label_is_read_by_itself_and_an_annotation_comes_first():
    labels = {
        "idleness.idle-after": "1m",
        "idleness.observe": "true",
        "idleness.max_attempts": "3",
        "a b": "c",
    }
    annotations = {"idleness.idle-after": "2m", "idleness.lease": "0", "idleness.fence": "7", "other": "x"}
    seen = labelled(Sighting(Presence.RUNNING), labels, annotations, ["review"])
    assert seen.policy == {"idleAfter": 120_000, "observe": True, "maxAttempts": 3}
    assert (list(seen.bad_labels), set(seen.labels)) == (["idleness.lease"], labels.keys() - {"a b"})


@pytest.mark.parametrize(
    ("label", "group", "bad"),
    [(None, "project", False), ("mine", "mine", False), ("", "", False), ("x" * 257, "project", True)],
    ids=["compose", "named", "none", "too long"],
)
def test_a_compose_project_is_a_group_unless_a_label_says_otherwise(label, group, bad):
    labels = {"com.docker.compose.project": "project"} | ({} if label is None else {"idleness.group": label})
    seen = labelled(Sighting(Presence.RUNNING), labels, {}, ["review"])
    assert (seen.group, "idleness.group" in seen.bad_labels) == (group, bad)


def test_what_is_kept_of_labels_is_bounded():
    labels = {f"idleness.{n}{'x' * n}": "y" * n for n in range(0, 1000, 7)} | {
        f"k{n}": "v" for n in range(99)
    }
    seen = labelled(
        Sighting(Presence.RUNNING), labels, {"idleness.0": "", "idleness.-" + "x" * 9999: ""}, ["review"]
    )
    assert (len(seen.labels), len(seen.bad_labels)) == (64, 16)
    assert max(len(text) for pair in seen.bad_labels.items() for text in pair) == 200


@pytest.mark.parametrize(
    ("name", "value", "joined", "warned"),
    [
        ("w", "true", True, False),
        ("w", "false", False, False),
        ("w", "True", False, True),
        ("w" * 129, "true", False, True),
    ],
    ids=["true", "false", "misspelt", "too long"],
)
def test_only_true_joins_and_a_near_miss_is_logged(name, value, joined, warned, caplog):
    assert (joins(name, {"idleness.enable": value}), bool(caplog.messages)) == (joined, warned)


@pytest.mark.parametrize(
    ("mount", "working", "lost"),
    [
        ("/tmp", "/work", False),
        ("/home/a/.cache/pip", "", False),
        ("/tmpfiles", "", True),
        ("/tmp", "/tmp/repo", True),
    ],
)
def test_only_scratch_folders_in_which_nobody_works_may_be_emptied(mount, working, lost):
    assert bool(emptied([mount], working)) is lost


def test_every_cause_has_its_words_and_is_in_the_manual():
    causes = set(Cause) - {Cause.FILE_LOCKED}  # That one is a proxy's.
    assert [each for each in causes if f"`{each}`" not in ENGINES or sentences.cause(each) == each] == []


@pytest.mark.parametrize(
    ("labels", "running_as", "expected"),
    [
        ({}, None, (("usual",), "dev", "/src")),
        ({"agent": "other", "user": "ann", "workdir": "/app"}, None, (("other", "--acp"), "ann", "/app")),
        ({"user": "ann"}, "", (("usual",), "", "/src")),
        ({"agent": "sh -c id"}, None, "idleness.agent must be the name"),
        ({"workdir": "app"}, None, "idleness.workdir must be an absolute path"),
    ],
)
async def test_labels_choose_the_agent_its_user_and_its_folder(opened, labels, running_as, expected):
    labels = {f"idleness.{key}": value for key, value in labels.items()}
    flagged = labelled(Sighting(Presence.RUNNING), labels, {}, ["other"]).bad_labels
    assert flagged.keys() == (labels.keys() if isinstance(expected, str) else set())
    table = """[runtimes.r]
        kind = "docker"
        agent = ["usual"]
        agents = { other = ["other", "--acp"] }
        user = "dev"
        workdir = "/src"
        env = { A = "b" }"""
    async with opened(table) as runtimes:
        runtimes["r"].describe = lambda _: asyncio.sleep(0, Description("", None, (), labels, ()))
        way = await runtimes["r"].abilities.attach(Call("w", "", 0, None, {}, resident_user=running_as))
    if isinstance(expected, str):
        assert expected in way.refusal
    else:
        assert (way.command, way.user, way.folder) == expected
        assert (way.environment, way.refusal) == ({"A": "b"}, None)
