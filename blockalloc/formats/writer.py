"""What a format must say for `save` to write it. Reading the output gives equal records, or encoding fails."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from blockalloc.core.errors import FormatError
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, layout_of
from blockalloc.formats.pieces import Encoder, partition

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
NO_RETURN = "Check that the function returns a value, and drop records with filter()"
_LF = b"\n"


class SaveOptions(NamedTuple):
    suffix: str | None  # of the output, without its codec's; None for standard output
    source: Format
    unchanged: bool  # the records are those that the source read
    header: tuple[str, ...] | None  # the user's; empty for none at all
    excel: bool
    rearranged: bool = False  # they have been through exchanges, and through no other step
    schema: Any = None
    is_spilled: bool = False  # they come straight from an exchange, so nothing else refers to them


class HeaderPolicy:
    """What output files begin with, and whether a piece fits under that. This one is for formats with no header.

    Each piece has a heading, which says what it was encoded for. Only the caller knows which piece came first.
    """

    def __init__(self, guards_mark: bool = False) -> None:
        self.guards_mark = guards_mark  # readers drop a byte-order mark, so one goes before a record that begins so

    def first(self, heading: Any) -> Any:
        """The heading of a file whose first piece has this one."""
        return heading

    def top(self, heading: Any) -> bytes:
        """What a file with this heading begins with."""
        return b""

    def bottom(self, size: int) -> bytes:
        """What a file ends with, after so many bytes of pieces."""
        return b""

    def recode(self, data: bytes, written: Any, wanted: Any) -> bytes:
        """A piece that was encoded for one heading, for another. That of copied lines is their terminator."""
        raise FormatError(
            f"save() cannot put lines that end with {written or _LF!r} in one file with those that end with "
            f"{wanted or _LF!r}; put {{input}} in the path, or give them one ending with each()"
        )

    def of_nothing(self, empty_batches: Iterable[Batch[Any]]) -> Any:
        """The heading of a file that has no records, given a batch of each of its inputs."""
        return None


class Writer:
    """How one call of `save` turns records into bytes. It is sent to the workers."""

    has_columns = False  # whether `header` and `excel` apply
    is_columnar = False  # whether `schema` applies, and Arrow tables may stand for records
    has_samples = False  # each piece is a record whose heading is its key, which the next may not have
    key_for_none: str | None = None  # what names the file, if `by` gives None
    reserved_in_keys = ""  # characters that its readers would take amiss in a name

    def __init__(self, options: SaveOptions) -> None:
        if not self.has_columns and (options.header is not None or options.excel):
            raise ValueError("`header` and `excel` are for CSV; end the path with .csv or .tsv, or leave them out")
        if options.schema is not None and not self.is_columnar:
            raise ValueError("`schema` is for Parquet; end the path with .parquet, or leave it out")
        self.options = options
        self.copies = options.unchanged and options.source.verbatim  # the source's lines, without encoding them
        self.errors = "surrogateescape" if options.source.errors == "surrogateescape" else "strict"

    def encoder(self, batch: Batch[Any]) -> Encoder:
        """An encoder for the records that come of this batch of the source."""
        raise NotImplementedError

    def pieces(self, records: Any, read: Batch[Any], by: Any, names: Any, limit: int) -> list[Any]:
        """Those of the records that come of the batch `read`. The rest is as for `partition`."""
        return partition(records, self.encoder(read), by, names, limit)

    def heading_of_copies(self, batch: Batch[Any]) -> Any:
        return None if (terminator := terminator_of(batch)) == _LF else terminator

    def header_policy(self) -> HeaderPolicy:
        return HeaderPolicy(guards_mark=True)


def terminator_of(batch: Batch[Any]) -> bytes:
    return layout_of(batch).terminator()


def utf8(text: str, errors: str) -> bytes:
    try:
        return text.encode("utf-8", errors)
    except UnicodeEncodeError as error:
        raise FormatError(
            f"save() cannot write {text[error.start]!a}, which UTF-8 does not have; replace it, or save as .jsonl"
        ) from None


@functools.lru_cache(256)
def fields_of(kind: Any) -> dict[str, str] | None:
    """The key of each attribute of a dataclass or a msgspec.Struct. None for any other class."""
    if hasattr(type(kind), "__struct_fields__"):
        return dict(zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True))
    if hasattr(kind, "__dataclass_fields__"):
        import dataclasses

        return {field.name: field.name for field in dataclasses.fields(kind)}
    return None


def from_numpy(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    return (
        value.tolist() if type(value).__module__ == "numpy" and dtype is not None and dtype.kind not in "mM" else value
    )


def check_renaming(own: list[str], given: tuple[str, ...]) -> None:
    """Raise unless the header only renames the columns of rows. It cannot choose or move them."""
    plain = [[name.strip().casefold() for name in names] for names in (own, given)]
    moves = (a != b and b in old for old, new in ((own, given), plain) for a, b in zip(old, new, strict=True))
    if len(own) != len(given) or any(moves):
        raise FormatError(
            f"save() would put the columns {own!r:.200} under the header {list(given)!r:.200}, since rows are written "
            "as they are. To reorder columns, read with dicts=True and spell them as the file does; to choose some, "
            "pick them with each(); to replace the header whatever it says, read with header=False, skip=1"
        )
