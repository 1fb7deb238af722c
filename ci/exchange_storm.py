"""Kills the workers, then the callers, of random chains with exchanges.

Each output must be the serial one, and where that leaves the order open, that of a job which nobody killed.
"""

import argparse
import contextlib
import gzip
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from kill_storm import Storm

import blockalloc as ba

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from chains import build_stages, random_stages, serial_stages

COUNT = 12_000


def chain(seed: int, stages: list[Any]) -> ba.Source[Any]:
    source = [ba.items(range(COUNT)), ba.jsonl("in/plain"), ba.jsonl("in/packed"), ba.jsonl("in/many")][seed % 4]
    return build_stages(source, stages)


def save(seed: int, checkpoint: str | None) -> None:
    """Its memory, workers and batches are new at each attempt."""
    options = {"memory": random.choice([200_000, 1 << 20, None]), "batch_bytes": random.choice([None, 3000])}
    options |= {"workers": random.choice([2, 3]), "retries": 100, "checkpoint": checkpoint, "spill": "spill"}

    with open("bad", "ab", buffering=0) as bad:
        chain(seed, random_stages(seed)).save(
            "out.jsonl", on_error=lambda record: bad.write(f"{record.step} {record.error}\n".encode()), **options
        )


def check(seed: int, may_repeat_errors: bool) -> None:
    records, errors = serial_stages(
        range(COUNT), random_stages(seed), lambda stages: list(chain(seed, stages).iter(workers=0, on_error=id))
    )
    reported = sorted(tuple(line.split(" ", 1)) for line in Path("bad").read_text().splitlines())
    if list(map(json.loads, Path("out.jsonl").read_text().split())) != records:
        raise SystemExit(f"exchange storm: chain {seed} gave other records")
    if (set(reported) != set(errors)) if may_repeat_errors else (reported != errors):
        raise SystemExit(f"exchange storm: chain {seed} reported other bad records")
    os.unlink("bad")
    ba.items([1]).shuffle().count(workers=0, spill="spill")  # a killed job's workers may have outlived the last sweep
    if left := os.listdir("spill"):
        raise SystemExit(f"exchange storm: chain {seed} left {left}")


def kill_workers(kills: int, seed: int) -> int:
    """Returns the number of chains."""
    (storm := Storm(kills, seed)).start()
    for count in itertools.count():
        if storm.remaining <= 0:
            return count
        with storm.raging():
            save(seed + count, "job" if count % 2 else None)
        check(seed + count, may_repeat_errors=False)
    raise AssertionError


def kill_callers(kills: int, seed: int) -> int:
    choose, environment = random.Random(seed), os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    for count in itertools.count():
        if not kills:
            return count
        command = [sys.executable, "-c", f"import exchange_storm; exchange_storm.save({seed + count}, 'job')"]
        for attempt in itertools.count():
            with subprocess.Popen(command, env=environment, start_new_session=True) as caller:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    if caller.wait(choose.uniform(0.3, 1.2 + 0.4 * attempt) if kills else None):
                        raise SystemExit(f"exchange storm: the rerun of chain {seed + count} failed")
                    break
                choose.choice([os.kill, os.killpg])(caller.pid, signal.SIGKILL)
                kills -= 1
        check(seed + count, may_repeat_errors=True)
    raise AssertionError


def main(kills: int, caller_kills: int, seed: int) -> None:
    lines = [b"%d\n" % number for number in range(COUNT)]
    os.makedirs("in/many")
    Path("in/plain").write_bytes(b"".join(lines))
    Path("in/packed").write_bytes(gzip.compress(b"".join(lines)))
    for start in range(0, COUNT, 500):
        Path(f"in/many/{start:06}").write_bytes(b"".join(lines[start : start + 500]))
    print(f"exchange storm: {kills} kills of workers; all {kill_workers(kills, seed)} chains were right", flush=True)
    chains = kill_callers(caller_kills, seed + 10_000)
    print(f"exchange storm: {caller_kills} kills of the caller; all {chains} chains were right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--caller-kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(arguments.kills, arguments.caller_kills, arguments.seed)
