"""Settings and durations as people give them."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from idleness import Policy, Retention
from idleness.durations import DAY, HOUR, LONGEST, MINUTE, SECOND, format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "duration"),
    {
        "0": 0,
        "250ms": 250,
        ".5s": 500,
        "90s": 90 * SECOND,
        "15 min": 15 * MINUTE,
        " 15\u00a0Minutes\r\n": 15 * MINUTE,
        "1h30m": 90 * MINUTE,
        "1.5h": 90 * MINUTE,
        "1 hour, 30 minutes": 90 * MINUTE,
        "7D": 7 * DAY,
        "2 weeks": 14 * DAY,
    }.items(),
)
def test_a_duration_reads_as_people_type_it(text, duration):
    assert parse_duration(text) == duration


@pytest.mark.parametrize(
    "text", ["", "900", "-5m", "1,5h", "1h30", "1:30", "1.5.5h", "1e3s", "1 month", "m", "inf", "1 000 ms"]
)
def test_a_duration_that_could_be_misread_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="such as 90s"):
        parse_duration(text)


def test_a_duration_has_an_upper_limit():
    assert parse_duration("36500d") == LONGEST
    with pytest.raises(ValueError, match="100 years"):
        parse_duration("36501d")


@pytest.mark.parametrize(
    ("duration", "text"),
    {
        -5: "0s",
        1500: "1.5s",
        59_600: "1m",
        245 * SECOND: "4m5s",
        90 * MINUTE + 7000: "1h30m",
        DAY: "1d",
    }.items(),
)
def test_a_duration_prints_its_two_largest_units(duration, text):
    assert format_duration(duration) == text


@given(st.integers(0, LONGEST))
def test_what_is_printed_reads_back_as_nearly_the_same(duration):
    assert abs(parse_duration(format_duration(duration)) - duration) <= max(50, duration // 20)


@pytest.mark.parametrize("given", ["1h", timedelta(hours=1), HOUR])
def test_a_setting_is_text_a_timedelta_or_milliseconds_under_either_name(given):
    assert Policy(idle_after=given).idle_after == Policy(idleAfter=given).idle_after == HOUR


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("idle_after", -1),
        ("idle_after", 1.5),
        ("idle_after", True),
        ("lease", 0),
        ("idel_after", "1m"),
        ("self", 1),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(ValidationError, match=name):
        Policy(**{name: value})


def test_the_digest_follows_the_values_and_not_their_spelling():
    assert Policy().digest == Policy(idle_after="900s").digest != Policy(idle_after="901s").digest


def test_a_workspace_overrides_only_the_settings_that_it_names():
    policy = Policy(ceiling="1h").overridden(Policy(idle_after="1m").overrides())
    assert (policy.idle_after, policy.ceiling) == (MINUTE, HOUR)


def test_a_workspace_can_opt_into_observing_but_not_out_of_it():
    assert Policy().overridden({"observe": True}).observe
    assert Policy(observe=True).overridden({"observe": False}).observe


@pytest.mark.parametrize("lease", ["3s", "5m", "1h"])
def test_two_renewals_fit_within_any_lease(lease):
    assert 3 * Policy(lease=lease).renew_every <= Policy(lease=lease).lease


@pytest.mark.parametrize(("given", "kept"), [("Unlimited", None), (None, None), ("7", 7), (0, 0)])
def test_the_archive_may_be_unlimited(given, kept):
    assert Retention(archive_runs=given).archive_runs == kept
