"""Each page's examples run, in order; each recipe by itself."""

import gzip
import importlib.util
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from archives import zipped
from packings import zstd
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = ("distributed", "torch", "pandas", "polars", "tenacity", "rensa", "pyarrow")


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
    events = ({"level": ["info", "error"][n % 2], "user": f"u{n % 7}", "bytes": n} for n in range(2000))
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
    program, script = "", ""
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
