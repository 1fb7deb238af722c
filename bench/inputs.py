"""Seeded inputs, generated on first use and kept. They take about 17 GB, on a real disk for the cold reads."""

import gzip
import io
import itertools
import json
import os
import random
import re
import subprocess
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("BLOCKALLOC_BENCH_DIR") or Path(__file__).parent.parent / "build" / "bench").resolve()
MIB = 1 << 20
RECORD = np.dtype([("id", "<u8"), ("value", "<f4"), ("kind", "<u2"), ("flags", "<u2")])


def _kept(name: str, pieces: Callable[[], Iterable[bytes]], cached: bool = True) -> Path:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with open(unfinished := path.with_name(f"{name}.unfinished"), "wb") as file:
            file.writelines(pieces())
            os.fsync(file.fileno())
        unfinished.rename(path)
    if cached:
        with open(path, "rb", buffering=0) as file:
            while file.read(4 * MIB):
                pass
    return path


def _repeated(piece: bytes, mebibytes: int) -> list[bytes]:
    return [piece] * round(mebibytes * MIB / len(piece))


def _events() -> bytes:
    choose = random.Random(1)
    return "".join(
        f'{{"ts":{1_700_000_000 + number},"level":"{choose.choice(["info", "warn", "error", "debug"])}",'
        f'"user":{choose.randrange(10**6)},"path":"/api/items/{choose.randrange(10**5)}","ms":{choose.random():.3f},'
        f'"message":"{"request handled " * choose.randrange(1, 4)}"}}\n'
        for number in range(16_000)
    ).encode()


def jsonl(mebibytes: int, cached: bool = True) -> Path:
    return _kept(f"events-{mebibytes}.jsonl", lambda: _repeated(_events(), mebibytes), cached)


def broken(path: Path, every: int) -> Path:
    """A copy in which each line with such a number is cut short."""

    def pieces() -> Iterator[bytes]:
        with open(path, "rb") as lines:
            yield from (line if number % every else line[:-9] + b"\n" for number, line in enumerate(lines, 1))

    return _kept(f"broken-{every}-{path.name}", pieces)


