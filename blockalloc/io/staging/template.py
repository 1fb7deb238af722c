"""Output paths that hold {shard}, {key} and {input}."""

import contextlib
import os
import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from blockalloc.io.archivesigns import has_archive_suffix, without_archive_suffix
from blockalloc.io.codecs import codec_for_name
from blockalloc.io.folders import is_data
from blockalloc.io.staging.keys import EMPTY_KEY, set_apart, text_of

_FIELDS = ("shard", "key", "input")
_RISKY = ("", r"(?<![^/])[._]", r"(?<![^/])[._]|[$_](?![^/])")  # nothing; a name's first character; its last too


class Place(NamedTuple):
    """What a template is filled with."""

    input: str
    key: str  # as KeyNames gives it
    shard: int


class Template:
    """An output path with fields. Names are relative to `root`, the real path of the deepest folder without one."""

    url: str | None = None  # of that folder, if it is remote
    names_column = False  # its key is a folder such as year={key}, where an empty one needs no word

    def __init__(self, path: str, literal: bool = False, follows_links: bool = True) -> None:
        pieces: list[tuple[str, str | None, str | None]] = [(path, None, None)] if literal else list(_parse(path))
        self.path = path
        self.fields = frozenset(field for _, field, _ in pieces if field)
        if not self.fields:
            self.shown_root, _ = os.path.split(whole := "".join(text for text, _, _ in pieces))
            if not os.path.basename(whole):
                raise ValueError(f"the output path must name a file, not {path!r}")
            self.path = whole
            self.root, name = os.path.split(os.path.realpath(whole) if follows_links else whole)
            self._pieces = [(name, *pieces[0][1:])]
            return
        first = next(index for index, (_, field, _) in enumerate(pieces) if field)
        self.shown_root, start = os.path.split("".join(text for text, _, _ in pieces[: first + 1]))
        self.root = os.path.realpath(self.shown_root)
        self._pieces = [(start, *pieces[first][1:]), *pieces[first + 1 :]]
        if {"", ".", ".."} & set(self.name(Place("a", "a", 0)).split("/")):
            raise ValueError(f"after its first field, the output path must name folders and a file, unlike {path!r}")

    def __str__(self) -> str:
        """The template as text that is the same for every spelling of its root."""
        return self.relative

    @property
    def relative(self) -> str:
        return "".join(text + (f"{{{field}:{spec}}}" if field else "") for text, field, spec in self._pieces)

    def name(self, place: Place, key_text: str | None = None) -> str:
        """Fill in the fields, escaping more of any that would give a name that readers leave out, such as _SUCCESS."""
        texts = {"input": place.input, "key": key_text or text_of(place.key)}
        if self.names_column and texts["key"] == EMPTY_KEY:
            texts["key"] = ""
        for risky in _RISKY:
            name = self._fill({field: _escaped(risky, text) for field, text in texts.items()} | {"shard": place.shard})
            if all(is_data(part, structured=False) for part in name.split("/")):
                return name
        return self._fill(texts | {"shard": place.shard})  # the template itself asks for that

    def _fill(self, values: Mapping[str, object]) -> str:
        return "".join(
            text + (format(values[field], spec or "") if field else "") for text, field, spec in self._pieces
        )

    def names(self, places: Sequence[Place], folds_case: bool) -> list[str]:
        """A name for each place. Where keys would share a file, all but a str are set apart, in all their files."""
        apart: set[str] = set()
        while True:
            names = [self.name(place, set_apart(place.key) if place.key in apart else None) for place in places]
            sharing: defaultdict[str, list[Place]] = defaultdict(list)
            for place, name in zip(places, names, strict=True):
                sharing[unicodedata.normalize("NFC", name).casefold() if folds_case else name].append(place)
            if len(sharing) == len(names):
                return names
            before = len(apart)
            for rivals in sharing.values():
                apart.update(sorted({place.key for place in rivals}, key=lambda key: ("/" in key, key))[1:])
            if len(apart) == before:
                name = next(name for name, rivals in sharing.items() if len(rivals) > 1)
                raise ValueError(f"two outputs would both be {name}; separate the fields of {self.path!r}, as by a /")

    def shown(self, name: str) -> str:
        """The path as the user would spell it."""
        return os.path.join(self.shown_root, name) if self.fields else self.path

    def pattern(self) -> re.Pattern[str]:
        """A regular expression that matches every name that it can give."""
        patterns = {"key": r"(?:[^/.][^/]*)" + "?" * self.names_column, "input": r"[^/].*", None: ""}
        return re.compile(
            "".join(
                re.escape(text) + (_shard_pattern(spec or "") if field == "shard" else patterns[field])
                for text, field, spec in self._pieces
            ),
            re.DOTALL,
        )

    def existing(self) -> Iterator[str]:
        """The names that it can give and that files already have."""
        if not self.fields:
            return filter(lambda name: os.path.exists(os.path.join(self.root, name)), [self._fill({})])
        depth = None if "input" in self.fields else str(self).count("/")
        return filter(self.pattern().fullmatch, _files_below(self.root, "", depth, ()))

    def stamp(self, name: str) -> object:
        """What tells one state of an output from another; None if there is no such file."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            found = os.stat(os.path.join(self.root, name))
            return found.st_size, found.st_mtime_ns
        return None

    def read_note(self, name: str) -> str | None:
        """The text of a small file in the root, if there is one."""
        with contextlib.suppress(FileNotFoundError), open(os.path.join(self.root, name), errors="replace") as file:
            return file.read(200)
        return None

    def write_note(self, name: str, text: str) -> None:
        with open(os.path.join(self.root, name), "w") as file:
            file.write(text)


def _escaped(risky: str, text: str) -> str:
    return re.sub(risky, lambda found: f"%{ord(found[0]):02X}", text) if risky else text


def _parse(path: str) -> Iterator[tuple[str, str | None, str | None]]:
    remedy = "it may hold {shard}, {shard:05}, {key} and {input}, and any other brace must be doubled"
    try:
        for text, field, spec, conversion in string.Formatter().parse(path):
            if field is not None and (field not in _FIELDS or conversion or (spec and field != "shard")):
                raise ValueError("it has an unknown field")
            if spec and not re.fullmatch(r"(?:0[>=]?|>)?\d*[dxX]?", spec):
                raise ValueError(f"{spec} is not a format for a shard's number")
            yield text, field, spec
    except ValueError as error:
        raise ValueError(f"cannot use the output path {path!r} ({error}); {remedy}") from None


def _shard_pattern(spec: str) -> str:
    digit, width = "[0-9a-fA-F]" if spec[-1:] in ("x", "X") else "[0-9]", len(format(0, spec))
    return f"(?:{digit}{{{width}}}|(?!0){digit}+)" if spec.startswith("0") else f" *(?:0|(?!0){digit}+)"


def _files_below(root: str, folder: str, depth: int | None, ancestors: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(os.path.join(root, folder))) in ancestors:
        return
    try:
        with os.scandir(real) as found:
            entries = [(entry.name, entry.is_dir()) for entry in found if not entry.name.startswith(".blockalloc-")]
    except (FileNotFoundError, PermissionError):
        return
    for name, is_folder in entries:
        if not is_folder:
            yield folder + name
        elif depth != 0:
            yield from _files_below(root, f"{folder}{name}/", depth and depth - 1, (*ancestors, real))


def input_names(locations: Sequence[str]) -> list[str]:
    """The values of {input}: each path below the folder that they have in common, without its suffixes."""
    paths = [os.path.normpath("/" + location.lstrip("/")) for location in locations]
    common = len(os.path.commonpath(list(map(os.path.dirname, paths))).rstrip("/")) + 1
    names, owners = [_stem(path[common:]) for path in paths], dict[str, int]()
    for index, name in enumerate(names):
        if (other := owners.setdefault(name, index)) != index:
            raise ValueError(f"{paths[other]} and {paths[index]} would both be {name!r} as {{input}}; save them apart")
    return names


def _stem(path: str) -> str:
    """A path without its suffixes. Numbers stay, since they tell part.1 from part.2."""
    if has_archive_suffix(path):
        return without_archive_suffix(path)
    stem, suffix = os.path.splitext(os.path.splitext(path)[0] if codec_for_name(path) else path)
    stem = re.sub(r"<(\w+)>$", r"\1", stem)  # a pipe's
    return stem + suffix if re.fullmatch(r"\.\d.*|\..*\d\d", suffix) else stem
