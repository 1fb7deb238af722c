"""Our exceptions, and the argument checks that every layer shares."""

import operator
from typing import Any, NamedTuple

from blockalloc.core.spans import member_at

SLOW_START_REMEDY = "If a worker's first call loads a model or imports a library, do that in `init`, which is not timed"
_GENERATOR_FLAG, _ASYNC_FLAGS = 0x20, 0x80 | 0x200  # inspect's CO_ constants; that module is slow to import


class BlockallocError(Exception):
    """Base of every error that is ours. Bad arguments and OS errors stay TypeError, ValueError and OSError."""

    def __str__(self) -> str:
        return printable(super().__str__())  # it may hold a file's name


class FormatError(BlockallocError, ValueError):
    """A file does not hold what it was opened as."""


class FormatWarning(UserWarning):
    """A file was read in a way that its writer may not have meant. Each scan raises it once for each cause."""


class FileChangedError(BlockallocError):
    """An input was truncated, rewritten, replaced or deleted after the scan began."""


class WorkerLostError(BlockallocError):
    """A worker died, and its work could not be made good."""


class StaleHandleError(BlockallocError):
    """The shared state behind a handle is gone, damaged or someone else's."""


class CheckpointRefusedError(BlockallocError, ValueError):
    """A checkpoint cannot be used for this scan. The message says what differs, and the file is left as it is."""


class ExitInFunctionError(BlockallocError, SystemExit):
    """A function called sys.exit(). Uncaught, it still ends the program, but says why."""

    @classmethod
    def replacing(cls, exit: SystemExit) -> BaseException:
        code = "" if exit.code is None else repr(exit.code)
        return cls(f"the function called sys.exit({code})").with_traceback(exit.__traceback__)

    @property
    def code(self) -> str:  # type: ignore[override]
        return "\n".join([str(self), *getattr(self, "__notes__", ())])


class ClosedError(StaleHandleError, ValueError):
    """Use after close(). Also a ValueError, as it is for files."""


class Fault(NamedTuple):
    """What is wrong with one record. An error about a record carries one, and its text is made from that."""

    subject: str  # the file's path, and perhaps what is wrong with it as a whole
    offset: int
    problem: str  # as in "the record ... is not JSON"
    rest: str = ""  # of the message: an excerpt, and the remedy
    unit: str = "byte"
    line: int | None = None

    def __str__(self) -> str:
        line = f" (line {self.line})" if self.line else ""
        return f"{self.subject}: the record at {self.unit} {member_at(self.offset)[1]}{line} {self.problem}{self.rest}"

    def error(self, kind: type[Exception] = FormatError) -> Exception:
        self.attach_to(error := kind())
        return error

    def attach_to(self, error: BaseException) -> None:
        error.args, vars(error)["_fault"] = (printable(str(self)),), self


def fault_of(error: object) -> Fault | None:
    fault = getattr(error, "__dict__", {}).get("_fault")
    return fault if isinstance(fault, Fault) else None


def is_timeout(error: object) -> bool:
    """Whether it is our `timeout` error for a record, rather than one that the function raised."""
    return isinstance(error, TimeoutError) and fault_of(error) is not None


def printable(text: str) -> str:
    """The text, with escapes for whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def shown(data: bytes, limit: int = 200) -> str:
    """A record's first bytes for a message."""
    text = data[:limit].rstrip(b"\r\n").decode(errors="backslashreplace")
    return printable(text) + "..." * (len(data.rstrip(b"\r\n")) > limit)


def check_int(name: str, value: Any, low: int, high: int | None = None) -> int:
    """Return the argument `name` as an int between `low` and `high`, or say what is wrong with it."""
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if number < low or (high is not None and number > high):
        bounds = f"at least {low}" if high is None else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, not {number}")
    return number


def is_lazy(function: object, flags: int = _GENERATOR_FLAG | _ASYNC_FLAGS) -> bool:
    """Whether calling it only makes a generator or a coroutine."""
    return bool(getattr(getattr(function, "__code__", None), "co_flags", 0) & flags)


def is_async(function: object) -> bool:
    return is_lazy(function, _ASYNC_FLAGS)


def check_callable(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")
    if is_async(value):
        raise TypeError(f"{name} is an `async def`, which only a step can be; use each(), or call asyncio.run() in it")
