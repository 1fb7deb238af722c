"""`stats` and `progress` for a job of several stages."""

from collections.abc import Callable, Sequence
from typing import Any

from blockalloc.io.scan import Scan
from blockalloc.runtime.settings import Recorder


class LaterRecorder:
    """Adds a stage's time to the workers' rows; and its bytes only if they are the input's, read for the first time."""

    def __init__(self, recorder: Recorder, counts_bytes: bool) -> None:
        self._recorder, self._counts_bytes = recorder, counts_bytes
        self.set_steps, self.set_spilled = recorder.set_steps, recorder.set_spilled

    def begin(self, sizes: Sequence[int], unit: str, workers: int) -> None:
        pass

    def add(self, worker: int, metrics: Any) -> None:
        self._recorder.add(worker, metrics if self._counts_bytes else metrics._replace(bytes=0, intervals=()))


class JobProgress:
    """For a `progress` function: the total is the input's size, and each stage counts for an equal share of it."""

    def __init__(self, callback: Callable[[int, Any], object], first: Scan, stages: int) -> None:
        self._callback, self._stages, self._shown = callback, stages, -1
        self._total = first.total_bytes() if first.size_is_known else None

    def of_stage(self, number: int) -> Callable[[int, Any], None]:
        def show(done: int, total: int | None) -> None:
            is_end = number == self._stages - 1 and done == total
            if self._total is None:  # a pipe's bytes, and then nothing new until the end
                done = done if number == 0 else max(0, self._shown)
            elif is_end:
                done = self._total
            else:
                done = min(int(self._total * (number + done / (total or 1)) / self._stages), self._total - 1)
            if done > self._shown or (is_end and self._total is None):
                self._shown = done
                self._callback(done, done if is_end else self._total)

        return show
