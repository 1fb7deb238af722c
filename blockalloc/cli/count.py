"""`blockalloc count`: the number of records, or of the lines that match."""

import argparse
import operator
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import blockalloc as ba
from blockalloc.cli import inputs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Print the number of records. Unlike wc -l, it counts a last line that has no newline."
    inputs.configure(parser)
    parser.add_argument("--match", type=_pattern, metavar="REGEX", help="count only lines in which this is found")
    parser.add_argument("-j", "--jobs", type=_jobs, metavar="N", help="workers (default: one for each CPU)")
    parser.add_argument("--stats", action="store_true", help="print each worker's share, and the throughput")
    parser.add_argument("--plot", type=_picture, metavar="FILE.png", help="draw each worker's offset against time")
    parser.set_defaults(run=_run)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def _jobs(text: str) -> int:
    return inputs.whole_number(text, "a number of workers")


def _picture(path: str) -> str:
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise argparse.ArgumentTypeError(f"the folder of {path!r} does not exist")
    return path


def _matching(pattern: re.Pattern[str], decoded: bool) -> Callable[[ba.Batch[Any]], int]:
    def count(batch: ba.Batch[Any]) -> int:
        search = pattern.search
        if decoded:
            return sum(1 for line in batch if search(line.rstrip("\r\n")))
        return sum(1 for line in batch if search(line.rstrip(b"\r\n").decode("utf-8", "surrogateescape")))

    return count


def _run(arguments: argparse.Namespace) -> None:
    stats = ba.ScanStats() if arguments.stats or arguments.plot else None
    options: dict[str, Any] = {"workers": arguments.jobs, "stats": stats, "progress": sys.stderr.isatty()}
    if arguments.match is not None and arguments.format not in (None, "lines"):
        arguments.refuse("--match searches lines; leave out --format")
    source = inputs.source_for(arguments)
    if arguments.match is None:
        print(source.count(**options))
    elif arguments.format == "lines":
        matching = _matching(arguments.match, arguments.encoding is not None)
        print(source.reduce(matching, operator.add, **options))
    else:
        arguments.refuse("--match searches lines, which Parquet does not have")
    if arguments.stats:
        print(stats, file=sys.stderr)
    if stats and arguments.plot:
        stats.plot(arguments.plot)
