"""Log forwarding: a worker's log records, warnings and printing are sent to wherever the caller's go.

Each is sent at once, so that it survives a crash, and so that a worker cannot get far ahead of a slow handler.
"""

import contextlib
import functools
import io
import logging
import os
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from blockalloc.core.results import PLAIN_TYPES
from blockalloc.runtime.executors.exceptions import PackedError, pack_error

_STREAMS = {"stdout": 1, "stderr": 2}
_REMEMBERED_WARNINGS = 10_000

Filter = tuple[str, Any, tuple[str, str], Any, int]  # as in warnings.filters, but the category is named
_PortableRecord = tuple[dict[str, Any], dict[str, bytes], PackedError | None]  # plain fields, pickled ones, exc_info


class Listeners(NamedTuple):
    """What the caller wants to hear."""

    disable: int
    loggers: dict[str, tuple[int, bool, bool, list[tuple[str, str]]]]  # level, disabled, propagate, handlers
    filters: list[Filter]
    streams: dict[str, tuple[str, str, bool] | None]  # encoding, errors, and whether it is not the worker's descriptor


class Forwarded(NamedTuple):
    kind: str  # "log", "warning", or the name of a stream
    details: Any


def _identity(handler: logging.Handler) -> tuple[str, str]:
    return type(handler).__qualname__, str(
        getattr(handler, "baseFilename", None) or getattr(getattr(handler, "stream", None), "name", "")
    )


def _loggers() -> Iterator[tuple[str, logging.Logger]]:
    yield "", logging.root
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if isinstance(logger, logging.Logger):
            yield name, logger


class Replayer:
    """The caller's side, for one scan: it passes what workers forward to its own handlers and streams."""

    def __init__(self) -> None:
        self._shown: set[tuple[Any, ...]] = set()
        self.listeners = Listeners(
            logging.root.manager.disable,
            {
                name: (logger.level, logger.disabled, logger.propagate, list(map(_identity, logger.handlers)))
                for name, logger in _loggers()
                if not name or logger.level or logger.disabled or logger.handlers or not logger.propagate
            },
            [
                (action, _uncompiled(text), (category.__module__, category.__name__), _uncompiled(module), line)
                for action, text, category, module, line in _filters()
            ],
            {name: _describe(getattr(sys, name), descriptor) for name, descriptor in _STREAMS.items()},
        )

    def replay(self, forwarded: Forwarded) -> None:
        if forwarded.kind == "log":
            self._log(*forwarded.details)
        elif forwarded.kind == "warning":
            self._warn(*forwarded.details)
        elif stream := getattr(sys, forwarded.kind):
            if isinstance(forwarded.details, str):
                stream.write(forwarded.details)
            elif hasattr(stream, "buffer"):
                stream.flush()
                stream.buffer.write(forwarded.details)
            else:
                stream.write(forwarded.details.decode(errors="backslashreplace"))

    def _log(self, portable: _PortableRecord, handled: bool, passed: list[str]) -> None:
        """Hand a worker's record to our handlers. `passed` names the logger's filters that the worker has applied."""
        fields, pickled, error = portable
        record = logging.LogRecord.__new__(logging.LogRecord)
        if (factory := logging.getLogRecordFactory()) is not logging.LogRecord:
            record = factory(*(fields[name] for name in ("name", "levelno", "pathname", "lineno", "msg", "args")), None)
        vars(record).update(fields)
        for name, value in pickled.items():
            with contextlib.suppress(Exception):
                setattr(record, name, pickle.loads(value))
        if error:
            record.exc_info = type(restored := error.restore()), restored, None
        if record.levelname == f"Level {record.levelno}":
            record.levelname = logging.getLevelName(record.levelno)
        logger, others = logging.getLogger(record.name), logging.Filterer()
        others.filters = [filter for filter in logger.filters if _filter_name(filter) not in passed]
        if (not handled or logger.hasHandlers()) and not logger.disabled and (kept := others.filter(record)):
            logger.callHandlers(kept if isinstance(kept, logging.LogRecord) else record)

    def _warn(self, packed: PackedError, filename: str, line: int, once: bool) -> None:
        warning = packed.restore()
        if once:
            if (key := (type(warning), str(warning), filename, line)) in self._shown:
                return
            if len(self._shown) < _REMEMBERED_WARNINGS:
                self._shown.add(key)
        shown = warning if isinstance(warning, Warning) else UserWarning(str(warning))
        warnings.showwarning(shown, type(shown), filename, line)


