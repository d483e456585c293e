"""A command that cannot go on says why in one line, and its exit code says whose fault that is."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from idleness_adapters.stores import sqlite

COMMANDS = [["status"], ["why", "w"], ["runs", "w"], ["delete", "w"], ["gc"]]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])


@pytest.fixture
def db(earlier):
    earlier(lambda world: world.add("w"))
    with closing(sqlite3.connect("db", isolation_level=None)) as connection:
        yield connection


def one_line(result):
    (line,) = result.stderr.splitlines()
    assert result.stdout == ""
    return line


@each_command
def test_a_database_from_a_newer_version_is_refused(idleness, db, command):
    db.execute("INSERT INTO migrations VALUES (999)")
    assert "schema 999, from a newer idleness" in one_line(idleness(*command, code=1))


@each_command
def test_a_file_that_is_no_database_is_named_and_left_as_it_is(idleness, command):
    Path("notes").write_text("my notes\n" * 99)
    assert "notes: file is not a database" in one_line(idleness(*command, "--db", "notes", code=1))
    assert Path("notes").read_text() == "my notes\n" * 99


def test_a_locked_database_can_be_read_and_refuses_a_write_by_name(idleness, db, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.01)
    db.execute("BEGIN IMMEDIATE")
    assert "awake" in idleness("why", "w").stdout
    assert "database is locked" in one_line(idleness("delete", "w", code=1))
    db.execute("ROLLBACK")
    idleness("delete", "w")


def test_an_unreadable_record_is_named(idleness, db):
    db.execute("UPDATE workspace_records SET body = '{}'")
    assert "workspace 'w' cannot be read" in one_line(idleness("delete", "w", code=1))


@pytest.mark.parametrize(
    ("db", "code", "message"),
    [(".", 1, "cannot use"), ("file/db", 1, "cannot use"), ("mysql://me:pw@host/db", 2, "not mysql://")],
)
def test_a_database_that_cannot_be_opened_is_named_without_its_password(db, code, message):
    Path("file").touch()
    # A real process, so that what a thread prints on the way out is seen too.
    command = [sys.executable, "-m", "idleness_adapters", "runs", "--db", db]
    result = subprocess.run(command, capture_output=True, text=True)
    line = one_line(result)
    assert (result.returncode, message in line) == (code, True)
    assert "pw@" not in line


@pytest.mark.parametrize("command", ["why", "runs", "delete", "sleep", "wake"])
@pytest.mark.parametrize("name", ["nobody", "caf\udce9", ""])
def test_an_unknown_workspace_is_exit_code_1(idleness, db, command, name):
    assert "there is no workspace" in one_line(idleness(command, name, code=1))


@pytest.mark.parametrize(
    "arguments", [["nap"], ["delete"], ["gc", "--maxage", "1d"], ["classify", "missing"]]
)
def test_bad_usage_is_exit_code_2(idleness, arguments):
    assert "Usage:" in idleness(*arguments, code=2).stderr
