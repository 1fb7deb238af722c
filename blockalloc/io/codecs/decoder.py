"""Decoding a whole file in order: pieces in several threads where its codec finds any, else member by member."""

import contextlib
from collections import deque
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.core.spans import SeekPoint
from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs.base import Codec, Mark, Piece
from blockalloc.io.codecs.members import Feed, decode_member, decode_members, read_stored
from blockalloc.io.pages import Pages

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Output = tuple[int, bytes] | None  # decoded bytes with their offset; None while a pipe is silent

_STEP_BYTES = 256 << 10  # stays in the CPU cache on its way to a buffer
_THREAD_STEP_BYTES = 1 << 20  # a thread must win the GIL back for each step
_AHEAD_BYTES = 32 << 20  # of a piece whose size is unknown, or above the next figure; the reader decodes the rest
_WHOLE_PIECE_BYTES = 256 << 20
_ALL_AHEAD_BYTES = 1 << 30
_KEPT_BY_MALLOC_BYTES = 24 << 20
_CANCEL_SECONDS = 5
_SEEK_POINT_SPACING = 256 << 10
_MAX_SEEK_POINTS = 8192  # enough to span the longest record
_SHORT_MEMBER_BYTES = 128 << 10
_PAGE_BYTES = 4096
_MAX_TRAILING_BYTES = 64 << 10
_TEXT_BYTES = b"\0\t\n\r\x1a" + bytes(range(32, 127))
_SECTOR_BYTES, _MAX_ALIGNING_BYTES = 512, 64 << 10
_PADDING = "taken for padding; check that it was copied whole"


