import gzip
import json
import operator
import os
import threading
import time
from collections import Counter

import pytest

import blockalloc as ba
from blockalloc.sinks.fold import Fold

from support import CARRIERS, log_call, numbered, run_python, total

COUNT = 200_000
DATA = numbered(COUNT)
SUM = sum(range(COUNT))
each_carrier = pytest.mark.parametrize("options", CARRIERS, ids=str)


@each_carrier
@pytest.mark.parametrize(
    "schedule", [None, ba.Schedule.postgres(), ba.Schedule.static(2), ba.Schedule.ramp(8)], ids=repr
)
@pytest.mark.parametrize("steal", [False, True])
def test_sum(make, options, schedule, steal):
    source = ba.lines([make(DATA), make(gzip.compress(DATA, 1), "packed")])
    assert source.reduce(total, operator.add, schedule=schedule, steal=steal, **options) == 2 * SUM


@each_carrier
def test_initial_is_copied_and_used_once(make, options):
    initial = Counter(lines=5)
    assert ba.lines(make(DATA)).reduce(lambda b: {"lines": b.count()}, ba.merge, initial, **options) == {
        "lines": COUNT + 5
    }
    assert initial == {"lines": 5}


def test_no_records(make):
    source = ba.lines(make(b""))
    assert source.reduce(lambda batch: (list(batch), batch.count(), batch.state), max, init=lambda: 7) == ([], 0, 7)
    assert source.reduce(pytest.fail, max, None) is None


def test_merge_keeps_totals_that_are_not_positive_and_leaves_its_second_argument():
    first, second = {"a": 1, "b": [1]}, {"a": -1, "b": [2], "c": -2}
    assert ba.merge(first, second) is first
    assert (first, second) == ({"a": 0, "b": [1, 2], "c": -2}, {"a": -1, "b": [2], "c": -2})
    with pytest.raises(TypeError, match=r"operator\.add"):
        ba.merge(1, 2)


def test_combine_that_forgets_to_return(make):
    with pytest.raises(TypeError, match="combine returned None"):
        ba.lines(make(DATA)).reduce(Counter, Counter.update, workers=0)


def test_fold_copies_each_item_a_logarithmic_number_of_times():
    copied = []
    fold = Fold(lambda first, second: copied.append(len(first) + len(second)) or first + second)
    for number in range(1024):
        fold.add([number])
    assert fold.take() == (list(range(1024)),)
    assert sum(copied) == 1024 * 10


def test_script_needs_no_main_guard_and_may_use_its_own_classes(make, tmp_path):
    code = """
        import dataclasses
        @dataclasses.dataclass
        class Sum:
            value: int
        scale = 2
        result = ba.lines(sys.argv[1]).reduce(lambda b: Sum(scale * b.count()), lambda a, b: Sum(a.value + b.value))
        print(type(result) is Sum, result.value)
    """
    assert run_python(code, make(DATA)) == f"True {2 * COUNT}"


def test_import_loads_neither_numpy_nor_the_process_machinery():
    heavy = {"numpy", "multiprocessing", "subprocess", "loky", "cloudpickle", "tqdm", "blockalloc.reference"}
    assert run_python(f"print({heavy} & set(sys.modules))") == "set()"


@each_carrier
def test_init_runs_once_in_each_worker_for_each_scan(make, tmp_path, options):
    def init():
        log_call(tmp_path / "inits")
        return os.getpid(), threading.get_ident()

    def check(batch):
        return batch.state == (os.getpid(), threading.get_ident())

    for _ in range(2):
        assert ba.lines(make(DATA)).reduce(check, operator.and_, init=init, **options)
    assert len((tmp_path / "inits").read_text()) == 2 * max(1, options["workers"])


@each_carrier
def test_progress_rises_to_the_stored_size(make, options):
    paths, calls = [make(DATA), make(gzip.compress(DATA, 1), "packed")], []
    ba.lines(paths).reduce(total, operator.add, progress=lambda *pair: calls.append(pair), **options)
    size = sum(path.stat().st_size for path in paths)
    assert calls == sorted(set(calls))
    assert (calls[0], calls[-1]) == ((0, size), (size, size))
    assert len(calls) > 2


def test_progress_bar(make, capsys):
    ba.lines(make(DATA)).reduce(total, operator.add, progress=True, workers=0)
    assert "100%" in capsys.readouterr().err


