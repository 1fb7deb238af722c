"""Whether a module was edited after this process imported it, so that new workers run other code than it does."""

import os
import sys
import time


class _ImportClock:
    """Notes when each module is imported or reloaded, which Python does not. It is a finder that finds nothing."""

    def __init__(self) -> None:
        self.began = time.time_ns()
        self.times: dict[str, int] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if target is not None or name not in sys.modules:
            self.times[name] = time.time_ns()


_clock = _ImportClock()
sys.meta_path.insert(0, _clock)


def was_edited(name: str, file: str) -> bool:
    is_imported = getattr(sys.modules.get(name), "__file__", None) == file
    return is_imported and changed_since(file, _clock.times.get(name, _clock.began))


def changed_since(file: str, time_ns: int) -> bool:
    try:
        return os.stat(file).st_ctime_ns > time_ns
    except OSError:
        return False
