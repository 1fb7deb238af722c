"""Shards in order, joined, are the source's records."""

import gzip
import itertools
import operator

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba

from support import CARRIERS, numbered, total

FORMATS = {
    "lines": (ba.lines, b"", [b"a\n", b"\n", b"x" * 90 + b"\n"]),
    "start": (lambda paths: ba.lines(paths, start=">"), b"", [b">a\n", b">b\n1\n2\n"]),
    "group": (lambda paths: ba.lines(paths, group=2), b"", [b"a\nb\n", b"\n\n"]),
    "csv": (lambda paths: ba.csv(paths, sep=","), b"a,b\n", [b"1,2\n", b'"x\n1,2\n",3\n', b'4,""""\r\n']),
    "jsonl": (ba.jsonl, b"", [b"1\n", b'{"a": []}\n', b"\n"]),
    "utf-16": (lambda paths: ba.lines(paths, encoding="utf-16"), b"\xff\xfe", [b"a\0\n\0"]),
    "records": (lambda paths: ba.records(paths, "S3", offset=2).each(bytes), b"..", [b"abc", b"def"]),
}
FILES = st.lists(
    st.tuples(st.lists(st.integers(0, 2), max_size=12), st.sampled_from(["", "", ".gz", "hidden"])),
    min_size=1,
    max_size=4,
)


def records_of(source):
    return list(source.iter(workers=0))


@pytest.mark.filterwarnings("ignore:shard.. cannot divide")
@settings(max_examples=30)
@given(files=FILES, count=st.integers(1, 7), inner=st.integers(1, 3))
@pytest.mark.parametrize("name", FORMATS)
def test_joined_they_are_the_source(tmp_path_factory, name, files, count, inner):
    (source_of, head, records), folder = FORMATS[name], tmp_path_factory.mktemp("shards")
    for number, (choices, packing) in enumerate(files):
        data, packing = head + b"".join(records[n % len(records)] for n in choices), packing * (name != "records")
        (folder / f"{number}{packing}").write_bytes(gzip.compress(data) if packing else data)
    source = source_of(folder)
    shards = [source.shard(index, count) for index in range(count)]
    assert [record for shard in shards for record in records_of(shard)] == records_of(source)
    assert [r for index in range(inner) for r in records_of(shards[-1].shard(index, inner))] == records_of(shards[-1])


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 50), st.booleans()), min_size=1, max_size=14), st.integers(1, 9))
def test_they_differ_by_at_most_a_compressed_file(files, count):
    from blockalloc.io.listing.shards import _Cuts

    sizes, whole = map(list, zip(*files, strict=True))
    cuts = _Cuts(sizes, whole).divide(0, sum(sizes), count)
    lengths = [stop - start for start, stop in itertools.pairwise(cuts)]
    assert (len(lengths), sum(lengths)) == (count, sum(sizes))
    assert 0 <= min(lengths) <= max(lengths) <= min(lengths) + max([1, *itertools.compress(sizes, whole)])
    edges = list(itertools.accumulate(sizes, initial=0))
    assert not any(edges[n] < cut < edges[n + 1] for cut in cuts for n in range(len(files)) if whole[n])


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_with_workers_progress_and_a_checkpoint(make, tmp_path, options):
    source, seen = ba.lines(make(numbered(300_000))), []
    shard = source.shard(1, 3)
    assert shard.reduce(total, operator.add, progress=lambda *p: seen.append(p), **options) == sum(
        range(10**5, 200_000)
    )
    assert (seen[0], seen[-1]) == ((0, 800_000), (800_000, 800_000))
    with pytest.raises(ZeroDivisionError):
        shard.each(lambda line: 1 / (int(line) - 150_000)).count(
            checkpoint=tmp_path / "job", checkpoint_key=1, workers=0
        )
    with pytest.raises(ba.BlockallocError, match="shard"):
        source.shard(2, 3).count(checkpoint=tmp_path / "job", checkpoint_key=1)
    assert shard.count(checkpoint=tmp_path / "job", checkpoint_key=1, **options) == 100_000


def test_each_reads_only_its_own_stretch(make):
    source, before = ba.lines(path := make(numbered(2_000_000))), psutil.Process().io_counters().read_chars
    assert [source.shard(index, 10).count(workers=0) for index in range(10)] == [200_000] * 10
    assert psutil.Process().io_counters().read_chars - before < 1.05 * path.stat().st_size


def test_very_many_files(make, tmp_path):
    for number in range(2100):
        make(b"%04d\n%04d\n" % (number, number), f"in/{number:04}")
    source = ba.lines(tmp_path / "in")
    assert (
        sum(source.shard(index, 2).shard(0, 1).reduce(total, operator.add, workers=0) for index in range(2))
        == 2099 * 2100
    )


def test_saving_by_input(make, tmp_path):
    for name in ("a/1", "b/2"):
        make(gzip.compress(name.encode()), f"in/{name}.txt.gz")
    source = ba.lines(tmp_path / "in")
    for index in range(5):
        source.shard(index, 5).save(tmp_path / "out/{input}.txt")
    assert [(tmp_path / f"out/{name}.txt").read_text() for name in ("a/1", "b/2")] == ["a/1\n", "b/2\n"]
    with pytest.raises(ValueError, match="only some of a file"):
        ba.lines(make(numbered(10))).shard(0, 2).save(tmp_path / "cut/{input}")


@pytest.mark.parametrize("arguments", [(2, 2), (-1, 2), (0, 0)])
def test_bad_arguments(make, arguments):
    with pytest.raises(ValueError, match="must be"):
        ba.lines(make(b"")).shard(*arguments)
