"""`blockalloc head`: the first records, in the input's format."""

import argparse
import contextlib
import csv
import itertools
import json
import sys
from typing import Any

import blockalloc as ba
from blockalloc.cli import inputs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Print the first records, in the input's format. A CSV's rows come under their header."
    parser.description += " Other records come as JSON, with lengths in place of contents."
    inputs.configure(parser)
    parser.add_argument("-n", type=inputs.whole_number, default=10, metavar="N", help="how many (default: 10)")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    source = inputs.source_for(arguments)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    if arguments.format == "lines":
        for line in source.head(arguments.n):
            data = line if isinstance(line, bytes) else line.encode(errors="backslashreplace")
            sys.stdout.buffer.write(data if data[-1:] in b"\r\n" else data + b"\n")
    elif arguments.format != "csv":
        with contextlib.closing(source.iter(workers=0)) as values:  # unlike head(), it gives those before a bad one
            for value in itertools.islice(values, arguments.n):
                print(json.dumps(value, ensure_ascii=False, default=_printable))
    else:
        _print_rows(source, arguments.n)


def _printable(value: object) -> object:
    if isinstance(value, ba.File):
        return {"path": value.path, "data": value.data}
    if isinstance(value, ba.WarcRecord):
        return {"type": value.type, "url": value.url, "status": value.status, "content": value.content}
    return f"<{len(value)} bytes>" if isinstance(value, bytes) else str(value)


def _print_rows(source: ba.Source[Any], count: int) -> None:
    writer = None

    def print_batch(batch: ba.Batch[Any]) -> bool:
        """Print rows, and say whether that was enough. It runs here, so the rows before a bad one are printed."""
        nonlocal count, writer
        if writer is None:
            writer = csv.writer(_LineFeeds(), delimiter=batch.sep)
            writer.writerow(batch.header or ())
        for row in itertools.islice(batch, count):
            writer.writerow(row)
            count -= 1
        return not count

    with contextlib.closing(source.map(print_batch, workers=0)) as enough:
        any(enough)


class _LineFeeds:
    """Standard output, with CRLF endings made LF. Before Python 3.13, csv quotes a CR only if its lines end in one."""

    def write(self, line: str) -> None:
        sys.stdout.write(line.removesuffix("\r\n") + "\n")
