"""Which worker is in which round. A death ends the round, and the next begins without waiting for anybody.

A worker that is still in an earlier round is a straggler. What it holds is left out of the later ones, and it joins the
latest when it is back.
"""

import contextlib
import time
from collections import Counter
from typing import TYPE_CHECKING

from blockalloc.core.spans import ANYWHERE, Gap, Position, Span, Stretch, first_of
from blockalloc.runtime.coordinator.progress import Progress
from blockalloc.runtime.coordinator.reorder import ReorderBuffer
from blockalloc.runtime.coordinator.retries import RetryPolicy
from blockalloc.runtime.executors import Executor
from blockalloc.runtime.gaps import Gaps, cut, divide
from blockalloc.runtime.job import Job, Round
from blockalloc.runtime.settings import Settings
from blockalloc.runtime.shared.backpressure import Backpressure
from blockalloc.runtime.shared.blockmap import BlockMap, count_blocks
from blockalloc.runtime.shared.control import Activity, Control, Holdings

if TYPE_CHECKING:
    from blockalloc.runtime.coordinator.feeder import Feeder
    from blockalloc.runtime.shared.batchqueue import BatchQueue

_FAR_BYTES = 1 << 20
_READERS_SECONDS = 0.3  # for a compressed file's reader to say where it stopped, which saves decoding up to there


