"""The `blockalloc` command. Answers go to standard output, and everything else to standard error."""

import argparse
import os
import re
import sys
import warnings
from typing import Any, NoReturn

import blockalloc as ba
from blockalloc.cli import count, head, inputs, plan

_FAILED = 1
_USAGE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141
_OPTION = re.compile(r"`(\w+)(?:`(=)?|=([^`]+)`)")  # as the library marks one: `name`, `name`=value or `name=value`


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_argument("--version", action="version", version=f"blockalloc {ba.__version__}")

    def error(self, message: str) -> NoReturn:
        self.exit(_USAGE, f"{self.prog}: {message} (see --help)\n")


def _evict(arguments: argparse.Namespace) -> None:
    for path in arguments.paths:
        ba.evict(path)


def _for_the_shell(message: str) -> str:
    """The message with the library's options spelled as flags, and a remark if the command lacks one of them."""

    def as_flag(option: re.Match[str]) -> str:
        name, equals, value = option.groups("")
        return f"--{name}{' ' if equals or value else ''}{value}" if name in inputs.FLAGS else option[0]

    message = _OPTION.sub(as_flag, message)
    return message + " (in Python, for the remedies that are not flags)" if _OPTION.search(message) else message


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and (name := error.filename):
        return f"{name if str(name).isprintable() else repr(name)}: {_for_the_shell(str(error.strerror))}"
    return str(error) if isinstance(error, ImportError) else _for_the_shell(str(error))  # an extra is not an option


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    print("blockalloc: warning:", _for_the_shell(str(message)), file=sys.stderr)


def main(argv: list[str] | None = None) -> int:
    parser = _Parser(prog="blockalloc", description=(ba.__doc__ or "").partition("\n\n")[0])
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    count.configure(commands.add_parser("count", help="count records in parallel"))
    head.configure(commands.add_parser("head", help="print the first records"))
    plan.configure(commands.add_parser("plan", help="show how a schedule divides an input"))
    evict = commands.add_parser("evict", help="drop files from the page cache")
    evict.add_argument("paths", nargs="+", metavar="PATH")
    evict.set_defaults(run=_evict)

    arguments = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        return _BROKEN_PIPE
    except (ba.BlockallocError, ImportError, OSError, ValueError) as error:
        print("blockalloc:", _describe(error), file=sys.stderr)
        return _FAILED
    return 0
