"""`blockalloc plan`: how a schedule divides an input, and how many workers PostgreSQL would give it."""

import argparse
import itertools
import os
import re

import blockalloc as ba

_BLOCK_BYTES = 8192
_MAX_BYTES = 32 << 40
_FIXED_BLOCKS = 64
_RAMP_BLOCKS = 8192
_MAX_ROWS = 24


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Print the chunks that one worker would claim, and the workers PostgreSQL would plan."
    parser.add_argument("size", type=_size, metavar="SIZE_OR_PATH", help="a file, or bytes such as 4096, 1.5GiB, 100G")
    parser.add_argument(
        "--schedule",
        choices=("postgres", "fixed", "ramp", "guided", "static"),
        default="postgres",
        help=f"default: postgres. Here fixed is {_FIXED_BLOCKS} blocks, ramp goes up to {_RAMP_BLOCKS}, and static has "
        "a part for each planned worker",
    )
    parser.set_defaults(run=_run)


def _size(text: str) -> int:
    for path in filter(os.path.isfile, (os.path.expanduser(text), text)):
        return os.path.getsize(path)
    parsed = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text, re.IGNORECASE)
    if not parsed:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a file nor a size such as 100GB")
    power = " kmgt".index((parsed[2] or " ").lower())  # of 1024, as in PostgreSQL's settings
    return int(float(parsed[1]) * 1024**power)


def _run(arguments: argparse.Namespace) -> None:
    nblocks = -(-arguments.size // _BLOCK_BYTES)
    if arguments.size >= _MAX_BYTES:
        raise ValueError("one scan covers less than 32 TiB; plan a part of the input")
    workers = ba.plan_workers(nblocks)
    parameters = {"fixed": [_FIXED_BLOCKS], "ramp": [_RAMP_BLOCKS], "static": [max(1, workers)]}
    schedule = getattr(ba.Schedule, arguments.schedule)(*parameters.get(arguments.schedule, []))
    with ba.ParallelScan(nblocks, schedule=schedule) as scan:
        worker = scan.worker()
        claims = ((worker.chunk_size, chunk.start) for chunk in iter(worker.next_chunk, None))
        steps = [
            (size, next(group)[1], 1 + sum(1 for _ in group))
            for size, group in itertools.groupby(claims, key=lambda claim: claim[0])
        ]

    print(f"input: {arguments.size:,} bytes, {nblocks} blocks of 8 KiB")
    print(f"workers: {workers} by PostgreSQL's planner, besides its leader")
    print(f"schedule: {schedule}, {sum(count for *_, count in steps)} claims by one worker")
    shrinking = (after for before, after in itertools.pairwise(steps) if after[0] < before[0])
    print(next((f"ramp-down: from block {first}" for _, first, _ in shrinking), "ramp-down: none"))
    rows = [f"{size:>12} {size * _BLOCK_BYTES >> 10:>12} {count:>8} {first:>12}" for size, first, count in steps]
    if len(rows) > _MAX_ROWS:
        rows[_MAX_ROWS // 2 : -_MAX_ROWS // 2] = [f"{'...':>12}"]
    print("", f"{'chunk blocks':>12} {'chunk KiB':>12} {'claims':>8} {'from block':>12}", *rows, sep="\n")
