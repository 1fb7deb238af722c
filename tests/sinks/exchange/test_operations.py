"""sort, shuffle, unique and group_by give what their serial forms do."""

import collections
import dataclasses
import functools
import gzip
import io
import itertools
import json
import operator
import random
import threading

import numpy as np
import pytest

import blockalloc as ba

from chains import build_stages, random_stages, serial_stages
from packings import read_saved
from support import CARRIERS, log_call, numbered, run_python

COUNT = 1200
LITTLE = {"memory": 30_000}  # so that there are many runs
OPERATIONS = {
    "sort": lambda source: source.sort(str),
    "shuffle": lambda source: source.shuffle(),
    "unique": lambda source: source.unique(),
    "group_by": lambda source: source.group_by(str),
}
EVERY_OPERATION = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


@pytest.mark.parametrize("seed", range(24))
def test_random_chains(make, tmp_path, seed):
    rng, stages, data = random.Random(seed), random_stages(seed), b"".join(b"%d\n" % n for n in range(COUNT))
    kind = rng.choice(["plain", "gzip", "pipe", "items"])
    path = make(gzip.compress(data) if kind == "gzip" else data)

    def chain(stages):
        source = ba.items(range(COUNT)) if kind == "items" else ba.jsonl(io.BytesIO(data) if kind == "pipe" else path)
        return build_stages(source, stages)

    records, errors = serial_stages(range(COUNT), stages, lambda some: list(chain(some).iter(workers=0, on_error=id)))
    bad = []
    options = CARRIERS[seed % 3] | rng.choice([{}, LITTLE]) | {"batch_bytes": rng.choice([None, 500])}
    match seed // 3 % 4:
        case 0 | 1:
            assert list(chain(stages).iter(on_error=bad.append, **options)) == records
        case 2:
            chain(stages).save(out := tmp_path / "out.jsonl.gz", on_error=bad.append, **options)
            assert list(map(int, read_saved(out).split())) == records
        case 3:
            assert chain(stages).count(on_error=bad.append, **options) == len(records)
    assert sorted((record.step, str(record.error)) for record in bad) == errors


@EVERY_OPERATION
def test_every_method_may_follow(make, tmp_path, operation):
    source = operation(ba.lines(make(numbered(300) * 2))).each(repr)
    records = list(source.iter(workers=0))
    assert [record for some in source.map(list, workers=2) for record in some] == records
    assert source.reduce(collections.Counter, ba.merge, workers=2) == collections.Counter(records)
    assert dict(source.aggregate(collections.Counter, operator.add, workers=2)) == collections.Counter(records)
    source.write(tmp_path / "out", lambda batch: "".join(batch).encode(), workers=2)
    assert (tmp_path / "out").read_text() == "".join(records)
    assert source.head(7) == records[:7]


@EVERY_OPERATION
@pytest.mark.parametrize("options", CARRIERS)
def test_no_records(make, tmp_path, operation, options):
    for source in ba.jsonl(make(b"")), ba.items([]), ba.items([1]).filter(lambda _: False):
        assert list(operation(operation(source)).iter(**options)) == []
        assert operation(source).save(tmp_path / "out.jsonl", **options) == {str(tmp_path / "out.jsonl"): 0}


@pytest.mark.parametrize("reverse", [False, True])
def test_a_sort_is_stable(reverse):
    source = ba.items(range(20_000)).sort(lambda number: number % 3, reverse)
    assert list(source.iter(workers=2, **LITTLE)) == sorted(range(20_000), key=lambda n: n % 3, reverse=reverse)


def test_a_dropped_record_still_drops_later_ones():
    records = ["ab", "bc", "cd", "", "", "ee", "f", "e"]
    assert list(ba.items(records).unique(keys=list).iter(workers=0)) == ["ab", "", "", "ee", "f"]


def test_a_group_has_its_first_key():
    groups = ba.items([1.0, 2, True, 1, None, 2.0]).group_by(lambda record: record).iter(workers=2, batch_bytes=1)
    assert sorted(map(repr, groups)) == ["(1.0, [1.0, True, 1])", "(2, [2, 2.0])", "(None, [None])"]


@pytest.mark.parametrize("method", ["sort", "unique", "group_by"])
@pytest.mark.parametrize("has_step", [False, True])
def test_each_function_is_called_once_for_each_record(make, tmp_path, method, has_step):
    def logged(mark):
        return lambda record: log_call(tmp_path / "calls", mark) or record

    source = ba.lines(make(numbered(400) * 2))
    getattr(source.each(logged("s")) if has_step else source, method)(logged("k")).count(workers=2, **LITTLE)
    assert collections.Counter((tmp_path / "calls").read_text()) == collections.Counter(k=800, s=800 * has_step)


