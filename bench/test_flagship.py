"""One whole pipeline in six tools: `make flagship`. The programs are in flagship/."""

import ast
import contextlib
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import inputs
import page
import work
from chart import draw_flagship
from harness import usage_of
from programs import OFFLINE, SCRATCH

FOLDER = Path(__file__).parent / "flagship"
DOCUMENTS, ROUNDS, KILLED_AT = 400_000, 3, 0.8
PROGRAMS = {
    "blockalloc": "with_blockalloc.py",
    "a hand-written Pool": "with_pool.py",
    "datasets": "with_datasets.py",
    "datatrove": "with_datatrove.py",
    "Daft": "with_daft.py",
    "Ray Data": "with_ray.py",
}
ENVIRONMENT = OFFLINE | {"PYTHONPATH": str(FOLDER), "TOKENIZER": str(inputs.FOLDER / "tokenizer.json")}


@contextlib.contextmanager
def in_empty_folder():
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir(parents=True)
    (SCRATCH / "crawl").symlink_to(inputs.parquet_crawl(DOCUMENTS))
    os.sync()
    with contextlib.chdir(SCRATCH):
        yield


def run(program):
    """Its seconds and its peak memory."""
    began = time.perf_counter()
    usage = usage_of([sys.executable, FOLDER / program], ENVIRONMENT)
    return time.perf_counter() - began, usage.peak_bytes


def run_and_kill(program, seconds):
    """With all its processes, as a crash of the machine would."""
    with psutil.Popen([sys.executable, FOLDER / program], env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
        time.sleep(seconds)
        for member in (family := [process, *process.children(recursive=True)]):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(family, 10)


def digests():
    """Of the output's tokens in any order; and of its records in their order."""
    table = pa.concat_tables(pq.read_table(path) for path in sorted(Path("train").glob("*.parquet")))
    tokens = table["tokens"].combine_chunks()
    sums = np.add.reduceat(tokens.flatten().to_numpy() ** 2, tokens.offsets.to_numpy()[:-1])
    urls = "".join(table["url"].to_pylist()).encode()
    return hashlib.sha256(np.sort(sums)).digest(), hashlib.sha256(sums.tobytes() + urls).digest()


def lines_of_code(program):
    """Without blank ones, comments and the docstring."""
    text = (FOLDER / program).read_text()
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    return len(lines) - len((ast.get_docstring(ast.parse(text)) or "").splitlines())


def seconds_alone():
    """Those of the functions, with no tool around them."""
    seen, texts = set(), (pq.read_table(path)["text"].to_pylist() for path in sorted(Path("crawl").glob("*.parquet")))
    np.save("firsts.npy", [[not (text in seen or seen.add(text)) for text in some] for some in texts])
    return run("alone.py")[0]


def test_flagship(figures):
    work.tokenizer()  # so that its file is there
    runs, outputs, losses = ({name: [] for name in PROGRAMS} for _ in range(3))
    alone, all_tokens = [], set()
    for number in range(ROUNDS):
        with in_empty_folder():
            alone.append(seconds_alone())
        for name, program in list(PROGRAMS.items())[:: -1 if number % 2 else 1]:
            with in_empty_folder():
                runs[name].append(run(program))
                tokens, output = digests()
                outputs[name].append(output)
            with in_empty_folder():
                run_and_kill(program, KILLED_AT * (whole := runs[name][-1][0]))
                losses[name].append(run(program)[0] - (1 - KILLED_AT) * whole)
                all_tokens |= {tokens, digests()[0]}
            assert len(all_tokens) == 1, f"{name} gave other records"
    shutil.rmtree(SCRATCH)

    seconds = {name: statistics.median(each for each, _ in runs[name]) for name in PROGRAMS}
    lost = {name: max(0, statistics.median(losses[name])) for name in PROGRAMS}
    peaks = {name: max(peak for _, peak in runs[name]) / 1e6 for name in PROGRAMS}
    rows = [["", "Seconds", "Peak MB", "Lines of code", "Seconds lost to a kill at 80%", "Same output twice"]]
    for name, program in PROGRAMS.items():
        numbers = f"{seconds[name]:.1f}", f"{peaks[name]:,.0f}", str(lines_of_code(program)), f"{lost[name]:.1f}"
        rows.append([name, *numbers, "yes" if len(set(outputs[name])) == 1 else "no"])
    rows.append(["*only reading, and calling the functions*", f"{statistics.median(alone):.1f}", *[""] * 4])
    for row in rows:
        figures.note(" | ".join(row))
    for name in list(PROGRAMS)[1:]:
        figures.at_least(f"speed / {name}", seconds[name] / seconds["blockalloc"], 1 if "Pool" in name else 2)
    page.write_table(figures.name, rows)
    draw_flagship({"Seconds": seconds, "Peak memory, MB": peaks, "Seconds lost to a kill at 80%": lost})
