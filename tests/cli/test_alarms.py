"""`idleness wake --in`, `--at` and `--cancel`."""

import json
import time
from datetime import datetime

import pytest

from idleness import SystemClock
from idleness.durations import DAY, HOUR, SECOND


@pytest.fixture(autouse=True)
def _w(earlier):
    earlier(lambda world: world.add("w"))


@pytest.fixture
def alarms(earlier):
    return lambda: dict(earlier(lambda world: world.get()).reminders.alarms)


@pytest.fixture
def _five_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-5")
        time.tzset()
        yield
    time.tzset()


def test_an_alarm_is_set_listed_moved_and_cancelled_by_its_key(idleness, alarms):
    before = SystemClock().now()
    assert idleness("wake", "w", "--in", "2h", "--key", "standup").stdout.endswith(", by standup.\n")
    assert before + 2 * HOUR <= alarms()["standup"] <= SystemClock().now() + 2 * HOUR
    assert "The alarm standup rings in " in idleness("why", "w").stdout

    moved = json.loads(idleness("wake", "w", "--in", "1d", "--key", "standup", "--json").stdout)
    assert alarms() == {moved["key"]: moved["at"]}
    assert moved["at"] >= before + DAY

    assert idleness("wake", "w", "--cancel", "standup").stdout == "Cancelled standup.\n"
    assert alarms() == {}
    assert "has no alarm 'standup'" in idleness("wake", "w", "--cancel", "standup", code=1).stderr


def test_alarms_with_no_key_do_not_replace_each_other(idleness, alarms):
    for _ in range(2):
        idleness("wake", "w", "--in", "2h")
    assert len(alarms()) == 2


@pytest.mark.usefixtures("_five_hours_east")
@pytest.mark.parametrize(
    ("time", "utc"), [("T09:00", "04:00"), (" 09:00+01:00", "08:00"), ("T09:00Z", "09:00")]
)
def test_a_time_is_local_unless_it_has_a_zone(idleness, alarms, time, utc):
    day = datetime.fromtimestamp(SystemClock().now() / SECOND + 3 * DAY / SECOND).date()
    idleness("wake", "w", "--at", f"{day}{time}", "--key", "k")
    assert alarms()["k"] == datetime.fromisoformat(f"{day}T{utc}Z").timestamp() * SECOND


@pytest.mark.usefixtures("_five_hours_east")
@pytest.mark.parametrize(("hours", "expected"), [(2, 2), (-2, 22)])
def test_a_time_with_no_date_is_the_next_such(idleness, alarms, hours, expected):
    now = SystemClock().now() // SECOND * SECOND
    at = datetime.fromtimestamp((now + hours * HOUR) / SECOND)
    idleness("wake", "w", "--at", f"{at:%H:%M:%S}", "--key", "k")
    assert alarms()["k"] == now + expected * HOUR


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--at", "25:00"], "'25:00' is not a time: give one such as 09:00"),
        (["--at", "9"], "'9' is not a time"),
        (["--at", "2020-01-01T09:00"], "has passed"),
        (["--at", "9999-01-01"], "at: "),
        (["--in", "90"], "'90' is not a duration"),
        (["--in", "1h", "--at", "09:00"], "give one of --in, --at and --cancel"),
        (["--key", "k"], "--key goes with the first two"),
    ],
)
def test_a_mistake_is_named_and_sets_nothing(idleness, alarms, flags, message):
    assert message in idleness("wake", "w", *flags, code=2).stderr
    assert alarms() == {}
