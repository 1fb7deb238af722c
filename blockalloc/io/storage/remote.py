"""A prefix in whatever fsspec can write to.

A long file is kept as several objects, `name`, `name+1` and so on. Each is sent in one request, which can be tried
again, and a killed writer leaves no upload open.
"""

import contextlib
import errno
import functools
import itertools
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

from blockalloc.core.notices import warn_user
from blockalloc.io.remote.requests import GENERIC_MOVE, Store, wait
from blockalloc.io.storage.folder import MARKER, Extent, Folder
from blockalloc.io.storage.stretches import cut_evenly

Result = TypeVar("Result")

OBJECT_BYTES = 16 << 20
AT_ONCE = 16  # small requests

_FIRST_WINDOW_BYTES = 256 << 10  # of a file that may not be wanted to its end
_SKIPPED_BYTES = 256 << 10  # reading through so many costs less than another request
_REMOVED_AT_ONCE = 1000  # S3's limit


class StoreFolder(Folder):
    is_remote = True

    def __init__(self, store: Store, key: str, path: str) -> None:
        self.store, self.key, self.path = store, key, path

    @property
    def is_s3(self) -> bool:
        return "s3" in self.store.fs.protocol

    def child(self, name: str) -> Self:
        return type(self)(self.store, f"{self.key}/{name}", f"{self.path}/{name}")

    def parent(self) -> Self:
        return type(self)(self.store, self.key.rpartition("/")[0], self.path.rpartition("/")[0])

    def write(self, name: str, pieces: Iterable[Any], offset: int = 0) -> int:
        assert not offset
        lengths = []

        def sent() -> Iterator[Future[Any]]:
            for number, data in enumerate(cut_evenly(pieces, itertools.repeat(OBJECT_BYTES))):
                lengths.append(len(data))
                yield self.put(_object_name(name, number), data)

        deque(in_order(sent(), 2), maxlen=0)
        return sum(lengths)

    def read(self, name: str, start: int, stop: int) -> bytes:
        arriving = in_order(map(self._get_range, objects_of(Extent(name, start, stop))), 2)
        return b"".join(arriving)

    def slices(self, name: str, edges: Sequence[int], wanted: int, ahead_bytes: int) -> Iterator[bytes]:
        def request(first: int, nbytes: int) -> tuple[int, list[Future[bytes]]]:
            """The reader learns that it has all that it wants only from the slice after those."""
            most = min(max(first, wanted) + 1, len(edges) - 1)
            last = max(first + 1, bisect_right(edges, edges[first] + nbytes, first, most + 1) - 1)
            return last, list(map(self._get_range, objects_of(Extent(name, edges[first], edges[last]))))

        first, nbytes = 0, min(ahead_bytes, _FIRST_WINDOW_BYTES) if wanted == len(edges) - 1 else ahead_bytes
        coming = None
        while first < len(edges) - 1:
            last, futures = coming or request(first, nbytes)
            data, nbytes = b"".join(map(wait, futures)), min(4 * nbytes, ahead_bytes)
            coming = request(last, nbytes) if last < wanted else None
            for index in range(first, last):
                yield data[edges[index] - edges[first] : edges[index + 1] - edges[first]]
            first = last

    def gather(self, extents: Sequence[Extent]) -> list[memoryview]:
        merged: list[Extent] = []
        for extent in sorted(extents):
            if merged and merged[-1].name == extent.name and extent.start - merged[-1].stop < _SKIPPED_BYTES:
                merged[-1] = merged[-1]._replace(stop=max(merged[-1].stop, extent.stop))
            else:
                merged.append(extent)
        objects = [list(objects_of(extent)) for extent in merged]
        with contextlib.closing(in_order(map(self._get_range, itertools.chain(*objects)), AT_ONCE)) as arriving:
            found = [memoryview(b"".join(itertools.islice(arriving, len(some)))) for some in objects]
        starts = [extent[:2] for extent in merged]
        places = ((bisect_right(starts, extent[:2]) - 1, extent) for extent in extents)
        return [found[at][start - starts[at][1] : stop - starts[at][1]] for at, (_, start, stop) in places]

    def lengths(self) -> dict[str, int]:
        lengths = Counter[str]()
        for name, size in self.listing().items():
            lengths[name.partition("+")[0]] += size
        return lengths

    def has(self, name: str) -> bool:
        try:
            self.store.call(functools.partial(self._fresh, "info", f"{self.key}/{name}"), f"{self.path}/{name}")
        except FileNotFoundError:
            return False
        return True

    def remove(self, names: Collection[str]) -> None:
        self.delete([name for name in self.listing() if name.partition("+")[0] in names] if names else [])

    def check_shared(self) -> None:
        if self.get(MARKER) is None:
            raise FileNotFoundError(errno.ENOENT, "No such folder", self.path)

    # Single objects.

    def listing(self, stem: str = "") -> dict[str, int]:
        """The sizes of the objects whose names, at any depth, begin with `stem`."""

        def find() -> dict[str, Any]:
            self.store.fs.invalidate_cache()
            return self.store.find(self.key, stem)

        prefix = f"{self.key}/".lstrip("/")
        found = ((key.lstrip("/"), details) for key, details in self.store.call(find, self.path).items())
        return {key[len(prefix) :]: details["size"] for key, details in found if key.startswith(prefix + stem)}

    def children(self, stem: str) -> set[str]:
        """The names of the folders in it that begin with `stem`."""
        if self.is_s3:
            return {name.partition("/")[0] for name in self.listing(stem) if "/" in name}
        try:
            found = self.store.call(functools.partial(self._fresh, "ls", self.key, detail=True), self.path)
        except FileNotFoundError:
            return set()
        return {name for entry in found if (name := entry["name"].rstrip("/").rpartition("/")[2]).startswith(stem)}

    def get(self, name: str) -> bytes | None:
        try:
            data: bytes = wait(self._request("cat_file", name))
        except FileNotFoundError:
            return None
        return data

    def put(self, name: str, data: bytes) -> Future[Any]:
        if self.is_s3:
            return self.call_s3("put_object", name, Body=data)
        return self._request("pipe_file", name, data)

    def move(self, old: str, new: str) -> None:
        fs, keys = self.store.fs, (f"{self.key}/{old}", f"{self.key}/{new}")

        def move() -> None:
            self.make_folder_for(new)
            if type(fs).mv is GENERIC_MOVE:
                fs.cp_file(*keys)
                fs.rm_file(keys[0])
            else:
                fs.mv(*keys)

        self.store.call(move, f"{self.path}/{new}")

    def delete(self, names: Sequence[str]) -> None:
        if self.is_s3:
            return self._delete_in_bulk(names)
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                wait(self._request("rm_file", name))

    def delete_all(self) -> None:
        """Its marker goes first, so that a worker that is late adds nothing."""
        self.delete([MARKER])
        self.delete(list(self.listing()))
        if not self.store.fs.async_impl:
            with contextlib.suppress(OSError):
                self.store.call(lambda: self.store.fs.rmdir(self.key), self.path)

    def discard(self) -> None:
        """Like `delete_all`, at a job's end. What is left is billed, so that gets a warning."""
        try:
            self.delete_all()
        except OSError as error:
            warn_user(f"{self.path} could not be removed ({error.strerror}); delete it yourself", RuntimeWarning)

    def make_folder_for(self, name: str) -> None:
        """Use it inside a call to the store. An object store has no folders, and would make a bucket."""
        if not self.store.fs.async_impl:
            self.store.fs.makedirs(f"{self.key}/{name}".rpartition("/")[0], exist_ok=True)

    def address(self, name: str) -> dict[str, str]:
        """As S3 wants it."""
        bucket, _, key = f"{self.key}/{name}".partition("/")
        return {"Bucket": bucket, "Key": key}

    def call_s3(self, method: str, name: str, **arguments: Any) -> Future[Any]:
        """For what fsspec has no word for. s3fs adds the user's `s3_additional_kwargs`."""
        call = functools.partial(self.store.fs._call_s3, method, **self.address(name), **arguments)
        return self.store.submit(call, f"{self.path}/{name}")

    def _delete_in_bulk(self, names: Sequence[str]) -> None:
        def delete(some: Sequence[str]) -> Future[Any]:
            objects = {"Objects": [{"Key": self.address(name)["Key"]} for name in some], "Quiet": True}
            call = functools.partial(self.store.fs._call_s3, "delete_objects", Bucket=self.address("")["Bucket"])
            return self.store.submit(lambda: call(Delete=objects), self.path)

        groups = (names[at : at + _REMOVED_AT_ONCE] for at in range(0, len(names), _REMOVED_AT_ONCE))
        deque(in_order(map(delete, groups), AT_ONCE), maxlen=0)

    def _get_range(self, extent: Extent) -> Future[bytes]:
        return self._request("cat_file", extent.name, start=extent.start, end=extent.stop)

    def _request(self, method: str, name: str, *arguments: Any, **options: Any) -> Future[Any]:
        store, key, shown = self.store, f"{self.key}/{name}", f"{self.path}/{name}"
        if store.is_asynchronous:
            return store.submit(lambda: getattr(store.fs, f"_{method}")(key, *arguments, **options), shown)

        def call() -> Any:
            if method == "pipe_file":
                self.make_folder_for(name)
            return self._fresh(method, key, *arguments, **options)

        return store.submit(lambda: store.run(call), shown)

    def _fresh(self, method: str, *arguments: Any, **options: Any) -> Any:
        self.store.fs.invalidate_cache()
        return getattr(self.store.fs, method)(*arguments, **options)


def _object_name(name: str, number: int) -> str:
    return f"{name}+{number}" if number else name


def objects_of(extent: Extent) -> Iterator[Extent]:
    """Where those bytes of a file lie."""
    name, start, stop = extent
    while start < stop:
        number, offset = divmod(start, OBJECT_BYTES)
        length = min(stop - start, OBJECT_BYTES - offset)
        yield Extent(_object_name(name, number), offset, offset + length)
        start += length


def in_order(requests: Iterable[Future[Result]], at_once: int) -> Generator[Result, None, None]:
    """Their results. `requests` is lazy, and is read only so far ahead."""
    started: deque[Future[Result]] = deque()
    try:
        for request in requests:
            started.append(request)
            if len(started) >= at_once:
                yield wait(started.popleft())
        while started:
            yield wait(started.popleft())
    finally:
        for request in started:
            request.cancel()


def for_each(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Side by side, for a function that makes a few small requests."""
    threads = ThreadPoolExecutor(AT_ONCE, "blockalloc-requests")
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(cancel_futures=True)
