"""`--snapshot` harms neither the database nor the disk, and copes with a folder that is in use."""

import os
import shutil
import subprocess
import tarfile
import tracemalloc
from pathlib import Path

import pytest

from idleness import Call, Phase
from idleness_adapters.files import archive
from idleness_adapters.files.home import Home
from idleness_adapters.files.snapshots import NoRoom, Snapshots

MIB = 2**20


def names_in(snapshot):
    with tarfile.open(Path(snapshot) / "files.tar.gz") as files:
        return {Path(name).name for name in files.getnames()}


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


@pytest.fixture
def disk_of_10_mib(tmp_path):
    """The prelude that puts `idleness` on such a disk, which the state folder alone fills."""
    return f"""
import pathlib, shutil, types
def usage(_):
    used = sum(each.stat().st_size for each in pathlib.Path({str(tmp_path)!r}).glob('idleness.db.d/*/*/*'))
    return types.SimpleNamespace(total=10 * 2**20, free=10 * 2**20 - used)
shutil.disk_usage = usage
"""


async def test_the_database_is_not_opened_under_any_name_so_a_later_hold_is_seen(rig, project):
    client = await rig.start("--snapshot", rig.folder)
    await rig.view()
    (project / "notes").touch()
    for suffix in "", "-shm", "-wal":
        (project / f"link{suffix}").hardlink_to(f"{rig.db}{suffix}")
    await rig.sleep()
    assert names_in((await rig.view()).snapshot) == {rig.folder.name, "project", "notes", "stderr.log"}

    await client.prompt("again")
    await rig.store.close()  # Or this process's own locks would hide the loss.
    assert (await rig.idleness("status"))[0] == 0
    assert (await rig.idleness("hold", "--for", "1h"))[0] == 0
    code, said = await rig.idleness("sleep", "w")
    assert (code, "a hold" in said) == (1, True)


async def test_old_copies_are_capped_by_count(rig, project):
    client = await rig.start("--snapshot", project)
    for _ in range(5):
        await rig.sleep()
        await client.prompt("again")
    kept = sorted(rig.folder.glob("idleness.db.d/snapshots/*"))
    assert (len(kept), str(kept[-1])) == (3, (await rig.view()).snapshot)


async def test_old_copies_give_way_on_a_small_disk_and_the_current_one_never_does(
    rig, project, disk_of_10_mib
):
    (project / "data").write_bytes(os.urandom(13 * MIB // 4))
    client = await rig.start("--snapshot", project, prelude=disk_of_10_mib)
    for _ in range(3):
        await rig.sleep()
        await client.prompt("again")
    assert len(list(rig.folder.glob("idleness.db.d/snapshots/*"))) == 2

    (project / "more").write_bytes(os.urandom(13 * MIB // 4))
    assert (await rig.try_to_sleep()).phase is Phase.FAILED
    assert [*map(str, rig.folder.glob("idleness.db.d/snapshots/*"))] == [(await rig.view()).snapshot]
    assert "would leave less than 1 MiB free" in rig.stderr


async def test_a_really_full_disk_keeps_no_partial_file(tmp_path, project):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        (project / "data").write_bytes(os.urandom(9 * MIB))
        with pytest.raises(NoRoom):
            await Snapshots(Home(str(disk / "db")), [project]).save("run", {})
        assert shutil.disk_usage(disk).used == 0
    finally:
        subprocess.run(["umount", disk], check=True)


async def test_files_may_vanish_shrink_or_be_no_files_at_all(tmp_path, project, monkeypatch):
    for name in "vanishes", "shrinks", "stays":
        (project / name).write_text("x" * 100)
    os.mkfifo(project / "pipe")
    (project / "folder").mkdir()
    add, addfile = archive._add, tarfile.TarFile.addfile

    def add_late(files, path, *rest):
        Path(path).unlink() if path.endswith("vanishes") else None
        is_folder = add(files, path, *rest)
        Path(path).rmdir() if path.endswith("folder") else None
        return is_folder

    def addfile_late(files, member, file=None):
        os.truncate(project / "shrinks", 1) if member.name.endswith("shrinks") else None
        addfile(files, member, file)

    monkeypatch.setattr(archive, "_add", add_late)
    monkeypatch.setattr(tarfile.TarFile, "addfile", addfile_late)
    snapshots = Snapshots(Home(str(tmp_path / "db")), [project])
    saved = await snapshots.save("run", {})
    await snapshots.verify(Call("w", "run", 1, saved.reference, {}))
    assert names_in(saved.reference) == {"project", "shrinks", "stays", "pipe", "folder"}


async def test_memory_does_not_grow_with_the_number_of_files(tmp_path, project):
    async def peak(files):
        for number in range(files):
            (project / str(number)).touch()
        tracemalloc.start()
        saved = await snapshots.save(str(files), {})
        await snapshots.verify(Call("w", "run", 1, saved.reference, {}))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    snapshots = Snapshots(Home(str(tmp_path / "db")), [project])
    few = await peak(1000)
    assert await peak(3000) - few < 200_000
