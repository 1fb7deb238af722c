"""What a format must say about itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from blockalloc.core.notices import Notices
from blockalloc.core.spans import Span
from blockalloc.formats.batch import Batch, Layout, pack_batch, unpack_batch
from blockalloc.io.archivesigns import Inside
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.local import InputFile
from blockalloc.io.parts import Part
from blockalloc.io.readers import Cursor, Reader, buffer_length


class Format:
    """How to read one kind of file. Its Writer, if it has one, is in the registry.

    Checkpoints know it by `options` alone, so a new option may appear there only when it is not the default.
    """

    options: str  # the format and its arguments, as a call
    suffix = ".txt"  # of the format in which its records are printed
    errors = "strict"  # as for bytes.decode
    unit = "byte"  # these three are as for a Scan
    overhangs = False
    looks_back = False
    verbatim = False  # its records are the file's own lines, so that saving them is copying
    structured = False  # a README or a web page cannot be meant as its input
    fallible = False  # a record may fail to decode or parse
    counts_in_python = False  # Batch.count holds the GIL
    is_columnar = False  # its batches have `arrow`
    opens_archives = True  # to it an archive is a folder of files, each of which it reads
    reads_whole_files = False  # each is one record
    inside: Mapping[str, Inside] = {}  # in one scan: the inputs whose paths go on into an archive
    size_of = staticmethod(buffer_length)  # this, `pack` and `unpack` are as for a Scan

    def set_option(self, name: str, value: object) -> None:
        """Set an option whose default is a class attribute, and record it only if it is not that."""
        if value != getattr(self, name):
            setattr(self, name, value)
            self.options = f"{self.options[:-1]}{'' if self.options.endswith('()') else ', '}{name}={value!r})"

    def inspect(self, buffer: ReadBuffer, block_bytes: int) -> tuple[Part, Layout | None]:
        """Check the file that `buffer` is attached to, before any work. Its layout may be left for a worker to find."""
        raise NotImplementedError

    def reader(self, buffer: ReadBuffer, layout: Any, part: Part, index: int) -> Reader:
        """A reader of the file that `buffer` is attached to. `layout` is what `inspect` gave, if it was called."""
        return part.reader(self.cursor(buffer, layout, index))

    def cursor(self, buffer: ReadBuffer, layout: Any, part: int) -> Cursor:
        """What finds the records for the usual readers, whose offsets are bytes."""
        raise NotImplementedError

    def functions(self) -> dict[str, Any]:
        """Whatever of the user's it calls, by the option's name, for a checkpoint."""
        return {}

    def for_counting(self) -> Self:
        """The format for a job that only asks each batch for its count."""
        return self

    def pack(self, batch: Batch[Any]) -> tuple[bytes, memoryview]:
        return pack_batch(batch), batch.buffer

    def unpack(self, description: bytes, data: memoryview, notices: Notices) -> Batch[Any]:
        return unpack_batch(description, data, notices)

    def check_pipe(self, name: str) -> None:
        """Raise if this format cannot be read from one."""

    def nested_depth(self, buffer: ReadBuffer, inside: Inside | None) -> int:
        """Unless it `opens_archives`: how deeply the archive in `buffer` may hold others that are to be opened."""
        return 0

    def member_suffix(self) -> str:
        """For a glob that leaves out an archive's other members."""
        return self.suffix

    def preview_member(self, buffer: ReadBuffer) -> None:
        """A chance to look at an archive's first member, before any work."""

    def counts_members(self, path: str) -> bool:
        """Whether that input is an archive that it reads by itself, with offsets that count its `member_paths`."""
        return False

    def member_paths(self, archive: Any) -> Iterator[str]:
        return (member.path for member in archive.members())

    # A format whose workers share something overrides the rest. The last two are as for a Scan.

    def for_scan(self, layouts: Mapping[int, tuple[Part, Any]]) -> Self:
        """The format that one scan uses, and closes, given the parts that were inspected and their layouts."""
        return self

    def close(self) -> None:
        pass

    def prepasses(
        self, part: int, file: InputFile, layout: Any
    ) -> Iterator[tuple[Span, Callable[[], Mapping[Any, Any]]]]:
        return iter(())

    def excerpt(self, spans: list[tuple[Span, Any]], prepassed: Mapping[Any, Any]) -> Self:
        """The format for reading just these spans, each of which comes with its file's layout."""
        return self


def column_names(columns: Iterable[str]) -> list[str]:
    """The user's `columns`, each once."""
    if isinstance(columns, str | bytes) or not isinstance(columns, Iterable):
        hint = f"; for one key, pass [{columns!r}]" if isinstance(columns, str) else ""
        raise TypeError(f"`columns` must be a list of keys, not {type(columns).__name__}{hint}")
    names = list(columns)
    if others := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"`columns` must hold str, as a record's keys are, not {others[0]!r:.80}")
    return list(dict.fromkeys(map(str.__str__, names)))
