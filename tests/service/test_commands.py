"""The commands with `--server`, and the mistakes that one can make in starting a service."""

import json
import os
import socket
import sys

import pytest
from click.testing import CliRunner

from idleness_adapters.cli import main
from tests.forked import IDLENESS
from tests.service.processes import EXAMPLES, Service

BOX = (EXAMPLES / "box.toml").read_text().replace("./box", str(EXAMPLES / "box"))
HOOK = '[runtimes.hook]\nkind = "webhook"\nsecret_env = "NOT_SET_ANYWHERE"\n'


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service")) as service:
        service.start()
        yield service


@pytest.fixture
def idleness(service):
    def invoke(*arguments, token=service.token):
        env = {"IDLENESS_SERVER": service.url, "IDLENESS_TOKEN": token}
        result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
        return result.exit_code, result.output

    return invoke


def test_the_commands_read_and_steer_a_service(service, idleness):
    service.create("a", "sleep", "600")
    service.register("a")
    assert "the idle interval has not passed" in idleness("why", "a")[1]
    code, said = idleness("sleep", "a", "--if-due")
    assert (code, said.splitlines()[0]) == (1, "a stays awake: the idle interval has not passed.")
    assert idleness("sleep", "a") == (0, "a is asleep.\n")
    assert idleness("sleep", "a") == (1, "Error: a was not put to sleep: it is not awake\n")
    listed = json.loads(idleness("status", "--state", "asleep", "--json")[1])
    assert [each["id"] for each in listed["workspaces"]] == ["a"]
    assert idleness("wake", "a") == (0, "a is awake.\n")
    assert idleness("delete", "a") == (0, "Deleted a; runs archived: 3.\n")
    runs = json.loads(idleness("runs", "a", "--archived", "--json")[1])["runs"]
    assert [run["kind"] for run in runs] == ["wake", "sleep", "sleep"]
    pruned = json.loads(idleness("gc", "--max-age", "0", "--archive-age", "0", "--dry-run", "--json")[1])
    assert pruned["pruned"]["archivedRuns"]["count"] == 3


def test_the_commands_find_pause_and_retry_in_a_service(service, idleness):
    service.register("zoo-1", name="Zebra migration", labels={"ticket": "PAY-4711"})
    found = idleness("status", "--search", "ZEBRA", "--label", "ticket=PAY-4711", "--json")[1]
    assert [each["id"] for each in json.loads(found)["workspaces"]] == ["zoo-1"]
    assert idleness("pause")[0] == 0
    try:
        assert "because scheduled sleeps are paused" in idleness("why", "zo")[1]
    finally:
        assert idleness("resume")[0] == 0
    assert idleness("retry", "zo")[1].startswith("Retried zoo-1: it sleeps in ")
    assert idleness("wake", "zo", "--in", "1h", "--key", "../k")[0] == 0
    assert idleness("wake", "zo", "--cancel", "../k") == (0, "Cancelled ../k.\n")


def test_a_wake_that_fails_says_so_and_names_its_run(service, idleness):
    service.ok("PUT", "workspaces/lost", {"runtime": "box", "state": "asleep"})
    code, said = idleness("wake", "lost")
    assert (code, said[:65]) == (1, "Error: the wake failed: runtime_error in wake; the log names run ")


def test_a_workspaces_own_token_is_enough_to_hold_it(service, idleness, tmp_path):
    own = {"token": service.register("b")}
    hold = "hold", "--workspace", "b"
    assert idleness(*hold, "--for", "1h", "--key", "../a key", **own)[0] == 0
    assert "a hold (../a key)" in idleness("why", "b")[1]
    assert idleness(*hold, "--release", "../a key", **own) == (0, "Released ../a key.\n")

    listing = f"{' '.join(IDLENESS)} hold --workspace b --list --json > {tmp_path / 'seen'}; exit 3"
    assert idleness(*hold, "--key", "job", "--", "sh", "-c", listing, **own)[0] == 3
    assert [each["key"] for each in json.loads((tmp_path / "seen").read_text())["holds"]] == ["job"]
    assert idleness(*hold, "--list", **own) == (0, "No holds.\n")
    assert idleness("sleep", "b", **own) == (1, "Error: this needs the admin token\n")


def test_mistakes_with_a_service_are_named(service, idleness):
    assert idleness("why", "..") == (1, "Error: there is no workspace '..'\n")
    assert idleness("status", token="wrong") == (1, "Error: this token is not valid\n")
    assert "IDLENESS_TOKEN" in idleness("status", token="")[1]
    assert "not both" in idleness("status", "--server", service.url, "--db", "x")[1]
    assert "--server: give a URL" in idleness("status", "--server", "localhost")[1]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code, said = idleness("status", "--server", f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert (code, said[:44]) == (1, "Error: cannot reach the service at 127.0.0.1")


@pytest.fixture
def deaf_proxy(monkeypatch):
    """The address of a web proxy that refuses every connection. The environment names no other."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.mark.parametrize(("name", "scheme"), [("HTTP_PROXY", "http"), ("ALL_PROXY", "socks5")])
def test_a_service_on_loopback_is_reached_directly(idleness, deaf_proxy, monkeypatch, name, scheme):
    monkeypatch.setenv(name, f"{scheme}://{deaf_proxy}")
    assert idleness("status")[0] == 0


def test_a_web_proxy_that_cannot_be_used_is_a_plain_error(idleness, deaf_proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://{deaf_proxy}")
    monkeypatch.setitem(sys.modules, "socksio", None)
    code, said = idleness("status", "--server", "http://service.invalid")
    assert code != 0
    assert "Error: HTTP_PROXY, HTTPS_PROXY or ALL_PROXY" in said


def test_a_typed_database_wins_over_a_service_in_the_environment(idleness, tmp_path):
    assert idleness("status", "--db", str(tmp_path / "db"))[1].startswith("No workspaces yet")


def test_a_busy_port_is_named(service, idleness):
    code, said = idleness("serve", "--port", str(service.port))
    assert code == 1
    assert f"cannot listen on 127.0.0.1:{service.port}: Address already in use" in said


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "idleness_adapters.service.http.server", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert (
        "this needs uvicorn: install idleness with its [server] extra"
        in CliRunner().invoke(main, ["serve"]).output
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (BOX.replace("verify =", "verfy ="), "[runtimes.box]: unknown key 'verfy'; did you mean 'verify'?"),
        (BOX.replace("stop =", "# ="), "[runtimes.box] stop: Field required"),
        (BOX.replace("notify = [", 'notify = "a b" # '), "[runtimes.box] notify: no shell runs it"),
        (BOX.replace("wake = [", 'wake = ["./nope", '), "[runtimes.box] wake: './nope' is not found"),
        (BOX.replace('"command"', '"shell"'), '[runtimes.box] kind: give "command" or "webhook"'),
        (BOX + 'ceiling = "1h"', "'ceiling' belongs under [policy]"),
        ('[runtimes]\nkind = "command"', "give each runtime a table of its own"),
        (HOOK + 'url = "127.0.0.1"', "[runtimes.hook] url: give a URL"),
        (HOOK + 'url = "http://127.0.0.1"', "secret_env: the variable NOT_SET_ANYWHERE is not set"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_runtime_stops_the_service_at_its_start(tmp_path, monkeypatch, config, message):
    monkeypatch.setattr("idleness_adapters.cli.serve.start_logging", lambda level: None)
    (tmp_path / "fleet.toml").write_text(config)
    result = CliRunner().invoke(main, ["serve", "--port", "0", "--config", str(tmp_path / "fleet.toml")])
    assert result.exit_code == 2
    assert message in result.output
