"""Races of whole processes, with their peak private memory. Each runs in SCRATCH, and writes to `out` there."""

import contextlib
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import inputs
from harness import fastest, usage_of

SCRATCH = inputs.FOLDER / "scratch"
ROUNDS = int(os.environ.get("BLOCKALLOC_BENCH_ROUNDS", 3))
OFFLINE = os.environ | {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "RAY_USAGE_STATS_ENABLED": "0"}
OFFLINE["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which on any system keeps Ray to the loopback address


class Results(NamedTuple):
    seconds: dict[str, float]
    peaks: dict[str, int]

    def against(self, *peer: str) -> float:
        return self.seconds["blockalloc"] / self.seconds[fastest(self.seconds, *peer)]


def run_all(
    figures: Any,
    programs: dict[str, str],
    check: Callable[[str], object] = lambda name: None,
    rounds: int = ROUNDS,
    environments: dict[str, dict[str, str]] | None = None,
) -> Results:
    """The median time and the highest peak of each. `check` looks at each one's first output."""
    seconds, peaks = {name: [] for name in programs}, dict.fromkeys(programs, 0)
    for number in range(rounds):
        for name in list(programs)[:: -1 if number % 2 else 1]:
            shutil.rmtree(SCRATCH, ignore_errors=True)
            (SCRATCH / "out").mkdir(parents=True)
            os.sync()
            with contextlib.chdir(SCRATCH):
                began = time.perf_counter()
                peak, _ = usage_of([sys.executable, "-c", programs[name]], (environments or {}).get(name))
            seconds[name].append(time.perf_counter() - began)
            peaks[name] = max(peak, peaks[name])
            if number == 0:
                check(name)
    shutil.rmtree(SCRATCH)
    results = Results({name: statistics.median(each) for name, each in seconds.items()}, peaks)
    figures.note("; ".join(f"{name} {results.seconds[name]:.2f} s, {peaks[name] / 1e6:.0f} MB" for name in programs))
    return results
