"""Pure-Python oracles: the allocators' rules, for one process, written to be read. They share nothing with them."""

from blockalloc.reference.scan import ParallelScan, SyncScanTable

__all__ = ["ParallelScan", "SyncScanTable"]
