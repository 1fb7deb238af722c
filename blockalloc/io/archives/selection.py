"""Which members of an archive are data: a folder's rules, and the glob that a path goes on with."""

import functools
from collections.abc import Sequence
from fnmatch import fnmatchcase

from blockalloc.io.folders import is_data

_FIRST_LETTERS = frozenset("RrLl_.")  # of the names that may not be data
_LAST_LETTERS = frozenset("$_")


class Selection:
    def __init__(self, pattern: str | None, structured: bool) -> None:
        """For a `structured` format, a README is not data."""
        self._pattern, self._structured = _names_in(pattern or ""), structured
        self._spelt = [part for part in self._pattern if part[0] not in "*?"]  # wanted, whatever they are called
        self._is_data_folder = functools.lru_cache(64)(self._are_data_folders)

    def wants(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if (name[:1] in _FIRST_LETTERS or name[-1:] in _LAST_LETTERS) and not self._is_data(name, self._structured):
            return False
        return self._is_data_folder(folder) and (not self._pattern or _matches(self._pattern, _names_in(path)))

    def may_want_inside(self, path: str) -> bool:
        """Whether the pattern may match something below that, which is an archive itself."""
        names = _names_in(path)
        return any(_matches(self._pattern[:count], names) for count in range(len(names), len(self._pattern))) or (
            "**" in self._pattern[: len(names)]
        )

    def _are_data_folders(self, folder: str) -> bool:
        return all(self._is_data(name, False) for name in _names_in(folder))

    def _is_data(self, name: str, structured: bool) -> bool:
        is_usual = name == ".." or (name != "__MACOSX" and is_data(name, structured))
        return is_usual or any(name == part or fnmatchcase(name, part) for part in self._spelt)


def _names_in(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _matches(pattern: Sequence[str], names: Sequence[str]) -> bool:
    """Whether it matches that file, or a folder above it."""
    reached = {0}  # how many of the names the pattern so far can stand for
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {
                at + 1 for at in reached if at < len(names) and (names[at] == part or fnmatchcase(names[at], part))
            }
    return bool(reached)
