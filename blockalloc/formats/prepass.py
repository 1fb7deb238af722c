"""CSV boundaries for workers that share no memory: every segment's transfer is worked out first, and handed round."""

import contextlib
from collections.abc import Iterator

from blockalloc.formats.boundaries import Boundaries
from blockalloc.formats.files import FilePlan, FileReader
from blockalloc.formats.plan import Span
from blockalloc.formats.text import TextCursor

_SEGMENTS_PER_GROUP = 256


class LocalWords(dict[int, int]):
    def load(self, index: int) -> int:
        return self.get(index, 0)

    def store(self, index: int, value: int) -> None:
        self[index] = value


def segment_groups(plan: FilePlan, gaps: list[Span]) -> Iterator[tuple[int, range]]:
    """The segments, by part, that these gaps' boundaries can depend on."""
    for part in sorted({gap.part for gap in gaps}):
        count = plan.first_words[part + 1] - plan.first_words[part]
        for first in range(0, count, _SEGMENTS_PER_GROUP):
            yield part, range(first, min(first + _SEGMENTS_PER_GROUP, count))


def survey_segments(plan: FilePlan, part: int, segments: range) -> LocalWords:
    words = LocalWords()
    with contextlib.closing(plan.reader(words)) as reader:
        for segment in segments:
            _boundaries(reader, part).segment_transfer(segment)
    return words


def words_for(plan: FilePlan, spans: list[Span], surveyed: LocalWords) -> LocalWords:
    """What a reader of `spans` needs of a complete survey: the state at the start of each one's segment."""
    words = LocalWords()
    with contextlib.closing(plan.reader(surveyed)) as reader:
        for span in spans:
            segment = span.start // plan.segment_bytes
            if segment and plan.first_words[span.part] < plan.first_words[span.part + 1]:
                _boundaries(reader, span.part).state_at(segment * plan.segment_bytes)  # stores it
                index = plan.first_words[span.part] + segment - 1
                words[index] = surveyed.load(index)
    return words


def _boundaries(reader: FileReader, part: int) -> Boundaries:
    cursor = reader.cursor(part)
    assert isinstance(cursor, TextCursor)
    return cursor.boundaries
