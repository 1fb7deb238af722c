"""blockalloc head."""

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
    parser.description = "Print the first records, in the input's format. A CSV's header is printed too."
    inputs.configure(parser)
    parser.add_argument("-n", type=inputs.whole_number, default=10, metavar="N", help="how many (default: 10)")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    source = inputs.source_for(arguments)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    if arguments.format == "lines":
        sys.stdout.buffer.writelines(
            line if line[-1:] in b"\r\n" else line + b"\n" for line in source.head(arguments.n)
        )
    elif arguments.format == "jsonl":
        sys.stdout.writelines(json.dumps(value, ensure_ascii=False) + "\n" for value in source.head(arguments.n))
    else:
        _print_rows(source, arguments.n)


def _print_rows(source: ba.Source[Any], count: int) -> None:
    def first_rows(batch: ba.Batch[Any]) -> tuple[str, list[str] | None, list[Any]]:
        nonlocal count
        rows = list(itertools.islice(batch, count))
        count -= len(rows)
        return batch.sep, batch.header, rows

    writer = None
    with contextlib.closing(source.map(first_rows, workers=0)) as results:
        for sep, header, rows in results:
            if writer is None:
                writer, rows = csv.writer(_LineFeeds(), delimiter=sep), [header, *rows]
            writer.writerows(rows)
            if not count:
                return


class _LineFeeds:
    """Before Python 3.13, csv quotes a field that holds CR only if it ends its own lines with that."""

    def write(self, line: str) -> None:
        sys.stdout.write(line.removesuffix("\r\n") + "\n")
