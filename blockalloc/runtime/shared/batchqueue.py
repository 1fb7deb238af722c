"""How a part that only one reader can read comes to feed every worker.

Its reader cuts batches as usual, and puts them in a queue while others are waiting for work. With enough parts nobody
is, and nothing is copied.
"""

import marshal
import os
import resource
from typing import Any

from blockalloc.allocator.region import Region
from blockalloc.core.machine import usable_cpus
from blockalloc.core.notices import Notices
from blockalloc.core.sharedfile import SharedFile
from blockalloc.core.spans import ANYWHERE
from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.pages import Pages
from blockalloc.io.scan import Scan
from blockalloc.runtime.messages import QueuedBatch
from blockalloc.runtime.shared.backpressure import Credit
from blockalloc.runtime.shared.slots import HELPING, HELPING_DUE, PRODUCING, Slots, state_words

_RUN_BYTES = 1 << 20  # the most that helpers ask for
_SLACK_BYTES = 256 << 10  # in a slot, for a last record and the description
_MAX_SLOT_BYTES = 16 << 20  # longer batches go through system calls
_COPY_PICOSECONDS = 150  # a byte; a cheaper function is called sooner than its batch is handed over
_LENGTH_BYTES = 8


class BatchQueue:
    """The queue of one round. It pickles for local workers. Rows are workers' numbers, and the next is the caller's."""

    def __init__(self, workers: int, idle: int, batch_bytes: int | None, batch_scale: int) -> None:
        """`idle` workers will find nothing to claim, so batches are queued for them before they have started."""
        self.workers, self.idle, self.cpus = workers, idle, usable_cpus()
        self.depth = 1 if batch_bytes and batch_bytes > _MAX_SLOT_BYTES else 2  # batches that wait for each helper
        self.nslots = self.depth * workers + 2
        self.run_bytes = _RUN_BYTES * batch_scale
        self.most_bytes = max(batch_bytes or 0, self.run_bytes)
        self.slot_bytes = min(self.most_bytes, _MAX_SLOT_BYTES) + _SLACK_BYTES
        if (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
            self.nslots = max(2, min(self.nslots, limit // self.slot_bytes))
        self.file = SharedFile.in_memory("queue")
        os.ftruncate(self.file.fd, self.nslots * self.slot_bytes)  # it takes memory only where it is used
        self.region = Region.create("queue", state_words(self.nslots, workers + 1))

    def slots(self) -> Slots:
        return Slots(self.region.mapping(), self.file.fd, self.nslots, self.workers + 1, self.slot_bytes)

    def helper(self, row: int, credit: Credit | None, scan: Scan, reports_each: bool) -> "Helper":
        return Helper(self, row, credit, scan, reports_each)

    def is_producing(self, row: int) -> bool:
        return self.slots().role(row) & (PRODUCING | HELPING) == PRODUCING

    def close(self) -> None:
        self.region.close()  # the file goes with its last user, since a thread may outlive the round


class Producer:
    """The side that puts batches."""

    def __init__(self, queue: BatchQueue, row: int, credit: Credit | None) -> None:
        """`credit` is given in an ordered scan, where what is nearly due comes first."""
        self.slots = queue.slots()
        self._queue = queue
        self._row = row
        self._credit = credit
        self._role = 0
        self.set_role(PRODUCING)

    def set_role(self, role: int) -> None:
        if role != self._role:
            self._role = role
            self.slots.set_role(self._row, role)

    def retire(self) -> None:
        self.set_role(0)

    def wanted_bytes(self) -> int:
        return self.slots.advertised()[0]

    def put(self, queued: QueuedBatch) -> bool:
        trailer = marshal.dumps(queued[:-1])
        # Half the slots are kept for what is nearly due, or later batches could shut it out.
        first_slot = 0 if self._is_near(queued.part, queued.start) else self._queue.nslots // 2
        trailer += len(trailer).to_bytes(_LENGTH_BYTES)
        return self.slots.put(first_slot, queued.part, queued.start, queued.data, trailer)

    def _is_near(self, part: int, start: int) -> bool:
        return self._credit is None or (part, start) <= self._credit.near()


class Helper(Producer):
    """A worker's side: it puts batches while it has claims, and takes them when it has none or must wait."""

    def __init__(self, queue: BatchQueue, row: int, credit: Credit | None, scan: Scan, reports_each: bool) -> None:
        super().__init__(queue, row, credit)
        self._scan = scan
        self._reports_each = reports_each  # so that the function is not the whole cost of a batch
        self._buffer, self._source = ReadBuffer(), _SlotSource(self.slots)

    def demand(self, part: int, start: int) -> tuple[bool, int]:
        """Whether a batch that begins there should be put, and how many threads should decode its part."""
        producing, helpers = self._count_for(part, start)
        if not helpers:
            return False, 1
        threads = min(self._queue.cpus, 1 + helpers // max(1, producing))
        if not self._reports_each and 0 < self.slots.advertised()[1] < _COPY_PICOSECONDS:
            return False, threads
        return self._is_short(part, start, helpers), threads

    def is_wanted(self, part: int, start: int) -> bool:
        """Whether some slow records that begin there should be put."""
        return self._is_short(part, start, self._count_for(part, start)[1] - bool(self._role & HELPING))

    def _count_for(self, part: int, start: int) -> tuple[int, int]:
        """How many are reading, and how many would help with a batch that begins there."""
        producing, helping, helping_due = self.slots.count_roles()
        helpers = max(helping, self._queue.idle)
        if self._credit is not None and self._is_near(part, start):
            helpers += helping_due - bool(self._role & HELPING_DUE)
            producing = max(1, producing - helping_due)
        return producing, helpers

    def _is_short(self, part: int, start: int, helpers: int) -> bool:
        ready = self.slots.count_ready(*((part, start) if self._credit is not None else ANYWHERE))
        return ready < self._queue.depth * helpers

    def advertise(self, run_bytes: int, nbytes: int, seconds: float) -> None:
        picoseconds = min(ANYWHERE[0], 1 + int(seconds * 1e12 / nbytes))
        self.slots.advertise(min(run_bytes, self._queue.most_bytes), picoseconds)

    def take(self, part: int, start: int, notices: Notices) -> tuple[QueuedBatch, Any] | None:
        """Take the earliest batch that begins no later than this: as it was queued, and unpacked."""
        if (slot := self.slots.claim(part, start)) < 0:
            return None
        self._source.slot, size = slot, self.slots.size(slot)
        self._buffer.attach(self._source)
        self._buffer.load(0, max(size, self._queue.run_bytes + _SLACK_BYTES))  # one size, so that it is reused
        end = size - _LENGTH_BYTES
        length = end - int.from_bytes(self._buffer.view(end, size))
        queued = QueuedBatch(*marshal.loads(self._buffer.view(length, end)), data=b"")  # type: ignore[misc]
        if not queued.description:
            return queued, None
        return queued, self._scan.unpack(queued.description, self._buffer.view(0, length), notices)

    def start_helping(self) -> None:
        self.set_role(HELPING)

    def set_holding(self, holding: bool) -> None:
        """A helper that has a chain's batch, or is about to take one, may put some of it back."""
        if self._role & HELPING:
            self.set_role(HELPING | PRODUCING * holding)

    def set_blocked(self, blocked: bool) -> None:
        if self._credit is not None and not self._role & HELPING:
            self.set_role(PRODUCING | HELPING_DUE if blocked else PRODUCING)


class _SlotSource(ByteSource):
    def __init__(self, slots: Slots) -> None:
        self.slot = -1
        self._slots = slots

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        self._slots.take(self.slot, pages)
        return True
