"""Where records go: shards, keys and inputs. How they are encoded is in tests/formats/test_encoders.py."""

import datetime
import functools
import io
import json
import os
import random
import shutil
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.io.staging.folder import LocalStaging
from blockalloc.sinks.files import sink as files

from packings import read_saved, zstd
from support import CARRIERS, numbered, run_python, start_python

DATA = numbered(200_000)
LINES = DATA.splitlines(keepends=True)
PROGRAMS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bzip2", ".xz": "xz"}


def tree(folder):
    return {str(path.relative_to(folder)): read_saved(path) for path in sorted(folder.rglob("*")) if path.is_file()}


@functools.cache
def documents():
    choose, text = random.Random(1), Path(os.__file__).with_name("argparse.py").read_text()
    words = text.split()
    return [
        {"id": n, "language": choose.choice(["en", "fr", "de"]), "text": " ".join(choose.choices(words, k=n % 40))}
        for n in range(20_000)
    ]


@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.long
def test_the_whole_job(make, tmp_path, options, ordered):
    lines = [json.dumps(doc).encode() + b"\n" for doc in documents()]
    make(zstd.compress(b"".join([*lines[:9000], b"{broken\n"])), "crawl/a.jsonl.zst")
    make(zstd.compress(b"".join(lines[9000:])), "crawl/b.jsonl.zst")
    docs = ba.jsonl(tmp_path / "crawl/*.zst").filter(lambda doc: doc["text"]).each(lambda doc: doc | {"n": 1})
    with pytest.warns(ba.FormatWarning, match="skipped 1 bad"):
        counts = docs.save(
            tmp_path / "out/{key}/{shard:05}.jsonl.zst",
            by=lambda doc: doc["language"],
            shard_bytes=400_000,
            ordered=ordered,
            on_error="skip",
            checkpoint=tmp_path / "job",
            **options,
        )
    saved, found = tree(tmp_path / "out"), defaultdict(list)
    assert counts == {f"{tmp_path}/out/{name}": data.count(b"\n") for name, data in saved.items()}
    for name, data in saved.items():
        found[name[:2]] += map(json.loads, data.splitlines())
        is_last = f"{name[:3]}{int(name[3:8]) + 1:05}.jsonl.zst" not in saved
        assert is_last or 340_000 < len(data) < 460_000
    for language in ("en", "fr", "de"):
        expected = [doc | {"n": 1} for doc in documents() if doc["text"] and doc["language"] == language]
        assert (found[language] if ordered else sorted(found[language], key=lambda doc: doc["id"])) == expected
    assert sorted(os.listdir(tmp_path)) == ["crawl", "out"]


@settings(max_examples=60)
@given(
    lines=st.lists(st.text("abc", max_size=30).map(lambda text: text.encode() + b"\n"), max_size=60),
    shard_bytes=st.integers(1, 300),
    batch_bytes=st.integers(1, 500),
    suffix=st.sampled_from(["", ".gz", ".zst"]),
)
def test_shards_joined_are_each_keys_records(tmp_path_factory, lines, shard_bytes, batch_bytes, suffix):
    folder = tmp_path_factory.mktemp("save")
    (folder / "in").write_bytes(b"".join(lines))
    ba.lines(folder / "in").save(
        f"{folder}/out/{{key}}-{{shard:03}}{suffix}",
        by=lambda line: line[0],
        shard_bytes=shard_bytes,
        batch_bytes=batch_bytes,
        workers=2,
        threads=True,
    )
    found = defaultdict(list)
    for name, data in tree(folder / "out").items():
        assert data.endswith(b"\n")
        assert len(data) <= shard_bytes * 9 // 8 + 32
        found[int(name.partition("-")[0])] += data.splitlines(keepends=True)
    assert found == {key: [line for line in lines if line[0] == key] for key in {line[0] for line in lines}}


def test_the_number_of_shards_does_not_depend_on_batches(make, tmp_path):
    source = ba.lines(make(DATA + b"x\n"))
    for batch_bytes in (None, 3000, 77_777, 10**7):
        assert len(source.save(tmp_path / "o/{shard}", shard_bytes=400_000, batch_bytes=batch_bytes)) == 5


