"""How many records went into and came out of each step. The counts travel with the spans, so they are exact."""

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from blockalloc.steps.base import Step


class StepStats(NamedTuple):
    """What one step did, over the whole job."""

    name: str
    """As given, or else the function's."""
    records_in: int
    records_out: int
    bad: int
    """Records that were set aside at this step."""
    seconds: float
    """In its function, summed over workers and over calls that ran at once."""


class StepCounts(NamedTuple):
    """Where the items of some spans ended. A checkpoint stores its fields, in order."""

    given: int  # those that came out of the last step
    skipped: int  # the bad ones, with those that did not parse
    ended: Sequence[int]  # these three are by step
    bad: Sequence[int]
    seconds: Sequence[float]

    def plus(self, other: "StepCounts | None") -> "StepCounts":
        if other is None or len(other.ended) != len(self.ended):  # a checkpoint_key may vouch for other steps
            return self
        by_step = (list(map(operator.add, ours, theirs)) for ours, theirs in zip(self[2:], other[2:], strict=True))
        return StepCounts(self.given + other.given, self.skipped + other.skipped, *by_step)

    def rows(self, steps: Sequence[Step]) -> list[StepStats]:
        return list(self._backwards(steps))[::-1]

    def _backwards(self, steps: Sequence[Step]) -> Iterator[StepStats]:
        out = self.given
        for step, ended, bad, seconds in reversed(list(zip(steps, *self[2:], strict=True))):
            taken = ended if step.expands else ended + out
            yield StepStats(step.name, taken, out, bad, seconds)
            out = taken


def no_counts(steps: Sequence[Step]) -> StepCounts:
    return StepCounts(0, 0, [0] * len(steps), [0] * len(steps), [0.0] * len(steps))
