"""A program that follows the user docs of any release still runs, but for the breaks that are announced."""

import asyncio
import contextlib

from tests.manual import PAGES
from tests.released import surface
from tests.released.documented import documented
from tests.service.served import Served

BREAKS = {"serve --drain": "`--drain`", "serve --advertise": "`--advertise`"}
"""Each as a failure names it, such as `serve --drain`, with the words that announce it in the manual."""


def still_takes(old, new):
    """Whether each old parameter is there, the required ones in their places, and no other is required."""

    def positional(parameters):
        return [name for name, kind, _ in parameters if kind.startswith("POSITIONAL")]

    def required(parameters):
        return {name for name, kind, needed in parameters if needed and not kind.startswith("VAR")}

    first = [name for name in positional(old) if name in required(old)]
    return (
        positional(new)[: len(first)] == first
        and {each[0] for each in old} <= {each[0] for each in new}
        and required(new) <= required(old)
    )


def broken_names(names):
    def works(name, old):
        try:
            found = surface.find(name)
        except (ImportError, AttributeError):
            return False
        return old is None or still_takes(old, surface.parameters(found) or [])

    return {name for name, old in names.items() if not works(name, old)}


def missing(released, present):
    lacking = {
        f"{key} {item}" for key in released.keys() & present for item in {*released[key]} - {*present[key]}
    }
    return lacking | (released.keys() - present.keys())


def broken(release, folder):
    return (
        broken_names(release.documented["names"])
        | missing(release.documented["flags"], surface.flags())
        | missing(release.documented["routes"], surface.routes(Served(folder).app.openapi()))
    )


def test_the_names_flags_and_routes_that_it_showed_are_there(release, tmp_path):
    assert broken(release, tmp_path) - BREAKS.keys() == set()


async def test_its_examples_print_what_it_said(release, tmp_path_factory, capsys):
    assert release.documented["examples"]
    for example, printed in release.documented["examples"].items():
        with contextlib.chdir(tmp_path_factory.mktemp("example")):
            await asyncio.to_thread(exec, example, {})  # Each runs an event loop of its own.
        assert capsys.readouterr().out == printed, example


def test_every_break_is_in_the_upgrade_notes():
    assert [each for each, words in BREAKS.items() if words not in PAGES["docs/upgrading.md"]] == []


def test_a_break_would_be_noticed():
    one, two = ["a", "POSITIONAL_OR_KEYWORD", True], ["b", "POSITIONAL_OR_KEYWORD", False]
    assert still_takes([one], [one, two])
    assert not any(still_takes([one, two], new) for new in ([one], [two, one], [one, [*two[:2], True]]))
    assert missing({"run": ["--db"], "gone": []}, {"run": []}) == {"run --db", "gone"}
    gone = {"idleness.gone:fold": None, "idleness:Policy.gone": None, "idleness:fold": [one]}
    assert broken_names({**gone, "idleness:Policy": None}) == gone.keys()


def test_only_what_the_docs_set_as_code_is_promised():
    key, note = ["key", "KEYWORD_ONLY", False], ["note", "KEYWORD_ONLY", False]
    whole = {
        "names": {"m:Lease": None, "m:FakeClock.jump": [key, note], "m:FakeClock.settle": None},
        "flags": {"run": ["--db", "--db-url"], "secret": ["--db"]},
        "routes": {"GET /v1/workspaces/{id}": ["id"], "GET /v1/workspaces/{id}/runs": ["limit", "odd"]},
    }
    text = "A Lease. `clock.jump(key=1)`, `run --db`, `GET {ws}/runs?limit=`, `idleness.a.b`."
    assert documented(whole, text) == {
        "names": {"idleness.a:b": None, "m:FakeClock.jump": [key]},
        "flags": {"run": ["--db"]},
        "routes": {"GET /v1/workspaces/{id}/runs": ["limit"]},
        "examples": {},
    }
