"""What output files begin with, and whether a piece fits under that. Only the caller knows which piece came first."""

from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Warner
from blockalloc.formats.encoders import Heading, other_columns
from blockalloc.formats.filescan import FileScan
from blockalloc.formats.saved import SavedFormat

LF = b"\n"
_TRIED_INPUTS = 100  # for a header, since some may be empty
_NO_HEADER = (
    "save() writes these rows with no header, since a function may have changed the source's columns. Pass their names "
    "as `header`, or header=False for none, or read the source with dicts=True"
)


class Tops:
    """For a format that has no header."""

    def __init__(self, guards_mark: bool = False) -> None:
        """Readers drop a byte-order mark, so with `guards_mark` one goes before a first record that begins so."""
        self.guards_mark = guards_mark

    def first(self, heading: Any) -> Any:
        """The heading of a file whose first piece has this one."""
        return heading

    def top(self, heading: Any) -> bytes:
        return b""

    def recode(self, data: bytes, written: Any, wanted: Any) -> bytes:
        """A piece that was encoded for one heading, for another. That of copied lines is their terminator."""
        raise FormatError(
            f"save() cannot put lines that end with {written or LF!r} in one file with those that end with "
            f"{wanted or LF!r}; put {{input}} in the path, or give them one ending with each()"
        )

    def of_nothing(self, part: int | None) -> Any:
        """The heading of a file that has no records, for one input or for all."""
        return None


class CsvTops(Tops):
    def __init__(self, saved: SavedFormat, scan: FileScan) -> None:
        super().__init__()
        self._saved = saved
        self._scan = scan
        self._orders: dict[frozenset[str], Any] = {}  # so that files with the same columns have the same header
        self._warner = Warner()

    def first(self, heading: Any) -> Any:
        names, _, by_name = heading
        if names is None and self._saved.drops_header:
            self._warner.warn({"header": _NO_HEADER})
        return self._orders.setdefault(frozenset(names), heading) if by_name else heading

    def top(self, heading: Any) -> bytes:
        return self._saved.csv_encoder(Heading(*heading)).top()

    def recode(self, data: bytes, written: Any, wanted: Any) -> bytes:
        written, wanted = Heading(*written), Heading(*wanted)
        by_name = written.by_name and set(written.names or ()) == set(wanted.names or ())
        if written.names != wanted.names and not by_name:
            raise other_columns(wanted.names, written.names)
        return self._saved.csv_encoder(wanted).recode(data, written)

    def of_nothing(self, part: int | None) -> Any:
        for tried in range(min(len(self._scan.parts), _TRIED_INPUTS)) if part is None else [part]:
            if (heading := self._saved.heading_of_rows(self._scan.empty_batch(tried))).names:
                break
        return tuple(heading)
