"""CSV as Python's csv.reader reads it, stray quotes included, with any quote and escape, and with comment lines.

Empty lines count as part of the record before them, so no cut separates CR from LF. A comment or a line of spaces is a
record that gives no row. The rows are split here as well, since csv.reader's field size limit can only be lifted for
the whole process.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.dict cimport PyDict_Copy
from libc.stdint cimport uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memchr, memcmp

from blockalloc.formats.text.splitter cimport RECORD_START, Records, Splitter, byte_ptr


cdef enum:
    FIELD_START = 1
    UNQUOTED = 2        # a quote here is an ordinary character
    QUOTED = 3
    QUOTE_SEEN = 4      # it closes the quoted part, unless another follows
    ESCAPED = 5         # these two exist only with an escape or a comment
    ESCAPED_QUOTED = 6
    COMMENT = 7         # state COMMENT + n has seen the first n bytes of a longer prefix
    NONE = 256          # as a quote, an escape or a space

cdef enum:  # what may be wrong with a row
    STRAY = 1    # text follows a closing quote
    MERGED = 2   # the same, in a field that holds a newline
    HASH = 4     # it looks like a comment, and has another width
    WIDTH = 8

STRAY_QUOTE, MERGED_ROWS, LIKE_COMMENT, OTHER_WIDTH = STRAY, MERGED, HASH, WIDTH


cdef struct Field:
    byte_ptr start    # past any spaces that are skipped
    byte_ptr closing  # its closing quote, or the end of the data; NULL if it is not quoted
    bint plain        # its text is its bytes, less those two quotes
    int flaws


cdef inline bint is_newline(unsigned char byte) noexcept nogil:
    return byte == 10 or byte == 13


cdef inline byte_ptr find(int byte, byte_ptr at, byte_ptr end) noexcept nogil:
    if byte == NONE:
        return end
    cdef byte_ptr found = <byte_ptr>memchr(at, byte, end - at)
    return end if found == NULL else found


@cython.final
cdef class Dialect(Splitter):
    """The states of CSV whose separator, quote and escape are one byte each."""

    cdef tuple arguments
    cdef readonly bytes empty_starts  # a line that gives no row begins with one of these
    cdef int sep, quote, escape
    cdef int space  # skipped at the start of a field
    cdef byte_ptr comment
    cdef Py_ssize_t comment_length
    cdef uint8_t *table  # by state, then by byte
    cdef uint8_t ends_text[256]  # of an unquoted field
    cdef uint8_t blank[256]      # a line of only these gives no row

    def __cinit__(
        self, str sep not None, str quote, str escape, bytes comment, bytes blanks not None=b"", bint skips_spaces=False
    ):
        cdef int state, byte, matched
        self.arguments = sep, quote, escape, comment, blanks, skips_spaces
        self.sep, self.quote, self.escape = ord(sep), ord(quote) if quote else NONE, ord(escape) if escape else NONE
        self.space = 32 if skips_spaces else NONE
        self.empty_starts = b"\r\n" + blanks + (comment or b"")[:1]
        for byte in blanks:
            self.blank[byte] = byte == self.space or byte not in (self.sep, self.quote, self.escape)
        if comment:
            self.comment, self.comment_length = comment, len(comment)
        if self.comment_length > 200:
            raise ValueError("comment is too long")
        self.nstates = COMMENT + self.comment_length if comment else ESCAPED_QUOTED + 1 if escape else QUOTE_SEEN + 1
        self.table = <uint8_t *>malloc(256 * self.nstates)
        if self.table == NULL:
            raise MemoryError
        for byte in range(256):
            self.ends_text[byte] = byte == self.sep or byte == self.escape or is_newline(byte)
            for state in range(min(self.nstates, COMMENT + 1)):
                self.table[256 * state + byte] = self.next_state(state, byte)
        state = RECORD_START  # where the prefix so far leads if it turns out not to be one
        for matched in range(self.comment_length):
            row = 256 * (COMMENT + matched if matched else <int>RECORD_START)
            for byte in range(256):
                self.table[row + byte] = self.next_state(state, byte)
            self.table[row + self.comment[matched]] = COMMENT + (matched + 1) % self.comment_length
            state = self.next_state(state, self.comment[matched])

    def __dealloc__(self):
        free(self.table)

    def __reduce__(self):
        return Dialect, self.arguments

    cdef int next_state(self, int state, int byte) noexcept:
        if state == COMMENT:
            return <int>RECORD_START if is_newline(byte) else <int>COMMENT
        if self.quote == NONE and state in (QUOTED, QUOTE_SEEN, ESCAPED_QUOTED):
            state = UNQUOTED  # it cannot occur, and must not keep the others from settling
        if state == ESCAPED or state == ESCAPED_QUOTED:
            return UNQUOTED if state == ESCAPED else QUOTED
        if state == QUOTED:
            return QUOTE_SEEN if byte == self.quote else ESCAPED_QUOTED if byte == self.escape else QUOTED
        if byte == self.quote and state != UNQUOTED:
            return QUOTED
        if byte == self.escape and state != QUOTE_SEEN:
            return ESCAPED
        if is_newline(byte):
            return RECORD_START
        if byte == self.space and state <= FIELD_START:
            return FIELD_START
        return FIELD_START if byte == self.sep else UNQUOTED

    cdef inline int step(self, int state, unsigned char byte) noexcept nogil:
        return self.table[256 * state + byte]

    cdef int advance(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        cdef byte_ptr quote = NULL, escape = NULL, special, line
        while at < end:
            state = self.step(state, at[0])
            at += 1
            if at == end or at[0] == self.quote or at[0] == self.escape or (state > QUOTE_SEEN and state != COMMENT):
                continue
            quote = find(self.quote, at, end) if quote < at else quote
            escape = find(self.escape, at, end) if escape < at else escape
            special = min(quote, escape)
            if state == QUOTED or not (self.comment_length or (special - 1)[0] == self.space):
                at = special - 1  # of a stretch without those two, only the last byte matters
                continue
            line = special  # or, with comments or skipped spaces, only the last line
            while line > at and not is_newline((line - 1)[0]):
                line -= 1
            if line > at:
                state, at = RECORD_START, line
            while at < special:
                state = self.step(state, at[0])
                at += 1
        return state

    cdef byte_ptr seek(self, int state, byte_ptr at, byte_ptr end) noexcept nogil:
        while at < end and (state != RECORD_START or is_newline(at[0])):
            if state == QUOTED and self.escape == NONE and self.quote != NONE:
                at = find(self.quote, at, end)
            elif state == UNQUOTED:
                while at < end and not self.ends_text[at[0]]:
                    at += 1
            if at < end:
                state = self.step(state, at[0])
                at += 1
        return at

    cdef bint may_end_with(self, unsigned char byte) noexcept nogil:
        return byte == 10

    cdef inline byte_ptr next_row(self, byte_ptr at, byte_ptr end) noexcept nogil:
        # Past blank lines and comments.
        cdef byte_ptr text
        while at < end:
            if is_newline(at[0]):
                at += 1
            elif 0 < self.comment_length <= end - at and memcmp(at, self.comment, self.comment_length) == 0:
                while at < end and not is_newline(at[0]):
                    at += 1
            else:
                text = at
                while text < end and self.blank[text[0]]:
                    text += 1
                if text < end and not is_newline(text[0]):
                    break
                at = text
        return at

    cdef inline byte_ptr field_end(self, byte_ptr at, byte_ptr end, Field *field) noexcept nogil:
        while self.space != NONE and at < end and at[0] == self.space:
            at += 1
        field.start, field.closing, field.plain, field.flaws = at, NULL, True, 0
        if at < end and at[0] == self.quote:
            at = field.closing = self.closing_quote(at + 1, end, field)
            at += at < end
            if at == end or at[0] == self.sep or is_newline(at[0]):
                return at
            field.plain, field.flaws = False, self.stray_flaws(field.start, at, end)
            at += 1  # even an escape is ordinary here
        while True:
            while at < end and not self.ends_text[at[0]]:
                at += 1
            if at == end or at[0] != self.escape:
                return at
            field.plain, at = False, min(at + 2, end)

    cdef inline byte_ptr closing_quote(self, byte_ptr at, byte_ptr end, Field *field) noexcept nogil:
        while True:
            if self.escape == NONE:
                at = find(self.quote, at, end)
            while at < end and at[0] != self.quote and at[0] != self.escape:
                at += 1
            if at == end or (at[0] == self.quote and (at + 1 == end or at[1] != self.quote)):
                return at
            field.plain, at = False, min(at + 2, end)

    cdef int stray_flaws(self, byte_ptr start, byte_ptr rest, byte_ptr end) noexcept nogil:
        cdef byte_ptr at = rest
        while at < end and at[0] != self.sep and (at[0] == 32 or at[0] == 9):
            at += 1
        if at == end or at[0] == self.sep or is_newline(at[0]):
            return 0  # mere padding
        return MERGED if find(10, start, rest) < rest or find(13, start, rest) < rest else STRAY

    cdef Py_ssize_t unquote(self, byte_ptr at, byte_ptr stop, unsigned char *out) noexcept:
        # Write the text of the field [at, stop), and return its length.
        cdef int state = FIELD_START, following
        cdef Py_ssize_t length = 0
        while at < stop:
            following = self.step(state, at[0])
            if following == UNQUOTED or (following == QUOTED and state != FIELD_START):
                out[length] = at[0]
                length += 1
            state, at = following, at + 1
        if state == ESCAPED or state == ESCAPED_QUOTED:
            out[length] = 10  # as csv.reader has it
            length += 1
        return length

    def open_quote(self, const unsigned char[::1] data not None):
        cdef Py_ssize_t offset, opened = 0
        cdef int state = RECORD_START, following
        with nogil:
            for offset in range(data.shape[0]):
                following = self.step(state, data[offset])
                if data[offset] == self.quote and following == QUOTED and not QUOTED <= state <= ESCAPED_QUOTED:
                    opened = offset
                state = following
        return opened if is_unclosed(self, state) else -1

    def first_row(self, const unsigned char[::1] data not None):
        """The offset of the first row in `data`, which begins with a record; its length if it has none."""
        return self.next_row(&data[0], &data[0] + data.shape[0]) - &data[0] if data.shape[0] else 0

    def count_rows(self, const unsigned char[::1] data not None, int doubts, Py_ssize_t width, complain):
        """The number of rows. They are checked as Rows.check says."""
        cdef byte_ptr base = &data[0] if data.shape[0] else <byte_ptr>b"", end = base + data.shape[0], at, start
        cdef Py_ssize_t count = 0, fields
        cdef Field field
        cdef int flaws
        with nogil:
            at = self.next_row(base, end)
            while at < end:
                start, fields, flaws = at, 0, 0
                while True:
                    at = self.field_end(at, end, &field)
                    fields, flaws = fields + 1, flaws | field.flaws
                    if at == end or at[0] != self.sep:
                        break
                    at += 1
                flaws = (flaws | width_flaws(start, at, fields, width)) & doubts
                if flaws:
                    with gil:
                        complain(flaws, start - base, fields)
                    doubts &= ~flaws
                at, count = self.next_row(at, end), count + 1
        return count


cdef bint is_unclosed(Dialect dialect, int state) noexcept:
    if state > COMMENT:  # the data ends with some of a comment's prefix, which is then text
        state, matched = RECORD_START, state - COMMENT
        for index in range(matched):
            state = dialect.next_state(state, dialect.comment[index])
    return state == QUOTED or state == ESCAPED_QUOTED


cdef inline int width_flaws(byte_ptr start, byte_ptr stop, Py_ssize_t fields, Py_ssize_t width) noexcept nogil:
    if fields == width:
        return 0
    if start[0] == 35 and (fields == 1 or (stop - start > 1 and (start[1] == 32 or start[1] == 35))):  # '#', ' '
        return WIDTH | HASH
    while width and start + 1 < stop:
        if start[0] == 92 and start[1] == 34:  # a quote after a backslash has probably closed its field too early
            return WIDTH | STRAY
        start += 1
    return WIDTH


@cython.final
@cython.no_gc
cdef class Rows(Records):
    """Each row as a list of str, or as a dict."""

    cdef Dialect dialect
    cdef int doubts
    cdef Py_ssize_t width
    cdef object complain
    cdef list names
    cdef dict empty_row  # copying it is quicker than growing a dict

    def __cinit__(self, Dialect splitter not None, *rest):
        self.dialect = splitter
        self.at = splitter.next_row(self.at, self.end)

    def check(self, int doubts, Py_ssize_t width, complain):
        """Call `complain(flaws, offset, fields)` for a row with any of `doubts`. If it returns, those are dropped."""
        self.doubts, self.width, self.complain = doubts, width, complain

    def use_names(self, list names not None):
        """Give dicts. The check must raise for any other width."""
        self.names, self.empty_row = names, dict.fromkeys(names)

    def __iter__(self):
        return self

    def __next__(self):
        cdef byte_ptr first = self.begin_record(), at = first, end = self.end, start
        cdef Dialect dialect = self.dialect
        cdef list row = [] if self.names is None else None
        cdef dict named = None if self.names is None else PyDict_Copy(self.empty_row)
        cdef Py_ssize_t fields = 0
        cdef Field field
        cdef int flaws = 0
        try:
            while True:
                at = dialect.field_end(at, end, &field)
                start = field.start
                if not field.plain:
                    text, flaws = self.unquoted(start, at), flaws | field.flaws
                elif field.closing == NULL:
                    text = self.decode(start, at - start)
                else:
                    text = self.decode(start + 1, field.closing - start - 1)
                if named is None:
                    row.append(text)
                elif fields < len(self.names):
                    named[self.names[fields]] = text
                fields += 1
                if at == end or at[0] != dialect.sep:
                    break
                at += 1
        except BaseException:
            self.at = dialect.next_row(dialect.skip(first, end), end)  # so that the next row can still be had
            raise
        self.at = dialect.next_row(at, end)
        flaws = (flaws | width_flaws(first, at, fields, self.width)) & self.doubts
        if flaws:
            self.complain(flaws, self.current, fields)
            self.doubts &= ~flaws
        return row if named is None else named

    cdef byte_ptr record_end(self) noexcept:
        # With its terminator, but not the empty lines and comments after that.
        cdef byte_ptr at = <byte_ptr>self.view.buf + max(self.current, 0)
        cdef Field field
        at = self.dialect.field_end(at, self.end, &field)
        while at < self.end and at[0] == self.dialect.sep:
            at = self.dialect.field_end(at + 1, self.end, &field)
        at += at < self.end and at[0] == 13
        return at + (at < self.end and at[0] == 10)

    cdef str unquoted(self, byte_ptr start, byte_ptr stop):
        cdef unsigned char short[256]
        cdef unsigned char *out = short
        if stop - start >= 256:
            long = PyByteArray_FromStringAndSize(NULL, stop - start + 1)
            out = <unsigned char *>PyByteArray_AS_STRING(long)
        return self.decode(out, self.dialect.unquote(start, stop, out))
