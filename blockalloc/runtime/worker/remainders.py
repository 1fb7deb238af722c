"""What is left of batches whose records proved slow. It is cut small for any worker that is waiting."""

import contextlib
from bisect import insort
from typing import TYPE_CHECKING, Any

from blockalloc.formats.batch import narrow_batch
from blockalloc.io.scan import Scan
from blockalloc.runtime.messages import QueuedBatch

if TYPE_CHECKING:
    from blockalloc.runtime.shared.batchqueue import Helper
    from blockalloc.steps.chain import Chain

Half = tuple[QueuedBatch, Any]  # with its batch, and not packed


def split(queued: QueuedBatch, batch: Any, offset: int) -> tuple[Half, Half]:
    """Cut a batch in two, at an offset where a record begins."""
    share = (offset - batch.start) / (batch.stop - batch.start)
    stored = queued.stored_start + int((queued.stored_stop - queued.stored_start) * share)
    seek_point = queued.seek_point if queued.seek_point and queued.seek_point[0] <= offset else None
    front = queued._replace(stop=offset, stored_stop=stored, seek_point=seek_point)
    back = queued._replace(start=offset, stored_start=stored)
    return (front, narrow_batch(batch, batch.start, offset)), (back, narrow_batch(batch, offset, batch.stop))


def packed(scan: Scan, queued: QueuedBatch, batch: Any) -> QueuedBatch:
    description, data = scan.pack(batch)
    return queued._replace(description=description, data=data)


class Remainders:
    """One worker's remainders, earliest first. It has several only if it helped others while its own had to wait."""

    def __init__(self) -> None:
        self.held: list[tuple[QueuedBatch, Any, int]] = []  # each with its batch, and about how long a slice of it is

    def keep(self, queued: QueuedBatch, batch: Any, slice_length: int) -> None:
        insort(self.held, (queued, batch, slice_length), key=lambda remainder: remainder[0][:2])

    def share(self, helper: "Helper", scan: Scan, chain: "Chain", has_more: bool) -> bool:
        """Hand over slices from the front of the first, as long as they are wanted. False if none of it is left.

        The last slice is kept, unless this worker `has_more` to read.
        """
        queued, batch, slice_length = self.held[0]
        with contextlib.suppress(OSError):  # no room for a very long one
            while helper.is_wanted(queued.part, queued.start):
                if (offset := chain.record_after(batch, slice_length)) >= batch.stop:
                    if has_more and helper.put(packed(scan, queued, batch)):
                        del self.held[0]
                        return False
                    break
                front, back = split(queued, batch, offset)
                if not helper.put(packed(scan, *front)):
                    break
                queued, batch = back
        self.held[0] = queued, batch, slice_length
        return True
