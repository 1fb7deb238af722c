"""What `count` and `head` read."""

import argparse
from typing import Any

import blockalloc as ba

_SOURCES: dict[str, Any] = {"lines": ba.lines, "csv": ba.csv, "jsonl": ba.jsonl}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="files, folders, globs or URLs, compressed or not; - for standard input",
    )
    parser.add_argument("--format", choices=_SOURCES, default="lines", help="what a record is (default: lines)")


def source_for(arguments: argparse.Namespace) -> ba.Source[Any]:
    source: ba.Source[Any] = _SOURCES[arguments.format](arguments.paths)
    return source


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, 0 or more")
    return int(text)
