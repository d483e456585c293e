"""The command and webhook runtimes, and the documented example."""

import asyncio
import hmac
import json
import os
import subprocess
import sys
from dataclasses import replace
from email.utils import formatdate
from pathlib import Path

import anyio
import httpx
import psutil
import pytest

from idleness import Busy, Call, Degraded, Fenced, RuntimeFailure, Saved, SystemClock, Wait
from idleness.durations import HOUR, MINUTE
from idleness.records.waits import Condition, Outcome
from idleness.testing import FakeClock
from idleness_adapters.files.home import Home
from idleness_adapters.runtimes.command import CommandRuntime, CommandTable
from idleness_adapters.runtimes.fences import Fences
from idleness_adapters.runtimes.webhook import Webhook, WebhookRuntime
from tests.proxy.peers import alive
from tests.service.processes import Service, eventually

CALL = Call("w", "run-1", 5, "snap", {"app.io/zone": "$(touch pwned); 'a'"})
WAIT = Wait("wait-1", "w", "s", "k", ("child",), Condition.ALL, 0, 9, Outcome.SATISFIED)
URL = "http://provider/hook"


@pytest.fixture
def fences(tmp_path):
    return Fences(Home(str(tmp_path / "db")))


@pytest.fixture
def commands(tmp_path, fences):
    def make(**scripts):
        steps = dict.fromkeys(("snapshot", "verify", "stop", "wake"), "true") | scripts
        return CommandRuntime(
            CommandTable(**{step: ["sh", "-c", text] for step, text in steps.items()}), tmp_path, fences
        )

    return make


@pytest.fixture
async def webhook(fences, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "key")
    settings = Webhook(url=URL, secret_env="HOOK_SECRET", optional_steps=["notify", "keepalive", "inspect"])
    runtime = WebhookRuntime(settings, fences, FakeClock())
    yield runtime
    await runtime.close()


async def pids_in(path, count):
    with anyio.fail_after(120):
        while not path.exists() or len(path.read_text().split()) < count:
            await anyio.sleep(0.02)
    return [int(pid) for pid in path.read_text().split()]


async def all_end(pids):
    with anyio.fail_after(120):
        while any(map(alive, pids)):
            await anyio.sleep(0.02)


async def test_a_command_gets_the_call_as_data_and_none_of_the_services_secrets(
    commands, tmp_path, monkeypatch
):
    monkeypatch.setenv("IDLENESS_TOKEN", "admin")
    await commands(notify="env > env; cat > input").abilities.notify(CALL, WAIT)
    lines = (tmp_path / "env").read_text().splitlines()
    assert dict(
        line.removeprefix("IDLENESS_").split("=", 1) for line in lines if line.startswith("IDLENESS_")
    ) == {
        "WORKSPACE": "w",
        "RUN": "run-1",
        "FENCE": "5",
        "SNAPSHOT": "snap",
        "LABEL_APP_IO_ZONE": "$(touch pwned); 'a'",
        "LABELS": json.dumps(CALL.labels),
        "WAIT": "wait-1",
        "SESSION": "s",
    }
    assert json.loads((tmp_path / "input").read_text())["outcome"] == "satisfied"
    assert not (tmp_path / "pwned").exists()


def test_only_the_configured_optional_steps_exist(commands):
    runtime = commands(discard="true")
    assert [step for step, has in vars(runtime.abilities).items() if has] == ["discard"]


@pytest.mark.parametrize(
    ("script", "saved"),
    [
        ("echo working; echo a ref", Saved("a ref")),
        (r"printf 'ref\t42\r\n\n'", Saved("ref", 42)),
        ("yes | head -c 1000000; echo ref", Saved("ref")),
    ],
)
async def test_the_last_line_is_the_snapshots_reference(commands, script, saved):
    assert await commands(snapshot=script).snapshot(CALL) == saved


@pytest.mark.parametrize("script", ["true", r"printf 'a\000b'", "echo ref; exit 1", "echo ref; kill -9 $$"])
async def test_a_snapshot_without_a_reference_or_a_clean_exit_fails(commands, script):
    with pytest.raises(RuntimeFailure):
        await commands(snapshot=script).snapshot(CALL)


@pytest.mark.parametrize(
    ("step", "code", "kind"),
    [("stop", 75, Busy), ("verify", 65, Degraded), ("wake", 77, Fenced), ("wake", 75, RuntimeFailure)],
)
async def test_an_exit_code_has_its_meaning_only_for_its_step(commands, step, code, kind):
    with pytest.raises(RuntimeFailure, match=f"{step} exited with {code}: why") as raised:
        await getattr(commands(**{step: f"echo why >&2; exit {code}"}), step)(CALL)
    assert type(raised.value) is kind


