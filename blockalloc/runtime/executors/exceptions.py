"""An exception in a form that always arrives, since one may pickle and yet not unpickle.

tblib is not enough: it fails on an attribute that does not pickle, and drops slots, such as a UnicodeError's text.
"""

import contextlib
import pickle
import traceback
import types
from typing import Any, NamedTuple

from blockalloc.core.errors import BlockallocError
from blockalloc.core.pickling import dumps
from blockalloc.core.tracebacks import trim_traceback


class WorkerTraceback(Exception):
    """Set as the cause of a worker's exception, to show where it was raised."""


class PackedError(NamedTuple):
    whole: bytes  # empty if that would not be faithful, and then come the next four
    kind: bytes
    args: list[bytes]
    attributes: dict[str, bytes]  # each is empty if it does not pickle
    members: "list[PackedError]"  # of a group
    text: str
    notes: list[str]
    traceback: str

    def restore(self) -> BaseException:
        error: BaseException = _load(self.whole)
        if not isinstance(error, BaseException):
            try:
                error = self._rebuild()
            except Exception:
                error = BlockallocError(f"a worker raised an exception that cannot be sent here: {self.text}")
        error.__notes__ = list(self.notes)  # some exceptions' own pickling drops them
        error.__cause__ = WorkerTraceback("\n" + self.traceback.rstrip())
        return error

    def _rebuild(self) -> Any:
        kind = pickle.loads(self.kind)
        if _text(error := self._instance(kind)) == self.text:
            return error
        error.args = (self.text,)
        if _text(error) == self.text:
            return error
        # Its text depends on something that was left behind.
        names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__str__": lambda _: self.text}
        return self._instance(type(kind.__name__, (kind,), names))

    def _instance(self, kind: Any) -> Any:
        """A copy of the exception as a `kind`, made without its __init__, which may want other arguments."""
        args = tuple(map(_load, self.args))
        error: Any
        if self.members:
            error = BaseExceptionGroup.__new__(kind, str(args[0]), [member.restore() for member in self.members])
        else:
            builtin: type[BaseException] = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            error = builtin.__new__(kind)
        error.args = args
        for name, pickled in self.attributes.items():
            with contextlib.suppress(Exception):
                if isinstance(getattr(kind, name, None), types.MemberDescriptorType):
                    object.__setattr__(error, name, _load(pickled))
                else:
                    vars(error)[name] = _load(pickled)
        return error


def pack_error(error: BaseException) -> PackedError:
    if type(error).__name__ == "BdbQuit":
        error.args = ("a debugger has no terminal in a worker process; pass workers=0 to run the function in yours",)
    whole, text, attributes = _dump(error), _text(error), _attributes(error)
    notes, formatted = list(map(str, attributes.pop("__notes__", ()))), _format(error)
    # An __init__ that builds its message from its argument would build it twice, and a __reduce__ may forget things.
    copy = _load(whole)
    faithful = type(copy) is type(error) and _text(copy) == text and attributes.keys() <= _attributes(copy).keys()
    if faithful and not isinstance(error, BaseExceptionGroup) and _plain(attributes) == _plain(_attributes(copy)):
        return PackedError(whole, b"", [], {}, [], text, notes, formatted)
    members = list(map(pack_error, error.exceptions)) if isinstance(error, BaseExceptionGroup) else []
    args = [_dump(arg) or _dump(repr(arg)) for arg in error.args]
    pickled = {name: _dump(value) for name, value in attributes.items()}
    return PackedError(b"", _dump(type(error)), args, pickled, members, text, notes, formatted)


def _format(error: BaseException) -> str:
    trim_traceback(error)
    report = traceback.TracebackException.from_exception(error)
    report.__notes__ = None  # the caller's copy shows them
    return "".join(report.format())


def _attributes(error: BaseException) -> dict[str, Any]:
    """An exception's attributes, with those in slots, such as errno, if they are set."""
    found = {}
    for base in type(error).__mro__[:-2]:
        for name, member in vars(base).items():
            if isinstance(member, types.MemberDescriptorType) and not name.startswith("__"):
                with contextlib.suppress(AttributeError):
                    if (value := member.__get__(error)) is not None:
                        found[name] = value
    return found | vars(error)


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if type(value) in (str, bytes, int, bool)}


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


def _dump(value: object) -> bytes:
    try:
        return dumps(value)
    except Exception:
        return b""


def _load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception:
        return None
