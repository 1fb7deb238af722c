"""The arguments that say what `count` and `head` read, and the Source that they make."""

import argparse
from typing import Any

import blockalloc as ba

FLAGS = {"encoding": ("lines", "csv", "jsonl"), "sep": ("csv",), "skip": ("lines", "csv"), "at": ("json",)}

_FORMATS = ("lines", "csv", "jsonl", "json", "parquet", "files", "webdataset", "warc")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="files, folders, archives, globs or URLs, compressed or not; - for standard input",
    )
    parser.add_argument("--format", choices=_FORMATS, help="what a record is (default: lines, or parquet for .parquet)")
    parser.add_argument("--encoding", metavar="NAME", help="of the input, such as cp1252 or utf-16-le")
    parser.add_argument("--sep", type=_separator, metavar="CHAR", help=r"for csv; \t is a tab (default: detected)")
    parser.add_argument(
        "--skip", type=whole_number, metavar="N", help="leave out each file's first lines; not for jsonl"
    )
    parser.add_argument("--at", action="append", metavar="KEY", help="for json: of the array; repeat it to go deeper")
    parser.set_defaults(refuse=parser.error)


def source_for(arguments: argparse.Namespace) -> ba.Source[Any]:
    if arguments.format is None:
        arguments.format = "parquet" if all(path.lower().endswith(".parquet") for path in arguments.paths) else "lines"
    options = {name: value for name in FLAGS if (value := getattr(arguments, name)) is not None}
    for name in options:
        if arguments.format not in FLAGS[name]:
            arguments.refuse(f"--{name} is for --format {' or '.join(FLAGS[name])}, not {arguments.format}")
    if (sep := arguments.sep) is not None and (len(sep) != 1 or not sep.isascii() or sep in "\r\n"):
        arguments.refuse(f"--sep must be one ASCII character, and not a newline: {sep!r}")
    try:
        "a".encode(options.get("encoding", "utf-8"))
    except (LookupError, UnicodeError):
        arguments.refuse(f"--encoding {arguments.encoding!r} is not a known text encoding; try 'utf-8' or 'cp1252'")
    source: ba.Source[Any] = getattr(ba, arguments.format)(arguments.paths, **options)
    return source


def _separator(text: str) -> str:
    if text == '"':
        raise argparse.ArgumentTypeError("that is the quote, so it cannot separate fields")
    return "\t" if text == r"\t" else text


def whole_number(text: str, what: str = "a number") -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not {what}, 0 or more")
    return int(text)
