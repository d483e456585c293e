"""The docs' examples run, their tables match the code, and their links lead somewhere."""

import json
import re
import shlex

import click
import pytest

from idleness import Limits, Phase, Policy, Question, Reason, Retention
from idleness.durations import parse_duration
from idleness.question import ChildCounts, LeaseLimits, ReportedState
from idleness.records.runs import Category
from idleness.records.schedule import Attention
from idleness.records.states import TRANSITIONS
from idleness_adapters.cli import main
from idleness_adapters.cli.settings import load
from tests.manual import BLOCK, PAGES, ROOT, blocks

COMMANDS, DECIDING, EMBEDDING, OPERATIONS, SETTINGS = (
    PAGES[f"docs/{name}.md"] for name in ("commands", "deciding", "embedding", "operations", "settings")
)


def table(page, heading):
    """The rows of the table whose first column has this heading."""
    lines = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", page, re.M)[1].splitlines()
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    ("code", "output"),
    list(zip(blocks(EMBEDDING, "python"), blocks(EMBEDDING, "text"), strict=True)),
    ids=range(len(blocks(EMBEDDING, "python"))),
)
def test_an_example_prints_what_the_page_says(code, output, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "__main__"})
    assert capsys.readouterr().out == output


def commands():
    """The arguments of every `idleness` command that the docs give."""
    for page in PAGES.values():
        for line in "".join(blocks(page, "sh")).splitlines():
            for given in re.findall(r"(?:^|')idleness ([^'>&|#]*)", line):
                yield shlex.split(given)
    (zed,) = blocks(PAGES["docs/proxy.md"], "json")
    yield from (server["args"] for server in json.loads(zed)["agent_servers"].values())


@pytest.mark.parametrize("arguments", list(commands()), ids=" ".join)
def test_a_command_exists_with_its_flags(arguments):
    command = main.get_command(click.Context(main), arguments[0])
    _, unexpected, _ = command.make_parser(
        command.context_class(command, **command.context_settings)
    ).parse_args(arguments[1:])
    assert unexpected == []


def test_every_command_is_listed():
    listed = [name for row in table(COMMANDS, "Command") for name in re.findall(r"\w+", row[0])]
    assert sorted(listed) == sorted(main.list_commands(click.Context(main)))


def test_the_configuration_example_loads(tmp_path):
    (text,) = blocks(SETTINGS, "toml")
    (config := tmp_path / "idleness.toml").write_text(text)
    settings = load(config, None, {})
    assert (settings.db, settings.retention.archive_runs) == (str(tmp_path / "state.db"), None)


def test_every_setting_is_listed_with_its_table_and_default():
    def value(text):
        plain = {"true": True, "false": False, "auto": "auto", "none": ()}
        return plain[text] if text in plain else int(text) if text.isdigit() else parse_duration(text)

    assert {name: (place, value(default)) for name, place, default, _ in table(SETTINGS, "Setting")} == {
        name: (f"[{model.__name__.lower()}]", field.default)
        for model in (Policy, Retention, Limits)
        for name, field in model.model_fields.items()
    }


def test_the_state_diagram_is_the_state_table():
    (diagram,) = blocks(DECIDING, "mermaid")
    assert set(re.findall(r"(\w+) --> (\w+): (\w+)", diagram)) == {
        (stage.state, to.state, step.name.lower())
        for stage, steps in TRANSITIONS.items()
        for step, to in steps.items()
        if not step.name.endswith("_OUTSIDE")
    }


def test_every_reason_is_listed_with_what_it_means():
    assert {(reason, idle) for _, reason, idle, _ in table(DECIDING, "When")} == {
        (reason, "yes" if reason.idle else "no" if reason.conclusive else "inconclusive") for reason in Reason
    }


@pytest.mark.parametrize(
    ("heading", "names"), [("Category", Category), ("Phase", Phase), ("Flag", Attention)]
)
def test_every_category_phase_and_flag_is_explained(heading, names):
    rows = table(OPERATIONS, heading)
    assert [row[0] for row in rows] == list(names)
    assert all(map(all, rows))


def test_every_field_of_a_question_is_listed():
    models = Question, ReportedState, ChildCounts, LeaseLimits
    fields = [field.alias for model in models for field in model.model_fields.values()]
    assert [name for name in fields if f"`{name}`" not in EMBEDDING] == []


def test_relative_links_resolve():
    links = [
        (name, *link.partition("#")[::2])
        for name, page in PAGES.items()
        for link in re.findall(r"\]\(([^):\s]+)\)", BLOCK.sub("", page))
    ]
    assert links
    for name, path, anchor in links:
        target = (ROOT / name).parent / path if path else ROOT / name
        assert target.exists(), f"{name} links to {path}"
        assert not anchor or anchor in anchors(target.read_text(encoding="utf-8")), f"{name}: {path}#{anchor}"
