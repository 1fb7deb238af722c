"""Memory bounds hold for any value. The figures for whole jobs are in bench/."""

import array
import collections
import dataclasses
import io
import operator
import time
import types

import numpy as np
import pytest

import blockalloc as ba
from blockalloc.core.weights import Scale
from blockalloc.sinks import reduce
from blockalloc.sinks.exchange.table import Table

from support import CARRIERS, numbered, run_python

MEGABYTE = 1 << 20


@dataclasses.dataclass(slots=True)
class Slotted:
    data: object


def nested(data, depth):
    return nested([{"next": data}], depth - 1) if depth else data


HOLDERS = {
    "int": lambda: 1 << 8 * MEGABYTE,
    "slots": lambda: Slotted(bytes(MEGABYTE)),
    "namespace": lambda: types.SimpleNamespace(data=bytearray(MEGABYTE)),
    "deep": lambda: nested(bytes(MEGABYTE), 200),
    "last of many": lambda: [*range(99), "x" * MEGABYTE],
    "key": lambda: collections.Counter({"x" * MEGABYTE: 1}),
    "deque": lambda: collections.deque([bytes(MEGABYTE)]),
    "array": lambda: array.array("B", bytes(MEGABYTE)),
    "view": lambda: np.zeros(MEGABYTE + 1, "u1")[1:],
    "short view": lambda: np.zeros(MEGABYTE, "u1")[:8],
    "short memoryview": lambda: memoryview(bytes(MEGABYTE))[:8],
    "method": lambda: bytes(MEGABYTE).count,
    "pandas": lambda: pytest.importorskip("pandas").DataFrame({"a": [[bytes(MEGABYTE)]]}),
    "polars": lambda: pytest.importorskip("polars").DataFrame({"a": np.arange(MEGABYTE // 8)}),
    "objects": lambda: np.array([bytes(MEGABYTE), None], object),
    "file": lambda: io.BytesIO(bytes(MEGABYTE)),
    "closure": lambda: (lambda data: lambda: data)(bytes(MEGABYTE)),
    "generator": lambda: (item for item in [bytes(MEGABYTE)]),
    "exception": lambda: ValueError(bytes(MEGABYTE)),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_whatever_holds_the_bytes(holder):
    assert MEGABYTE <= Scale().weigh(HOLDERS[holder]()) < 1.2 * MEGABYTE


def test_rows_of_one_array_count_it_once():
    scale, model = Scale(), np.zeros((1000, 1000))
    assert sum(scale.weigh(row) for row in model) < 2.1 * model.nbytes


def test_cycles_and_repeats_count_once():
    loop = [data := bytes(MEGABYTE), data, np, len]
    loop.append(loop)
    assert Scale().weigh(loop) < 1.01 * MEGABYTE


@pytest.mark.parametrize(
    ("value", "combine"), [(1, lambda a, b: a << 80_000), ([], lambda a, b: [*a, bytes(10_000)])], ids=["int", "list"]
)
def test_a_table_notices_values_that_combine_makes_larger(value, combine):
    table, merges = Table(combine, MEGABYTE), 0
    while not table.is_full():
        table.add([(merges % 7, value)])
        merges += 1
    assert 50 < merges < 160


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_one_batch_that_gives_more_than_a_table_holds(make, options):
    def pairs(batch):
        return ((int(line) % 500, Slotted(bytes(2000))) for line in batch)

    def longer(a, b):
        return Slotted(a.data + b.data)

    found = ba.lines(make(numbered(1500))).aggregate(pairs, longer, memory=MEGABYTE, **options)
    assert sorted((key, len(value.data)) for key, value in found) == [(key, 6000) for key in range(500)]


def test_results_in_flight_between_threads(make):
    made = []
    results = ba.lines(make(numbered(2000))).map(
        lambda batch: made.append(1) or Slotted(bytes(20 * MEGABYTE)), threads=True, workers=2, batch_bytes=1000
    )
    next(results)
    time.sleep(0.3)
    assert len(made) <= 1 + 64 // 20 + 2 + 1
    results.close()


def test_the_caller_has_one_copy_of_a_large_closure(make):
    code = """
        import tracemalloc
        model = bytes(20_000_000)
        tracemalloc.start()
        ba.lines(sys.argv[1]).reduce(lambda batch: len(model), max, workers=4)
        print(tracemalloc.get_traced_memory()[1] // 20_000_000)
    """
    assert run_python(code, make(b"a")) == "1"


def test_reduce_points_to_aggregate(make, monkeypatch):
    monkeypatch.setattr(reduce, "_MANY_KEYS", 1000)
    source = ba.lines(make(numbered(20_000)))
    with pytest.warns(RuntimeWarning, match="aggregate") as caught:
        assert len(source.reduce(collections.Counter, ba.merge)) == 20_000
    assert len(caught) == 1
    assert len(dict(source.aggregate(collections.Counter, operator.add, threads=True, workers=200))) == 20_000


@pytest.mark.parametrize("period", [2, 3, 8, 64])
def test_an_estimate_notices_heavy_records_among_light_ones(period):
    scale, light, heavy = Scale(), {"n": 1}, {"image": bytes(1 << 20)}
    estimated = sum(scale.estimate(heavy if n % period == 1 else light, 1 << 30) for n in range(1000 * period))
    assert 900 << 20 < estimated < 1100 << 20
