"""What counts as progress."""

import pytest

from idleness.durations import MINUTE, SECOND
from idleness.evidence.effort import Effort, payload


def traffic(every, packets, said):
    """A minute of exchanges, as a network interface counts them."""
    count = MINUTE // every
    return Effort(network_bytes=payload(count * (66 * packets + said), count * packets))


@pytest.mark.parametrize(
    ("used", "progress"),
    [
        pytest.param(traffic(SECOND // 2, 10, 900), True, id="a dev server that is fetched twice a second"),
        pytest.param(traffic(3 * SECOND, 10, 230), True, id="the smallest poll, every 3 s"),
        pytest.param(traffic(SECOND, 2, 0), False, id="a TCP keep-alive every second"),
        pytest.param(traffic(SECOND, 3, 16), False, id="a WebSocket ping every second"),
        pytest.param(traffic(10 * SECOND, 3, 78), False, id="an HTTP/2 ping over TLS"),
        pytest.param(Effort(cpu_seconds=30), True, id="a build"),
        pytest.param(Effort(cpu_seconds=0.5, disk_bytes=60_000), False, id="a server that logs"),
        pytest.param(Effort(disk_bytes=2**30), True, id="a copy"),
    ],
)
def test_requests_are_progress_and_pings_are_not(used, progress):
    assert used.is_progress(MINUTE) is progress


def test_without_a_count_of_packets_the_smallest_poll_is_still_told_from_pings():
    poll, pings = 20 * (10 * 66 + 230), 60 * (3 * 66 + 16)
    assert [Effort(network_bytes=payload(each, 0)).is_progress(MINUTE) for each in (poll, pings)] == [
        True,
        False,
    ]


def test_a_counter_that_starts_again_and_a_clock_that_goes_back_show_no_progress():
    assert Effort(1, 1, 1).since(Effort(9, 9, 9)) == Effort()
    assert not Effort().is_progress(-MINUTE)
