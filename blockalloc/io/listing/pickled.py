"""A sequence's items for other processes: pickled once, in chunks, of which each loads only those that it reads."""

import contextlib
import functools
import io
import os
import pickle
import types
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, BinaryIO

import cloudpickle

from blockalloc.core.errors import Fault
from blockalloc.core.pickling import dumps
from blockalloc.core.sharedfile import SharedFile, is_collecting

_CHUNK_BYTES, _CHUNK_ITEMS = 64 << 10, 4096
_BATCH_BYTES = 4 << 20  # of pickles
_FUNCTIONS = (types.FunctionType, type(functools.cache(len)))
_REMEDY = "Pass a path or an id, and make the object in your function. Without Dask, threads=True needs no pickling"

Runs = list[tuple[int, Any]]  # each is an index, and some items from there on


class PickledItems:
    """The chunks, with the index and the offset at which each begins, and the classes and functions that they name."""

    def __init__(self, data: SharedFile | bytes, starts: Any, offsets: Any, definitions: list[Any] | bytes) -> None:
        self._data, self._starts, self._offsets, self._definitions = data, starts, offsets, definitions
        self._loaded: tuple[int, Any] = -1, ()

    def take(self, start: int, stop: int, whole: bool) -> list[Any]:
        """Those items. Unless the `whole` is asked for, it is only the first of them if they are large."""
        items: list[Any] = []
        number = first = bisect_right(self._starts, start) - 1
        while start + len(items) < stop and (whole or self._offsets[number] - self._offsets[first] < _BATCH_BYTES):
            at = self._starts[number]
            items.extend(self._chunk(number)[max(0, start - at) : stop - at])
            number += 1
        return items

    def close(self) -> None:
        if isinstance(self._data, SharedFile):
            self._data.close()

    def __reduce__(self) -> tuple[Any, ...]:
        definitions = self._definitions
        if isinstance(definitions, list) and not is_collecting():  # somebody else's pickler may not manage them
            definitions = dumps(definitions)
        return PickledItems, (self._data, self._starts, self._offsets, definitions)

    def _chunk(self, number: int) -> Any:
        if (loaded := self._loaded)[0] == number:
            return loaded[1]
        data, (start, stop) = self._data, self._offsets[number : number + 2]
        pickled = data[start:stop] if isinstance(data, bytes) else _read(data, start, stop)
        try:
            if isinstance(self._definitions, bytes):
                self._definitions = pickle.loads(self._definitions)
            self._loaded = loaded = number, _Unpickler(pickled, self._definitions).load()
        except Exception as error:
            error.add_note(
                f"while unpickling the items from index {self._starts[number]} on in a worker; pass plain data, or "
                "threads=True"
            )
            raise
        return loaded[1]


def pickle_items(name: str, runs: Runs, shared: bool) -> PickledItems:
    """If they are `shared`, the chunks are in one file for all local workers."""
    if shared:
        file = SharedFile.in_memory("items")
        with contextlib.suppress(OSError), open(file.fd, "wb", 1 << 20, closefd=False) as stream:  # `ulimit -f`
            index = _write(name, runs, stream)
            stream.flush()
            return PickledItems(file, *index)
    memory = io.BytesIO()
    index = _write(name, runs, memory)
    return PickledItems(memory.getvalue(), *index)


def _write(name: str, runs: Runs, stream: BinaryIO) -> tuple[Any, Any, list[Any]]:
    starts, offsets, chunker = array("q"), array("q", [0]), _Chunker(name)
    for run in runs:
        for start, data in chunker.chunks(*run):
            starts.append(start)
            offsets.append(offsets[-1] + stream.write(data))
    return starts, offsets, [value for _, value in chunker.definitions.values()]


def _read(file: SharedFile, start: int, stop: int) -> bytes:
    most = 1 << 30  # that one call is sure to give
    return b"".join([os.pread(file.fd, min(most, stop - at), at) for at in range(start, stop, most)])


class _Chunker:
    def __init__(self, name: str) -> None:
        self._name = name
        self.definitions: dict[int, tuple[int, Any]] = {}  # by id: its number, and itself

    def chunks(self, start: int, items: Any) -> Iterator[tuple[int, bytes]]:
        done, size = 0, 1
        while done < len(items):
            chunk, room = items[done : done + size], _CHUNK_BYTES
            data = self._dump(start + done, chunk)
            if len(data) > 2 * room:  # items that all hold one large object must not each get a copy of it
                room = max(room, 2 * len(data if len(chunk) == 1 else self._dump(start + done, chunk[:1])))
            if len(data) <= 8 * room:
                yield start + done, data
                done += len(chunk)
            size = max(1, min(len(chunk) * room // len(data), 4 * size, _CHUNK_ITEMS))

    def _dump(self, start: int, chunk: Any) -> bytes:
        try:
            _Pickler(file := io.BytesIO(), self.definitions).dump(chunk)
        except Exception as error:
            if len(chunk) == 1:
                fault = Fault(self._name, start, "cannot be pickled for a worker", f" ({error}). {_REMEDY}", "item")
                raise fault.error(TypeError) from error
            failure = error
        else:
            return file.getvalue()
        for index in range(len(chunk)):
            self._dump(start + index, chunk[index : index + 1])
        raise failure


def _definition(number: int) -> Any:
    """Stands in a chunk for a class or a function. _Unpickler puts a look-up in its place."""
    raise NotImplementedError


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves classes and named functions out. Loading a copy of a script's class again would reset its attributes."""

    def __init__(self, file: BinaryIO, definitions: dict[int, tuple[int, Any]]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._definitions = definitions

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if not (issubclass(kind, type) or kind in _FUNCTIONS) or value is _definition:
            return NotImplemented
        if kind is types.FunctionType and "<" in value.__qualname__:  # there may be one for each item
            return super().reducer_override(value)
        if id(value) not in self._definitions:
            dumps(value)  # so that a failure is this item's
            self._definitions[id(value)] = len(self._definitions), value
        return _definition, (self._definitions[id(value)][0],)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, definitions: Any) -> None:
        super().__init__(io.BytesIO(pickled))
        self._definitions = definitions

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._definitions.__getitem__ if found is _definition else found
