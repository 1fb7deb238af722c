"""blockalloc runs your own Python functions over huge files of records, and deduplicates, shuffles, sorts and saves the
results: on every core, in bounded memory, and resumable after any kill.

The names listed here, `blockalloc.reference` and `blockalloc/handle.pxd` are public. Everything else is private.
"""

import typing as _typing

from blockalloc.core.stalebuild import refuse_stale_build as _refuse_stale_build

try:
    _refuse_stale_build()  # first, since stale modules may not even load
    from blockalloc.allocator.scan import ParallelScan
except ModuleNotFoundError as error:
    raise ImportError(
        f"blockalloc's compiled modules are missing from {__path__[0]}. If that is a source checkout, build them with "
        "`pip install -e .`, or run from another folder so that it does not shadow the installed package."
    ) from error

from blockalloc.allocator.schedule import Schedule, plan_workers
from blockalloc.allocator.syncscan import SyncScanTable
from blockalloc.allocator.worker import Worker
from blockalloc.api.cache import evict
from blockalloc.api.readers import blocks, csv, files, json, jsonl, lines, npy, parquet, records, warc, webdataset
from blockalloc.api.source import Source
from blockalloc.api.stats import ScanStats
from blockalloc.core import imports as _imports  # noqa: F401  (it must see the user's imports from now on)
from blockalloc.core.errors import (
    BlockallocError,
    CheckpointRefusedError,
    FileChangedError,
    FormatError,
    FormatWarning,
    StaleHandleError,
    WorkerLostError,
)
from blockalloc.formats.batch import Batch
from blockalloc.sinks.merge import merge
from blockalloc.steps.badrecords import BadRecord

_LAZY = {  # most scans do not need them
    "File": "blockalloc.formats.archive.files",
    "WarcRecord": "blockalloc.formats.archive.warc",
    "ParallelWriter": "blockalloc.io.append.writer",
    "TapeSet": "blockalloc.io.spill.tapes",
    "items": "blockalloc.api.items",
}

if _typing.TYPE_CHECKING:
    from blockalloc.api.items import items
    from blockalloc.formats.archive.files import File
    from blockalloc.formats.archive.warc import WarcRecord
    from blockalloc.io.append.writer import ParallelWriter
    from blockalloc.io.spill.tapes import TapeSet
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'blockalloc' has no attribute {name!r}")
        return getattr(__import__(_LAZY[name], fromlist=[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]


__version__ = "0.2.0"

__all__ = [
    "BadRecord",
    "Batch",
    "BlockallocError",
    "CheckpointRefusedError",
    "File",
    "FileChangedError",
    "FormatError",
    "FormatWarning",
    "ParallelScan",
    "ParallelWriter",
    "ScanStats",
    "Schedule",
    "Source",
    "StaleHandleError",
    "SyncScanTable",
    "TapeSet",
    "WarcRecord",
    "Worker",
    "WorkerLostError",
    "blocks",
    "csv",
    "evict",
    "files",
    "items",
    "json",
    "jsonl",
    "lines",
    "merge",
    "npy",
    "parquet",
    "plan_workers",
    "records",
    "warc",
    "webdataset",
]
