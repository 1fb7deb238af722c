"""Control of the page cache, for cold measurements."""

import contextlib
import os

from blockalloc.io.listing.inputs import Inputs, PathLike
from blockalloc.io.local import open_regular


def evict(path: PathLike) -> None:
    """Drop a file, or a folder's or glob's, from the page cache. Mapped pages stay, and so do files on tmpfs."""
    if (inputs := Inputs(path)).pipes:
        raise ValueError(f"{inputs.paths[0]} is a pipe, which is never cached; name a file")
    if inputs.remote:
        raise ValueError(f"{next(iter(inputs.remote))} is not a local file, so it is never cached")
    for file in (inputs.unfiltered() or inputs).paths:
        _evict_file(file)


def _evict_file(path: str) -> None:
    fd = open_regular(path)
    try:
        with contextlib.suppress(OSError):  # read-only file systems refuse, and have nothing dirty
            os.fsync(fd)  # dirty pages would stay
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(fd)
