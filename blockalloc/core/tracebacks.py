"""Tracebacks that show the user's frames, and hardly any of ours. Under `python -X dev` they stay whole."""

import sys
from types import FrameType, TracebackType

from blockalloc.core.errors import printable


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("blockalloc", "contextlib")


def trim_traceback(error: BaseException) -> None:
    """Drop our frames, but for the one that raised. Our own error may name a file, so its text is made printable."""
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    if not entries or sys.flags.dev_mode:
        return
    if is_ours(entries[-1].tb_frame) and type(error) in (ValueError, TypeError, TimeoutError):
        error.args = tuple(printable(arg) if type(arg) is str else arg for arg in error.args)
    trimmed = None
    for entry in reversed(entries):
        if not is_ours(entry.tb_frame) or (entry is entries[-1] and error.__cause__ is None):
            trimmed = TracebackType(trimmed, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = trimmed


class BriefTraceback:
    """A `with` block around our outermost frame, which trims the traceback of any Exception that leaves it."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            trim_traceback(error)
