"""What is left of batches whose records proved slow. It is cut small for any worker that is waiting."""

from bisect import insort
from typing import TYPE_CHECKING, Any

from blockalloc.engine.messages import Parcel
from blockalloc.inputs.plan import Plan

if TYPE_CHECKING:
    from blockalloc.engine.handover import Helper


def split(plan: Plan, parcel: Parcel, batch: Any, offset: int) -> tuple[tuple[Parcel, Any], tuple[Parcel, Any]]:
    """Each half with its batch. A record of `batch` begins at `offset`. The halves are not packed."""
    assert plan.chain
    share = (offset - batch.start) / (batch.stop - batch.start)
    stored = parcel.stored_start + int((parcel.stored_stop - parcel.stored_start) * share)
    entry = parcel.entry if parcel.entry and parcel.entry[0] <= offset else None
    return (
        (parcel._replace(stop=offset, stored_stop=stored, entry=entry), plan.chain.narrow(batch, batch.start, offset)),
        (parcel._replace(start=offset, stored_start=stored), plan.chain.narrow(batch, offset, batch.stop)),
    )


def packed(plan: Plan, parcel: Parcel, batch: Any) -> Parcel:
    description, data = plan.pack(batch)
    return parcel._replace(description=description, data=data)


class Remainders:
    """One worker's, earliest first. It has several only if it helped others while its own had to wait."""

    def __init__(self, plan: Plan) -> None:
        self.held: list[tuple[Parcel, Any, int]] = []  # each with its batch, and about how many bytes fill a slice
        self._plan = plan

    def keep(self, parcel: Parcel, batch: Any, slice_bytes: int) -> None:
        insort(self.held, (parcel, batch, slice_bytes), key=lambda remainder: remainder[0][:2])

    def share(self, helper: "Helper") -> None:
        """Hand over slices from the front of the first, as long as they are wanted and something is left."""
        plan, (parcel, batch, slice_bytes) = self._plan, self.held[0]
        assert plan.chain
        while helper.is_wanted(parcel.part) and (offset := plan.chain.record_after(batch, slice_bytes)) < batch.stop:
            front, back = split(plan, parcel, batch, offset)
            try:
                if not helper.put(packed(plan, *front)):
                    break
            except OSError:  # no room for a very long one
                break
            parcel, batch = back
        self.held[0] = parcel, batch, slice_bytes