def _filters() -> list[Any]:
    """The warning filters in force. From Python 3.14, they may belong to the context."""
    return list(getattr(warnings, "_get_filters", lambda: warnings.filters)())


def _uncompiled(pattern: Any) -> "_Pattern | None":
    if isinstance(pattern, str):
        return _Pattern(re.escape(pattern) + r"\Z", 0)
    return pattern and _Pattern(pattern.pattern, pattern.flags)


def _filter_name(filter: object) -> str:
    return str(getattr(filter, "__qualname__", type(filter).__qualname__))


def _describe(stream: Any, descriptor: int) -> tuple[str, str, bool] | None:
    if stream is None:
        return None
    redirected = True
    with contextlib.suppress(OSError, ValueError):
        redirected = type(stream) is not io.TextIOWrapper or stream.fileno() != descriptor
    encoding, errors = getattr(stream, "encoding", None), getattr(stream, "errors", None)
    is_encoded = isinstance(encoding, str) and isinstance(errors, str)
    return (str(encoding), str(errors), redirected) if is_encoded else ("utf-8", "surrogatepass", redirected)


class _ByName(type):
    """A category that is known by its name, so that no filter makes a worker import anything."""

    def __subclasscheck__(cls, category: type) -> bool:
        return any((base.__module__, base.__name__) == (cls.__module__, cls.__name__) for base in category.__mro__)


@functools.cache
def _category(module: str, name: str) -> type:
    return _ByName(name, (Warning,), {"__module__": module})


class _Pattern(NamedTuple):
    """A warning filter's regular expression, which is compiled only if a warning comes."""

    pattern: str
    flags: int

    def match(self, text: str) -> re.Match[str] | None:
        return re.match(self.pattern, text, self.flags)


