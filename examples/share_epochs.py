"""Feed your own workers for several epochs: python examples/share_epochs.py FILE

With PyTorch, derive Samples from IterableDataset and give it to DataLoader(samples, num_workers=4). It needs no
sharding by worker id: each batch goes to whichever worker asks next.
"""

import multiprocessing
import sys
from collections.abc import Iterable, Iterator

import blockalloc as ba

WORKERS = 3
EPOCHS = 3


class Samples:
    def __init__(self, shared: Iterable[ba.Batch[bytes]]) -> None:
        self.shared = shared

    def __iter__(self) -> Iterator[bytes]:
        for batch in self.shared:
            yield from batch


def consume(samples: Samples) -> int:
    return sum(1 for _ in samples)


if __name__ == "__main__":
    with multiprocessing.Pool(WORKERS) as pool, ba.lines(sys.argv[1]).share() as shared:
        for epoch in range(EPOCHS):
            counts = pool.map(consume, [Samples(shared)] * WORKERS)
            print(f"epoch {epoch}: {sum(counts)} samples, by worker {counts}")
            shared.reinitialize()
