"""Kills the workers and the clients of jobs on a Dask cluster whose members share only an S3 server.

Each client starts in an empty folder. Each output must be the serial one, and nothing else may be left in the store.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import distributed
import s3fs

import blockalloc as ba

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from clusters import dask_cluster
from servers import s3_server

COUNT, KINDS = 24_000, 4
DOCUMENTS = [{"id": number, "text": f"{number * 7919 % 20_011} " * 200} for number in range(COUNT)]
_SECONDS_FOR_A_JOB = 600


def chain(kind: int, options: dict[str, str]) -> tuple[ba.Source[Any], str, dict[str, Any]]:
    def slowly(doc: dict[str, Any]) -> dict[str, Any]:
        time.sleep(0.02 * (doc["id"] % 100 == 0))
        return doc

    docs = ba.jsonl("s3://data/in/", storage_options=options).each(slowly)
    return [
        (docs, "{shard}.jsonl", {"shard_bytes": 12 << 20}),
        (docs.unique(lambda doc: doc["text"]).each(slowly), "all.jsonl.zst", {}),
        (docs.sort(lambda doc: doc["text"]).each(slowly), "{shard}.parquet", {"shard_bytes": 12 << 20}),
        (docs.shuffle(1).sort(lambda doc: doc["id"]), "{key}.jsonl.gz", {"by": lambda doc: doc["id"] % 7}),
    ][kind]


def serial(kind: int) -> list[dict[str, Any]]:
    firsts: dict[str, dict[str, Any]] = {}
    for doc in DOCUMENTS:
        firsts.setdefault(doc["text"], doc)
    by_text, by_key = (sorted(DOCUMENTS, key=key) for key in (lambda doc: doc["text"], lambda doc: doc["id"] % 7))
    return [DOCUMENTS, list(firsts.values()), by_text, by_key][kind]


def save(number: int, address: str, options: dict[str, str]) -> None:
    source, name, arguments = chain(number % KINDS, options)
    with distributed.Client(address) as client:
        source.save(f"s3://data/{number}/out/{name}", checkpoint=f"s3://data/{number}/job", client=client, **arguments)


def check(number: int, fs: Any, options: dict[str, str]) -> None:
    read = ba.parquet if number % KINDS == 2 else ba.jsonl
    if list(read(f"s3://data/{number}/out/", storage_options=options).iter(workers=0)) != serial(number % KINDS):
        raise SystemExit(f"cluster storm: job {number} gave other records")
    fs.invalidate_cache()
    left = [key for key in fs.find(f"data/{number}") if ".blockalloc" in key or key.endswith("/job")]
    if left := left + fs.list_multipart_uploads("data"):
        raise SystemExit(f"cluster storm: job {number} left {left}")
    fs.rm(f"data/{number}", recursive=True)


class Storm:
    def __init__(
        self, client: Any, options: dict[str, str], scratch: Path, kills: int, client_kills: int, seed: int
    ) -> None:
        self.scratch = scratch
        self.client, self.options, self.choose = client, options, random.Random(seed)
        self.kills, self.client_kills = kills, client_kills
        self.workers = [self.start_worker() for _ in range(3)]

    def start_worker(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.client.scheduler.address, "--no-nanny"]
        command += ["--host=127.0.0.1", "--no-dashboard", "--nthreads=1", "--memory-limit=4GB", "--local-directory=."]
        return subprocess.Popen(command, cwd=tempfile.mkdtemp(dir=self.scratch), stderr=subprocess.DEVNULL)

    def close(self) -> None:
        for worker in self.workers:
            worker.kill()

    def attempt(self, number: int) -> bool:
        """Whether the job was finished."""
        code = f"import cluster_storm; cluster_storm.save({number}, {self.client.scheduler.address!r}, {self.options})"
        environment, deadline = (
            os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
            time.time() + _SECONDS_FOR_A_JOB,
        )
        with (
            tempfile.TemporaryDirectory() as empty,
            subprocess.Popen([sys.executable, "-c", code], cwd=empty, env=environment) as caller,
        ):
            while time.time() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    if caller.wait(self.choose.uniform(1, 5)):
                        raise SystemExit(f"cluster storm: job {number} failed")
                    return True
                if self.choose.random() * (self.kills + self.client_kills) < self.client_kills:
                    caller.kill()
                    self.client_kills -= 1
                    return False
                if self.kills:
                    (worker := self.workers.pop(self.choose.randrange(3))).kill()
                    worker.wait()
                    self.workers.append(self.start_worker())
                    self.kills -= 1
            caller.kill()
        raise SystemExit(f"cluster storm: job {number} hung")


def main(scratch: Path, kills: int, client_kills: int, seed: int) -> None:
    (scratch / "s3").mkdir()
    with (
        s3_server(scratch / "s3") as options,
        dask_cluster(scratch, workers=0, allowed_failures=1000) as client,
        contextlib.closing(Storm(client, options, scratch, kills, client_kills, seed)) as storm,
    ):
        fs = s3fs.S3FileSystem(**options)
        for start in range(0, COUNT, 6000):
            fs.pipe(f"data/in/{start:06}", "\n".join(map(json.dumps, DOCUMENTS[start : start + 6000])).encode())
        for number in itertools.count(seed):
            while not storm.attempt(number):
                pass
            check(number, fs, options)
            print(f"job {number} is right; {storm.kills} and {storm.client_kills} kills are left", flush=True)
            if not storm.kills + storm.client_kills:
                break
    jobs = number - seed + 1
    print(f"cluster storm: {kills} kills of workers and {client_kills} of the client; all {jobs} jobs were right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--client-kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), arguments.kills, arguments.client_kills, arguments.seed)
