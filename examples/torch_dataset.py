"""A PyTorch dataset of a JSONL file's records: python examples/torch_dataset.py FILE

Each rank takes a shard, and each of its DataLoader's workers a shard of that. They share nothing, so any number of
epochs, persistent workers and a peek at the first batch all just work.
"""

import sys
from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import blockalloc as ba


class Records(IterableDataset[Any]):
    def __init__(self, source: ba.Source[Any], rank: int = 0, world_size: int = 1) -> None:
        self.source = source.shard(rank, world_size)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        source = self.source.shard(worker.id, worker.num_workers) if worker else self.source
        return source.iter(workers=0)  # the DataLoader's processes are the workers


if __name__ == "__main__":
    loader = DataLoader(Records(ba.jsonl(sys.argv[1])), 64, num_workers=2, collate_fn=list, persistent_workers=True)
    for epoch in range(3):
        print(f"epoch {epoch}: {sum(map(len, loader))} samples")