async def test_a_program_that_has_gone_is_a_failure_of_the_runtime(tmp_path, fences):
    runtime = CommandRuntime(
        CommandTable(snapshot=["x"], verify=["x"], stop=["./gone"], wake=["x"]), tmp_path, fences
    )
    with pytest.raises(RuntimeFailure, match="cannot run stop"):
        await runtime.stop(CALL)


async def test_a_time_out_kills_all_that_the_command_started(commands, tmp_path):
    escaping = (
        f"{sys.executable} -c 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)'"
    )
    script = f"exec >> pids; echo $$; (sleep 600 & echo $!); {escaping} & wait"
    clock, runtime = FakeClock(), commands(stop=script)
    stopping = asyncio.create_task(clock.within(MINUTE, lambda: runtime.stop(CALL)))
    pids = await pids_in(tmp_path / "pids", 3)
    assert all(map(alive, pids))
    await clock.advance(MINUTE)
    with pytest.raises(TimeoutError):
        await stopping
    await all_end(pids)


async def test_what_a_wake_leaves_running_stays_even_through_the_next_wake(commands, tmp_path):
    await commands(wake="sleep 600 & echo $! > pids").wake(CALL)
    await commands().wake(replace(CALL, fence=6))
    [pid] = await pids_in(tmp_path / "pids", 1)
    assert alive(pid)
    psutil.Process(pid).kill()


async def test_a_stop_from_an_expired_claim_is_refused_after_a_later_wake_even_by_another_service(
    commands, tmp_path
):
    await commands().wake(replace(CALL, fence=6))
    with pytest.raises(Fenced):
        await commands(stop="touch stopped").stop(CALL)
    assert not (tmp_path / "stopped").exists()
    await commands(stop="touch stopped").stop(replace(CALL, workspace="other"))
    assert (tmp_path / "stopped").exists()


async def test_a_wake_ends_an_older_stop_that_is_still_running(commands, tmp_path):
    stale = asyncio.create_task(commands(stop="echo $$ > pids; sleep 600; touch stopped").stop(CALL))
    await pids_in(tmp_path / "pids", 1)
    await commands().wake(replace(CALL, fence=6))
    with pytest.raises(RuntimeFailure, match="exited with -9"):
        await stale
    assert not (tmp_path / "stopped").exists()


async def test_only_old_marks_are_forgotten(commands, fences):
    await commands().wake(replace(CALL, fence=6))
    await fences.forget(SystemClock().now() - HOUR)
    with pytest.raises(Fenced):
        await commands().stop(CALL)
    await fences.forget(SystemClock().now() + HOUR)
    await commands().stop(CALL)


async def test_a_webhooks_request_is_signed(webhook, respx_mock):
    route = respx_mock.post(URL).respond(201, json={"snapshot": "vol-1", "size": 7})
    assert await webhook.snapshot(CALL) == Saved("vol-1", 7)
    request = route.calls.last.request
    signature = hmac.new(b"key", b"1800000000." + request.content, "sha256").hexdigest()
    assert request.headers["Idleness-Signature"] == f"t=1800000000,v1={signature}"
    assert json.loads(request.content) == {
        "step": "snapshot",
        "key": "run-1:snapshot",
        "workspace": "w",
        "run": "run-1",
        "fence": 5,
        "snapshot": "snap",
        "labels": CALL.labels,
        "wait": None,
    }


async def test_a_repeat_has_the_same_idempotency_key_and_a_keepalive_never_does(webhook, respx_mock):
    route = respx_mock.post(URL).respond(204)
    for run in "run-1", "run-2":
        await webhook.stop(CALL)
        await webhook.abilities.notify(replace(CALL, run=run), WAIT)
        await webhook.abilities.keepalive(replace(CALL, run=""))
    keys = [call.request.headers["Idempotency-Key"] for call in route.calls]
    assert keys[:2] == keys[3:5] == ["run-1:stop", "wait-1:notify"]
    assert keys[2] != keys[5]


@pytest.mark.parametrize(
    ("step", "answer", "kind"),
    [
        ("stop", httpx.Response(409), Busy),
        ("wake", httpx.Response(409), RuntimeFailure),
        ("stop", httpx.Response(412), Fenced),
        ("stop", httpx.Response(202), RuntimeFailure),
        ("stop", httpx.Response(302, headers={"Location": "/login"}), RuntimeFailure),
        ("stop", httpx.ReadError("reset"), RuntimeFailure),
        ("verify", httpx.Response(200, json={"degraded": True}), Degraded),
        ("verify", httpx.Response(200, text="<html>Sign in</html>"), RuntimeFailure),
        ("snapshot", httpx.Response(204), RuntimeFailure),
    ],
)
async def test_only_a_clear_yes_from_a_webhook_is_a_success(webhook, respx_mock, step, answer, kind):
    respx_mock.post(URL).mock(side_effect=[answer])
    with pytest.raises(RuntimeFailure) as raised:
        await getattr(webhook, step)(CALL)
    assert type(raised.value) is kind