@each_carrier
def test_stats(make, tmp_path, options):
    stats = ba.ScanStats()
    for _ in range(2):
        batches = ba.lines(make(DATA)).reduce(lambda batch: 1, operator.add, stats=stats, **options)
    assert len(stats.workers) == max(1, options["workers"])
    assert sum(worker.bytes for worker in stats.workers) == len(DATA)
    assert sum(worker.batches for worker in stats.workers) == batches
    assert sum(worker.claims for worker in stats.workers) > 0
    assert f"{len(DATA):,}" in str(stats)
    stats.plot(tmp_path / "scan.png")
    assert (tmp_path / "scan.png").read_bytes().startswith(b"\x89PNG")


@each_carrier
@pytest.mark.parametrize("packing", [bytes, gzip.compress])
@pytest.mark.parametrize("before", [2, 500_000])
def test_exception_says_where(make, options, packing, before):
    path = make(packing(b"{}\n" * before + b"{bad\n{}\n"))
    with pytest.raises(json.JSONDecodeError) as raised:
        ba.lines(path, skip=1).reduce(lambda b: len([json.loads(x) for x in b if x != b"{}\n"]), max, **options)
    (note,) = raised.value.__notes__
    assert note.startswith(f"in {path}, bytes ")
    assert note.endswith(f"line {before + 1} (byte {3 * before}): {{bad")


def test_csv_line_numbers_count_quoted_newlines(make):
    with pytest.raises(ValueError) as raised:
        ba.csv(make(b'n,t\r\n1,"a\r\nb"\r\n\r\nx,y\r\n')).reduce(lambda b: sum(int(row[0]) for row in b), max)
    assert raised.value.__notes__[0].endswith("line 5 (byte 17): x,y")


def test_no_record_is_blamed_after_the_iteration(make):
    with pytest.raises(ZeroDivisionError) as raised:
        ba.lines(path := make(b"a\n")).reduce(lambda batch: len(list(batch)) / 0, max)
    assert raised.value.__notes__ == [f"in {path}, bytes 0-2"]
    assert "<lambda>" in str(raised.value.__cause__)


def test_awkward_exceptions_keep_their_type_and_message(make):
    class TwoArguments(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    class Prefixed(Exception):
        def __init__(self, what):
            super().__init__(f"bad {what}")

    for kind, arguments, message in [
        (TwoArguments, lambda: (1, 2), "^1 and 2"),
        (Prefixed, lambda: (1,), "^bad 1"),
        (KeyError, lambda: (threading.Lock(),), "lock"),
        (SystemExit, lambda: (3,), "3"),
    ]:

        def fail(batch, kind=kind, arguments=arguments):
            raise kind(*arguments())

        with pytest.raises(kind, match=message):
            ba.lines(make(b"a\n")).reduce(fail, max)


@each_carrier
def test_stop_iteration_cannot_end_a_scan_quietly(make, options):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(ba.lines(make(DATA)).map(lambda batch: next(iter(())), **options))


def test_what_cannot_be_pickled_is_explained(make):
    source, lock = ba.lines(make(b"a\n")), threading.Lock()
    with pytest.raises(TypeError, match="`init`"):
        source.reduce(lambda batch: lock, max)
    with pytest.raises(TypeError, match="a list rather than a generator"):
        source.reduce(lambda batch: (line for line in batch), max)


@each_carrier
def test_failing_init(make, options):
    with pytest.raises(ZeroDivisionError, match="`init`"):
        ba.lines(make(DATA)).reduce(total, max, init=lambda: 1 / 0, **options)


def test_failure_does_not_wait_for_a_slow_call(make):
    def fn(batch):
        return time.sleep(600) if batch.start == 0 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        ba.lines(make(DATA)).reduce(fn, max, workers=2)
    with pytest.raises(ZeroDivisionError):
        list(ba.lines(make(DATA)).map(fn, ordered=False, workers=2))


@pytest.mark.parametrize(
    "options",
    [
        {"workers": -1},
        {"workers": "2"},
        {"batch_bytes": 0},
        {"threads": 4},
        {"init": 1},
        {"progress": "yes"},
        {"schedule": "guided"},
        {"retries": -1},
        {"stats": True},
        {"checkpoint_key": "v2"},
        {"client": "tcp://scheduler"},
        {"wrokers": 2},
    ],
    ids=str,
)
def test_bad_options(make, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ba.lines(make(b"")).reduce(total, max, **options)
