"""Compressed, sharded and keyed output. Our times include fsync, and the peers' do not."""

import gzip
import json
import os
import shutil

import msgspec
import pytest

import blockalloc as ba

import inputs
import release
from harness import WORKERS, race, resident_bytes
from packings import zstd

OUT = inputs.FOLDER / "saved"


def clear():
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    os.sync()


def stored_bytes():
    return sum(path.stat().st_size for path in OUT.rglob("*") if path.is_file())


def odd(document):
    return document["user"] % 2


def serial_filter(lines, output, parse):
    kept = 0
    with lines, output:
        for line in lines:
            if odd(parse(line)):
                output.write(line)
                kept += 1
    return kept


PARSERS = {"json": json.loads, "msgspec": msgspec.json.Decoder().decode}


def test_keep_half_into_gzip(figures):
    path, sizes = inputs.documents(128), {}

    def sized(name, count):
        sizes[name] = stored_bytes()
        return count

    def serial(parser):
        output = gzip.open(OUT / "o.gz", "wb", 6)  # noqa: SIM115
        return sized("serial", serial_filter(path.open("rb", inputs.MIB), output, PARSERS[parser]))

    def ours(workers):
        return sized("ours", sum(ba.jsonl(path).filter(odd).save(OUT / "o.jsonl.gz", workers=workers).values()))

    contenders = {"blockalloc": lambda: ours(WORKERS), "no workers": lambda: ours(0)}
    seconds = race(contenders | {name: lambda name=name: serial(name) for name in PARSERS}, 3, clear)
    figures.at_least("speed / gzip.open with the same parser", seconds["msgspec"] / seconds["blockalloc"], 2.8)
    figures.at_most("size / gzip.open", sizes["ours"] / sizes["serial"], 1.03)
    figures.seconds(seconds)


def test_one_gzip_into_zstd_shards(figures):
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.filters import LambdaFilter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    (folder := inputs.FOLDER / "one-gzip").mkdir(exist_ok=True)
    if not (path := folder / "documents.jsonl.gz").exists():
        path.hardlink_to(inputs.compressed("gzip", 256))

    def serial(parser):
        return serial_filter(gzip.open(path), zstd.open(OUT / "o.zst", "wb", level=3), PARSERS[parser])

    def ours(workers):
        counts = ba.jsonl(path).filter(odd).save(OUT / "{shard}.jsonl.zst", shard_bytes=32 << 20, workers=workers)
        return sum(counts.values())

    def datatrove():
        """It cannot divide one file, so one task is its best. fsspec compresses for it, at our level from here on."""
        from fsspec.compression import compr

        compr["zstd"] = lambda file, mode="rb", **_: zstd.ZstdFile(file, mode[0], level=3 if "w" in mode else None)
        writer = JsonlWriter(str(OUT / "o"), compression="zstd", max_file_size=32 << 20)
        steps = [JsonlReader(str(folder), add_file_path=False), LambdaFilter(lambda doc: odd(doc.metadata)), writer]
        return LocalPipelineExecutor(steps, logging_dir=str(OUT / "logs")).run().stats[-1]["total"].total

    contenders = {"blockalloc": lambda: ours(WORKERS), "no workers": lambda: ours(0)}
    peers = {name: lambda name=name: serial(name) for name in PARSERS} | {"datatrove": datatrove}
    seconds = race(contenders | peers, 3, clear, warm_up=False)
    for peer in peers:
        figures.at_least(f"speed / {peer}", seconds[peer] / seconds["blockalloc"], 3)
    figures.seconds(seconds)


@pytest.mark.parametrize("ordered", [True, False])
def test_the_callers_cpu(figures, ordered):
    path, spent = inputs.documents(1024), {"release": [], "checkout": []}
    write = f"ba.lines({str(path)!r}).write({str(OUT / 'o')!r}, lambda batch: batch.data, {ordered}, workers=2)"
    with release.both_running() as both:
        for _ in range(4):
            for name, run in both(f"-time.process_time() + ({write} or time.process_time())").items():
                clear()
                spent[name].append(float(run()) / (path.stat().st_size / 1e9))
    figures.at_most("CPU for each GB / the release's", min(spent["checkout"]) / min(spent["release"]), 0.25)
    figures.seconds({name: min(values) for name, values in spent.items()})


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.zst"])
def test_many_keys(figures, suffix):
    source = ba.jsonl(inputs.documents(1024))

    def keyed(keys):
        return sum(source.save(OUT / f"{{key}}{suffix}", by=lambda document: document["id"] // 900 % keys).values())

    one = {"1": lambda: sum(source.save(OUT / f"o{suffix}").values())}
    seconds = race(one | {"100": lambda: keyed(100), "10000": lambda: keyed(10_000)}, 2, clear, warm_up=False)
    figures.at_most("100 keys / one file", seconds["100"] / seconds["1"], 1.5)
    figures.at_most("10,000 keys / one file", seconds["10000"] / seconds["1"], 5)
    figures.seconds(seconds)


def test_size_with_100_keys(figures):
    clear()
    path, serial = inputs.unrepeated_documents(), [[] for _ in range(100)]
    for line in path.read_bytes().splitlines(keepends=True):
        serial[json.loads(line)["user"] % 100].append(line)
    ba.lines(path).save(OUT / "{key}.zst", by=lambda line: json.loads(line)["user"] % 100)
    ratio = stored_bytes() / sum(len(zstd.compress(b"".join(lines))) for lines in serial)
    figures.at_most("size / a serial loop's files", ratio, 1.25)


@pytest.mark.parametrize("template", ["o.jsonl", "{key}/{shard}.jsonl.zst"])
def test_memory(figures, template):
    by = "lambda document: document['user'] % 100" if "key" in template else None
    peaks = []
    for size in (200, 2000):
        clear()
        paths = [str(inputs.documents(200))] * (size // 200)
        peaks.append(resident_bytes("", f"ba.jsonl({paths}).save({str(OUT / template)!r}, by={by})")[1])
    figures.at_most("peak memory at ten times the output", peaks[1] / peaks[0], 1.2)
    figures.note(f"{peaks[1] / 1e6:.0f} MB in all processes")


def test_checkpoint(figures):
    source = ba.jsonl(inputs.documents(1024)).filter(odd)

    def save(**options):
        return source.save(OUT / "{key}/{shard}.jsonl.zst", by=lambda document: document["level"], **options)

    seconds = race({"none": save, "checkpoint": lambda: save(checkpoint=OUT / "job")}, 7, clear)
    figures.at_most("time with a checkpoint / without", seconds["checkpoint"] / seconds["none"], 1.03)
    figures.seconds(seconds)