def gzipped_jsonl(mebibytes: int) -> Path:
    return _kept(f"events-{mebibytes}-MiB.jsonl.gz", lambda: [gzip.compress(_events())] * (mebibytes // 2))


def gzipped() -> list[Path]:
    """Eight files of 32 MiB of JSONL."""
    return [_kept(f"events-{n}.jsonl.gz", lambda: [gzip.compress(_events())] * 16) for n in range(8)]


def documents(mebibytes: int) -> Path:
    """JSONL of 1 kB records that hold source code, which is Python's own library."""

    def pieces() -> list[bytes]:
        choose, files = random.Random(5), sorted(Path(sysconfig.get_path("stdlib")).glob("**/*.py"))
        text = "".join(file.read_text(errors="replace") for file in files if "site-packages" not in file.parts)
        levels = ["info", "warn", "error", "debug"]
        records = (
            json.dumps({"id": at, "level": choose.choice(levels), "user": at % 997, "text": text[at : at + 900]}) + "\n"
            for at in range(0, min(len(text), 14_500_000), 900)
        )
        return _repeated("".join(records).encode(), mebibytes)

    return _kept(f"documents-{mebibytes}.jsonl", pieces)


def unrepeated_documents() -> Path:
    """Like `documents`, but from every installed package, since repeats would flatter long compressed members."""

    def pieces() -> Iterator[bytes]:
        folders = {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")}
        files = sorted({file for folder in folders for file in Path(folder).glob("**/*.py")})
        text = "".join(dict.fromkeys(file.read_text(errors="replace") for file in files))
        for at in range(0, min(len(text), 120_000_000), 900):
            yield json.dumps({"id": at, "user": at % 997, "text": text[at : at + 900]}).encode() + b"\n"

    return _kept("documents-unrepeated.jsonl", pieces)


COMPRESSORS = {
    "gzip": "gzip",
    "BGZF": "bgzip -@2",
    "zstd": "zstd -q",
    "zstd frames": "pzstd -q -p2",
    "bz2": "bzip2",
    "xz": "xz -1 -T1",
    "xz blocks": "xz -1 -T2",
}


def compressed(packing: str, mebibytes: int) -> Path:
    """`documents`, as the usual program writes them."""

    def pieces() -> list[bytes]:
        with open(documents(mebibytes), "rb") as file:
            return [subprocess.check_output(COMPRESSORS[packing].split(), stdin=file)]

    return _kept(f"documents-{mebibytes}.{packing.replace(' ', '-')}", pieces)


def short_lines() -> Path:
    """Three million JSON lines of three small fields."""

    def pieces() -> list[bytes]:
        levels = [b"info", b"warn", b"error", b"debug"]
        return [
            b"".join(b'{"id":%d,"level":"%s","ms":%d}\n' % (n, levels[n % 7 % 4], n % 900) for n in range(100_000))
        ] * 30

    return _kept("short.jsonl", pieces)


def stack_traces(mebibytes: int) -> Path:
    """A log in which every fourth entry has a stack trace."""

    def pieces() -> list[bytes]:
        choose, frame = random.Random(6), "\tat com.example.service.Handler.handle(Handler.java:%d)\n"
        entries = (
            f"2024-05-06 10:{n // 600 % 60:02}:{n // 10 % 60:02} {'INFO handled' if n % 4 else 'ERROR failed'} {n}\n"
            + "".join(frame % choose.randrange(900) for _ in range(0 if n % 4 else choose.randrange(5, 30)))
            for n in range(8000)
        )
        return _repeated("".join(entries).encode(), mebibytes)

    return _kept(f"traces-{mebibytes}.log", pieces)


def fastq(mebibytes: int) -> Path:
    def pieces() -> list[bytes]:
        choose = random.Random(7)
        reads = (
            f"@read.{n}\n{''.join(choose.choices('ACGT', k=100))}\n+\n{''.join(choose.choices('@ABCDEFGHI', k=100))}\n"
            for n in range(8000)
        )
        return _repeated("".join(reads).encode(), mebibytes)

    return _kept(f"reads-{mebibytes}.fastq", pieces)


def small_files(count: int) -> Path:
    if not (folder := FOLDER / f"small-{count}").exists():
        (unfinished := FOLDER / "small-unfinished").mkdir(parents=True, exist_ok=True)
        for number in range(count):
            (unfinished / f"part-{number:07}.jsonl").write_bytes(b'{"level":"info","user":%d}\n' % number)
        unfinished.rename(folder)
    return folder


def table(quoted: bool, mebibytes: int = 128) -> Path:
    """CSV. With `quoted`, every third row has a quoted newline; without, there is no quote at all."""

    def pieces() -> list[bytes]:
        choose = random.Random(2)
        notes = ['"two lines,\nand a ""quote"""' if quoted else "two words", "plain note", ""]
        rows = (
            f"{n},{choose.randrange(1000)},{notes[n % 3]},city {choose.randrange(99)},2024-05-06\n"
            for n in range(30_000)
        )
        return [b"id,amount,note,city,day\n", *_repeated("".join(rows).encode(), mebibytes)]

    return _kept(f"table-{'quoted' if quoted else 'plain'}-{mebibytes}.csv", pieces)


def records() -> Path:
    def pieces() -> list[bytes]:
        array = np.zeros(MIB, RECORD)
        array["kind"] = np.random.default_rng(3).integers(0, 256, len(array))
        return _repeated(array.tobytes(), 2048)

    return _kept("records.bin", pieces)


def numbered_blocks(count: int) -> Path:
    return _kept(f"blocks-{count}.bin", lambda: (number.to_bytes(8).ljust(8192) for number in range(count)))


def distinct(keys: int) -> Path:
    """JSONL in which each of `keys` users appears once, in scattered order."""

    def pieces() -> Iterator[bytes]:
        for first in range(0, keys, 100_000):
            numbers = range(first, min(first + 100_000, keys))
            yield b"".join(b'{"user":"u%d","bytes":%d,"level":"info"}\n' % (n * 7919 % keys, n % 1500) for n in numbers)

    return _kept(f"distinct-{keys}.jsonl", pieces)


def _words() -> "np.ndarray":
    """Those of Python's own library, each as often as it occurs there."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return np.array(re.findall(r"[A-Za-z]{2,}", "".join(file.read_text(errors="replace") for file in files)), object)


def corpus(count: int = 800_000) -> Path:
    """Documents of about 1 kB, of which 23% repeat the text of an earlier one."""

    def pieces() -> Iterator[bytes]:
        choose, words, texts = np.random.default_rng(7), _words(), list[str]()
        for number in range(count):
            if texts and choose.random() < 0.23:
                text = texts[choose.integers(len(texts))]
            else:
                texts.append(text := " ".join(words[choose.integers(len(words), size=choose.integers(100, 215))]))
            url = f"https://example.org/pages/{number}"
            yield f'{{"id":{number},"url":"{url}","score":{choose.uniform(1, 2)},"text":"{text}"}}\n'.encode()

    return _kept(f"corpus-{count}.jsonl", pieces)


def corpus_shards() -> list[Path]:
    """`corpus` in eight .zst."""

    def shard(number: int) -> list[bytes]:
        with open(corpus(), "rb") as file:
            lines = b"".join(itertools.islice(file, 100_000 * number, 100_000 * (number + 1)))
        return [subprocess.check_output(["zstd", "-q"], input=lines)]

    return [_kept(f"corpus-shard-{n}.jsonl.zst", lambda n=n: shard(n)) for n in range(8)]


def visits(count: int = 5_000_000) -> Path:
    """Short events in no order, with a user for every ten."""

    def pieces() -> Iterator[bytes]:
        choose, kinds = np.random.default_rng(8), [b"view", b"click", b"search", b"buy"]
        for start in range(0, count, 100_000):
            rows = choose.integers([10**9, count // 10, 4, 10**5], size=(min(100_000, count - start), 4)).tolist()
            line = b'{"ts":%d,"user":%d,"kind":"%s","page":"/items/%d","ok":true}\n'
            yield b"".join(line % (10**9 + ts, user, kinds[kind], page) for ts, user, kind, page in rows)

    return _kept(f"visits-{count}.jsonl", pieces)


def parquet_corpus(group_rows: int) -> Path:
    """`corpus`, in row groups of that many."""

    def pieces() -> list[bytes]:
        import pyarrow.json
        import pyarrow.parquet

        table, file = pyarrow.json.read_json(corpus()), io.BytesIO()
        pyarrow.parquet.write_table(table, file, row_group_size=group_rows, compression="zstd")
        return [file.getvalue()]

    return _kept(f"corpus-{group_rows}.parquet", pieces)


def parquet_crawl(count: int) -> Path:
    """A folder that has `corpus` in eight files."""

    def make(folder: Path) -> None:
        import pyarrow.json
        import pyarrow.parquet

        folder.mkdir()
        table = pyarrow.json.read_json(corpus(count))
        for number in range(8):
            rows = table.slice(number * count // 8, count // 8)
            pyarrow.parquet.write_table(rows, folder / f"{number}.parquet", row_group_size=10_000, compression="zstd")

    return _made(f"crawl-{count}", make)


def wide_parquet() -> Path:
    """Twenty columns of 20 million small integers."""

    def pieces() -> list[bytes]:
        import pyarrow.parquet

        column, file = np.random.default_rng(9).integers(1000, size=20_000_000), io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.table({f"c{number}": column for number in range(20)}), file)
        return [file.getvalue()]

    return _kept("wide.parquet", pieces)


def _made(name: str, make: Callable[[Path], object]) -> Path:
    """A file or folder that a program or library writes, given its path."""
    if not (path := FOLDER / name).exists():
        (unfinished := FOLDER / "unfinished").mkdir(parents=True, exist_ok=True)
        make(unfinished / name)
        (unfinished / name).rename(path)
    return path


def archived(path: Path, suffix: str) -> Path:
    """One file as a .gz, a .tar.gz or a .zip, from the usual program."""
    commands = {".gz": 'gzip -c "$1" >"$2"', ".tar.gz": 'tar czf "$2" "$1"', ".zip": 'zip -q "$2" "$1"'}

    def make(target: Path) -> None:
        subprocess.run(["sh", "-c", commands[suffix], "sh", path.name, target], cwd=path.parent, check=True)

    return _made(path.name + suffix, make)


def _texts(count: int) -> list[str]:
    with open(corpus(), "rb") as lines:
        return [json.loads(line)["text"] for line in itertools.islice(lines, count)]


def text_files(count: int) -> Path:
    """A folder of texts of 1 kB, a thousand to a subfolder."""

    def make(target: Path) -> None:
        for number, text in zip(range(count), itertools.cycle(_texts(200_000))):
            if number % 1000 == 0:
                (folder := target / f"{number // 1000:04}").mkdir(parents=True, exist_ok=True)
            (folder / f"{number:07}.txt").write_text(text)

    return _made(f"texts-{count}", make)


def webdataset_shards() -> list[Path]:
    """Eight shards, each of 10,000 samples with 10 kB of noise for an image, a caption and a label."""

    def make(target: Path) -> None:
        import webdataset

        choose = random.Random(target.name)
        with webdataset.TarWriter(str(target), encoder=False) as writer:
            for number, text in enumerate(_texts(10_000)):
                sample = {"jpg": choose.randbytes(choose.randrange(20_000)), "txt": text[:80].encode(), "cls": b"7"}
                writer.write({"__key__": f"{target.stem}-{number:05}"} | sample)

    return [_made(f"samples-{number}.tar", make) for number in range(8)]


def crawl(pages: int = 20_000) -> Path:
    """A .warc.gz laid out as Common Crawl's: for each page a request, about 30 kB of HTML, and metadata."""

    def make(target: Path) -> None:
        from warcio import StatusAndHeaders, WARCWriter

        choose, texts = random.Random(10), _texts(20_000)
        fields = [("Content-Type", "text/html"), *((f"X-Header-{number}", "some value") for number in range(12))]
        with open(target, "wb") as file:
            writer = WARCWriter(file)
            for number in range(pages):
                url = f"https://example.org/pages/{number}"
                links = "".join(f'<li class="item"><a href="/pages/{n}">Page {n}</a></li>' for n in range(150))
                body = "".join(f"<div><p>{text}</p></div>" for text in choose.sample(texts, choose.randrange(5, 40)))
                page = f"<html><body><nav><ul>{links}</ul></nav><main>{body}</main></body></html>".encode()
                for kind, payload, headers in [
                    ("request", b"", StatusAndHeaders("GET / HTTP/1.1", fields[1:6], is_http_request=True)),
                    ("response", page, StatusAndHeaders("200 OK", fields, protocol="HTTP/1.1")),
                    ("metadata", b"fetchTimeMs: 258\r\n", None),
                ]:
                    record = writer.create_warc_record(
                        url, kind, io.BytesIO(payload), len(payload), http_headers=headers
                    )
                    writer.write_record(record)

    return _made(f"crawl-{pages}.warc.gz", make)


def json_array(lines: Path) -> Path:
    def pieces() -> Iterator[bytes]:
        with open(lines, "rb") as file:
            yield b"[" + next(file)[:-1]
            yield from (b",\n" + line[:-1] for line in file)
            yield b"]\n"

    return _kept(f"{lines.stem}.json", pieces)
