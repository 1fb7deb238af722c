"""Nameless files that reach local workers as descriptors. They take no room in /dev/shm, and no kill can leak one."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

Result = TypeVar("Result")


class _InTransit(threading.local):
    outgoing: "list[SharedFile] | None" = None
    incoming: "Sequence[SharedFile]" = ()


_in_transit = _InTransit()


class SharedFile:
    """Owns a descriptor. It pickles only inside `collecting`, as its place among the files that go along."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.close = weakref.finalize(self, os.close, fd)

    @classmethod
    def in_memory(cls, name: str) -> Self:
        try:
            return cls(os.memfd_create(f"blockalloc {name}"))
        except (AttributeError, OSError):  # some builds and sandboxes lack it
            import tempfile

            with tempfile.TemporaryFile() as file:
                return cls(os.dup(file.fileno()))

    def __reduce__(self) -> tuple[Any, ...]:
        if _in_transit.outgoing is None:
            raise TypeError("an open file cannot be pickled")
        _in_transit.outgoing.append(self)
        return _incoming, (len(_in_transit.outgoing) - 1,)


def _incoming(index: int) -> SharedFile:
    return _in_transit.incoming[index]


def is_collecting() -> bool:
    return _in_transit.outgoing is not None


def collecting(dumps: Callable[..., bytes], *arguments: Any) -> tuple[bytes, list[SharedFile]]:
    """Call `dumps`, and return its pickle with the files that must go along."""
    files: list[SharedFile] = []
    outer, _in_transit.outgoing = _in_transit.outgoing, files
    try:
        return dumps(*arguments), files
    finally:
        _in_transit.outgoing = outer


def supplying(files: Sequence[SharedFile], loads: Callable[[Any], Result], pickled: Any) -> Result:
    outer, _in_transit.incoming = _in_transit.incoming, files
    try:
        return loads(pickled)
    finally:
        _in_transit.incoming = outer
