"""Each executor runs Scanners somewhere and brings their messages back; none decides anything."""

from blockalloc.core.machine import default_workers
from blockalloc.core.spans import Gap
from blockalloc.io.scan import Scan
from blockalloc.runtime.executors.base import Executor
from blockalloc.runtime.job import Job
from blockalloc.runtime.settings import Settings

__all__ = ["Executor", "count_workers", "start_executor"]

_FEW_RECORDS_BYTES = 64  # however few records there are, each may take minutes


def count_workers(scan: Scan, gaps: list[Gap], settings: Settings, has_steps: bool) -> int:
    if settings.client is not None:
        return max(1, int(sum(settings.client.nthreads().values())))
    if settings.workers is not None:
        return max(1, settings.workers)
    most, blocks = default_workers(), 0
    shared_bytes = _FEW_RECORDS_BYTES if has_steps else scan.block_bytes
    shares = scan.queues_batches or has_steps
    for index, start, stop in scan.spans_of(gaps):
        part = scan.parts[index]
        blocks += max(part.count_blocks(start, stop, 1), part.likely_bytes(start, stop) // shared_bytes * shares)
        if blocks >= most:
            return most
    return blocks


def start_executor(job: Job, size: int, settings: Settings, hash_seed: int | None) -> Executor:
    """The executor that the settings ask for. Each is imported only when it is wanted, since start-up time matters."""
    if settings.client is not None:
        from blockalloc.runtime.executors.dask import DaskExecutor

        return DaskExecutor(job, size, settings.client)
    if settings.in_caller:
        from blockalloc.runtime.executors.local import InlineExecutor, ThreadExecutor

        return InlineExecutor(job, size) if settings.workers == 0 else ThreadExecutor(job, size)
    from blockalloc.runtime.executors.processes.executor import ProcessExecutor

    return ProcessExecutor(job, size, hash_seed)
