"""The `concurrency` of a step: one count of its running calls for the whole job."""

from collections.abc import Sequence

from blockalloc.allocator.region import Region
from blockalloc.steps.base import Step

_HELD, _WANTED = range(2)  # for each worker, after the step's first word, which counts its changes


class Permits:
    """For workers that share no memory: each of `workers` has an equal share. It pickles."""

    def __init__(self, steps: Sequence[Step], workers: int) -> None:
        self.workers = workers
        self._limits = [step.concurrency or 0 for step in steps]

    def ask(self, worker: int, step: int, running: int, ready: int) -> int:
        """How many of a worker's `ready` calls may begin. It gives back any permits beyond those and the `running`."""
        return max(0, min(ready, self._limits[step] // self.workers - running))

    def release(self, worker: int) -> None:
        """Take back all that a dead worker held."""

    def close(self) -> None:
        pass


class SharedPermits(Permits):
    """Each worker says how many it holds, so that none is lost with it. Any one may hold them all, if no other asks."""

    def __init__(self, steps: Sequence[Step], workers: int) -> None:
        super().__init__(steps, workers)
        self._stride = 1 + 2 * workers
        self._region = Region.create("permits", self._stride * len(steps))

    def ask(self, worker: int, step: int, running: int, ready: int) -> int:
        """Ordering: a worker stores its count before it swaps the first word, which is acquire-release, and loads that
        word before the others' counts. So of two that take permits at once, one sees the other's, or tries again.
        """
        words, first, limit = self._region.mapping(), step * self._stride, self._limits[step]
        own = first + 1 + 2 * worker
        words.store(own + _WANTED, running + ready)
        words.store(own + _HELD, running)
        while ready:
            changes = words.load(first)
            rows = (row for row in range(first + 1, first + self._stride, 2) if row != own)
            others = [(words.load(row + _HELD), words.load(row + _WANTED)) for row in rows]
            fair = limit // (1 + sum(wanted > 0 for _, wanted in others))
            allowed = min(ready, limit - running - sum(max(held, min(wanted, fair)) for held, wanted in others))
            if allowed <= 0:
                break
            words.store(own + _HELD, running + allowed)
            if words.compare_and_swap(first, changes, changes + 1):
                return allowed
            words.store(own + _HELD, running)
        return 0

    def release(self, worker: int) -> None:
        for step in range(len(self._limits)):
            self.ask(worker, step, 0, 0)

    def close(self) -> None:
        self._region.close()
