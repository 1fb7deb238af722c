"""The manual's recipe, and the precision and recall that it states."""

import json
import random
import re

import pytest

import blockalloc as ba

from support import ROOT, run_python

EACH, WORDS = 500, 400
CHANGED = (0, 4, 8, 20)  # words of a copy


def planted():
    """Originals; then for each a document that shares half of its text, which is no copy, or a copy."""
    rng, vocabulary = random.Random(1), [f"w{rank}" for rank in range(1, 20_001)]
    zipf = [1 / rank for rank in range(1, 20_001)]
    words = iter(rng.choices(vocabulary, zipf, k=3 * EACH * WORDS * 2))
    originals = [[next(words) for _ in range(WORDS)] for _ in range(EACH * 5)]
    yield from (("original", text) for text in originals)
    for text, changed in zip(originals, [*CHANGED, None] * EACH, strict=True):
        places = range(WORDS // 2) if changed is None else set(rng.sample(range(WORDS), changed))
        yield changed, [next(words) if at in places else word.upper() for at, word in enumerate(text)]


@pytest.mark.long
def test_the_recipe_finds_planted_copies(make, tmp_path):
    pytest.importorskip("rensa")
    recipe = (ROOT / "docs/recipes.md").read_text().partition("## Remove near-duplicates")[2].partition("\n## ")[0]
    docs = [{"kind": kind, "text": " ".join(words)} for kind, words in planted()]
    make("".join(json.dumps(doc) + "\n" for doc in docs).encode(), "crawl/a.jsonl")
    run_python(re.search(r"```python\n(.*?)```", recipe, re.DOTALL)[1], cwd=tmp_path)

    kept = [doc["kind"] for doc in ba.jsonl(tmp_path / "distinct")]
    found = [EACH - kept.count(changed) for changed in CHANGED]
    precision, recalls = sum(found) / (len(docs) - len(kept)), [count / EACH for count in found]
    stated = [float(figure) / 100 for figure in re.findall(r"\| ([\d.]+)%", recipe)]
    assert [*recalls, precision] == pytest.approx(stated, abs=0.04)  # another version of rensa may hash otherwise
    assert kept.count("original") == 5 * EACH
