"""The `progress` option."""

from collections.abc import Callable
from typing import Any

from blockalloc.core.spans import Gap
from blockalloc.io.scan import Scan
from blockalloc.steps.counts import StepCounts


class Progress:
    """Counts stored bytes. It never goes back, even when work is done again. A pipe's total is None until its end."""

    def __init__(self, scan: Scan, display: bool | Callable[[int, Any], object], title: str | None) -> None:
        self._scan = scan
        self._wanted = bool(display)
        self._total = scan.total_bytes() if display else 0
        self._done = self._given = self._skipped = 0
        self._shown = -1
        self._callback = display if callable(display) else None
        self._bar = None
        if display is True:
            from tqdm.auto import tqdm

            total = self._total if scan.size_is_known else None
            in_bytes = scan.stored_unit == "byte"
            self._bar = tqdm(
                desc=title, total=total, unit="B" if in_bytes else "item", unit_scale=in_bytes, unit_divisor=1024
            )

    def recount(self, gaps: list[Gap]) -> None:
        if not self._wanted:
            return
        if self._scan.size_is_known:
            self._done = self._total - self._scan.stored_bytes(gaps)
            self._show(min(self._done, self._total - 1) if gaps and self._total else self._done, self._total)
        elif gaps:
            self._show(self._done, None)
        else:
            self._shown = -1
            self._show(self._done, self._done)

    def advance(self, nbytes: int) -> None:
        if not self._wanted:
            return
        self._done += nbytes
        if self._scan.size_is_known:
            self._show(min(self._done, self._total - 1), self._total)  # only the gaps can say that all is done
        else:
            self._show(self._done, None)

    def count(self, counts: StepCounts | None) -> None:
        """Add to the records that have come out, and to the bad ones."""
        if self._bar is not None and counts:
            self._given, self._skipped = self._given + counts.given, self._skipped + counts.skipped
            self._bar.set_postfix_str(f"{self._given:,} out, {self._skipped:,} bad", refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, done: int, total: int | None) -> None:
        if done > self._shown:
            self._shown = done
            if self._callback:
                self._callback(done, total)
            elif self._bar is not None:
                self._bar.update(done - self._bar.n)
