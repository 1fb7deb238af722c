"""For a store or a cluster, where nobody can write to a place in a file: an account of where each file's bytes lie.

Bytes that come in reports go to their file's multipart upload once they make a part. If too many wait for that, they go
to a segment in the staging folder, as all do that a cluster's workers make.
"""

import functools
import threading
from array import array
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, cast

from blockalloc.io.staging.base import Draft, Staging
from blockalloc.io.storage.folder import Extent
from blockalloc.io.storage.stretches import Stretch, divided, fetch, length_of, lost_output, size_of
from blockalloc.runtime.settings import Flow, Settings
from blockalloc.runtime.sinkwriter import SinkWriter
from blockalloc.sinks.files.contents.base import Contents
from blockalloc.sinks.files.contents.segments import SEGMENT_BYTES, SegmentPacker, Stored, segment_name
from blockalloc.sinks.files.contents.sender import Sender
from blockalloc.sinks.files.packer import Packer

if TYPE_CHECKING:
    from blockalloc.io.staging.drafts import Upload
    from blockalloc.io.staging.remote import RemoteStaging

_CLUSTER_BATCH_SCALE = 8  # each batch costs the client a report
_JOINED_BYTES = 64 << 10
_FIRST_PART_BYTES = 16 << 20
_CHECKPOINT_BYTES = 1 << 20  # a checkpoint holds so many bytes of output, and one upload's next part


class _Account:
    """One file's bytes, from where its upload has got to."""

    __slots__ = ("begun", "held", "key", "length", "stretches", "unsent", "upload")

    def __init__(self, key: str) -> None:
        self.key, self.stretches = key, list[Stretch]()
        self.length = self.unsent = self.held = 0  # all, those in the stretches, and those of them that are in memory
        self.upload: Upload | None = None
        self.begun: list[Future[None]] = []

    def append(self, stretch: Stretch) -> None:
        last, size = self.stretches[-1] if self.stretches else None, size_of(stretch)
        self.length, self.unsent = self.length + size, self.unsent + size
        if not isinstance(stretch, Extent):
            self.held += size
            if size >= _JOINED_BYTES:
                self.stretches.append(stretch)
            elif isinstance(last, bytearray) and len(last) < _JOINED_BYTES:
                last += stretch
            else:
                self.stretches.append(bytearray(stretch))
        elif isinstance(last, Extent) and last.name == stretch.name and last.stop == stretch.start:
            self.stretches[-1] = Extent(last.name, last.start, stretch.stop)
        else:
            self.stretches.append(stretch)

    def evict(self, segment: str, size: int, pieces: list[Any]) -> int:
        """Move what it holds to the `pieces` of a segment, which has that `size`. Returns the new size."""
        later, counts = [], (self.length, self.unsent)
        while self.held:
            later.append(stretch := self.stretches.pop())
            self.held -= 0 if isinstance(stretch, Extent) else len(stretch)
        for stretch in reversed(later):
            if not isinstance(stretch, Extent):
                pieces.append(stretch)
                stretch, size = Extent(segment, size, size + len(stretch)), size + len(stretch)
            self.append(stretch)
        self.length, self.unsent = counts
        return size

    def replace(self, stretches: Sequence[Stretch]) -> None:
        length, self.stretches, self.unsent, self.held = self.length, [], 0, 0
        for stretch in stretches:
            self.append(stretch)
        self.length = length


