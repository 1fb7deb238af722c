"""A sequence in memory, against Pool.imap."""

import functools
import operator

import pytest

import blockalloc as ba

from harness import WORKERS, fastest, race

COUNT = 10**7


def double(number):
    return 2 * number


@pytest.mark.parametrize("kind", [range, list])
def test_a_cheap_function(figures, pool, kind):
    numbers = range(COUNT) if kind is range else list(range(COUNT))

    def imap(chunk_size):
        return sum(pool.imap(double, numbers, chunk_size))

    contenders = {"blockalloc": lambda: sum(ba.items(numbers).each(lambda number: 2 * number).iter(workers=WORKERS))}
    contenders |= {f"imap {size}": functools.partial(imap, size) for size in (1000, 10_000, 100_000)}
    seconds = race(contenders, rounds=3)
    figures.at_most("time / Pool.imap", seconds["blockalloc"] / seconds[fastest(seconds, "imap")], 1)
    figures.seconds(seconds)


@pytest.mark.parametrize("kind", [int, str])
def test_the_cost_of_a_checkpoint(figures, tmp_path, kind):
    count = functools.partial(ba.items(list(map(kind, range(COUNT)))).reduce, ba.Batch.count, operator.add, workers=0)
    figures.seconds(race({"none": count, "checkpoint": lambda: count(checkpoint=tmp_path / "state")}, rounds=3))
