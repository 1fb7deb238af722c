"""Bytes that lie here and there: in a folder's files, or in memory."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from blockalloc.core.errors import FileChangedError
from blockalloc.io.storage.folder import Extent, Folder

Stretch = Extent | bytes | bytearray | memoryview

_STREAMED_BYTES = 16 << 20


def size_of(stretch: Stretch) -> int:
    return stretch.stop - stretch.start if isinstance(stretch, Extent) else len(stretch)


def length_of(stretches: Iterable[Stretch]) -> int:
    return sum(map(size_of, stretches))


def cut(stretch: Stretch, at: int) -> tuple[Stretch, Stretch]:
    if isinstance(stretch, Extent):
        return stretch._replace(stop=stretch.start + at), stretch._replace(start=stretch.start + at)
    return stretch[:at], stretch[at:]


def divided(stretches: Iterable[Stretch], sizes: Iterable[int]) -> Iterator[list[Stretch]]:
    """In groups of these sizes, and then the rest. That is empty only if it is all there is."""
    sizes = itertools.chain(sizes, itertools.repeat(1 << 62))
    group, room, is_first = list[Stretch](), next(sizes), True
    for stretch in stretches:
        while size_of(stretch) >= room:
            head, stretch = cut(stretch, room)
            full, group, room, is_first = [*group, head], [], next(sizes), False
            yield full
        if size := size_of(stretch):
            group.append(stretch)
            room -= size
    if group or is_first:
        yield group


def cut_evenly(buffers: Iterable[Any], sizes: Iterable[int]) -> Iterator[bytes]:
    groups: Iterator[Any] = divided((memoryview(buffer).cast("B") for buffer in buffers), sizes)
    return map(b"".join, groups)


def fetch(folder: Folder, stretches: Sequence[Stretch]) -> list[Any]:
    """A buffer for each."""
    extents = [stretch for stretch in stretches if isinstance(stretch, Extent)]
    try:
        found = folder.gather(extents)
    except FileNotFoundError:
        raise lost_output(folder.path) from None
    if sum(map(len, found)) != length_of(extents):
        raise lost_output(folder.path)
    buffers = iter(found)
    return [next(buffers) if isinstance(stretch, Extent) else stretch for stretch in stretches]


def stream(folder: Folder, stretches: Iterable[Stretch]) -> Iterator[Any]:
    """Their bytes, in buffers, with only a few in memory."""
    for group in divided(stretches, itertools.repeat(_STREAMED_BYTES)):
        yield from fetch(folder, group)


def lost_output(path: str) -> FileChangedError:
    return FileChangedError(
        f"some of the unfinished output in {path} is missing, as when another job has saved to the same path, or an "
        "upload has expired; delete the checkpoint, if there is one, and run the job again"
    )