class Decoder:
    """Decodes one file, notes its seek points, and judges whatever lies between and after its members."""

    def __init__(self, stored: ByteSource, codec: Codec, splitting: bool, notices: Notices) -> None:
        self.threads = 1
        self.wanted = 0  # output before this offset may be left out
        self.stored_offset = 0  # nothing before this will be read again
        self._stored = stored
        self._codec = codec
        self._splitting = splitting
        self._notices = notices
        self._offset = 0
        self._members = 0  # at least
        self._last_byte = b"\n"
        self._seek_points: deque[SeekPoint] = deque()
        self._pool: Executor | None = None
        self._pool_size = 0
        self._guess_from: int | None = None  # a stored offset; None unless the latest member was short

    def outputs(self, seek_point: SeekPoint | None, seek_points: deque[SeekPoint]) -> Generator[Output, None, None]:
        """Decode from `seek_point`, or from the start. The seek points that it passes are added to `seek_points`."""
        self._offset, self.stored_offset, *state = seek_point or (0, 0)
        self._seek_points, self._last_byte = seek_points, b"\n"
        self._members = int(seek_point is not None)
        mark, head = (self.stored_offset, *state), b""
        feed = Feed(read_stored(self._stored, mark[0]), mark[0])
        while True:
            if len(mark) == 1:  # between members
                if not (found := (yield from self._find_member(feed))):
                    return self._check_end(head, mark[0])
                mark, head = (feed.offset,), found
            end = (yield from self._decode_pieces(mark)) if self._splitting or len(mark) > 1 else mark
            if end != mark:
                mark, feed = end, Feed(read_stored(self._stored, end[0]), end[0])
                continue
            for output in decode_member(self._codec, feed, self._stored.name, _STEP_BYTES):
                self.stored_offset = feed.offset
                yield output if output is None else self._placed(output)
            is_short = feed.offset - mark[0] < _SHORT_MEMBER_BYTES and not self._stored.live
            self._guess_from = (self._guess_from or 0) if is_short else None
            self._passed(mark := (feed.offset,))

    def _find_member(self, feed: Feed) -> Generator[None, None, bytes]:
        """Pass over padding, and return the next member's first bytes; none at the end."""
        start = feed.offset
        while (data := feed.peek(_STEP_BYTES)) is None or (data and not data[0]):
            if data is None:
                yield None
            else:
                feed.skip(len(data) - len(bytes(data).lstrip(b"\0")))
        zeros = feed.offset - start
        aligning = zeros < _MAX_ALIGNING_BYTES and feed.offset % _SECTOR_BYTES == 0
        if data and zeros >= self._codec.smallest_member and not aligning:
            self._doubt_gap(start, zeros)
        if not data and zeros >= _PAGE_BYTES and not aligning:
            self._doubt_zeros(start, zeros)
        head = bytes(data[:64])
        if not head or any(head.startswith(mark[: len(head)]) for mark in self._codec.signatures):
            return head
        return (yield from self._pass_trailing_bytes(feed))

    def _doubt_gap(self, start: int, zeros: int) -> None:
        """Refuse zeros between members as a member that was wiped, unless the format allows them."""
        name, unit = self._stored.name, self._codec.padding_unit
        if not unit or zeros % unit:
            raise self._codec.corrupt(name, f"{zeros} zeros at byte {start}, where a member should be")
        if self._last_byte != b"\n" or zeros >= _MAX_ALIGNING_BYTES:
            self._notice("zeros", f"has {zeros} zeros at byte {start}, {_PADDING}")

    def _doubt_zeros(self, start: int, zeros: int) -> None:
        """Judge zeros at the end: they are padding, or what an interrupted copy left of the later members."""
        if self._last_byte != b"\n" and self._members > 1:
            cause = f"it stops in the middle of a line at byte {start}, and the other {zeros} bytes are zeros"
            raise self._codec.corrupt(self._stored.name, cause)
        if zeros >= _MAX_ALIGNING_BYTES:
            self._notice("zeros", f"ends with {zeros} zeros, {_PADDING}")

    def _pass_trailing_bytes(self, feed: Feed) -> Generator[None, None, bytes]:
        """Pass over text or a few bytes, which a transfer may have added. Anything else may be a damaged member."""
        start, rest = feed.offset, b""
        while len(rest) <= _MAX_TRAILING_BYTES and ((data := feed.peek(_STEP_BYTES)) is None or data):
            if data is None:
                yield None
            else:
                rest += data
                feed.skip(len(data))
        few = len(rest.rstrip(b"\0")) < self._codec.smallest_member
        if len(rest) > _MAX_TRAILING_BYTES or not (few or not rest.translate(None, _TEXT_BYTES)):
            raise self._codec.corrupt(self._stored.name, f"no member begins at byte {start}, where the last one ends")
        self._notice(
            "trailing bytes",
            f"has {len(rest)} trailing byte(s) after its last {self._codec.name} member, which are "
            f"ignored: {rest[:40]!r}. Cut it to {start} bytes to be rid of them",
        )
        return b""

    def _check_end(self, head: bytes, end: int) -> None:
        tail = bytes(self._stored.read(max(0, end - 64), min(end, 64)))
        if not self._codec.lacks_end_mark(head, tail):
            return
        if self._last_byte != b"\n":
            raise FormatError(
                f"{self._stored.name} is truncated: it ends in the middle of a line, and without its format's end "
                "mark; fetch it again"
            )
        self._notice("end mark", "lacks its format's end mark, so it may be truncated; check its size")

    def _notice(self, kind: str, complaint: str) -> None:
        self._notices.setdefault(kind, f"{self._stored.name} {complaint}")

    def _decode_pieces(self, mark: Mark) -> Generator[Output, None, Mark]:
        """Decode the pieces that the codec finds from `mark` on, and return where it gave up."""
        pieces, more = self._codec.split(self._stored, mark), True
        pieces = self._or_guesses(pieces, mark[0])
        ahead: deque[_Decoding] = deque()
        current = None
        try:
            while more or ahead:
                more = more and self._look_ahead(pieces, ahead)
                if not ahead:
                    if more:
                        yield None
                    continue
                current = ahead.popleft()
                size = current.piece.size
                if size is not None and self._offset + size <= self.wanted:
                    current.cancel()
                    self._offset += size
                else:
                    if ahead and self.threads > 1:
                        self._share_out([current, *ahead])
                    try:
                        for output in current.outputs():
                            yield self._placed(output)
                    except _WrongGuess:
                        self._guess_from = current.piece.end[0]
                        break
                self._members += current.piece.several
                self._passed(mark := current.piece.end)
        finally:
            for decoding in filter(None, [current, *ahead]):
                decoding.cancel()
            self._close_pool()
        return mark

    def _or_guesses(self, pieces: Iterator[Piece | None], start: int) -> Iterator[Piece | None]:
        """The pieces; or if there are none, guesses. Decoding short members one by one costs half as much again."""
        may_guess = self._guess_from is not None and self._guess_from <= start
        for piece in pieces:
            may_guess = False
            yield piece
        if may_guess:
            yield from self._codec.guess(self._stored, start)

    def _look_ahead(self, pieces: Iterator[Piece | None], ahead: "deque[_Decoding]") -> bool:
        """Put enough pieces in `ahead` to keep the threads busy. False once there are no more."""
        wanted = 1 if self.threads == 1 else self.threads + 2
        while len(ahead) < wanted and sum(decoding.allowance for decoding in ahead) < _ALL_AHEAD_BYTES:
            try:
                piece = next(pieces)
            except StopIteration:
                return False
            except FormatError as error:  # it waits for its turn, so that all that comes before the damage is read
                ahead.append(_Decoding(self._codec, Piece(_raising(error), ()), self._stored.name))
                return False
            if piece is None:
                break
            ahead.append(_Decoding(self._codec, piece, self._stored.name))
        return True

    def _share_out(self, decodings: "list[_Decoding]") -> None:
        """Queue them all for the threads, so that each finds its next piece without waiting for the reader."""
        from concurrent.futures import ThreadPoolExecutor

        if self._pool is None or self._pool_size != self.threads:
            self._close_pool()
            # Once glibc has freed a block this large, it keeps that much, rather than faulting it in for each piece.
            Pages(_KEPT_BY_MALLOC_BYTES)
            self._pool, self._pool_size = ThreadPoolExecutor(self.threads, "blockalloc-decoder"), self.threads
        for decoding in decodings:
            decoding.start(self._pool)

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False)
            self._pool = None

    def _placed(self, output: bytes) -> Output:
        self._offset += len(output)
        self._last_byte = output[-1:] or self._last_byte
        return self._offset - len(output), output

    def _passed(self, mark: Mark) -> None:
        """Note that all before `mark` has been checked, which may make it a seek point."""
        self.stored_offset, seek_points = mark[0], self._seek_points
        self._members += len(mark) == 1
        if self._offset - (seek_points[-1][0] if seek_points else 0) >= _SEEK_POINT_SPACING:
            seek_points.append((self._offset, *mark))
            if len(seek_points) > _MAX_SEEK_POINTS:
                seek_points.popleft()


