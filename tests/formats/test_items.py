"""ba.items, against the serial loop."""

import collections
import json
import operator
import os
import pickle
import random
import threading
import time

import numpy as np
import pytest

import blockalloc as ba

from support import CARRIERS, die, first_time, open_descriptors, run_python

WORDS = [f"word {number}" for number in range(20_000)]


def refuse_sevens(number):
    if number % 100 == 7:
        raise KeyError(number)
    return number


@pytest.mark.parametrize("carrier", CARRIERS)
def test_every_kind_of_sequence(carrier):
    mixed = [None, "", b"x", {"a": {1}}, (1, [2]), 2.5]
    for sequence in (WORDS, tuple(mixed), range(10**5, 0, -3), np.arange(9000), collections.deque("abc"), [], range(0)):
        source = ba.items(sequence)
        assert list(source.iter(**carrier)) == list(sequence)
        assert source.count(**carrier) == len(sequence)
        assert source.head(3) == list(sequence)[:3]
    rows = np.arange(12).reshape(4, 3)
    assert list(ba.items(rows).each(lambda row: row.tolist()).iter(**carrier)) == rows.tolist()
    assert ba.items([]).reduce(list, operator.add, **carrier) == []
    assert ba.items(range(10**18)).each(str).head(2) == ["0", "1"]


@pytest.mark.parametrize("carrier", CARRIERS)
def test_every_method(tmp_path, carrier):
    source, serial = ba.items(WORDS).filter(lambda word: "7" in word), [word for word in WORDS if "7" in word]
    assert sorted(source.reduce(list, operator.add, **carrier)) == sorted(serial)
    assert [word for words in source.map(list, **carrier) for word in words] == serial
    lengths = source.aggregate(lambda batch: collections.Counter(map(len, batch)), operator.add, **carrier)
    assert dict(lengths) == collections.Counter(map(len, serial))
    for _ in range(2):  # the second replaces the first
        saved = source.save(tmp_path / "out/{shard:03}.jsonl", shard_bytes=20_000, **carrier)
    assert len(saved) > 1
    assert [json.loads(line) for name in saved for line in (tmp_path / name).read_text().splitlines()] == serial
    ba.items(WORDS).write(tmp_path / "joined", "".join, **carrier)
    assert (tmp_path / "joined").read_text() == "".join(WORDS)


def test_saving(tmp_path, capsys):
    with pytest.raises(ValueError, match=r"items\(\) reads none"):
        ba.items(WORDS).save(tmp_path / "out/{input}.txt")
    assert not os.listdir(tmp_path)
    assert list(ba.items([]).save(tmp_path / "empty.csv").values()) == [0]
    ba.items([{"a": 1}, {"a": 2}]).save(tmp_path / "by/{key}.csv", by=lambda row: row["a"], workers=0)
    assert (tmp_path / "by/2.csv").read_text().split() == ["a", "2"]
    ba.items([{"a": 1}]).save("-", workers=0)
    assert capsys.readouterr().out == '{"a":1}\n'


def test_shards_and_batch_sizes():
    rng = random.Random(0)
    for _ in range(30):
        numbers, count, size = list(range(rng.choice([0, 3, 700, 30_000]))), rng.randint(1, 4), rng.randint(20, 300)
        shards = [ba.items(numbers).shard(index, count).shard(half, 2) for index in range(count) for half in (0, 1)]
        batches = [b for shard in shards for b in shard.map(lambda b: (b.start, list(b)), workers=0, batch_bytes=size)]
        assert [number for _, batch in batches for number in batch] == numbers
        assert all(start == batch[0] and len(batch) <= size for start, batch in batches)
    assert set(ba.items(WORDS).map(ba.Batch.count, batch_bytes=250, workers=2)) == {250}
    assert max(ba.items(range(10**7)).map(ba.Batch.count, workers=0)) > 50_000


def test_share():
    with ba.items(WORDS).share() as shared:
        ours, theirs = iter(shared), pickle.loads(pickle.dumps(shared))
        words = [*next(ours), *(word for batch in theirs for word in batch), *(w for batch in ours for w in batch)]
    assert sorted(words) == sorted(WORDS)


def test_a_few_slow_items_are_spread_over_the_workers(tmp_path):
    def meet(_):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(0.3 * (len(os.listdir(tmp_path)) < 2))
        return os.getpid()

    assert len(set(ba.items(list(range(20))).map(lambda batch: max(map(meet, batch)), workers=2))) == 2


