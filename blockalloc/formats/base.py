"""What a format must say about itself."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from blockalloc.core.spans import Span
from blockalloc.formats.batch import Batch, Layout
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.local import InputFile
from blockalloc.io.parts import Part
from blockalloc.io.readers import Cursor, Reader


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

    def adopt(self, batch: Batch[Any]) -> Batch[Any]:
        """A batch that came from another worker, with whatever its layout left out of its pickle."""
        return batch

    def check_pipe(self, name: str) -> None:
        """Raise if this format cannot be read from one."""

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