class _WrongGuess(Exception):
    pass


def _raising(error: Exception) -> Iterator[bytes]:
    yield from ()
    raise error


class _Decoding:
    """The decoding of one piece. A thread may decode its beginning, or all of it, before the reader gets there."""

    def __init__(self, codec: Codec, piece: Piece, path: str) -> None:
        self.piece = piece
        self.allowance = piece.size if piece.size is not None and piece.size <= _WHOLE_PIECE_BYTES else _AHEAD_BYTES
        self._codec, self._path = codec, path
        self._decoded: deque[bytes] = deque()
        self._rest: Iterator[bytes] | None = None
        self._future: Future[None] | None = None

    def start(self, pool: "Executor") -> None:
        if self._future is None:
            self._rest = self._decode(_THREAD_STEP_BYTES)
            self._future = pool.submit(self._decode_ahead)

    def cancel(self) -> None:
        self.allowance = -1
        if self._future and not self._future.cancel():
            with contextlib.suppress(TimeoutError):  # the garbage collector may cancel it from its own thread
                self._future.exception(_CANCEL_SECONDS)  # it may be reading the file, which is about to be closed

    def outputs(self) -> Iterator[bytes]:
        error = self._future and self._future.exception()
        while self._decoded:
            yield self._decoded.popleft()
        if error:
            raise error
        yield from self._rest or self._decode(_STEP_BYTES)

    def _decode(self, step: int) -> Iterator[bytes]:
        if self.piece.is_guess:
            if (output := self._codec.decode_guess(self.piece)) is None:
                raise _WrongGuess
            yield output
        elif (output := self._codec.decode_at_once(self.piece, self._path)) is not None:
            yield output
        else:
            yield from decode_members(self._codec, self.piece.members, self._path, step)

    def _decode_ahead(self) -> None:
        size = 0
        for output in self._rest or ():
            self._decoded.append(output)
            if (size := size + len(output)) > self.allowance:
                break
