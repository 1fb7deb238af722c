"""What is left of batches whose records proved slow. It is cut small for any worker that is waiting."""

from bisect import insort
from typing import TYPE_CHECKING, Any

from blockalloc.io.scan import Scan
from blockalloc.runtime.messages import QueuedBatch

if TYPE_CHECKING:
    from blockalloc.runtime.shared.batchqueue import Helper


def split(
    scan: Scan, queued: QueuedBatch, batch: Any, offset: int
) -> tuple[tuple[QueuedBatch, Any], tuple[QueuedBatch, Any]]:
    """Each half with its batch. A record of `batch` begins at `offset`. The halves are not packed."""
    assert scan.chain
    share = (offset - batch.start) / (batch.stop - batch.start)
    stored = queued.stored_start + int((queued.stored_stop - queued.stored_start) * share)
    seek_point = queued.seek_point if queued.seek_point and queued.seek_point[0] <= offset else None
    return (
        (
            queued._replace(stop=offset, stored_stop=stored, seek_point=seek_point),
            scan.chain.narrow(batch, batch.start, offset),
        ),
        (queued._replace(start=offset, stored_start=stored), scan.chain.narrow(batch, offset, batch.stop)),
    )


def packed(scan: Scan, queued: QueuedBatch, batch: Any) -> QueuedBatch:
    description, data = scan.pack(batch)
    return queued._replace(description=description, data=data)


class Remainders:
    """One worker's, earliest first. It has several only if it helped others while its own had to wait."""

    def __init__(self, scan: Scan) -> None:
        self.held: list[tuple[QueuedBatch, Any, int]] = []  # each with its batch, and about how many bytes fill a slice
        self._scan = scan

    def keep(self, queued: QueuedBatch, batch: Any, slice_bytes: int) -> None:
        insort(self.held, (queued, batch, slice_bytes), key=lambda remainder: remainder[0][:2])

    def share(self, helper: "Helper") -> None:
        """Hand over slices from the front of the first, as long as they are wanted and something is left."""
        scan, (queued, batch, slice_bytes) = self._scan, self.held[0]
        assert scan.chain
        while helper.is_wanted(queued.part) and (offset := scan.chain.record_after(batch, slice_bytes)) < batch.stop:
            front, back = split(scan, queued, batch, offset)
            try:
                if not helper.put(packed(scan, *front)):
                    break
            except OSError:  # no room for a very long one
                break
            queued, batch = back
        self.held[0] = queued, batch, slice_bytes
