"""How many bytes a worker takes at a time."""

from blockalloc.formats.plan import BLOCK_BYTES, Plan

_AUTOMATIC_BYTES = 1 << 20  # stays in the CPU cache between the read and the function
_CALL_SECONDS = 0.05  # what is taken cannot be stolen, so this bounds how long others may idle at the end
_GROWTH = 4
# A batch costs about 40 us beyond the function, which matters only when the function runs at gigabytes a second.
_FASTEST_BYTES = 4 << 20
_FASTEST_CALL_SECONDS = 0.001


def full_run_bytes(plan: Plan, batch_bytes: int | None) -> int:
    if batch_bytes is None:
        return _AUTOMATIC_BYTES
    # Leave room for the last record to overhang, or every other run would need a second, tiny batch.
    return batch_bytes - min(batch_bytes // 8, BLOCK_BYTES) if plan.overhangs else batch_bytes


class Pace:
    """Large runs while calls are cheap, down to one block while they are slow. A given `batch_bytes` is kept to."""

    def __init__(self, plan: Plan, batch_bytes: int | None, windowed: bool) -> None:
        self._largest = _AUTOMATIC_BYTES if windowed else _FASTEST_BYTES  # a window counts on full batches
        self._automatic = batch_bytes is None
        self._full = full_run_bytes(plan, batch_bytes)
        self.run_bytes = BLOCK_BYTES if self._automatic else self._full

    def observe(self, nbytes: int, seconds: float, strain: float = 0.0) -> None:
        """The function took `seconds` for a batch of `nbytes`. A `strain` above 1 says that it gave too much."""
        if not self._automatic:
            self.run_bytes = self._full
            return
        strain = max(strain, seconds / _CALL_SECONDS, 1e-9)
        fitting = int(nbytes / strain)
        largest = max(self._full, min(int(fitting * _FASTEST_CALL_SECONDS / _CALL_SECONDS), self._largest))
        if strain > 1:
            self.run_bytes = max(BLOCK_BYTES, min(fitting, self.run_bytes, largest))
        elif fitting > self.run_bytes:
            self.run_bytes = min(fitting, _GROWTH * self.run_bytes, largest)

    def observe_nothing(self) -> None:
        """A run lay inside one long record."""
        self.run_bytes = min(_GROWTH * self.run_bytes, max(self._full, _AUTOMATIC_BYTES))
