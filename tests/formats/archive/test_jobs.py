"""Whole jobs on data as it is downloaded: killed and resumed, on a server, on a cluster, and from the command."""

import gzip
import io
import json
import os
import random
import signal
import subprocess
import sys

import pytest

import blockalloc as ba

from archives import tarred, zipped
from servers import WebServer
from support import run_python, start_python, wait_until

PAUSE = """
    def reached(stage, number):
        if number == 150 and sys.argv[1] == stage:
            open("reached", "w").close()
            time.sleep(60)
"""
CRAWL = """
    from resiliparse.extract.html2text import extract_plain_text

    def extract(record):
        reached("1", int(record.url.rpartition("/")[2]))
        return {"url": record.url, "text": extract_plain_text(record.content.decode())}

    pages = ba.warc("crawl.warc.gz").filter(lambda record: record.status == 200).each(extract)
    pages = pages.unique(lambda page: page["text"]).each(lambda page: reached("2", int(page["text"][5:])) or page)
    pages.save(sys.argv[2] + "/{shard}.parquet", checkpoint="job", workers=2)
"""
IMAGES = """
    import io
    from PIL import Image

    def resize(sample):
        reached("1", int(sample["__key__"]))
        Image.open(io.BytesIO(sample["png"])).resize((8, 8)).save(small := io.BytesIO(), "png")
        return sample | {"png": small.getvalue()}

    samples = ba.webdataset("images.tar.gz").each(resize).shuffle().each(lambda s: reached("2", int(s["txt"])) or s)
    samples.save(sys.argv[2] + "/{shard}.tar", shard_bytes=100_000, checkpoint="job", workers=2)
"""


def run_with_kills(job, folder):
    for stage in "12":
        with start_python(PAUSE + job, stage, "out", cwd=folder, start_new_session=True) as process:
            wait_until((folder / "reached").exists)
            os.killpg(process.pid, signal.SIGKILL)
        (folder / "reached").unlink()
    run_python(PAUSE + job, "", "out", cwd=folder)


def warc_of(count):
    def record(number):
        block = b"HTTP/1.1 %d OK\r\n\r\n<body><p>Page %d</p><script>x</script>" % (
            200 + (number % 7 == 0),
            number % 200,
        )
        head = b"WARC/1.1\r\nWARC-Type: response\r\nWARC-Target-URI: http://a/%d\r\nContent-Length: %d\r\n\r\n"
        return gzip.compress(head % (number, len(block)) + block + b"\r\n\r\n")

    return b"".join(map(record, range(count)))


@pytest.mark.long
def test_a_crawl_to_parquet(make, tmp_path):
    pytest.importorskip("resiliparse")
    make(warc_of(500), "crawl.warc.gz")
    run_with_kills(CRAWL, tmp_path)
    first = {}
    for number in filter(lambda number: number % 7, range(500)):
        first.setdefault(text := f"Page {number % 200}", {"url": f"http://a/{number}", "text": text})
    assert pytest.importorskip("pyarrow.parquet").read_table(tmp_path / "out").to_pylist() == list(first.values())


@pytest.mark.long
def test_images_to_shards(make, tmp_path):
    image, members = pytest.importorskip("PIL.Image"), {}
    for number in range(250):
        image.new("L", (64, 64), number).save(file := io.BytesIO(), "png")
        members |= {f"{number}.png": file.getvalue(), f"{number}.txt": b"%d" % number}
    make(tarred(members, "w:gz"), "images.tar.gz")
    run_with_kills(IMAGES, tmp_path)
    run_python(PAUSE + IMAGES, "", "unkilled", cwd=tmp_path)
    killed, unkilled = ([file.read_bytes() for file in sorted((tmp_path / f).iterdir())] for f in ("out", "unkilled"))
    assert killed == unkilled and len(killed) > 3
    found = [(image.open(io.BytesIO(s["png"])).tobytes(), int(s["txt"])) for s in ba.webdataset(tmp_path / "out")]
    assert sorted(found) == [(bytes([number]) * 64, number) for number in range(250)] != found


def test_a_remote_zip_is_read_by_ranges():
    pytest.importorskip("aiohttp")
    noise = random.Random(0).randbytes(8 << 20)
    with WebServer() as web:
        url = web.put("/a.zip", zipped({"a.bin": noise, "d/a.csv": b"x\n1\n", "b.bin": noise}, 0))
        assert list(ba.csv(f"{url}/d/*.csv").iter(workers=2)) == [["1"]]
        assert sum(length for _, length in web.requests) < 3 << 20
        assert [(file.path, len(file.data)) for file in ba.files(url).iter(workers=0)][1:] == [
            (f"{url}/d/a.csv", 4),
            (f"{url}/b.bin", 8 << 20),
        ]


def test_s3(s3):
    fs, options = s3
    for n in range(60):
        fs.pipe(f"data/archives/loose/{n:03}", b"x" * n)
    fs.pipe({f"data/archives/{n}.tar.gz": tarred({"a.jsonl": b"%d" % n, "b.png": b"\0"}, "w:gz") for n in range(2)})
    assert list(ba.jsonl("s3://data/archives/*.tar.gz/*.jsonl", storage_options=options)) == [0, 1]
    found = ba.files("s3://data/archives/loose", storage_options=options).iter(workers=2)
    assert list(found) == [ba.File(f"s3://data/archives/loose/{n:03}", b"x" * n) for n in range(60)]


@pytest.mark.long
def test_dask(make, tmp_path):
    distributed = pytest.importorskip("distributed")
    members = {f"{n:04}.json": json.dumps([n, random.Random(n).randbytes(500).hex()]).encode() for n in range(1200)}
    for name, data in members.items():
        make(data, f"folder/{name}")
    with distributed.Client(n_workers=2, processes=False, dashboard_address=None) as client:
        for path in make(zipped(members), "a.zip"), make(tarred(members), "a.tar"), tmp_path / "folder":
            assert [file.data for file in ba.files(path).iter(client=client)] == list(members.values())
            assert list(ba.json(path).iter(client=client))[::2] == list(range(1200))


@pytest.mark.parametrize(
    ("arguments", "data", "count", "first"),
    [
        ("files", tarred({"a": b"12", "b": b""}), 2, {"path": "<stdin>/a", "data": "<2 bytes>"}),
        ("webdataset", tarred({"a.x": b"12", "a.y": b""}), 1, {"__key__": "a", "x": "<2 bytes>", "y": "<0 bytes>"}),
        ("json --at a --at b", b'{"a": {"b": [1, 2, 3]}}', 3, 1),
        ("warc", warc_of(2), 2, {"type": "response", "url": "http://a/0", "status": 201, "content": "<37 bytes>"}),
    ],
    ids=range(4),
)
def test_the_command(arguments, data, count, first):
    def run(*command):
        command = [sys.executable, "-m", "blockalloc", *command, "-", "--format", *arguments.split()]
        return json.loads(subprocess.run(command, input=data, capture_output=True, check=True).stdout)

    assert run("count", "-j0") == count and run("head", "-n1") == first
