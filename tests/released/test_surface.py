"""A program written against any release still runs."""

from tests.released import surface
from tests.service.served import Served


def still_takes(old, new):
    """Whether every call that fitted the old parameters fits the new."""

    def positional(parameters):
        return [name for name, kind, _ in parameters if kind.startswith("POSITIONAL")]

    def required(parameters):
        return {name for name, kind, needed in parameters if needed and not kind.startswith("VAR")}

    return (
        positional(new)[: len(positional(old))] == positional(old)
        and {each[0] for each in old} <= {each[0] for each in new}
        and required(new) <= required(old)
    )


def missing(released, present):
    lacking = {key: set(items) - set(present.get(key, ())) for key, items in released.items()}
    return {key: items for key, items in lacking.items() if items or key not in present}


def test_every_name_is_there_and_takes_the_same_arguments(release):
    present = surface.names()
    broken = [
        name
        for name, old in release.surface["names"].items()
        if name not in present or (old is not None and not still_takes(old, present[name]))
    ]
    assert broken == []


def test_every_command_keeps_its_flags_and_variables(release):
    withdrawn = {"--keepalive", "--lookup-timeout", "--sleep-while-waiting", "--no-sleep-while-waiting"}
    assert missing(release.surface["flags"], surface.flags()) == {"run": withdrawn}  # See docs/upgrading.md.


def test_every_route_keeps_its_parameters_and_fields(release, tmp_path):
    assert missing(release.surface["routes"], surface.routes(Served(tmp_path).app.openapi())) == {}


def test_a_break_would_be_noticed():
    one, two = ["a", "POSITIONAL_OR_KEYWORD", True], ["b", "POSITIONAL_OR_KEYWORD", False]
    assert still_takes([one], [one, two])
    assert not any(still_takes([one, two], new) for new in ([one], [two, one], [one, [*two[:2], True]]))
    assert missing({"run": ["--db"], "gone": []}, {"run": []}) == {"run": {"--db"}, "gone": set()}
