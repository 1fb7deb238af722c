"""Nameless files that reach local workers as descriptors. They take no room in /dev/shm, and no kill can leak one."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

Result = TypeVar("Result")


class _Transfer(threading.local):
    outgoing: "list[SharedFile] | None" = None
    incoming: "Sequence[SharedFile]" = ()


_transfer = _Transfer()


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
        if _transfer.outgoing is None:
            raise TypeError("an open file cannot be pickled")
        _transfer.outgoing.append(self)
        return _incoming, (len(_transfer.outgoing) - 1,)


def _incoming(index: int) -> SharedFile:
    return _transfer.incoming[index]


def is_collecting() -> bool:
    return _transfer.outgoing is not None


def collecting(dumps: Callable[..., bytes], *arguments: Any) -> tuple[bytes, list[SharedFile]]:
    """A pickle, and the files that must go with it."""
    files: list[SharedFile] = []
    outer, _transfer.outgoing = _transfer.outgoing, files
    try:
        return dumps(*arguments), files
    finally:
        _transfer.outgoing = outer


def supplying(files: Sequence[SharedFile], loads: Callable[[Any], Result], pickled: Any) -> Result:
    outer, _transfer.incoming = _transfer.incoming, files
    try:
        return loads(pickled)
    finally:
        _transfer.incoming = outer
