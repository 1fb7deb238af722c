"""Functions and exceptions on their way between processes."""

import contextlib
import copy
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle

from blockalloc.engine.job import Job
from blockalloc.engine.messages import Failure, Message, Report
from blockalloc.errors import BlockallocError


def dump_job(job: Job) -> bytes:
    try:
        return _dumps(job)
    except Exception as error:
        error.add_note(
            "The scan's functions cannot be sent to other processes. Create connections, locks and open files in "
            "`init` and use them as batch.state, or pass threads=True."
        )
        raise


def load_job(pickled: bytes) -> Job:
    try:
        job: Job = pickle.loads(pickled)
    except Exception as error:
        error.add_note("while loading the scan's functions in a worker, which must be able to import their modules")
        raise
    return job


def _dumps(value: Any) -> bytes:
    return bytes(cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL))


class WorkerTraceback(Exception):
    """Set as the cause of a worker's exception, to show where it was raised."""


class PackedError(NamedTuple):
    """An exception in a form that always arrives, since one may pickle and yet not unpickle."""

    whole: bytes
    parts: bytes  # its type, arguments and attributes
    bare: bytes  # its type and message
    notes: list[str]
    traceback: str

    def restore(self) -> BaseException:
        error = self._rebuild()
        error.__notes__ = list(self.notes)  # some exceptions' own pickling drops them
        error.__cause__ = WorkerTraceback("\n\n" + self.traceback.rstrip())
        return error

    def _rebuild(self) -> BaseException:
        with contextlib.suppress(Exception):
            whole = pickle.loads(self.whole)
            if isinstance(whole, BaseException):
                return whole
        for pickled in (self.parts, self.bare):
            with contextlib.suppress(Exception):
                kind, args, attributes = pickle.loads(pickled)
                error: BaseException = kind.__new__(kind)  # past an __init__ that wants other arguments
                error.args = args
                vars(error).update(attributes)
                return error
        return BlockallocError(f"a worker raised an exception that cannot be sent here:\n{self.traceback}")


def to_wire(message: Message) -> Message:
    return _with_errors(message, _pack)


def from_wire(message: Message) -> Message:
    return _with_errors(message, PackedError.restore)


def _with_errors(message: Message, convert: Callable[[Any], Any]) -> Message:
    if isinstance(message, Failure):
        return message._replace(error=convert(message.error))
    if isinstance(message, Report) and message.bad and message.bad.explained:
        bad = copy.copy(message.bad)
        bad.explained = [rejected._replace(error=convert(rejected.error)) for rejected in bad.explained]
        return message._replace(bad=bad)
    return message


def _pack(error: BaseException) -> PackedError:
    def attempt(value: object) -> bytes:
        try:
            return _dumps(value)
        except Exception:
            return b""

    whole = attempt(error)
    try:  # an __init__ that builds its message from its argument would build it twice
        faithful = str(pickle.loads(whole)) == str(error)
    except Exception:
        faithful = False
    summary = traceback.format_exception_only(error)[0].partition(": ")[2].rstrip()
    return PackedError(
        whole if faithful else b"",
        attempt((type(error), error.args, vars(error))),
        attempt((type(error), (summary,), {})),
        list(map(str, getattr(error, "__notes__", ()))),
        "".join(traceback.format_exception(error)),
    )
