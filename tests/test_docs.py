"""Each page's examples run, in order; each recipe by itself."""

import ast
import gzip
import importlib.util
import io
import json
import os
import re
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import blockalloc as ba
from blockalloc.api.options import ReduceOptions

from archives import zipped
from packings import zstd
from servers import WebServer
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = ("distributed", "torch", "pandas", "polars", "tenacity", "rensa", "pyarrow", "PIL", "resiliparse")
README_FUNCTIONS = """
import blockalloc as ba
ba.items([{"url": "a", "text": "b c"}]).save("crawl/a.parquet")
is_prose, split_into_chunks, tokenize = bool, lambda doc: [doc], list
"""


def examples(text):
    return re.findall(r"^```(python|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def programs():
    for page in PAGES:
        if page.name != "recipes.md":
            yield page.stem, examples(page.read_text())
            continue
        for recipe in page.read_text().split("\n## ")[1:]:
            yield recipe.partition("\n")[0], [("python", "import blockalloc as ba"), *examples(recipe)]


@pytest.mark.parametrize("blocks", [pytest.param(blocks, id=name) for name, blocks in programs() if blocks])
@pytest.mark.long
def test_examples_run(make, tmp_path, request, blocks):
    text = "".join(code for _, code in blocks)
    if missing := [
        name for name in OPTIONAL if re.search(rf"(from|import) {name}", text) and not importlib.util.find_spec(name)
    ]:
        pytest.skip(f"needs {missing[0]}")
    if "parquet" in text:
        pytest.importorskip("pyarrow")
    levels, times = ["info", "error"], ["2024-01-02T03:04:05", "2024-01-02T04:04:05"]
    events = ({"level": levels[n % 2], "user": f"u{n % 7}", "time": times[n > 999], "bytes": n} for n in range(2000))
    lines = "".join(json.dumps(event) + "\n" for event in events).encode()
    make(lines, "logs/a.jsonl")
    make(lines, "logs/b.jsonl")
    make(b"day,item,price\n2024-01-02,tea,2.50\n", "sales.csv")
    make(b"2024-01-02 failed\nTraceback\n  in main\n2024-01-03 done\n", "app.log")
    make(gzip.compress(b"@1\nACGT\n+\n@III\n@2\nANNT\n+\nIIII\n"), "reads.fastq.gz")
    make(zstd.compress(b'{"text": " a ", "language": "en"}\n'), "crawl/a.jsonl.zst")
    make(zipped({"2024/a.csv": b"day,price\n1,2\n", "2024/b.csv": b"day,price\n3,4\n"}), "dump.zip")
    make(b'{"Records": [{"eventName": "Login"}]}', "trail.json")
    page = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Some words.</p>"
    head = b"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: https://example.org/\r\nContent-Length: %d" % len(page)
    make(gzip.compress(b"\r\n\r\n".join([head, page, b""])), "crawl.warc.gz")
    np.save(tmp_path / "points.npy", np.arange(12.0).reshape(4, 3))
    if "PIL" in text:
        importlib.import_module("PIL.Image").new("L", (300, 300)).save(picture := io.BytesIO(), "png")
        make(zipped({"1.png": picture.getvalue(), "1.txt": b"a square"}), "images.zip")
    program, script = README_FUNCTIONS * ("is_prose" in text), ""
    if "session.get(URL" in text:
        request.addfinalizer((web := WebServer()).__exit__)
        program = f"URL = {web.put('/label', json.dumps({'label': 'ok'}).encode())!r}\n"
    if "s3://" in text:
        fs, options = request.getfixturevalue("s3")
        fs.pipe("data/logs/a.jsonl", lines)
        program = f"options = {options}\n"
    for language, code in blocks:
        if named := re.match(r"# (\w+\.py)\n", code):
            make(code.encode(), named[1])
        elif language == "sh":
            script += code
        else:
            program += code + "\n"
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    for command in ([sys.executable, make(program.encode(), "program.py")], ["bash", "-eo", "pipefail", "-c", script]):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="signatures are printed differently by each version")
def test_the_reference_is_up_to_date():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_reference.py"], text=True)
    assert made == (ROOT / "docs/reference.md").read_text(), "run `make docs`"


def test_one_sentence_says_what_it_is_for():
    sentence = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["description"]
    usage = subprocess.check_output([sys.executable, "-m", "blockalloc", "--help"], text=True)
    pages = [
        path.read_text() for name in ("README.md", "docs/index.md", "mkdocs.yml") if (path := ROOT / name).exists()
    ]
    assert all(sentence in " ".join(text.split()) for text in [ba.__doc__, usage, *pages])


def test_the_table_of_options(tmp_path):
    values = dict.fromkeys(["progress", "threads", "steal", "sync", "keep_checkpoint"], True) | {"ordered": False}
    values |= dict.fromkeys(["workers", "max_bad", "timeout", "retries", "memory", "checkpoint_key"], 5)
    values |= {"worker_memory": 1 << 40, "batch_bytes": 5, "stats": ba.ScanStats(), "init": dict, "on_error": "skip"}
    values |= {"checkpoint": tmp_path / "job", "spill": tmp_path, "schedule": ba.Schedule.fixed(1)}
    values |= {"storage_options": {"a": 1}, "client": mock.Mock(asynchronous=False)}
    arguments = {"save": [tmp_path / "a"], "write": [tmp_path / "a", str], "reduce": [len, max], "map": [len]}
    arguments["aggregate"] = [dict, max]

    def takes(method, option, **others):
        """It is stopped before it would scan."""
        others |= {"checkpoint": values["checkpoint"]} if "checkpoint" in option else {}
        others |= {"ordered": False} if option == "sync" and method in ("save", "write", "iter", "map") else {}
        with (
            mock.patch("blockalloc.api.source.with_urls_opened", side_effect=InterruptedError),
            pytest.raises((InterruptedError, TypeError, ValueError, RuntimeWarning)) as caught,
            warnings.catch_warnings(action="error"),
        ):
            getattr(ba.items([1]), method)(*arguments.get(method, ()), **{option: values[option]} | others)
        return caught.type is InterruptedError

    table = (ROOT / "docs/options.md").read_text().split("\n\n")[2].replace("`", "").splitlines()
    header, _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in table)
    assert {row[0] for row in rows} == ReduceOptions.__optional_keys__ | {"ordered"}
    for option, _, *marks, on_dask in rows:
        for methods, mark in zip(header[2:-1], marks, strict=True):
            assert {takes(method, option) for method in methods.split(", ")} == {mark == "yes"}, (option, methods)
        assert takes("save", option, client=values["client"]) == (on_dask == "yes"), option


def test_the_error_messages_exist():
    package, texts = Path(ba.__file__).parent, []
    for path in package.rglob("*.py"):
        texts += [str(node.value) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)]
    if not (compiled := [path.read_text() for path in package.rglob("*.pyx")]):
        pytest.skip("needs the checkout")
    cells, said = (
        re.findall(r'^\| (".*?") \|', (ROOT / "docs/errors.md").read_text(), re.M),
        "\n".join(texts + compiled),
    )
    assert len(cells) > 30
    assert [words for cell in cells for words in re.findall('"(.*?)"', cell) if words not in said] == []