class Rounds:
    latest: Round
    limit: Position | None = None  # nothing from here on is wanted any more

    def __init__(
        self,
        job: Job,
        settings: Settings,
        executor: Executor,
        gaps: Gaps,
        retries: RetryPolicy,
        progress: Progress,
        reorder: ReorderBuffer | None,
    ) -> None:
        self._job = job
        self._scan = job.scan
        self._settings = settings
        self._executor = executor
        self._workers = executor.size
        self._gaps = gaps
        self._retries = retries
        self._progress = progress
        self._reorder = reorder
        self.feeder: Feeder | None = None
        self._open: list[Round] = []
        self._members: dict[int, Round] = {}
        self._received: Counter[int] = Counter()  # by worker: its reports in its round
        self._stragglers: dict[int, Holdings] = {}
        self._keepers: dict[int, list[tuple[int, int]]] = {}  # by part: where workers stopped in it, and who
        self._next_at: float | None = None  # once the latest round has ended
        self._stopped = False
        self._far: Position | None = None

    def begin(self) -> Round:
        """Begin the first round, which has every worker."""
        self._feed([gap for gap in self._gaps.remaining() if not count_blocks(self._scan, gap, 1)])
        self._members = dict.fromkeys(range(self._workers), self._new_round(after_death=False))
        return self.latest

    def of(self, worker: int) -> Round:
        return self._members.get(worker) or self.latest

    def activity(self, worker: int) -> Activity | None:
        return self._members[worker].control.activity(worker) if worker in self._members else None

    def count_report(self, worker: int) -> None:
        self._received[worker] += 1

    def end(self) -> None:
        """End the round, and have another follow, because some of its work may never be reported."""
        if self._next_at is not None or self._stopped:
            return
        control = self.latest.control
        control.stop()
        for worker, round in self._members.items():
            if round is self.latest:
                self._stragglers[worker] = control.holdings(worker)
        self._next_at = time.monotonic() + _READERS_SECONDS * (self._scan.queues_batches and not self.feeder)

    def stop(self, finished: bool = False) -> None:
        """Stop for good. Workers that are left to find the end of a round tell the sync table of it."""
        self._stopped, self._next_at = True, None
        for round in self._open:
            if not (finished and len(self._open) == 1):
                round.control.stop(for_good=True)

    def leave(self, worker: int, kept: Position | None) -> None:
        """Take out a worker that has finished or died. It can carry on from `kept` more cheaply than others."""
        self._members.pop(worker, None)
        self._received.pop(worker, None)
        holdings = self._stragglers.pop(worker, None)
        if holdings and self._next_at is None and not self._stopped and self._rejoin(worker, holdings):
            return
        if kept:
            self._keepers.setdefault(kept[0], []).append((kept[1], worker))

    def relieve(self, kept: Position) -> None:
        """A worker is being replaced in the middle of a compressed file, which the next would decode again up to there.

        If that is far, the caller reads the rest, so that it happens once and not for each replacement.
        """
        part, offset = kept
        seek_points = (
            seek_point[0]
            for place, seek_point in self._gaps.seek_points.items()
            if place[0] == part and place[1] <= offset
        )
        if offset - max(seek_points, default=0) >= _FAR_BYTES and self._next_at is not None:
            self._far = kept

    def advance(self) -> None:
        """Begin the next round, if it is time."""
        if self._next_at is None:
            return
        if time.monotonic() < self._next_at and any(round is self.latest for round in self._members.values()):
            return
        if any(self._received[worker] < holdings.sent for worker, holdings in self._stragglers.items()):
            return  # those reports are in its socket already
        self._next_at = None
        if self._far and (self.feeder is None or self.feeder.is_drained()):
            rest = divide(self._scan, self._wanted(), [(self._far, (self._far[0], ANYWHERE[1]))])[0]
            self._feed(divide(self._scan, rest, self._held())[1])
        self._far = None
        round = self._new_round(after_death=True)
        for worker in range(self._workers):
            if worker not in self._members:
                self._join(worker, round)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._open:
                stack.callback(self._open.pop().close)
            if self.feeder:
                stack.callback(self.feeder.close)

    def _feed(self, gaps: list[Gap]) -> None:
        if gaps:
            from blockalloc.runtime.coordinator.feeder import Feeder

            self.feeder = Feeder(self._job, list(self._scan.spans_of(gaps)), self._workers)

    def _claimable(self, gaps: list[Gap]) -> list[Gap]:
        """The gaps that neither a straggler nor the feeder has."""
        return divide(self._scan, gaps, [*self._held(), *(self.feeder.stretches if self.feeder else ())])[1]

    def _rejoin(self, worker: int, holdings: Holdings) -> bool:
        """Let a straggler join, with what it held and did not finish; not if others are idle and could share that."""
        unfinished = divide(self._scan, self._wanted(), holdings.stretches)[0]
        unfinished = divide(self._scan, unfinished, self._held())[1]
        has_moved = any(
            self.latest.begun.get(at) != path for at, path in self._gaps.begun.items() if _is_in(at, holdings)
        )
        if has_moved or (unfinished and len(self._members) < self._workers - 1):
            self.end()
            return False
        if self.feeder:
            self.feeder.withhold(self._held())
        spans = list(self._scan.spans_of(self._claimable(unfinished)))
        self._join(worker, self.latest._replace(kept={worker: spans}))
        return True

    def _join(self, worker: int, round: Round) -> None:
        self._members[worker] = self.latest
        self._executor.join(worker, round)

    def _wanted(self) -> list[Gap]:
        gaps = self._gaps.remaining()
        return cut(self._scan, gaps, self.limit)[0] if self.limit else gaps

    def _held(self) -> list[Stretch]:
        return [stretch for holdings in self._stragglers.values() for stretch in holdings.stretches]

    def _new_round(self, after_death: bool) -> Round:
        for round in self._open[:]:
            if not any(round is used for used in self._members.values()):
                self._open.remove(round)
                round.close()
        flow, workers = self._job.flow, self._workers
        self._progress.recount(self._gaps.remaining())
        kept, shared = self._share_out(self._claimable(self._wanted()))
        blocks = self._executor.map_blocks(shared, self._settings)
        queue, backpressure = self._new_queue(blocks, len(kept)), None
        if flow.backpressure and self._settings.client is None:  # on Dask, the tasks in flight are the limit
            helping = flow.ordered and bool(queue)
            backpressure = Backpressure(workers, blocks.claim_bytes, helping, flow.batch_scale, flow.result_bytes)
        seek_points, poison = dict(self._gaps.seek_points), self._retries.poison(self._gaps.holds)
        begun = dict(self._gaps.begun)
        self.latest = Round(
            blocks, Control(workers), backpressure, queue, kept, seek_points, after_death, poison, begun
        )
        self._open.append(self.latest)
        if self._reorder and backpressure:
            self._reorder.start_round(backpressure)
        if self.feeder:
            self.feeder.start_round(self.latest, self._held())
        return self.latest

    def _share_out(self, gaps: list[Gap]) -> tuple[dict[int, list[Span]], list[Gap]]:
        """A gap goes to the worker that stopped nearest before it, if one kept its place there; else to anybody."""
        keepers, self._keepers = self._keepers, {}
        kept: dict[int, list[Span]] = {}
        shared = []
        for gap in gaps:
            part, start = first_of(gap)
            behind = [keeper for keeper in keepers.get(part, ()) if keeper[0] <= start]
            if behind and isinstance(gap, Span):
                kept.setdefault(max(behind)[1], []).append(gap)
            else:
                shared.append(gap)
        return kept, shared

    def _new_queue(self, blocks: BlockMap, keepers: int) -> "BatchQueue | None":
        settings = self._settings
        shares = self._scan.queues_batches or self._job.has_steps
        among_workers = shares and self._workers > 1 and settings.steal and settings.client is None
        if not (among_workers or self.feeder):
            return None
        from blockalloc.runtime.shared.batchqueue import BatchQueue

        try:
            idle = max(0, self._workers - blocks.most_claims - keepers)
            return BatchQueue(self._workers, idle, settings.batch_bytes, self._job.flow.batch_scale)
        except OSError as error:
            if not self.feeder:
                return None  # each part's reader can scan it alone
            error.add_note("while setting aside memory for a pipe's batches, which `ulimit -f` limits too")
            raise


def _is_in(position: Position, holdings: Holdings) -> bool:
    return any(start <= position < stop for start, stop in holdings.stretches)
