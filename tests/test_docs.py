"""Each page's Python examples run, in order, as one program."""

import json
import re

import numpy as np
import pytest

from support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(make, tmp_path, page):
    program = "\n".join(examples(page))
    if "distributed" in program:
        pytest.importorskip("distributed")
    events = ({"level": ["info", "error"][n % 2], "user": f"u{n % 7}", "bytes": n} for n in range(2000))
    lines = "".join(json.dumps(event) + "\n" for event in events).encode()
    make(lines, "logs/a.jsonl")
    make(lines, "logs/b.jsonl")
    make(b"day,item,price\n2024-01-02,tea,2.50\n", "sales.csv")
    np.save(tmp_path / "points.npy", np.arange(12.0).reshape(4, 3))
    assert run_python(program + "\nprint('finished')", cwd=tmp_path).endswith("finished")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if path.startswith("../blockalloc") and not (ROOT / "blockalloc").exists():
            continue  # the tests are running against an installed package
        assert target.exists(), path
        if anchor:
            assert re.search(rf"^#+ {anchor.replace('-', '.')}$", target.read_text(), re.MULTILINE | re.IGNORECASE), (
                anchor
            )
