"""The whole pipeline, from and to .zst or Parquet, on twenty times its memory, killed in each stage."""

import json
import os
import random
import signal

import pytest

import blockalloc as ba

from packings import read_saved, zstd
from support import run_python, start_python, wait_until

MEMORY = 500_000
JOB = f"""
    SUFFIX = sys.argv[3]

    def reached(stage, doc):
        with open("calls", "a") as calls:
            calls.write(stage * (doc["id"] % 50 == 0))
        if doc["id"] == 9000 and sys.argv[1] == stage:
            open("reached", "w").close()
            time.sleep(60)
        return doc

    def is_prose(doc):
        return reached("1", doc)["id"] % 7

    def split_into_chunks(doc):
        words = reached("2", doc)["text"].split()
        return [{{"id": doc["id"], "words": words[at : at + 50]}} for at in range(0, len(words), 50)]

    def tokenize(chunks):
        return [{{"id": chunk["id"], "tokens": list(map(len, chunk["words"]))}} for chunk in chunks]

    chunks = (
        (ba.parquet("crawl/*.parquet", columns=["id", "text"]) if SUFFIX == "parquet" else ba.jsonl("crawl/*.zst"))
        .filter(is_prose)
        .unique(lambda doc: doc["text"])
        .flat_map(split_into_chunks)
        .each_batch(tokenize, size=256)
        .shuffle(seed=0)
        .each(lambda chunk: reached("3", chunk))
    )
    chunks.save(sys.argv[2] + "/{{shard:05}}." + SUFFIX, checkpoint="job", memory={MEMORY}, workers=2)
"""


@pytest.mark.parametrize("suffix", ["jsonl.zst", pytest.param("parquet", marks=pytest.mark.long)])
def test_killed_in_each_stage(make, tmp_path, suffix):
    rng = random.Random(1)
    words = ["x" * rng.randint(1, 12) for _ in range(50)]
    texts = [" ".join(rng.choices(words, k=140)) for _ in range(12_000)]
    docs = [{"id": number, "text": texts[number if number % 4 == 0 else number // 2]} for number in range(12_000)]
    assert sum(len(doc["text"]) for doc in docs) > 20 * MEMORY
    for number in range(4):
        lines = "".join(json.dumps(doc) + "\n" for doc in docs[3000 * number : 3000 * (number + 1)])
        make(zstd.compress(lines.encode()), f"crawl/{number}.jsonl.zst")
    if suffix == "parquet":
        pq = pytest.importorskip("pyarrow.parquet")
        ba.jsonl(tmp_path / "crawl").save(tmp_path / "crawl/{input}.parquet")

    expected, seen = [], set()
    for doc in docs:
        if doc["id"] % 7 and doc["text"] not in seen:
            seen.add(doc["text"])
            lengths = list(map(len, doc["text"].split()))
            expected += [{"id": doc["id"], "tokens": lengths[at : at + 50]} for at in range(0, 140, 50)]

    for stage in "123":
        with start_python(JOB, stage, "train", suffix, cwd=tmp_path, start_new_session=True) as process:
            wait_until((tmp_path / "reached").exists)
            os.killpg(process.pid, signal.SIGKILL)
        assert min((tmp_path / "calls").read_text()) >= str(int(stage) - 1)
        (tmp_path / "reached").unlink()
        (tmp_path / "calls").unlink()
    run_python(JOB, "", "train", suffix, cwd=tmp_path)
    assert set((tmp_path / "calls").read_text()) == {"3"}
    run_python(JOB, "", "unkilled", suffix, cwd=tmp_path)

    def read(path):
        return (
            pq.read_table(path).to_pylist() if suffix == "parquet" else map(json.loads, read_saved(path).splitlines())
        )

    killed, unkilled = ([r for p in sorted(tmp_path.glob(f"{n}/*")) for r in read(p)] for n in ("train", "unkilled"))
    assert killed == unkilled
    assert sorted(killed, key=str) == sorted(expected, key=str)
    assert sorted(os.listdir(tmp_path)) == ["calls", "crawl", "train", "unkilled"]
