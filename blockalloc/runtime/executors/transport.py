"""Functions and exceptions on their way between processes."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

from blockalloc.core.errors import fault_of
from blockalloc.core.pickling import dumps
from blockalloc.runtime.executors.exceptions import PackedError, pack_error
from blockalloc.runtime.job import Job
from blockalloc.runtime.messages import Failure, Message, Report


def dump_job(job: object) -> bytes:
    """A Job, or some of its functions."""
    try:
        return dumps(job)
    except Exception as error:
        if fault_of(error):  # an item's, which says so itself
            raise
        error.add_note(
            "The scan's functions cannot be sent to other processes. Create connections, locks and open files in "
            "a function with functools.cache, or in `init` to use as batch.state; or pass threads=True."
        )
        raise


def load_job(pickled: bytes | bytearray) -> Job:
    try:
        job: Job = pickle.loads(pickled)
    except Exception as error:
        error.add_note("while loading the scan's functions in a worker, which must be able to import their modules")
        raise
    return job


def to_wire(message: Message) -> Message:
    return _with_errors(message, pack_error)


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
