"""The JSONL count with threads=True. Run it with a free-threaded Python that has blockalloc and psutil installed."""

import sys

import blockalloc as ba

import inputs
import peers
import work
from harness import WORKERS, race

if __name__ == "__main__":
    path = inputs.jsonl(256)
    seconds = race(
        {
            "serial": lambda: peers.levels_serially(path),
            "threads": lambda: ba.lines(path).reduce(work.count_levels, ba.merge, workers=WORKERS, threads=True),
            "processes": lambda: ba.lines(path).reduce(work.count_levels, ba.merge, workers=WORKERS),
        },
        rounds=5,
    )
    print(f"{sys.version}; GIL {'on' if sys._is_gil_enabled() else 'off'}; parser {work.loads.__module__}")
    for name, value in seconds.items():
        print(f"{name}: {value:.3f} s, {seconds['serial'] / value:.2f}x serial")
