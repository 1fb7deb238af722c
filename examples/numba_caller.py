"""Threads that draw blocks from a scan inside a Numba nogil loop: python examples/numba_caller.py"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numpy.typing import NDArray

import blockalloc as ba

THREADS = 4


@numba.njit(nogil=True)
def sum_by_block(rows: NDArray[np.int64], nextpage: Callable[[int], int], state: int) -> int:
    total = 0
    while True:
        block = nextpage(state)
        if block < 0:
            return total
        total += rows[block].sum()


@numba.njit(nogil=True)
def sum_by_run(rows: NDArray[np.int64], next_chunk: Callable[..., int], state: int) -> int:
    total, count = 0, np.zeros(1, np.uint64)
    while True:
        first = next_chunk(state, 0, count.ctypes)
        if first < 0:
            return total
        total += rows[first : first + np.int64(count[0])].sum()


def work(thread: int) -> int:
    handle = scan.worker().ctypes  # keeps its Worker alive
    if thread % 2:
        return sum_by_block(rows, handle.nextpage, handle.state)
    return sum_by_run(rows, handle.next_chunk, handle.state)


if __name__ == "__main__":
    rows = np.arange(100_000 * 16).reshape(-1, 16)
    with ba.ParallelScan(len(rows)) as scan, ThreadPoolExecutor(THREADS) as pool:
        total = sum(pool.map(work, range(THREADS)))
    assert total == rows.sum()
    print(f"Numba: the sum is {total}")