class _Stream:
    """Stands in for stdout or stderr. It forwards whole lines, so that those of different workers do not mix."""

    def __init__(self, name: str, original: Any, send: Callable[[Forwarded], bool], empty: str | bytes) -> None:
        self._name, self._original, self._send = name, original, send
        self._empty = empty
        self._pending: Any = empty
        if isinstance(empty, str):
            self.buffer = _Stream(name, original.buffer, send, b"")

    def write(self, data: Any) -> int:
        if isinstance(self._empty, str):
            data.encode(self._original.encoding, self._original.errors)  # so that its error is the function's
        self._pending += data
        if not isinstance(data, str) or "\n" in data or len(self._pending) > 1 << 16:
            self.flush()
        return len(data)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        data, self._pending = self._pending, self._empty
        if data and not self._send(Forwarded(self._name, data)):
            self._original.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class Forwarder:
    """A worker's side: it catches output and sends it on. Its own handlers, as `init` may add, are called too."""

    def __init__(self, send: Callable[[Forwarded], None]) -> None:
        self._send_to_caller = send
        self._pid = os.getpid()
        self._listeners: Listeners | None = None
        self._placeholder = logging.NullHandler()  # stands for the caller's, so that basicConfig does nothing
        self._call_handlers, self._show_warning = logging.Logger.callHandlers, warnings.showwarning
        logging.Logger.callHandlers = lambda logger, record: self._log(logger, record)  # type: ignore[assignment,method-assign]

    @contextlib.contextmanager
    def forwarding(self, listeners: Listeners) -> Iterator[None]:
        self._listeners, originals = listeners, {name: getattr(sys, name) for name in _STREAMS}
        streams = []
        for name, original in originals.items():
            if (wanted := listeners.streams[name]) is None or original is None:
                setattr(sys, name, None)
                continue
            if (original.encoding, original.errors) != wanted[:2]:
                original.reconfigure(encoding=wanted[0], errors=wanted[1])
            if wanted[2]:
                streams.append(_Stream(name, original, self._send, ""))
                setattr(sys, name, streams[-1])
        self.configure()
        try:
            yield
        finally:
            for stream in streams:
                stream.flush()
            vars(sys).update(originals)
            self._listeners = None
            for name in listeners.loggers:
                logger = logging.getLogger(name)
                logger.removeHandler(self._placeholder)
                logger.level, logger.disabled, logger.propagate = logging.NOTSET, False, True

    def was_reconfigured(self) -> bool:
        return self._configuration != _configuration()

    def configure(self) -> None:
        """Adopt the caller's levels and filters. Called again after the job's imports, which may set their own."""
        listeners = self._listeners
        assert listeners
        for name, (level, disabled, propagate, handlers) in listeners.loggers.items():
            logger = logging.getLogger(name)
            logger.level, logger.disabled, logger.propagate = level, disabled, propagate
            if handlers:
                logger.addHandler(self._placeholder)
        logging.disable(listeners.disable)  # which also clears what loggers remember of their levels
        warnings.resetwarnings()
        warnings.filters[:] = [  # type: ignore[index]
            (action, text, _category(*name), module, line) for action, text, name, module, line in listeners.filters
        ]
        warnings.showwarning = self._warn
        self._configuration = _configuration()

    def _send(self, forwarded: Forwarded) -> bool:
        if self._listeners is None or os.getpid() != self._pid:
            return False
        self._send_to_caller(forwarded)
        return True

    def _log(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        if (listeners := self._listeners) is None or os.getpid() != self._pid:
            for _, other in _loggers():  # in a forked child, so that the handler of last resort is reached
                other.removeHandler(self._placeholder)
            return self._call_handlers(logger, record)
        handled, owner = False, logger
        while True:
            for handler in owner.handlers:
                callers = listeners.loggers.get(owner.name if owner.parent else "", (0, 0, 0, ()))[3]
                if handler is not self._placeholder and _identity(handler) not in callers:
                    handled = True
                    if record.levelno >= handler.level:
                        handler.handle(record)
            if not (owner.propagate and owner.parent):
                break
            owner = owner.parent
        try:
            portable = _portable(record)
        except Exception:
            return self._placeholder.handleError(record)
        self._send(Forwarded("log", (portable, handled, list(map(_filter_name, logger.filters)))))

    def _warn(
        self, message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None
    ) -> None:
        warning = message if isinstance(message, Warning) else category(message)
        once = _action(warning, filename, lineno) not in ("always", "all")
        if not self._send(Forwarded("warning", (pack_error(warning), filename, lineno, once))):
            self._show_warning(message, category, filename, lineno, file, line)


def _configuration() -> list[object]:
    """How logging and warnings are set up, for comparison. A library's own NullHandler makes no difference."""
    found: list[object] = [warnings.showwarning, logging.getLogRecordFactory()]
    for name, logger in _loggers():
        handlers = [handler for handler in logger.handlers if type(handler) is not logging.NullHandler]
        if logger.level or logger.disabled or logger.filters or handlers or not logger.propagate:
            found.append((name, logger.level, logger.disabled, logger.propagate, list(logger.filters), handlers))
    return found


def _portable(record: logging.LogRecord) -> _PortableRecord:
    """The record in a form that pickles: its message formatted, and an `extra` that does not pickle as its repr."""
    fields, pickled, error = vars(record) | {"msg": record.getMessage(), "args": (), "exc_info": None}, {}, None
    if record.exc_info and record.exc_info[1] is not None:
        fields["exc_text"] = record.exc_text or logging.Formatter().formatException(record.exc_info)
        error = pack_error(record.exc_info[1])
    for name, value in fields.items():
        if type(value) not in PLAIN_TYPES and name != "args":
            fields[name] = repr(value)
            with contextlib.suppress(Exception):
                pickled[name] = pickle.dumps(value)
    return fields, pickled, error


def _action(warning: Warning, filename: str, line: int) -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename != filename:
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "")
    for action, text, category, module, number in _filters():
        in_module = module is None or (module == name if isinstance(module, str) else module.match(name))
        applies = issubclass(type(warning), category) and in_module and number in (0, line)
        if applies and (text is None or text.match(str(warning))):
            return str(action)
    return "default"
