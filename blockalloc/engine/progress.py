"""The `progress` option."""

from collections.abc import Callable

from blockalloc.inputs.plan import Plan, Span


class Progress:
    """Counts stored bytes. It never goes back, even when work is done again."""

    def __init__(self, plan: Plan, display: bool | Callable[[int, int], object]) -> None:
        self._plan = plan
        self._total = plan.stored_bytes()
        self._done = 0
        self._shown = -1
        self._callback = display if callable(display) else None
        self._bar = None
        if display is True:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=self._total, unit="B", unit_scale=True, unit_divisor=1024)

    def recount(self, gaps: list[Span]) -> None:
        parts = self._plan.parts
        self._done = self._total - sum(parts[part].stored_bytes(start, stop) for part, start, stop in gaps)
        self._show(self._done)

    def advance(self, nbytes: int) -> None:
        self._done += nbytes
        self._show(min(self._done, self._total - 1))  # only the gaps can say that all is done

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, done: int) -> None:
        if done > self._shown:
            self._shown = done
            if self._callback:
                self._callback(done, self._total)
            elif self._bar is not None:
                self._bar.update(done - self._bar.n)