@pytest.mark.parametrize(
    ("header", "delay"),
    [
        ("120", 2 * MINUTE),
        (formatdate(1_800_000_060, usegmt=True), MINUTE),
        ("9" * 30, HOUR),
        ("soon", 0),
        ("-1", 0),
    ],
)
async def test_retry_after_is_read_in_both_forms(webhook, respx_mock, header, delay):
    respx_mock.post(URL).respond(429, headers={"Retry-After": header})
    with pytest.raises(RuntimeFailure) as raised:
        await webhook.wake(CALL)
    assert raised.value.retry_after == delay


async def test_the_service_stays_away_for_as_long_as_a_webhook_asks(api, webhook, respx_mock):
    await api.restart(runtimes=webhook)
    route = respx_mock.post(URL).respond(503, headers={"Retry-After": "600"})
    assert (await api.call("POST", "/v1/workspaces/w/sleep")).json()["error"] == "sleep_failed"
    snapshots = [call for call in route.calls if json.loads(call.request.content)["step"] == "snapshot"]
    assert (len(snapshots), (await api.get()).sleep_backoff.until) == (1, api.clock.now() + 10 * MINUTE)


async def test_a_stale_stop_is_never_sent_to_a_webhook(webhook, respx_mock):
    route = respx_mock.post(URL).respond(204)
    await webhook.wake(replace(CALL, fence=6))
    with pytest.raises(Fenced):
        await webhook.stop(CALL)
    assert route.call_count == 1


@pytest.mark.parametrize("word", ["running", "frozen", "stopped", "gone"])
async def test_inspect_prints_or_answers_one_word(commands, webhook, respx_mock, word):
    respx_mock.post(URL).respond(200, json={"state": word})
    assert (
        await commands(inspect=f"echo asking; echo {word}").abilities.inspect(CALL)
        == word
        == await webhook.abilities.inspect(CALL)
    )


@pytest.mark.parametrize("script", ["true", "echo exited", "echo gone; exit 1"])
async def test_an_inspect_command_that_is_not_clear_tells_us_nothing(commands, script):
    with pytest.raises(RuntimeFailure, match="inspect"):
        await commands(inspect=script).abilities.inspect(CALL)


@pytest.mark.parametrize(
    "answer", [httpx.Response(404), httpx.Response(204), httpx.Response(200, json={"state": 1})]
)
async def test_a_webhook_that_is_not_clear_is_never_taken_to_say_gone(webhook, respx_mock, answer):
    respx_mock.post(URL).mock(side_effect=[answer])
    with pytest.raises(RuntimeFailure, match="inspect"):
        await webhook.abilities.inspect(CALL)


def test_a_wake_finds_out_that_the_examples_process_was_killed(tmp_path):
    with Service(tmp_path) as service:
        service.start()
        (service.create("w", "sleep", "600") / "notes").write_text("kept")
        service.register("w")
        psutil.Process(killed := service.pid("w")).kill()
        eventually(lambda: not alive(killed))
        eventually(lambda: "run" not in service.ok("POST", "workspaces/w/wake"))
        assert (service.pid("w") != killed, alive(service.pid("w"))) == (True, True)
        assert (tmp_path / "boxes/w/files/notes").read_text() == "kept"


def test_the_example_refuses_to_lose_work(tmp_path):
    def box(step, fence=5, snapshot=""):
        call = {"WORKSPACE": "w", "RUN": "r", "FENCE": str(fence), "SNAPSHOT": snapshot}
        env = service.env | {f"IDLENESS_{name}": value for name, value in call.items()}
        return subprocess.run(["./box", step], cwd=tmp_path, env=env, capture_output=True, text=True)

    with Service(tmp_path) as service:
        files, pid = service.create("w", "sleep", "600"), service.pid("w")
        archive = box("snapshot").stdout.split("\t")[0]
        assert box("verify", snapshot=archive).returncode == 0
        (files / "late.txt").write_text("after the snapshot")
        assert box("stop", snapshot=archive).returncode == os.EX_TEMPFAIL
        assert box("wake", 6, archive).returncode == 0
        assert box("stop", 5, archive).returncode == os.EX_NOPERM
        assert (service.pid("w"), alive(pid), (files / "late.txt").exists()) == (pid, True, True)
        Path(archive).write_bytes(Path(archive).read_bytes()[:-4])
        assert box("verify", snapshot=archive).returncode == 1
