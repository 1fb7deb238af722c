"""The files that a folder or a glob stands for."""

import errno
import fnmatch
import itertools
import os
import re
import stat

from blockalloc.io.urls import redact

# What Spark, Hadoop and their kin leave beside their output. Other names that begin with _ may well be data.
_LITTER = re.compile(
    r"_(?:SUCCESS|temporary|spark_metadata|delta_log|impala_insert_staging|_magic.*|(?:committed|started)_(?:vacuum)?\d.*)"
    r"|[^/]*(?:_\$folder\$|[.]_COPYING_)"
)
_LITTER_BESIDE_PARTS = ("_logs", "_metadata", "_common_metadata")
_PAPERWORK = re.compile(
    r"(?i:(?:readme|licen[cs]e)(?:\.(?:md|markdown|txt|rst|html?|pdf))?)"
    r"|(?:README|LICEN[CS]E)[-_.][\w-]*\.md|LICEN[CS]E-[A-Z][-A-Z\d.]*(?:\.txt)?"
)
_WILDCARD = re.compile(r"[*?[]")


def list_files(path: str, is_folder: bool, structured: bool) -> tuple[list[str], list[str]]:
    """The data files, sorted, and those left out, which release 0.1 read. If `structured`, a README is not data."""
    search = _Search(structured)
    if is_folder:
        search.add_folder(path, ())
        complaint = "No files in this folder"
    elif url := url_without_its_slash(path):
        path, complaint = url, "No such file; pass a URL as a plain str"
    elif _WILDCARD.search(path):
        search.add_matches(path)
        complaint = "No file matches this pattern"
    else:
        complaint = "No such file or directory"
    if not search.files:
        but = f", apart from {search.left_out[0]} and the like, which are not data" if search.left_out else ""
        raise FileNotFoundError(errno.ENOENT, complaint + but, path)
    search.files.sort()
    search.drop_repeats()
    return search.files, search.left_out


def fixed_folder(pattern: str) -> str:
    """What comes before the first name with a wildcard."""
    fixed = _WILDCARD.split(pattern)[0]
    return fixed[: fixed.rfind("/") + 1]


def url_without_its_slash(path: str) -> str | None:
    """The URL that this was before pathlib merged its slashes, fit for a message."""
    if re.match(r"\s*(?:\w+::)*\w\w+:/", path) and not os.path.isdir(path.partition("/")[0]):
        return redact(re.sub(":/+", "://", path.strip(), count=1))
    return None


def is_data(name: str, structured: bool) -> bool:
    """Whether a file or folder is data, judged by its name alone, for a store that has no real folders."""
    is_litter = name.startswith(".") or name in _LITTER_BESIDE_PARTS or _LITTER.fullmatch(name)
    return not (is_litter or (structured and _PAPERWORK.fullmatch(name)))


def misordered_pair(files: list[str]) -> tuple[str, str] | None:
    """Two neighbours in sorted order whose numbers say otherwise, such as part.10 and part.2."""
    for first, second in itertools.pairwise(files):
        if len(first) > len(second):
            same = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, first, second)))
            stem = len(first[:same].rstrip("0123456789"))
            found = [re.match(r"([0-9]{1,18})(.*)", name[stem:], re.DOTALL) for name in (first, second)]
            if found[0] and found[1] and int(found[0][1]) > int(found[1][1]):
                alike = found[0][2] == found[1][2] or not (found[0][2][:1].isalnum() or found[1][2][:1].isalnum())
                if alike:
                    return first, second
    return None


class _Search:
    def __init__(self, structured: bool) -> None:
        self.files: list[str] = []
        self.left_out: list[str] = []
        self._structured = structured
        self._has_links = False

    def add_folder(self, folder: str, ancestors: tuple[str, ...], into: list[str] | None = None) -> None:
        """Add the files below a folder. Inside one that is left out, they go `into` that list instead."""
        if (real := os.path.realpath(folder)) in ancestors:
            return
        folders, files = [], self.files if into is None else into
        with os.scandir(folder) as entries:
            for entry in entries:
                if (name := entry.name)[0] == ".":  # as a shell's * does; our own unfinished output is hidden too
                    continue
                unwanted = (name[0] in "_RrLl" or name[-1] in "$_") and not self._is_data(folder, name)
                self._has_links = self._has_links or entry.is_symlink()
                if entry.is_dir():
                    litter = unwanted and not _PAPERWORK.fullmatch(name)
                    folders.append((entry.path, self.left_out if litter else into))
                else:
                    (self.left_out if unwanted else files).append(entry.path)
        for path, target in folders:
            try:
                self.add_folder(path, (*ancestors, real), target)
            except OSError:
                if target is None:  # a running job may be tidying up its own
                    raise

    def add_matches(self, pattern: str) -> None:
        import glob

        # What the pattern spells out is wanted, whatever it is called.
        spelt = [part for part in pattern.split("/") if part[:1] not in ("*", "?", "")]
        folders: dict[str, bool] = {}

        def is_wanted(path: str, is_file: bool) -> bool:
            folder, name = os.path.split(path)
            if name and folder not in folders:
                folders[folder] = is_wanted(folder, False)
                self._has_links = self._has_links or os.path.islink(folder)
            data = not name or self._is_data(folder, name) or (not is_file and _PAPERWORK.fullmatch(name))
            return (not name or folders[folder]) and bool(
                data or any(fnmatch.fnmatchcase(name, part) for part in spelt)
            )

        for match in glob.iglob(pattern, recursive=True):
            mode = os.lstat(match).st_mode
            self._has_links = self._has_links or stat.S_ISLNK(mode)
            if stat.S_ISDIR(mode) or (stat.S_ISLNK(mode) and os.path.isdir(match)):
                self.add_folder(match, (), None if is_wanted(match.rstrip("/"), False) else self.left_out)
            else:
                (self.files if is_wanted(match, True) else self.left_out).append(match)
        self.files, self.left_out = list(set(self.files)), list(set(self.left_out) - set(self.files))

    def drop_repeats(self) -> None:
        """Keep one name of a file that symbolic links lead to twice: the one through no link, or else the first."""
        if not self._has_links:
            return
        folders: dict[str, str] = {}
        kept: dict[str, str] = {}
        top = os.path.commonpath(self.files) if len(self.files) > 1 else ""
        real_top = os.path.realpath(top)
        for path in self.files:
            folder, name = os.path.split(path)
            if folder not in folders:
                folders[folder] = os.path.realpath(folder)
            real = os.path.realpath(path) if os.path.islink(path) else os.path.join(folders[folder], name)
            if real in kept and real == os.path.join(real_top, os.path.relpath(path, top or ".")):
                path, kept[real] = kept[real], path
            if kept.setdefault(real, path) is not path:
                self.left_out.append(path)
        self.files = sorted(kept.values())

    def _is_data(self, folder: str, name: str) -> bool:
        if name in _LITTER_BESIDE_PARTS:
            return not any(other.startswith(("part-", "_SUCCESS")) for other in os.listdir(folder or "."))
        return not (_LITTER.fullmatch(name) or (self._structured and _PAPERWORK.fullmatch(name)))
