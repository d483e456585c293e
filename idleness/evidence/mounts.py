"""Whether a stop keeps a folder, by the mount that it is really on."""

from collections.abc import Collection, Iterable
from pathlib import PurePosixPath


def first_not_kept(folders: Iterable[str], mounts: Collection[str], lasting: Collection[str]) -> str | None:
    """`mounts` are all the mount points, and `lasting` those that outlive a stop. Links are resolved."""
    kept = {PurePosixPath(each) for each in lasting}
    points = kept | {PurePosixPath(each) for each in mounts}
    for folder in map(PurePosixPath, folders):
        if next((each for each in (folder, *folder.parents) if each in points), None) not in kept:
            return str(folder)
    return None