class Ledger(Contents):
    def __init__(self, staging: Staging, settings: Settings, name_of: Callable[[int], str | None]) -> None:
        self._staging, self._folder, self._name_of = staging, staging.files, name_of
        self._on_cluster, self._is_durable = settings.client is not None, bool(settings.checkpoint)
        self._sends = staging.takes_parts and not self._on_cluster
        self._accounts: dict[int, _Account] = {}
        self._early: dict[tuple[int, int], Stretch] = {}  # by file and offset: what came before its predecessor
        self._held = 0
        self._unsynced: set[str] = set()
        self._evictions: list[Future[None]] = []
        self._sender, self._receipts_lock = Sender(), threading.Lock()

    def restore(self, stored: Mapping[int, Any]) -> None:
        for number, (key, length, stretches, upload) in stored.items():
            self._accounts[number] = account = _Account(key)
            account.replace([Extent(*one) if isinstance(one, tuple) else one for one in stretches])
            account.length, self._held = length, self._held + account.held
            account.upload = upload and cast("RemoteStaging", self._staging).restore_draft(upload)
        lengths = self._folder.lengths()
        for account in self._accounts.values():
            if any(isinstance(one, Extent) and lengths.get(one.name, 0) < one.stop for one in account.stretches):
                raise lost_output(self._folder.path)
        if uploads := [account.upload for account in self._accounts.values() if account.upload]:
            from blockalloc.io.storage.remote import for_each

            for_each(lambda upload: upload.resume(), uploads)

    def adopt(self, lengths: Mapping[int, int]) -> None:
        """Carry on with files that were written in place."""
        for number, length in lengths.items():
            self._accounts[number] = _Account("")
            self._add(number, 0, Extent(str(number), 0, length))

    def flow(self, wanted: Flow) -> Flow:
        return wanted._replace(backpressure=False, batch_scale=_CLUSTER_BATCH_SCALE) if self._on_cluster else wanted

    def writer(self, codec: str | None, batch_allowance: int) -> Callable[[], SinkWriter]:
        if self._on_cluster:
            return functools.partial(SegmentPacker, codec, self._folder, batch_allowance)
        return functools.partial(Packer, codec, None, batch_allowance)

    def create(self, number: int, key: str, data: bytes) -> None:
        self._accounts[number] = _Account(key)
        self._add(number, 0, data)

    def write(self, table: "array[int]", data: Any) -> None:
        lengths, at = table[2::3], 0
        extents = list(Stored(*data).extents(lengths)) if isinstance(data, tuple) else None
        if extents:
            self._unsynced.add(data[0])
        for index, (number, offset, length) in enumerate(zip(table[::3], table[1::3], lengths, strict=True)):
            if number >= 0:
                self._add(number, offset, extents[index] if extents else data[at : at + length])
            at += length
        if self._held > SEGMENT_BYTES:
            self._evict(None)

    def end(self, number: int) -> None:
        if (account := self._accounts[number]).unsent and self._has_upload(number, account):
            self._send(account, account.unsent)

    def read(self, data: Any, lengths: Sequence[int]) -> bytes:
        return b"".join(fetch(self._folder, list(Stored(*data).extents(lengths)))) if isinstance(data, tuple) else data

    def park(self, data: Any, lengths: Sequence[int]) -> Any:
        if not isinstance(data, tuple):
            return data
        self._unsynced.add(data[0])
        return (*data,)

    def sync(self) -> None:
        self._sender.settle()
        if self._is_durable:
            self._folder.sync(self._unsynced)
        self._unsynced, self._evictions = set(), []

    def snapshot(self) -> dict[str, Any]:
        uploading = (account for account in self._accounts.values() if account.upload)
        spared = max(uploading, key=lambda account: account.held, default=None)
        if self._held - (spared.held if spared else 0) > _CHECKPOINT_BYTES:
            self._evict(spared)
        self.sync()
        return {"ledger": {number: _stored(account) for number, account in self._accounts.items()}}

    def stretches(self, number: int, length: int) -> list[Stretch]:
        return self._accounts[number].stretches

    def draft_of(self, number: int) -> Draft | None:
        return self._accounts[number].upload

    def close(self) -> None:
        self._sender.close()

    def _add(self, number: int, offset: int, stretch: Stretch) -> None:
        account = self._accounts[number]
        if not size_of(stretch):
            return
        self._early[number, offset], self._held = stretch, self._held - account.held
        while (due := self._early.pop((number, account.length), None)) is not None:
            account.append(due)
        self._held += account.held
        while account.unsent >= _FIRST_PART_BYTES and self._has_upload(number, account):
            assert account.upload
            if account.unsent < account.upload.part_bytes:
                break
            self._send(account, account.upload.part_bytes)

    def _has_upload(self, number: int, account: _Account) -> bool:
        if self._sends and not account.upload and (name := self._name_of(number)):
            account.upload = upload = cast("Upload", self._staging.draft(name))
            account.begun = [self._sender.submit(upload.begin, 0)]
        return self._sends and account.upload is not None

    def _send(self, account: _Account, nbytes: int) -> None:
        upload, (part, *rest) = account.upload, divided(account.stretches, [nbytes])
        assert upload
        place, self._held = upload.take_place(), self._held - account.held
        account.replace(rest[0] if rest else [])
        self._held += account.held

        def send() -> None:
            cast("RemoteStaging", self._staging).check_claim()  # or it could replace a part of the run that took over
            written = upload.copy(place, self._folder, part)
            with self._receipts_lock:
                upload.add(written)

        needs_segments = any(isinstance(stretch, Extent) for stretch in part)
        self._sender.submit(send, length_of(part), account.begun + self._evictions * needs_segments)

    def _evict(self, spared: _Account | None) -> None:
        """Move the bytes that are in memory to a segment."""
        name, pieces, size = segment_name(), list[Any](), 0
        chosen = (account for account in self._accounts.values() if account.held and account is not spared)
        for account in sorted(chosen, key=lambda account: account.key):
            size = account.evict(name, size, pieces)
        self._held -= size
        self._staging.share()
        self._unsynced.add(name)

        def write() -> None:
            self._folder.write(name, pieces)

        written = self._sender.submit(write, size)
        self._evictions = [
            *(earlier for earlier in self._evictions if not earlier.done() or earlier.exception()),
            written,
        ]


def _stored(account: _Account) -> tuple[Any, ...]:
    stretches = [(*one,) if isinstance(one, Extent) else one for one in account.stretches]
    return account.key, account.length, stretches, account.upload and account.upload.state()
