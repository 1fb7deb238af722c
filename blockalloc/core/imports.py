"""Whether a module was edited after this process imported it, so that new workers run other code than it does."""

import contextlib
import os
import sys
import time


class _ImportClock:
    """A finder that finds nothing. Python keeps no other record of when a module was imported, or reloaded."""

    def __init__(self) -> None:
        self.began = time.time_ns()
        self.times: dict[str, int] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if target is not None or name not in sys.modules:
            self.times[name] = time.time_ns()


_clock = _ImportClock()
sys.meta_path.insert(0, _clock)


def was_edited(name: str, file: str) -> bool:
    with contextlib.suppress(OSError):
        if getattr(sys.modules.get(name), "__file__", None) == file:
            return os.stat(file).st_ctime_ns > _clock.times.get(name, _clock.began)
    return False
