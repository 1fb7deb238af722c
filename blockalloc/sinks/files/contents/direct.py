"""On one machine and its disk, workers write each piece straight to its place in a staged file."""

import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from blockalloc.io.staging.folder import LocalStaging
from blockalloc.io.staging.spool import Spools
from blockalloc.io.storage.folder import Extent
from blockalloc.io.storage.stretches import Stretch
from blockalloc.runtime.settings import Settings
from blockalloc.runtime.sinkwriter import SinkWriter
from blockalloc.sinks.files.contents.base import Contents
from blockalloc.sinks.files.packer import Packer


class DirectContents(Contents):
    is_in_place = True

    def __init__(self, staging: LocalStaging, settings: Settings, is_durable: bool) -> None:
        self._staging, self._in_caller = staging, settings.in_caller
        self._spools = Spools(staging.folder, staging.lock, is_durable)
        self._unsynced: set[int] = set()
        self._failure: OSError | None = None

    def writer(self, codec: str | None, batch_allowance: int) -> Callable[[], SinkWriter]:
        return functools.partial(Packer, codec, None if self._in_caller else self._spools.registry, batch_allowance)

    def create(self, number: int, key: str, data: bytes) -> None:
        self._staging.create(number, data)
        self._unsynced.add(number)

    def write(self, table: "array[int]", data: Any) -> None:
        self._unsynced.update(table[::3])
        self._spools.write(table, data)

    def read(self, data: Any, lengths: Sequence[int]) -> bytes:
        return self._spools.read(data, lengths)

    def sync(self) -> None:
        if self._failure:
            raise self._failure
        try:
            self._spools.settle()
            if self._spools.is_durable:
                self._staging.sync(list(self._unsynced - {-1}))
        except OSError as error:
            self._failure = error  # the kernel tells of a failed writeback only once
            raise
        self._unsynced.clear()

    def stretches(self, number: int, length: int) -> list[Stretch]:
        return [Extent(str(number), 0, length)]

    def close(self) -> None:
        self._spools.close()
