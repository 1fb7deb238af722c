"""Ratios from contenders that alternate in one run. Machines are noisy, and a disk's speed swings within a minute."""

import contextlib
import os
import select
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

WORKERS = 2


def race(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 7,
    before: Callable[[], object] = lambda: None,
    warm_up: bool = True,
    disk: bool = False,
) -> dict[str, float]:
    """Each contender's seconds. All must give the same answer; `before` runs untimed ahead of each.

    Noise only ever slows a CPU down, so the best time counts. A `disk` has lucky runs too, so there it is the median.
    """
    seconds = times(contenders, rounds, before, warm_up)
    return {name: statistics.median(each) if disk else min(each) for name, each in seconds.items()}


def times(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    before: Callable[[], object] = lambda: None,
    warm_up: bool = True,
) -> dict[str, list[float]]:
    """Each contender's seconds in each round."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    answers = []
    for number in range(-warm_up, rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            before()
            began = time.perf_counter()
            answer = contenders[name]()
            if number >= 0:
                seconds[name].append(time.perf_counter() - began)
            answers = answers or [answer]
            assert answer == answers[0], f"{name} disagrees: {answer!r:.200} against {answers[0]!r:.200}"
    return seconds


def fastest(seconds: Mapping[str, float], *prefixes: str) -> str:
    """The name of a peer's best setting."""
    return min((name for name in seconds if name.startswith(prefixes)), key=seconds.__getitem__)


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout.strip()


def resident_bytes(setup: str, job: str) -> tuple[int, int]:
    """The resident memory of a new interpreter and its workers together: after `setup`, and at its peak in `job`."""
    code = "\n".join(["import blockalloc as ba, work", textwrap.dedent(setup), "print(flush=True); input()", job])
    with psutil.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, cwd=Path(__file__).parent) as process:

        def measure() -> int:
            with contextlib.suppress(psutil.NoSuchProcess):
                return sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
            return 0

        process.stdout.readline()
        baseline = peak = measure()
        process.stdin.write(b"\n")
        process.stdin.close()
        while process.poll() is None:
            peak = max(peak, measure())
            time.sleep(0.01)
    assert process.returncode == 0
    return baseline, peak


class Usage(NamedTuple):
    """Of a program and its descendants together."""

    peak_bytes: int  # of memory, without mapped files
    written_bytes: int  # to a disk


def usage_of(command: list[str], environment: Mapping[str, str] | None = None) -> Usage:
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        peak, written, ended = 0, {}, os.pidfd_open(process.pid)
        while not select.select([ended], [], [], 0.05)[0]:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(memory.rss - memory.shared for memory in map(psutil.Process.memory_info, family)))
                written |= {member.pid: member.io_counters().write_bytes for member in family}
        os.close(ended)
    assert process.returncode == 0, f"{command} failed"
    return Usage(peak, sum(written.values()))