def test_a_shuffle_depends_only_on_the_seed_and_the_input(make):
    source = ba.jsonl(make(b"".join(b"%d\n" % number for number in range(COUNT))))
    first = list(source.shuffle(3).iter(workers=0))
    for options in CARRIERS:
        assert list(source.shuffle(3).iter(batch_bytes=300, **LITTLE, **options)) == first
    assert list(source.shuffle(4).iter(workers=0)) != first


def test_seeds_keep_their_orders():
    assert ba.items(range(10)).shuffle(1).head(10) == [8, 9, 3, 4, 7, 0, 1, 5, 6, 2]


def test_a_second_shuffle_is_independent_of_the_first():
    """The first shuffle puts a common key early."""
    source = ba.items([*range(1000), *list(range(100)) * 50]).shuffle().unique().shuffle()
    assert sum(key < 100 for key in source.head(100)) < 25


def chi_square(counts):
    """In standard deviations from what chance gives."""
    counts = np.ravel(counts)
    return (((counts - counts.mean()) ** 2).sum() / counts.mean() - counts.size) / (2 * counts.size) ** 0.5


@pytest.mark.parametrize("expands", [False, True])
def test_a_shuffle_is_uniform(make, expands):
    count, files = 100_000, [make(piece, str(n)) for n, piece in enumerate([numbered(50_000)] * 2)]
    source = ba.items(range(count // 100)).flat_map(lambda n: range(100 * n, 100 * n + 100))
    if not expands:
        files[1].write_bytes(numbered(count)[8 * 50_000 :])
        source = ba.lines(files).each(int)
    order = np.array(list(source.shuffle().iter(workers=2, **LITTLE)))
    assert sorted(order) == list(range(count))
    assert abs(chi_square(np.histogram2d(order, np.arange(count), 30)[0])) < 5
    assert abs(chi_square(np.histogram2d(order[:-1], order[1:], 30)[0])) < 5
    for distance in 1, 100, 50_000:
        assert (abs(np.diff(order)) == distance).sum() < 12  # about 2 by chance


def test_every_permutation_is_as_likely():
    counts = collections.Counter(tuple(ba.items(range(3)).shuffle(seed).iter(workers=0)) for seed in range(180))
    assert len(counts) == 6 and chi_square(list(counts.values())) < 4


def test_untouched_lines_keep_their_bytes(make, tmp_path):
    lines = [b'{ "n" : %d, "x": 1.50, "s": "\\u00e9" }\n' % number for number in (2, 1, 3, 1)]
    source, key, out = ba.jsonl(make(b"".join(lines))), operator.itemgetter("n"), tmp_path / "out.jsonl"
    source.sort(key).save(out)
    assert out.read_bytes() == b"".join(sorted(lines))
    source.shuffle().unique(key).sort(key).save(out)
    assert out.read_bytes() == b"".join(sorted(set(lines)))
    source.unique(key).save(out)
    assert out.read_bytes() == b"".join(lines[:3])


def test_what_a_filter_changes_is_kept(make):
    source = ba.jsonl(make(b'{"n": 2}\n{"n": 1}\n')).filter(lambda record: not record.update(seen=True))
    assert list(source.sort(operator.itemgetter("n"))) == [{"n": 1, "seen": True}, {"n": 2, "seen": True}]


@pytest.mark.parametrize("dicts", [False, True])
def test_csv_keeps_its_header(make, tmp_path, dicts):
    source = ba.csv([make(b'a,b\n2,"x\ny"\n1,z\n', "1.csv"), make(b"a,b\n0,w\n", "2.csv")], header=True, dicts=dicts)
    source.sort(operator.itemgetter("a" if dicts else 0)).save(tmp_path / "out.csv")
    assert list(ba.csv(tmp_path / "out.csv", header=False)) == [["a", "b"], ["0", "w"], ["1", "z"], ["2", "x\ny"]]


def test_rows_under_different_headers_are_not_mixed(make, tmp_path):
    source = ba.csv([make(b"a,b\n1,2\n", "1.csv"), make(b"b,a\n3,4\n", "2.csv")], header=True)
    with pytest.warns(ba.FormatWarning), pytest.raises(ba.FormatError, match="different headers"):
        source.shuffle().save(tmp_path / "out.csv")


@pytest.mark.parametrize("first", OPERATIONS.values(), ids=OPERATIONS)
@pytest.mark.parametrize("reader", [ba.lines, ba.jsonl, functools.partial(ba.csv, header=False)])
def test_a_shuffle_keeps_the_records_of_any_exchange(make, reader, first):
    source = first(reader(make(b"2\n1\n3\n")))
    assert sorted(source.shuffle().iter(workers=0)) == sorted(source.iter(workers=0))


def test_a_last_line_without_its_ending_is_not_joined_to_another(make, tmp_path):
    ba.lines(make(b"c\nb\na")).sort().save(tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_bytes() == b"a\nb\nc\n"


@dataclasses.dataclass
class Point:
    x: int


def test_records_come_back_as_they_were():
    records = [Point(1), 2**70, -5, 0.5, True, None, "\ud800", b"\0", (1, [2]), np.float32(1), bytearray(b"a")]
    index = {type(record): number for number, record in enumerate(records)}
    found = list(ba.items(records).shuffle().sort(lambda record: repr(type(record)) + repr(record)).iter(workers=2))
    assert found == sorted(records, key=lambda record: repr(type(record)) + repr(record))
    assert {type(record) for record in found} == index.keys()


def test_a_scripts_classes_survive_a_resume(tmp_path):
    code = """
        import dataclasses
        @dataclasses.dataclass
        class Box:
            n: int
        def unbox(box):
            assert isinstance(box, Box) and not os.path.exists("fail")
            return box.n
        ba.items(range(5)).each(Box).sort(lambda box: -box.n).each(unbox).save("o.jsonl", checkpoint="job", workers=2)
    """
    (tmp_path / "fail").touch()
    run_python(code, returncode=1, cwd=tmp_path)
    (tmp_path / "fail").unlink()
    run_python(code, cwd=tmp_path)
    assert (tmp_path / "o.jsonl").read_text().split() == list("43210")


@pytest.mark.parametrize("has_step", [False, True])
def test_outputs_named_for_their_inputs_after_unique(make, tmp_path, has_step):
    source = ba.jsonl([make(b"1\n2\n1\n", "in/a.jsonl"), make(b"2\n3\n", "in/b.jsonl")])
    (source.each(int) if has_step else source).unique().save(tmp_path / "out/{input}.jsonl", workers=2)
    assert {path.name: path.read_text() for path in tmp_path.glob("out/*")} == {"a.jsonl": "1\n2\n", "b.jsonl": "3\n"}


def test_the_head_of_a_sort_spills_little(make, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "spill"))
    numbers, sizes = random.Random(1).sample(range(10**6), 100_000), []

    def measure(record):
        sizes.append(sum(path.stat().st_size for path in tmp_path.glob("spill/*/*")))
        return record

    source = ba.jsonl(make("\n".join(map(json.dumps, numbers)).encode())).sort(reverse=True)
    assert source.each(measure).head(5) == sorted(numbers)[:-6:-1]
    assert 0 < max(sizes) < 5000
    assert source.filter(lambda n: n % 1000 == 0).head(3) == [n for n in sorted(numbers)[::-1] if n % 1000 == 0][:3]


def test_head_takes_memory_and_spill(tmp_path):
    source = ba.items(range(20_000)).sort(reverse=True).filter(lambda _: list(tmp_path.glob("*/*")))
    assert source.head(2, memory=100_000, spill=tmp_path) == [19_999, 19_998]


def test_a_function_that_cannot_be_sent_is_refused_before_the_first_stage(tmp_path):
    lock = threading.Lock()
    source = ba.items([1]).each(lambda _: log_call(tmp_path / "calls")).shuffle().each(lambda _: lock.locked())
    with pytest.raises(TypeError, match="cannot be sent"):
        source.count(workers=2)
    assert not (tmp_path / "calls").exists()
    assert source.head() == [False]


def test_the_head_of_unique_reads_no_further_than_it_must(make):
    assert ba.jsonl(make(b"1\n1\n2\n{broken\n")).unique().head(2) == [1, 2]


def test_a_shard_may_come_before(make):
    source = ba.lines(make(numbered(100)))
    halves = [source.shard(index, 2).sort(reverse=True).iter(workers=0) for index in (1, 0)]
    assert list(itertools.chain(*halves)) == list(source)[::-1]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda source: source.sort().shard(0, 2), "shard.* after sort"),
        (lambda source: source.unique().share(), "share.* after unique"),
        (lambda source: source.shuffle().save("{input}.txt"), r"\{input\}"),
        (lambda source: source.sort("name"), r"as in `lambda record: record\['name'\]`"),
        (lambda source: source.sort(reverse="yes"), "reverse must be True or False"),
        (lambda source: source.shuffle(None), "seed"),
        (lambda source: source.unique(len, keys=list), "pass one of them"),
        (lambda source: source.unique(keys=bytes).count(workers=0), "must give a list of keys"),
        (lambda source: source.group_by(None), "key must be a function"),
        (lambda source: source.sort().count(memory="1GB"), "memory"),
        (lambda source: source.sort().count(spill=source._pipeline.inputs.paths[0]), "`spill`"),
        (lambda source: source.sort().count(spill="s3://bucket/x"), "spill"),
        (lambda source: source.each(lambda _: (n for n in ())).shuffle().count(workers=0), "pickle"),
    ],
)
def test_misuse(make, tmp_path, monkeypatch, misuse, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        misuse(ba.lines(make(b"a\n")))
    assert [path.name for path in tmp_path.iterdir()] == ["input"]
