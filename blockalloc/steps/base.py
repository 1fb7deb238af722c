"""What a step is, and the two that the compiled loop knows itself."""

from collections.abc import Callable, Iterable
from typing import Any


class Step:
    """Records in, records out. A subclass gives `method` and `apply`.

    The loop knows which input record each one came from, so bad records, timeouts, order and checkpoints need nothing
    of a step.
    """

    method: str  # of Source. Checkpoints know the step by this and its function
    drops = True  # it may give nothing for a record
    changes = True  # what it gives may differ from what it was given

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def apply(self, record: Any) -> Iterable[Any]:
        """The records that come of one."""
        raise NotImplementedError


class Each(Step):
    method, drops = "each", False


class Filter(Step):
    method, changes = "filter", False
