import blocksum
import numpy as np

import blockalloc as ba

rows = np.arange(100_000 * 16).reshape(-1, 16)
with ba.ParallelScan(len(rows), steal=True) as scan:
    total = blocksum.sum_rows(rows, scan, threads=4)
    assert total == rows.sum()
    scan.reinitialize()
    assert blocksum.count_blocks(scan.worker(), 0) == len(rows)
print(f"Cython: the sum is {total}")
