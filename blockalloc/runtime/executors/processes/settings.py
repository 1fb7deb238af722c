"""Process settings: what a function can see beyond its arguments, carried from the caller to each worker.

A worker is kept for another scan only while all of this is as it was given.
"""

import contextlib
import gc
import importlib
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from blockalloc.core.machine import system_field, system_file

_LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})
_NUMPY_PRINTING = {"precision": 8, "threshold": 1000, "edgeitems": 3, "linewidth": 75, "suppress": False}


class Setting(NamedTuple):
    """A setting that a module holds. A worker imports the module only if the caller's value is not the default."""

    module: str
    default: object
    get: Callable[[Any], object]
    set: Callable[[Any, Any], object]


def _get_decimal(decimal: Any) -> object:
    context = decimal.getcontext()
    traps = sorted(signal.__name__ for signal, trapped in context.traps.items() if trapped)
    return [getattr(context, field) for field in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")], traps


def _set_decimal(decimal: Any, value: Any) -> None:
    decimal.setcontext(decimal.Context(*value[0], traps=[getattr(decimal, name) for name in value[1]]))


def _get_dialects(csv: Any) -> object:
    fields = ("delimiter", "quotechar", "escapechar", "doublequote", "skipinitialspace", "lineterminator", "quoting")
    added = set(csv.list_dialects()) - {"excel", "excel-tab", "unix"}
    return {name: {field: getattr(csv.get_dialect(name), field) for field in fields} for name in added}


def _set_gc(_: Any, value: Any) -> None:
    gc.set_threshold(*value[1])
    (gc.enable if value[0] else gc.disable)()


_SETTINGS = {
    "digits": Setting("sys", None, lambda m: m.get_int_max_str_digits(), lambda m, v: m.set_int_max_str_digits(v)),
    "gc": Setting("gc", None, lambda m: (m.isenabled(), m.get_threshold()), _set_gc),
    "locale": Setting("_locale", None, lambda m: m.setlocale(m.LC_ALL), lambda m, v: m.setlocale(m.LC_ALL, v)),
    "timeout": Setting("_socket", None, lambda m: m.getdefaulttimeout(), lambda m, v: m.setdefaulttimeout(v)),
    "field limit": Setting("csv", 1 << 17, lambda m: m.field_size_limit(), lambda m, v: m.field_size_limit(v)),
    "dialects": Setting("csv", {}, _get_dialects, lambda m, v: [m.register_dialect(k, **d) for k, d in v.items()]),
    "decimal": Setting(
        "decimal",
        ([28, "ROUND_HALF_EVEN", -999999, 999999, 1, 0], ["DivisionByZero", "InvalidOperation", "Overflow"]),
        _get_decimal,
        _set_decimal,
    ),
    "temporary folder": Setting(
        "tempfile",
        None,
        lambda m: None if m.tempdir in (os.environ.get("TMPDIR"), "/tmp") else m.tempdir,
        lambda m, v: setattr(m, "tempdir", v),
    ),
    "floating point": Setting(
        "numpy",
        {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"},
        lambda m: m.geterr(),
        lambda m, v: m.seterr(**v),
    ),
    "printing": Setting(
        "numpy",
        _NUMPY_PRINTING,
        lambda m: {name: value for name, value in m.get_printoptions().items() if name in _NUMPY_PRINTING},
        lambda m, v: m.set_printoptions(**v),
    ),
}


def capture_settings() -> dict[str, object]:
    found = {}
    for name, setting in _SETTINGS.items():
        if module := sys.modules.get(setting.module):
            try:
                if (value := setting.get(module)) != setting.default:
                    found[name] = value
            except (AttributeError, TypeError):  # another thread is importing it
                pass
    return found


def apply_settings(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        with contextlib.suppress(ImportError):  # a module of that name that only the caller has
            _SETTINGS[name].set(importlib.import_module(_SETTINGS[name].module), value)


def capture_process() -> list[object]:
    """What the system itself hands down to a new process."""
    return [
        [_inode(place) for place in (".", 1, 2)],
        [resource.getrlimit(limit) for limit in _LIMITS],
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None,
        os.getpriority(os.PRIO_PROCESS, 0),
        (os.getuid(), os.geteuid(), os.getegid(), os.getgroups()),
        system_field("/proc/self/status", b"Umask:"),  # os.umask cannot read it without changing it for other threads
        system_file("/proc/self/cgroup"),
        time.tzname,
    ]


def _inode(place: str | int) -> tuple[int, int] | None:
    try:
        found = os.stat(place)
    except OSError:
        return None
    return found.st_dev, found.st_ino
