"""What unfinished output, runs and checkpoints need of the place that they are kept in."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

MARKER = "lock"  # each hidden folder in a store has it, from before any worker is told of the folder


class Extent(NamedTuple):
    """Some bytes of one of a folder's files."""

    name: str
    start: int
    stop: int


class Folder:
    """Files that are written once, or appended to by one writer, and read by offset. It pickles."""

    path: str  # safe to show
    is_remote = False  # a request is slow, and a file cannot be appended to

    def child(self, name: str) -> Self:
        raise NotImplementedError

    def write(self, name: str, pieces: Iterable[Any], offset: int = 0) -> int:
        """Write buffers into a file, which is made if need be. Returns their length."""
        raise NotImplementedError

    def read(self, name: str, start: int, stop: int) -> bytes:
        """Fewer if the file is shorter."""
        raise NotImplementedError

    def slices(self, name: str, edges: Sequence[int], wanted: int, ahead_bytes: int) -> Iterator[bytes]:
        """The bytes between each edge and the next. The first `wanted` of those are fetched ahead."""
        raise NotImplementedError

    def gather(self, extents: Sequence[Extent]) -> list[memoryview]:
        """The bytes of each; fewer if its file is shorter."""
        raise NotImplementedError

    def lengths(self) -> dict[str, int]:
        """Of all its files; none if it does not exist."""
        raise NotImplementedError

    def has(self, name: str) -> bool:
        raise NotImplementedError

    def remove(self, names: Collection[str]) -> None:
        """Those that exist."""
        raise NotImplementedError

    def sync(self, names: Collection[str]) -> None:
        """Make these files durable. Never retry a failure: a second fsync would succeed without the data."""

    def check_shared(self) -> None:
        """In a worker: raise an OSError unless this is the folder that the caller made, and can be written to."""
        raise NotImplementedError
