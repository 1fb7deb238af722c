"""Programs that sort, shuffle and deduplicate JSON lines with other tools. Each writes to the folder `out`."""

from pathlib import Path

from harness import WORKERS

_DATATROVE = """
import os; os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 2)
from datatrove.executor import LocalPipelineExecutor as Executor
from datatrove.pipeline.dedup.exact_dedup import (
    ExactDedupConfig, ExactDedupFilter, ExactDedupSignature, ExactFindDedups,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from backports import zstd
from fsspec.compression import compr

compr["zstd"] = lambda file, mode="rb", **_: zstd.ZstdFile(file, mode[0], level=3 if "w" in mode else None)
config = ExactDedupConfig(content_getter=lambda doc: doc.text.encode())
reader = JsonlReader({folder!r}, glob_pattern={pattern!r}, add_file_path=False)
stages = [
    ([reader, ExactDedupSignature("work/signatures", config, finder_workers={workers})], {files}),
    ([ExactFindDedups("work/signatures", "work/repeats", config)], {workers}),
    ([reader, ExactDedupFilter("work/repeats", config), JsonlWriter("out", compression="zstd")], {files}),
]
for number, (steps, tasks) in enumerate(stages):
    Executor(steps, tasks=tasks, workers={workers}, logging_dir=f"work/{{number}}", start_method="fork").run()
"""


def duckdb(query: str, name: str = "o.jsonl", limit: str | None = None, keeps_order: bool = True) -> str:
    """ORDER BY holds without `keeps_order`, and DuckDB's manual recommends that setting for large jobs."""
    config = {"threads": WORKERS, "preserve_insertion_order": keeps_order, "temp_directory": "work"}
    config |= {"memory_limit": limit} if limit else {}
    copy = f"COPY ({query}) TO 'out/{name}' (FORMAT json)"
    return f"import duckdb; duckdb.connect(config={config}).execute({copy!r})"


def polars(paths: str, operation: str, name: str = "o.jsonl", options: str = "") -> str:
    return f"import polars as pl; pl.scan_ndjson({paths!r}).{operation}.sink_ndjson('out/{name}', {options})"


def datatrove_unique(pattern: Path, files: int) -> str:
    return _DATATROVE.format(folder=str(pattern.parent), pattern=pattern.name, workers=WORKERS, files=files)


def datasets_shuffle(path: Path) -> str:
    return (
        "import datasets; datasets.disable_progress_bars(); "
        f"docs = datasets.Dataset.from_json({str(path)!r}, cache_dir='work'); "
        f"docs.shuffle(seed=0).to_json('out/o.jsonl', num_proc={WORKERS}, batch_size=10_000)"
    )


def gnu_sort(path: Path, memory: int) -> str:
    """By the first value, a number of fixed width, which it then need not parse."""
    command = f"LC_ALL=C sort -s -t, -k1,1 -S {memory}b --parallel={WORKERS} -T . -o out/o.jsonl {path}"
    return f"import os; os.execlp('sh', 'sh', '-c', {command!r})"
