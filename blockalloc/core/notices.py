"""FormatWarning: raised in the caller, once for each cause, however many workers and files meet it."""

import sys
import warnings

from blockalloc.core.errors import FormatWarning, printable
from blockalloc.core.tracebacks import is_ours

Notices = dict[str, str]  # by cause: the text of a FormatWarning that is on its way to the caller


class Warner:
    """Issues one scan's notices."""

    def __init__(self) -> None:
        self._causes: set[str] = set()

    def warn(self, notices: Notices) -> None:
        for cause, message in list(notices.items()):
            if cause not in self._causes:
                self._causes.add(cause)
                warn_user(message, FormatWarning)


def warn_user(message: str, category: type[Warning]) -> None:
    warnings.warn(printable(message), category, stacklevel=_users_level())


def _users_level() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back and is_ours(frame):
        frame, level = frame.f_back, level + 1
    return level