def test_a_slow_stretch_is_handed_over():
    numbers = list(range(50_000))
    source = ba.items(numbers).each(lambda n: time.sleep(0.01) or n if 40_000 <= n < 40_030 else n)
    assert list(source.iter(workers=2)) == numbers


@pytest.mark.parametrize("carrier", CARRIERS)
def test_bad_items(carrier):
    source, bad = ba.items(list(range(1000, 3000))).each(refuse_sevens), []
    assert list(source.shard(1, 2).iter(on_error=bad.append, **carrier)) == [
        n for n in range(2000, 3000) if n % 100 != 7
    ]
    assert [(b.path, b.offset, b.line, b.data) for b in bad] == [
        ("<items>", n - 1000, None, b"%d" % n) for n in range(2007, 3000, 100)
    ]
    with pytest.warns(ba.FormatWarning, match="skipped 20 .* at item 7: 1007"):
        assert source.count(on_error="skip", **carrier) == 1980
    with pytest.raises(ValueError, match="in <items>, at item 1: two"):
        list(ba.items(["1", "two"]).each(int).iter(**carrier))
    with pytest.raises(KeyError, match=r"items 0 to 9, having read up to item 7: 107"):
        list(ba.items(range(100, 200)).map(lambda b: list(map(refuse_sevens, b)), batch_bytes=10, **carrier))


def test_deaths_and_hangs(tmp_path):
    def work(number):
        if number == 30 or (number == 10 and first_time(tmp_path / "died")):
            die()
        time.sleep(60 * (number == 50))
        return number

    bad = []
    results = ba.items(list(range(70))).each(work).iter(workers=2, retries=1, timeout=0.4, on_error=bad.append)
    assert list(results) == [number for number in range(70) if number not in (30, 50)]
    assert [(b.offset, b.data, type(b.error)) for b in bad] == [
        (30, b"30", ba.WorkerLostError),
        (50, b"50", TimeoutError),
    ]


def test_progress_and_stats_count_items(capsys):
    seen, stats = [], ba.ScanStats()
    source = ba.items(WORDS).shard(1, 2).each(len)
    source.count(progress=lambda *pair: seen.append(pair), stats=stats, workers=2)
    assert (seen[0], seen[-1]) == ((0, 10_000), (10_000, 10_000))
    assert sum(row.bytes for row in stats.workers) == 10_000
    source.count(progress=True, workers=0)
    assert "10000/10000" in capsys.readouterr().err


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_list_that_changes_during_a_scan(carrier):
    words = list(WORDS)
    results = ba.items(words).iter(**carrier)
    words.reverse()
    first = next(results)
    words.clear()
    assert [first, *results] == WORDS


def test_threads_get_the_objects_themselves_and_processes_say_which_does_not_pickle():
    things = [*range(500), threading.Lock(), object()]
    for carrier in CARRIERS[:2]:
        assert all(map(operator.is_, ba.items(things).iter(**carrier), things))
    with pytest.raises(TypeError, match=r"item 500 cannot be pickled.*threads=True") as caught:
        ba.items(things).shard(1, 2).each(id).count(workers=2)
    assert not hasattr(caught.value, "__notes__")


def test_an_item_that_does_not_unpickle_is_never_skipped():
    class Broken:
        def __reduce__(self):
            return int, ("x",)

    with pytest.raises(ValueError, match="while unpickling the items"):
        ba.items([1, 2, Broken(), 4]).each(id).count(workers=2, on_error="skip")


def test_a_class_is_loaded_once_in_each_worker():
    class Point:
        __slots__ = ("x",)
        made = collections.Counter()  # noqa: RUF012

        def __init__(self, x):
            self.x = x

    def visit(point):
        Point.made[os.getpid()] += 1
        return point.x, Point.made[os.getpid()], isinstance(point, Point)

    results = ba.items([Point(x) for x in range(5000)]).each(visit).iter(workers=1)
    assert list(results) == [(x, x + 1, True) for x in range(5000)]


