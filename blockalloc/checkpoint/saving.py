"""When a stage's progress is recorded, and whether a record is this stage's."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import cloudpickle

from blockalloc.checkpoint import migrations
from blockalloc.checkpoint.differences import STEPS, check_arguments, check_functions
from blockalloc.checkpoint.file import CheckpointFile
from blockalloc.checkpoint.fingerprint import fingerprint
from blockalloc.core.machine import own_hash_seed
from blockalloc.core.spans import Span
from blockalloc.io.scan import Scan
from blockalloc.io.staging.file import folder_made
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Settings
from blockalloc.steps.tally import BadTally

if TYPE_CHECKING:
    from blockalloc.steps.chain import Chain

_SAVE_SECONDS = 1.0
_SAVING_SHARE = 0.1  # of the caller's time at most, however large the partial result grows


class Checkpoint:
    """One stage's progress, as found on disk and then as committed. Leaving its `with` without an error removes it."""

    def __init__(
        self, scan: Scan, chain: "Chain | None", settings: Settings, operation: str, functions: dict[str, Any]
    ) -> None:
        """`operation` and `functions` are the sink's."""
        assert settings.checkpoint
        path, key, steps = settings.checkpoint, settings.checkpoint_key, chain.steps if chain else ()
        numbered = {f"{step.method} {number}": step.function for number, step in enumerate(steps, 1)}
        self._functions = (
            functions | {"init": settings.init} | ({STEPS: " ".join(numbered)} if steps else {}) | numbered
        )
        self._scan = scan
        self._unskipped_depths = 0 if chain and chain.skips else 1 + sum(step.drops for step in steps)
        self._header: dict[str, Any] = {
            "operation": operation,
            **scan.signature(),
            "key": None if key is None else repr(key),
            "functions": fingerprint(self._functions) if key is None else {},
            "hash_seed": own_hash_seed(),
        }
        self.gaps, self.bad = Gaps(scan, scan.gaps()), BadTally()
        self.state: Any = None  # what the sink had made of the spans that are done
        with contextlib.ExitStack() as stack:
            stack.enter_context(folder_made(os.path.dirname(path)))
            self._file = stack.enter_context(contextlib.closing(CheckpointFile(path)))
            self.resumed = self._stored = self._load()
            self._held = stack.pop_all()
        self._unsaved, self._next_save = False, time.monotonic() + _SAVE_SECONDS

    @property
    def hash_seed(self) -> int:
        """The one that the job's workers have had so far."""
        return int(self._header["hash_seed"])

    def commit(self, report: Report, snapshot: Callable[[], Any]) -> None:
        """Note a report that the sink has committed, and save if it is time."""
        self.gaps.fill(report)
        if report.bad:
            self.bad.merge(report.bad)
        elif report.spans:
            for depth in range(self._unskipped_depths):  # a later run may skip, and must not find it hopeless
                self.bad.note_good(depth, min(report.spans)[:2])
        self._unsaved = self._unsaved or bool(report.spans)
        if self._unsaved and (began := time.monotonic()) >= self._next_save:
            self.save(snapshot())
            now = time.monotonic()
            self._next_save = now + max(_SAVE_SECONDS, (now - began) / _SAVING_SHARE)

    def rescue(self, snapshot: Callable[[], Any]) -> None:
        """Save what can be saved, after an error that came between two commits."""
        with contextlib.suppress(Exception):
            if self._forget_changing_values() or self._unsaved:
                self.save(snapshot())

    def save(self, state: Any) -> None:
        gaps = list(self._scan.spans_of(self.gaps.remaining()))
        seek_points = [[*gap, *seek_point] for gap, seek_point in self.gaps.seek_points.items()]
        progress = {"gaps": gaps, "entries": seek_points, "bad": self.bad.dump()}
        self._file.save(self._header | progress, cloudpickle.dumps(state, 5))
        self._stored, self._unsaved = True, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        try:
            if kind is None:
                self._file.remove()
        finally:
            self._held.__exit__(kind, *details)

    def _load(self) -> bool:
        """Take up the stored progress, if there is any. It is refused unless it is this stage's."""
        if (found := self._file.load()) is None:
            return False
        ours, path = self._header, self._file.path
        stored = migrations.upgrade_header(found[0], ours)
        check_arguments(path, stored, ours)
        if ours["key"] is None:
            is_old = stored["version"] < 3  # it is compared the way that it was made
            digests = fingerprint(self._functions, lenient=True) if is_old else ours["functions"]
            check_functions(path, stored["functions"], digests, self._functions)
            ours["functions"] |= {label: None for label, digest in stored["functions"].items() if digest is None}
        seek_points = {(part, start): tuple(seek_point) for part, start, *seek_point in stored["entries"]}
        self.gaps = Gaps(self._scan, self._scan.resume([Span(*gap) for gap in stored["gaps"]]), seek_points)
        self.bad, ours["hash_seed"] = BadTally.load(stored["bad"]), stored["hash_seed"]
        self.state = migrations.load_state(found[1], path)
        return True

    def _forget_changing_values(self) -> bool:
        """Leave out of the fingerprint what the scan itself changed, such as a cache. True if the file needs that."""
        before = self._header["functions"]
        if before:
            now = fingerprint(self._functions)
            self._header["functions"] = {label: was if now.get(label) == was else None for label, was in before.items()}
        return self._stored and self._header["functions"] != before
