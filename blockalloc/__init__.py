"""PostgreSQL's block allocation, for Python."""

from blockalloc.allocator.scan import ParallelScan
from blockalloc.allocator.schedule import Schedule, plan_workers
from blockalloc.allocator.syncscan import SyncScanTable
from blockalloc.allocator.worker import Worker
from blockalloc.errors import BlockallocError, FileChangedError, FormatError, StaleHandleError, WorkerLostError
