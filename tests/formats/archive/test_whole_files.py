"""files() and webdataset(), and the shards that save() writes."""

import gzip
import io
import operator
import os
import subprocess
import tarfile

import pytest

import blockalloc as ba

from archives import BY_PYTHON, USUAL, tarred, zipped
from support import CARRIERS, die, first_time

CONTENTS = {f"d{n // 500}/{n:04}.bin": b"%d," % n * (n % 300) for n in range(1500)}
SAMPLES = [{"__key__": f"a.b/{n}", "jpg": bytes([n % 256]) * (n % 900), "seg.txt": b"%d" % n} for n in range(700)]
SHARD = [(f"{s['__key__']}.{name}", data) for s in SAMPLES for name, data in s.items() if name != "__key__"]


@pytest.fixture(scope="module", params=["folder", *USUAL])
def many(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / request.param
    if request.param in BY_PYTHON:
        path.write_bytes(BY_PYTHON[request.param](CONTENTS))
    for name, data in () if path.exists() else CONTENTS.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    return path


def expected(path):
    return [ba.File(f"{path}/{name}", data) for name, data in CONTENTS.items()]


@pytest.mark.parametrize("options", [*CARRIERS, {"workers": 2, "batch_bytes": 2000}], ids=str)
def test_files(many, options):
    assert list(ba.files(many).iter(**options)) == expected(many)
    assert ba.files(many).count(**options) == len(CONTENTS)
    assert list(ba.files([many, many]).unique(lambda file: file.path).iter(**options)) == expected(many)


def test_shards_and_progress_of_files(many):
    source, seen = ba.files([many] * 2), []
    assert [file for index in range(3) for file in source.shard(index, 3).iter(workers=0)] == expected(many) * 2
    source.count(workers=2, progress=lambda done, total: seen.append(done / total))
    assert seen == sorted(seen) and seen[-1] == 1


@pytest.mark.parametrize("chain", [lambda s: s, lambda s: s.each_batch(list), lambda s: s.shuffle()])
def test_a_bad_file_is_named(many, chain):
    source, bad = chain(ba.files(many)).each(lambda file: 1 / len(file.data)), []
    assert source.count(on_error=bad.append, workers=2) == 1495
    assert sorted(record.path for record in bad) == [file.path for file in expected(many) if not file.data]
    with pytest.raises(ZeroDivisionError) as raised:
        source.count(workers=0)
    assert "00.bin" in raised.value.__notes__[-1]


def test_deaths_and_a_resume_among_files(many, tmp_path):
    def step(file):
        if file.path.endswith("0401.bin") and first_time(tmp_path / "died"):
            die()
        return 1 / (not file.path.endswith("1201.bin") or not first_time(tmp_path / "failed")) and file.path

    source, options = ba.files(many).each(step), {"checkpoint": tmp_path / "job", "workers": 2}
    with pytest.raises(ZeroDivisionError):
        source.save(tmp_path / "out.txt", **options)
    source.save(tmp_path / "out.txt", **options)
    assert (tmp_path / "out.txt").read_text().split() == [file.path for file in expected(many)]


def test_an_archive_is_known_only_by_its_suffix(make, tmp_path):
    inner = {"a.gz": gzip.compress(b"1"), "b.zip": zipped({"c": b""}), "README": b"2"}
    stored = {"a.docx": zipped(inner), "b.gz": gzip.compress(tarred(inner)), "c": b""}
    for name, data in (stored | {"d.ZIP": zipped(inner)}).items():
        make(data, name)
    assert [file.data for file in ba.files(tmp_path).head(9)] == [*stored.values(), *inner.values()]
    assert ba.files(io.BytesIO(stored["b.gz"])).count() == 3
    assert ba.files(io.BytesIO(inner["a.gz"])).head() == [ba.File("<BytesIO>", inner["a.gz"])]
    with pytest.raises(ba.FormatError, match=r"e\.tar is not a tar or zip"):
        ba.files(make(b"<html>", "e.tar")).count()


def test_a_file_past_the_limit_or_changed_is_refused(make, tmp_path):
    paths = [make(b"1", f"d/{n:04}") for n in range(1100)]
    with pytest.raises(ba.FileChangedError, match="1099"):
        ba.files(paths).each(lambda _: paths[-1].write_bytes(b"")).count(workers=0)
    os.truncate(paths[-1], 2**30 + 1)
    with pytest.raises(ba.FormatError, match="1099 exceeds the record limit"):
        ba.files(paths).count()


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_samples(make, name, options):
    assert list(ba.webdataset(make(BY_PYTHON[name](SHARD), name)).iter(**options)) == SAMPLES


def test_samples_of_the_webdataset_library(tmp_path):
    library = pytest.importorskip("webdataset")
    with library.TarWriter(str(path := tmp_path / "in.tar")) as writer:
        for sample in SAMPLES:
            writer.write(sample)
    assert list(ba.webdataset(io.BytesIO(path.read_bytes()))) == SAMPLES
    shards = ba.webdataset(path).save(tmp_path / "{shard:03}.tar.gz", shard_bytes=200_000)
    found = library.WebDataset(list(shards), shardshuffle=False)
    assert [{name: sample[name] for name in SAMPLES[0]} for sample in found] == SAMPLES


def test_doubtful_samples(make):
    with pytest.warns(ba.FormatWarning, match="'1' that lie apart"):
        found = ba.webdataset(make(tarred({"1.JPG": b"", "2.jpg": b"", "1.txt": b""}))).head()
    assert [list(sample)[1] for sample in found] == ["jpg", "jpg", "txt"]
    with pytest.warns(ba.FormatWarning, match="no extension"):
        assert ba.webdataset(make(tarred({"a.b/c": b""}))).head() == []
    path, bad = make(tarred([("1.a", b""), ("1.a", b""), ("2.a", b"")]), "a.tar"), []
    assert ba.webdataset(path).count(on_error=bad.append) == 1
    assert bad[0].path == f"{path}/1.a" and "two members" in str(bad[0].error)


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tar.xz"])
def test_shards_are_the_same_bytes_on_every_run(tmp_path, suffix):
    runs = []
    for number, options in enumerate([{"workers": 0}, {"workers": 2, "batch_bytes": 7}]):
        counts = ba.items(SAMPLES).save(tmp_path / f"{number}/{{shard:03}}.{suffix}", shard_bytes=300_000, **options)
        runs.append([(tmp_path / path).read_bytes() for path in counts])
    assert runs[0] == runs[1] and len(counts) > 3
    listed = [subprocess.run(["tar", "-tf", path], capture_output=True, text=True, check=True) for path in counts]
    assert "".join(run.stdout + run.stderr for run in listed).split() == [name for name, _ in SHARD]
    assert ba.webdataset(list(counts)).reduce(list, operator.add, workers=0) == SAMPLES


def test_text_long_names_and_nothing(tmp_path):
    ba.items([{"txt": "é", "__key__": "中" * 90}]).save(path := tmp_path / "a.tar", workers=0)
    with tarfile.open(path) as archive:
        assert archive.extractfile("中" * 90 + ".txt").read() == "é".encode()
    assert ba.items([]).save(path) == {str(path): 0} and ba.webdataset(path).count() == 0
    with tarfile.open(path) as archive:
        assert archive.getnames() == []


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"jpg": b""}], "__key__"),
        ([{"__key__": "a"}], "only a key"),
        ([{"__key__": "a", "cls": 1}], "int as the member 'a.cls'"),
        *(
            ([{"__key__": key, "txt": b""}], "would not read back")
            for key in ["a.b", "", "/a", "../a", ".d/a", "__meta__/a"]
        ),
        *(([{"__key__": "a", name: b""}], "would not read back") for name in ["JPG", "a/b", "", 1]),
        ([{"__key__": "a", "jpg": b""}, {"__key__": "a", "txt": b""}], "two samples in a row"),
    ],
)
def test_what_would_not_read_back_is_refused(tmp_path, records, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ba.items(records).save(tmp_path / "a.tar", workers=0, batch_bytes=1)
    assert not os.listdir(tmp_path)


def test_samples_of_any_name_and_shards_in_a_zip(make, tmp_path):
    samples = [{"__key__": "license", "txt": b"a", "zip": b"b"}]
    ba.items([samples[0] | {"__url__": "x"}]).save(tmp_path / "0.tar", workers=0)
    assert ba.webdataset(tmp_path / "0.tar").head() == samples
    path = make(zipped(dict.fromkeys(["0.tar", "1.tar"], (tmp_path / "0.tar").read_bytes())), "all.zip")
    assert (list(ba.webdataset(path)), ba.webdataset(f"{path}/1.tar").head()) == (samples * 2, samples)
