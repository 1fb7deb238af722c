"""Functions and exceptions on their way between processes."""

import contextlib
import pickle
import traceback
from typing import Any, NamedTuple

import cloudpickle

from blockalloc.engine.job import Job
from blockalloc.engine.messages import Failure, Message
from blockalloc.errors import BlockallocError
from blockalloc.inputs.plan import Location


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


class RemoteFailure(NamedTuple):
    """A Failure in a form that always arrives, since an exception may pickle and yet not unpickle."""

    whole: bytes
    parts: bytes  # its type, arguments and attributes
    bare: bytes  # its type and message
    notes: list[str]
    traceback: str
    location: Location | None
    turn: tuple[int, int] | None

    def restore(self) -> Failure:
        error = self._rebuild()
        error.__notes__ = list(self.notes)  # some exceptions' own pickling drops them
        error.__cause__ = WorkerTraceback("\n\n" + self.traceback.rstrip())
        return Failure(error, self.location, self.turn)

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


def to_wire(message: Message) -> Message | RemoteFailure:
    if not isinstance(message, Failure):
        return message
    error = message.error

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
    return RemoteFailure(
        whole if faithful else b"",
        attempt((type(error), error.args, vars(error))),
        attempt((type(error), (summary,), {})),
        list(map(str, getattr(error, "__notes__", ()))),
        "".join(traceback.format_exception(error)),
        message.location,
        message.turn,
    )


def from_wire(message: Message | RemoteFailure) -> Message:
    return message.restore() if isinstance(message, RemoteFailure) else message
