"""The events file, and the housekeeping that rotates it."""

import asyncio
import json
import shutil
import threading

import pytest

from idleness import Invalid, Retention, Run
from idleness.durations import DAY, HOUR, MINUTE
from idleness.records.runs import Kind, Trigger
from idleness_adapters.files.events import EventLog, InUse, Rotated
from idleness_adapters.files.home import Home
from idleness_adapters.fleet.housekeeping import keep_house
from tests.core.world import T, World


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events"


def write(log, *times):
    for at in times:
        log.append(Run.new(Kind.SWEEP, Trigger.DUE, None, "", at))


def read(path, field="at"):
    return [json.loads(line)[field] for line in path.read_bytes().splitlines()]


async def test_each_run_that_ends_is_one_line_of_a_private_file(path):
    async with World() as world:
        with EventLog(path) as log:
            world.controller.on_run(log.append)
            await world.add("w")
            await world.sweep_after(T)
            await world.controller.wake("w")
            await world.controller.admin.delete("w")
    assert sorted(read(path, "kind")) == ["sleep", "sweep", "wake"]
    assert (set(read(path, "phase")), path.stat().st_mode & 0o777) == ({"completed"}, 0o600)


def test_a_file_has_one_writer_under_any_of_its_names(path):
    (link := path.with_name("link")).symlink_to(path)
    with EventLog(path):
        for name in path, link:
            with pytest.raises(InUse), EventLog(name):
                pass
    with EventLog(link) as log:
        write(log, 1)
    assert read(path) == [1]


@pytest.mark.parametrize("name", [".", "missing/events"])
def test_a_path_that_cannot_hold_events_is_refused_at_the_start(tmp_path, name):
    with pytest.raises(Invalid, match="a regular file, in a folder that exists"):
        EventLog(tmp_path / name)


async def test_old_lines_move_and_a_dry_run_only_says_so(path):
    with EventLog(path) as log:
        write(log, 1, 90, 91)
        before = path.read_bytes()
        foretold = await log.rotate(100, 10, dry_run=True)
        assert (path.read_bytes(), path.with_suffix(".1").exists()) == (before, False)
        assert await log.rotate(100, 10) == foretold == Rotated(2, path.with_suffix(".1").stat().st_size)
        write(log, 101)
    assert (read(path.with_suffix(".1")), read(path)) == ([1, 90], [91, 101])


async def test_the_archive_keeps_the_newest_lines_that_fit_and_counts_the_others(path):
    dropped = 0
    with EventLog(path, archive_bytes=30) as log:
        for at in range(10, 20, 2):
            path.write_text(f'{{"at":{at}}}\n{{"at":{at + 1}}}\n')
            dropped += (await log.rotate(100, 0)).dropped
    assert (read(path.with_suffix(".1")), dropped) == ([17, 18, 19], 7)


async def test_malformed_lines_are_counted_and_moved_byte_for_byte(path):
    junk = [b"\xff\xfe\n", b"\n", b'{"at":\n', b"[]\n", b'{"at":"noon"}\n', b"[" * 99_999 + b"\n"]
    old = b"".join([b'\xef\xbb\xbf{"at":1}\r\n', *junk, b'{"at":2}\n'])
    path.write_bytes(old + b'{"at":99}\n')
    with EventLog(path) as log:
        assert (await log.rotate(100, 10)).malformed == len(junk)
    assert (path.with_suffix(".1").read_bytes(), read(path)) == (old, [99])


async def test_a_line_from_a_clock_that_was_far_ahead_does_not_stop_rotation(path):
    with EventLog(path) as log:
        write(log, 999 * DAY, 1, 105)
        await log.rotate(100, 10)
    assert read(path) == [105]


def test_a_torn_last_line_does_not_swallow_the_next(path):
    path.write_bytes(b'{"at":')
    with EventLog(path) as log:
        write(log, 1)
    torn, whole = path.read_bytes().splitlines()
    assert (torn, json.loads(whole)["at"]) == (b'{"at":', 1)


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_line_that_comes_during_a_rotation_is_kept(path, monkeypatch, cancelled):
    copying, go_on, copy = threading.Event(), threading.Event(), shutil.copyfileobj

    def held_copy(*files):
        copy(*files)
        copying.set()
        go_on.wait()

    monkeypatch.setattr(shutil, "copyfileobj", held_copy)
    with EventLog(path) as log:
        write(log, 1, 99)
        rotation = asyncio.create_task(log.rotate(100, 10))
        await asyncio.to_thread(copying.wait)
        if cancelled:
            rotation.cancel()
            await asyncio.wait([rotation], timeout=0.05)  # From anyio 4.17, it ends only with its thread.
        write(log, 100)
        go_on.set()
        await asyncio.wait([rotation])
    assert (read(path.with_suffix(".1")), read(path)) == ([1], [99, 100])


def test_a_file_that_cannot_be_written_is_logged_and_raises_nothing(path, caplog):
    with EventLog(path) as log:
        path.unlink()
        path.mkdir()
        write(log, 1)
    assert "cannot write" in caplog.text


class BrokenEvents:
    async def rotate(self, now, max_age):
        raise OSError("the disk is full")


async def test_housekeeping_prunes_early_and_then_hourly_whatever_fails(tmp_path, caplog):
    async with World(retention=Retention(max_age=0)) as world:
        await world.add("w")
        world.spawn(keep_house(world.controller, Home(str(tmp_path / "db")), BrokenEvents()))
        for wait, store_works in (MINUTE, True), (HOUR, False), (HOUR, True):
            await world.controller.admin.retry("w")
            world.link.broken = not store_works
            await world.clock.advance(wait)
            world.link.broken = False
            assert len(await world.controller.runs("w")) == (not store_works)
    assert "the disk is full" in caplog.text
    assert "gc failed: the store is down" in caplog.text
