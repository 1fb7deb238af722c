"""Archives, whole files, WebDataset, WARC and JSON."""

import hashlib
import operator
import os
import tarfile
import time

import pytest

import blockalloc as ba

import inputs
from harness import WORKERS, fastest, race
from programs import run_all


def total(source, fn):
    return source.reduce(lambda batch: sum(map(fn, batch)), operator.add, workers=WORKERS)


def digest(data):
    return hashlib.sha256(data).digest()[0]


def digest_of_path(path):
    with open(path, "rb", buffering=0) as file:
        return digest(file.read())


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_records_in_an_archive(figures, kind):
    path = inputs.corpus(200_000) if kind == "jsonl" else inputs.table(quoted=True, mebibytes=64)
    sources = {suffix: getattr(ba, kind)(inputs.archived(path, suffix)) for suffix in (".gz", ".tar.gz", ".zip")}
    seconds = race({suffix: lambda source=source: total(source, len) for suffix, source in sources.items()}, rounds=5)
    for suffix in (".tar.gz", ".zip"):
        figures.at_most(f"time in a {suffix} / in a .gz", seconds[suffix] / seconds[".gz"], 1.15)
    figures.seconds(seconds)


def test_small_files_in_a_tar(figures):
    path = inputs.archived(inputs.text_files(200_000), ".tar.gz")

    def loop():
        with tarfile.open(path, "r|gz") as tar:
            return sum(digest(tar.extractfile(member).read()) for member in tar if member.isfile())

    seconds = race({"blockalloc": lambda: total(ba.files(path), lambda file: digest(file.data)), "loop": loop}, 2)
    figures.at_least("speed / a tarfile loop", seconds["loop"] / seconds["blockalloc"], 4)
    figures.seconds(seconds)


def test_small_files_in_a_folder(figures, pool):
    folder = inputs.text_files(200_000)

    def imap(size):
        paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
        return sum(pool.imap(digest_of_path, paths, size))

    contenders = {f"imap of {size}": lambda size=size: imap(size) for size in (256, 2048)}
    seconds = race({"blockalloc": lambda: total(ba.files(folder), lambda file: digest(file.data))} | contenders, 3)
    figures.at_least("speed / Pool.imap", seconds[fastest(seconds, "imap")] / seconds["blockalloc"], 1)
    figures.seconds(seconds)


def test_memory_for_a_million_files(figures):
    program = f"import blockalloc as ba; ba.files({str(inputs.text_files(1_000_000))!r}).each(repr).count(workers=2)"
    figures.at_most("MB", run_all(figures, {"blockalloc": program}, rounds=1).peaks["blockalloc"] / 1e6, 500)


def test_webdataset(figures):
    import webdataset

    torch = pytest.importorskip("torch")
    paths = list(map(str, inputs.webdataset_shards()))
    sizes = webdataset.WebDataset(paths, shardshuffle=False).map(lambda sample: len(sample["jpg"]))
    loader = torch.utils.data.DataLoader(sizes, 512, num_workers=WORKERS, collate_fn=sum, persistent_workers=True)
    ours = lambda: total(ba.webdataset(paths), lambda sample: len(sample["jpg"]))  # noqa: E731
    seconds = race({"blockalloc": ours, "DataLoader": lambda: sum(loader)}, rounds=2)
    figures.at_least("speed / webdataset in a DataLoader", seconds["DataLoader"] / seconds["blockalloc"], 2)
    figures.seconds(seconds)


def extracted(page):
    from resiliparse.extract.html2text import extract_plain_text

    return len(extract_plain_text(page.decode(), main_content=True))


@pytest.mark.parametrize("measure", [len, extracted])
def test_warc(figures, measure):
    import fastwarc
    import warcio

    path = inputs.crawl()

    def with_warcio():
        with open(path, "rb") as file:
            records = (record for record in warcio.ArchiveIterator(file) if record.rec_type == "response")
            return sum(measure(record.content_stream().read()) for record in records)

    def with_fastwarc():
        records = fastwarc.ArchiveIterator(str(path), record_types=fastwarc.WarcRecordType.response)
        return sum(measure(record.reader.read()) for record in records)

    def ours():
        return total(ba.warc(path), lambda record: measure(record.content) if record.type == "response" else 0)

    peers = {"FastWARC": with_fastwarc} | ({"warcio": with_warcio} if measure is len else {})
    seconds = race({"blockalloc": ours} | peers, rounds=3 if measure is len else 2)
    figures.at_least("speed / FastWARC", seconds["FastWARC"] / seconds["blockalloc"], 1 if measure is len else 1.8)
    if measure is len:
        figures.at_least("speed / warcio", seconds["warcio"] / seconds["blockalloc"], 3)
    figures.seconds(seconds)


def test_a_json_array(figures):
    lines = str(inputs.jsonl(1024))
    array = str(inputs.json_array(inputs.jsonl(1024)))
    ours = "import blockalloc as ba, collections, operator; ba.{}({!r}).reduce(lambda batch: {}, operator.add)"
    count = "collections.Counter(event['level'] for event in batch)"
    items = f"ijson.get_backend('yajl2_c').items(open({array!r}, 'rb'), 'item', use_float=True)"
    programs = {
        "blockalloc": ours.format("json", array, count),
        "as JSONL": ours.format("jsonl", lines, count),
        "ijson": f"import collections, ijson; batch = {items}; {count}",
    }
    results = run_all(figures, programs)
    figures.at_least("speed / ijson", 1 / results.against("ijson"), 4)
    figures.at_most("time / the same as JSONL", results.against("as JSONL"), 1.5)
    figures.at_most("MB", results.peaks["blockalloc"] / 1e6, 300)


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "files", "webdataset", "warc", "json"])
def test_sleeping_workers_on_one_file(figures, kind):
    lines = inputs.corpus(3000)
    source = {
        "zip": lambda: ba.jsonl(inputs.archived(lines, ".zip")),
        "tar.gz": lambda: ba.jsonl(inputs.archived(lines, ".tar.gz")),
        "files": lambda: ba.files(inputs.archived(inputs.text_files(3000), ".tar.gz")),
        "webdataset": lambda: ba.webdataset(inputs.archived(inputs.text_files(3000), ".tar.gz")),
        "warc": lambda: ba.warc(inputs.crawl(1000)),
        "json": lambda: ba.json(inputs.json_array(lines)),
    }[kind]()
    sleeping = source.each(lambda _: time.sleep(0.01))
    seconds = race({"blockalloc": lambda: sleeping.count(workers=8)}, rounds=1)
    figures.at_most("time / the ideal", seconds["blockalloc"] / (3000 * 0.01 / 8), 1.25)
