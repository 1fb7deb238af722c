"""How a job's exchanges share out its memory, and how finely they cut their work."""

import shutil

from blockalloc.core.machine import available_memory, default_workers
from blockalloc.io.spill.folder import SpillFolders
from blockalloc.io.spill.runs import RunTarget
from blockalloc.io.storage.local import LocalFolder
from blockalloc.runtime.executors.cluster import memory_of_a_thread, threads_to_plan_for
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.exchange.lanes import Lane, RangeSize, plan_merges, size_of

_RUN_SHARE, _MERGE_SHARE = 0.6, 0.4  # of a worker's memory: for the run that it writes, and the lanes that it reads
_LEAST_RUN_BYTES, _MOST_RUN_BYTES = 64 << 10, 128 << 20
_LEAST_MERGE_BYTES = 1 << 20
_LEAST_GROUP_BYTES = 8 << 20
_LEAST_WINDOW_BYTES, _MOST_WINDOW_BYTES = 64 << 10, 2 << 20
_WINDOWS = 64  # that a merge has room for; each lane holds two
_DISTANT_LANE_BYTES = 1 << 20

# On a cluster, whose threads cannot share a range.
_RANGES_PER_THREAD, _SAMPLES_PER_RANGE = 8, 8
_MOST_RANGE_BYTES, _MOST_STREAMED_BYTES = 128 << 20, 8 << 20
_FINE_SAMPLE_BYTES, _MOST_FINE_SAMPLES = 64, 4096
_FEW_LANES = 4


class Room:
    """A job's memory and spill folder."""

    def __init__(self, settings: Settings, folders: SpillFolders, is_streamed: bool) -> None:
        """The results of a job that `is_streamed` go to the caller."""
        self.folders, self._durable, self._on_cluster = folders, bool(settings.checkpoint), settings.client is not None
        if self._on_cluster:
            self.workers = threads_to_plan_for(settings.client)
            self.share = (settings.memory or self.workers * memory_of_a_thread(settings.client) // 4) // self.workers
        else:
            self.workers = default_workers() if settings.workers is None else max(1, settings.workers)
            self.share = (settings.memory or available_memory() // 4) // self.workers
        self.run_bytes = min(max(int(self.share * _RUN_SHARE), _LEAST_RUN_BYTES), _MOST_RUN_BYTES)
        self.merge_bytes = max(int(self.share * _MERGE_SHARE), _LEAST_MERGE_BYTES)
        self.group_limit = max(self.share, _LEAST_GROUP_BYTES)
        self._most_range_bytes = _MOST_STREAMED_BYTES if is_streamed else _MOST_RANGE_BYTES

    def target(self, written: int, expected: int) -> RunTarget:
        """For a stage that has `written` so many bytes. Where all that it will write is known, that is `expected`."""
        number, folder = len(self.folders.folders) - 1, self.folders.folders[-1]
        if folder.is_remote:
            window = min(max(self.merge_bytes // _WINDOWS, _LEAST_WINDOW_BYTES), _MOST_WINDOW_BYTES)
            target = RunTarget(number, folder, 0, window)
        else:  # compressing pays only once runs outgrow the page cache, or threaten to fill the disk
            plain = min(available_memory() // 2 - written, shutil.disk_usage(folder.path).free // 4)
            target = RunTarget(number, LocalFolder(folder.path, self._durable), plain // self.workers)
        if not self._on_cluster:
            return target
        interval = max(_FINE_SAMPLE_BYTES, self._range_bytes(expected) // _SAMPLES_PER_RANGE)
        return target._replace(
            sample_bytes=interval, most_samples=_MOST_FINE_SAMPLES if expected else target.most_samples
        )

    def plan(self, lanes: list[Lane], of_records: bool) -> tuple[list[list[int]], RangeSize]:
        """The sets of these lanes that must first become one each, and the ranges for whatever reads them next."""
        merges, size = plan_merges(lanes, self.merge_bytes), RangeSize()
        far = RangeSize(size.least, _DISTANT_LANE_BYTES)
        if not self._on_cluster:
            return merges, far if self.folders.folders[-1].is_remote else size
        if merges or not of_records:
            return merges, far
        # Runs and ranges both grow with the cluster, and each range reads every lane: so the lanes must not.
        wanted = self._range_bytes(sum(map(size_of, lanes)))
        if len(lanes) > (most := max(_FEW_LANES, wanted // size.per_lane)):
            sets = (list(range(first, len(lanes), most)) for first in range(most))
            return [numbers for numbers in sets if len(numbers) > 1], far
        return [], RangeSize(wanted, 0)

    def _range_bytes(self, total: int) -> int:
        return max(1, min(total // (_RANGES_PER_THREAD * self.workers), self._most_range_bytes))