def test_a_worker_holds_only_some_of_the_items():
    def private_megabytes(_):
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) >> 10 for line in status if line.startswith("RssAnon"))

    def most(sequence):
        return ba.items(sequence).each(private_megabytes).reduce(max, max, workers=1)

    least, descriptors = most([0]), open_descriptors()
    assert most([*range(300), *(bytes([n]) * 500_000 for n in range(200))]) < least + 40
    assert open_descriptors() <= descriptors + 1


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ("abc", r"\[value\]"),
        (b"abc", r"\[value\]"),
        (np.array(1), r"\[value\]"),
        ({"a": 1}, r"mapping.items\(\)"),
        ({1}, "sorted"),
        (iter([1]), r"list\(values\)"),
        (type("DataFrame", (), {"columns": []})(), "its rows"),
    ],
)
def test_what_is_not_a_sequence(given, remedy):
    with pytest.raises(TypeError, match=remedy):
        ba.items(given)


def test_batches_have_no_bytes():
    for use in (lambda b: b.buffer, lambda b: b.data, lambda b: b.array, lambda b: b.open()):
        with pytest.raises(AttributeError, match="iterate over it"):
            next(ba.items([1]).map(use, workers=0))
    with pytest.raises(TypeError, match=r"'Batch' has no len.*batch.count\(\)"):
        next(ba.items([1]).map(len, workers=0))


JOB = """
    import dataclasses, pathlib
    folder = pathlib.Path(sys.argv[1])

    @dataclasses.dataclass
    class Task:
        number: int
        tags: set
        counts: dict

    def work(task):
        if task.number == 200 and not (folder / "killed").exists():
            while not (folder / "state").exists():
                time.sleep(0.01)
            (folder / "killed").touch()
            os.kill(os.getppid(), 9)
            time.sleep(60)
        with open(folder / "calls", "a") as calls:
            calls.write(".")
        return str(task.number)

    import blockalloc.checkpoint.saving
    blockalloc.checkpoint.saving._SAVE_SECONDS = 0
    tasks = [Task(n, set("abcdef"), dict.fromkeys(set("uvwxyz"), n)) for n in range(300)]
    ba.items(tasks).each(work).save(folder / "out.txt", checkpoint=folder / "state", workers=1)
"""


def test_a_killed_job_resumes_in_a_new_process(tmp_path):
    run_python(JOB, tmp_path, returncode=-9, env=os.environ | {"PYTHONHASHSEED": "1"})
    (tmp_path / "calls").unlink()
    run_python(JOB, tmp_path, env=os.environ | {"PYTHONHASHSEED": "2"})
    assert (tmp_path / "out.txt").read_text().split() == list(map(str, range(300)))
    assert len((tmp_path / "calls").read_text()) < 300


def nested(depth, value):
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([1, 2, 3], [1, 2, 3, 4]),
        ([1, 2, 3], [1, 3, 2]),
        ([1, "2", 3], [1, b"2", 3]),
        ([1, {"a": {1}}, 3], [1, {"a": {2}}, 3]),
        ([1, {1: 2, 2: 1}, 3], [1, {1: 1, 2: 2}, 3]),
        ([1, ValueError(1), 3], [1, ValueError(2), 3]),
        ([1, lambda: 1, 3], [1, lambda: 2, 3]),
        ([1, nested(600, 1), 3], [1, nested(600, 2), 3]),
        (range(3), range(0, 6, 2)),
        (np.arange(3), np.arange(3.0)),
        (np.array(["a", None, 1]), np.array(["a", None, 2])),
    ],
)
def test_a_checkpoint_of_other_items_is_refused(tmp_path, before, after):
    def count(sequence):
        def fn(batch):
            if batch.start == 2 and first_time(tmp_path / "failed"):
                raise OSError
            return batch.count()

        return ba.items(sequence).reduce(fn, operator.add, checkpoint=tmp_path / "state", workers=0, batch_bytes=1)

    with pytest.raises(OSError):
        count(before)
    with pytest.raises(ba.CheckpointRefusedError, match=r"were 3 items|items are others"):
        count(after)
    assert count(before[:]) == 3


@pytest.mark.long
def test_on_dask():
    distributed = pytest.importorskip("distributed")
    addresses = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(
            n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", **addresses
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert list(ba.items(WORDS).shard(1, 2).each(str.upper).iter(client=client)) == [
            word.upper() for word in WORDS[10_000:]
        ]
        assert ba.items(range(10**5)).reduce(sum, operator.add, client=client) == sum(range(10**5))
        with pytest.raises(TypeError, match="item 1 cannot be pickled"):
            ba.items([1, threading.Lock()]).count(client=client)
