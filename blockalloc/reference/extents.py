"""The specification of parallel appends: where each extent goes, when the file grows, and what writeback is asked."""


class Extents:
    def __init__(self) -> None:
        self.reserved = 0
        self.allocated = 0

    def reserve(self, size: int) -> tuple[int, range]:
        """The extent's offset, and the range by which the file grows: as much as it has so far, up to 64 MiB."""
        offset, before = self.reserved, self.allocated
        self.reserved += size
        if self.reserved > before:
            self.allocated = max(self.reserved, before + min(before, 64 * 1024 * 1024))
        return offset, range(before, self.allocated)


def writeback_ranges(extents: list[range]) -> list[range]:
    """The bytes of `extents`, as the fewest ranges, in ascending order. Gaps are never bridged."""
    offsets = {offset for extent in extents for offset in extent}
    starts = sorted(offset for offset in offsets if offset - 1 not in offsets)
    stops = sorted(offset + 1 for offset in offsets if offset + 1 not in offsets)
    return [range(start, stop) for start, stop in zip(starts, stops, strict=True)]