@pytest.mark.parametrize("suffix", PROGRAMS)
def test_others_read_what_we_write(make, tmp_path, suffix):
    source, out = ba.lines(make(DATA)), tmp_path / f"out.csv{suffix}"
    for kept in (b"", DATA):
        assert source.filter(lambda line, kept=kept: kept).save(out, batch_bytes=300_000) == {str(out): len(kept) // 8}
        assert read_saved(out) == b"".join(ba.lines(out).map(lambda batch: batch.data)) == kept
        if shutil.which(PROGRAMS[suffix]):
            assert subprocess.check_output([PROGRAMS[suffix], "-dc", out]) == kept
    if suffix != ".zst":  # for which pandas wants another package
        assert pytest.importorskip("pandas").read_csv(out, header=None)[0].tolist() == list(range(200_000))


@pytest.mark.parametrize("suffix", PROGRAMS)
def test_we_read_it_in_pieces(make, tmp_path, suffix):
    from blockalloc.io.codecs import codec_for_name
    from blockalloc.io.local import OpenFile

    out = str(tmp_path / f"out{suffix}")
    ba.lines(make(b"".join(b"%020d\n" % n for n in range(220_000)))).save(out, batch_bytes=1 << 20)
    stored = OpenFile.pin(out, out)
    ends = [piece.end[0] for piece in codec_for_name(out).split(stored, (0,))]
    stored.close()
    assert len(ends) > 1 or suffix in (".bz2", ".xz")  # theirs are found one stream at a time
    assert ends


def test_small_pieces_are_compressed_again(make, tmp_path):
    lines = [json.dumps(doc).encode() + b"\n" for doc in documents()]
    counts = ba.lines(make(b"".join(lines))).save(
        tmp_path / "o/{key}.zst", by=lambda r: len(r) % 10, batch_bytes=20_000
    )
    serial = [b"".join(line for line in lines if len(line) % 10 == key) for key in range(10)]
    assert list(map(read_saved, counts)) == serial
    assert sum(map(os.path.getsize, counts)) < 1.05 * sum(len(zstd.compress(data)) for data in serial)


KEYS = [
    *("", ".", "..", "../x", "/etc/x", "a/b", "a%2Fb", "a\\b", "\0", "a\nb", ".hidden", "end.", " ", "%empty", "{key}"),
    *("x" * 5000, "x" * 5000 + "y", "é" * 300, "\ud800", "\x1b[2J", "None", "1", "1,2", "en", "EN", "b'a'"),
    *(None, 1, 1.5, True, b"en", b"\xff", (1, 2), ("1", "2"), ("1,2",), datetime.date(2024, 1, 2)),
]


@pytest.mark.parametrize("template", ["{key}", "{key}/{shard}.txt", "{key}{shard}"])
@pytest.mark.parametrize("folds_case", [False, True])
def test_each_key_has_a_name_of_its_own(make, tmp_path, monkeypatch, template, folds_case):
    monkeypatch.setattr(LocalStaging, "folds_case", lambda self: folds_case)
    source = ba.lines(make(numbered(2 * len(KEYS))))
    counts = source.save(f"{tmp_path}/a/b/{template}", by=lambda line: KEYS[int(line) // 2], batch_bytes=24)
    saved = tree(tmp_path / "a/b")
    assert sorted(saved.values()) == [b"%07d\n%07d\n" % (n, n + 1) for n in range(0, 2 * len(KEYS), 2)]
    assert len(counts) == len(KEYS) == len(tree(tmp_path)) - 1
    assert all(name.count("/") == template.count("/") and name[0] != "." and name.isprintable() for name in saved)
    assert len({name.lower() for name in saved}) == len(saved) - (not folds_case)
    assert saved[template.format(key="None", shard=0)].startswith(b"%07d" % (2 * KEYS.index("None")))


def test_plain_keys_have_plain_names(make, tmp_path):
    keys = ["en", "zh-Hans", "a b.c", "日本", 2024, -1, None, datetime.date(2024, 1, 2)]
    ba.lines(make(numbered(len(keys)))).save(tmp_path / "o/{key}", by=lambda line: keys[int(line)])
    assert sorted(os.listdir(tmp_path / "o")) == sorted(map(str, keys))
    with pytest.raises(TypeError, match="cannot name a file"):
        ba.lines(tmp_path / "input").save(tmp_path / "p/{key}", by=lambda line: {})
    assert not (tmp_path / "p").exists()


@pytest.mark.long
def test_ten_thousand_keys_with_few_descriptors(make, tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        print(set(ba.lines(sys.argv[1]).save("o/{key}", by=lambda line: int(line) % 10_000, workers=2).values()))
    """
    assert run_python(code, make(DATA), cwd=tmp_path) == "{20}"
    assert tree(tmp_path / "o") == {str(key): b"".join(LINES[key::10_000]) for key in range(10_000)}


def test_too_many_files(make, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 500)
    with pytest.raises(ba.BlockallocError, match="over 500 files"):
        ba.lines(make(DATA)).save(tmp_path / "o/{key}", by=int)
    assert os.listdir(tmp_path) == ["input"]


def test_one_output_for_each_input(make, tmp_path):
    for name in ("a.jsonl", "deep/b.v2.jsonl.gz", "part.1", "part.2"):
        make(b"" if name == "part.2" else json.dumps(name).encode(), f"in/{name}")
    counts = ba.jsonl(tmp_path / "in").save(tmp_path / "out/{input}.jsonl.gz")
    assert list(counts.values()) == [1, 1, 1, 0]
    assert tree(tmp_path / "out") == {
        "a.jsonl.gz": b'"a.jsonl"\n',
        "deep/b.v2.jsonl.gz": b'"deep/b.v2.jsonl.gz"\n',
        "part.1.jsonl.gz": b'"part.1"\n',
        "part.2.jsonl.gz": b"",
    }
    make(b"1", "in/a.json")
    with pytest.raises(ValueError, match="would both be 'a'"):
        ba.jsonl(tmp_path / "in").each(pytest.fail).save(tmp_path / "other/{input}")
    assert list(ba.lines(io.BytesIO(b"a")).save(tmp_path / "piped/{input}").values()) == [1]


def test_no_records(make, tmp_path):
    source = ba.lines(make(b""))
    assert source.save(tmp_path / "a/{shard}.gz") == {f"{tmp_path}/a/0.gz": 0}
    assert source.save(tmp_path / "b/{key}.gz", by=len) == {}
    assert tree(tmp_path) == {"input": b"", "a/0.gz": b""}


@pytest.mark.parametrize(
    ("path", "arguments", "words"),
    [
        ("{key}", {}, "go together"),
        ("o", {"by": len}, "go together"),
        ("o", {"shard_bytes": 9}, "needs {shard}"),
        ("{shard}", {"shard_bytes": 0}, "at least 1"),
        ("{shard.real}", {}, "unknown field"),
        ("{}", {}, "unknown field"),
        ("a{", {}, "doubled"),
        ("{shard:/>9}", {}, "not a format"),
        ("{shard}/../x", {}, "must name folders"),
        ("o/", {}, "must name a file"),
        ("o.jsonl", {"excel": True}, "for CSV"),
        ("o.orc", {}, "cannot write .orc"),
        ("{shard}", {"checkpoint": "7"}, "checkpoint and the output"),
        ("-", {"checkpoint": "job"}, "cannot be rewound"),
    ],
)
def test_refused_before_any_work(make, tmp_path, monkeypatch, path, arguments, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=words):
        ba.lines(make(DATA)).each(pytest.fail).save(path, **arguments)
    assert os.listdir(tmp_path) == ["input"]


def test_standard_output_has_the_sources_format(make):
    code = "print('before'); print(*ba.{}(sys.argv[1]).save('-', batch_bytes=9).items())"
    assert run_python(code.format("jsonl"), make(b'{"a": 1}\n\n"b"')) == 'before\n{"a":1}\n"b"\n(\'-\', 2)'
    assert run_python(code.format("csv"), make(b'a;b\n1;"2"\n3;"4;"\n')) == "before\na;b\n1;2\n3;\"4;\"\n('-', 2)"
    assert run_python(code.format("lines"), make(b"a\nb")) == "before\na\nb\n('-', 2)"


def test_a_closed_pipe_stops_the_scan(make):
    with start_python("ba.lines([sys.argv[1]] * 1000).save('-')", make(DATA)) as process:
        assert process.stdout.readline() == "0000000\n"
        process.stdout.close()
        assert "BrokenPipeError" in process.stderr.read()


def test_timeout_does_not_count_compression(make, tmp_path, monkeypatch):
    def slow_codec():
        from blockalloc.io.codecs import bz2

        bz2.CODEC.compressor = lambda: lambda data: time.sleep(0.7) or __import__("bz2").compress(data)

    monkeypatch.setenv("UNLIKE_OTHER_WORKERS", "1")
    ba.lines(make(b"a\n")).save(tmp_path / "o.bz2", timeout=0.3, init=slow_codec)
    assert read_saved(tmp_path / "o.bz2") == b"a\n"
