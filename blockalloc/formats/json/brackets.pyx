"""Finding where JSON values end, by their quotes and brackets alone. The parser judges what lies between."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memchr

ctypedef const unsigned char *byte_ptr


cdef enum:
    OTHER, SPACE, QUOTE, OPENING, CLOSING, SEPARATOR  # the kinds of byte

cdef enum:
    BEFORE, SCALAR, NESTED, STRING, ESCAPE  # where a scan stands

cdef struct State:
    int place
    Py_ssize_t depth, most_depth

cdef unsigned char KINDS[256]
for _characters, _kind in (b" \t\r\n", SPACE), (b'"', QUOTE), (b"[{", OPENING), (b"]}", CLOSING), (b",:", SEPARATOR):
    for _byte in _characters:
        KINDS[_byte] = _kind


@cython.final
cdef class ValueEnd:
    """Follows one value, from its first byte, through any number of pieces."""

    cdef State state

    def __cinit__(self, Py_ssize_t most_depth):
        self.state = State(BEFORE, 0, most_depth)

    @property
    def is_scalar(self):
        """Whether the end of the text would end it too."""
        return self.state.place == SCALAR

    @property
    def is_too_deep(self):
        return self.state.depth > self.state.most_depth

    def find(self, const unsigned char[::1] piece not None):
        """Where in the piece it ends; -1 if it goes on, or `is_too_deep`."""
        if not piece.shape[0]:
            return -1
        cdef byte_ptr end = follow(&self.state, &piece[0], &piece[0] + piece.shape[0])
        return -1 if end == NULL else end - &piece[0]


def whole_values(const unsigned char[::1] text not None, bint in_array, Py_ssize_t most_depth):
    """The values that lie wholly in the text, and how much of it they take. `in_array`, each has a comma behind it."""
    cdef list values = []
    if not text.shape[0]:
        return values, 0
    cdef byte_ptr taken = &text[0], stop = taken + text.shape[0], start, end, following
    cdef State state
    while (start := past_space(taken, stop)) < stop and KINDS[start[0]] < CLOSING:
        state = State(BEFORE, 0, most_depth)
        if (end := follow(&state, start, stop)) == NULL:
            break
        following = past_space(end, stop) if in_array else end
        if in_array and (following == stop or following[0] != c","):
            break
        values.append(PyBytes_FromStringAndSize(<const char *>start, end - start))
        taken = following + in_array
    return values, taken - &text[0]


cdef inline byte_ptr past_space(byte_ptr at, byte_ptr stop) noexcept:
    while at < stop and KINDS[at[0]] == SPACE:
        at += 1
    return at


cdef inline byte_ptr follow(State *state, byte_ptr at, byte_ptr stop) noexcept:
    """Just past the value, or NULL. There is at least one byte."""
    cdef unsigned char kind
    if state.place == BEFORE:
        state.place = NESTED if KINDS[at[0]] == QUOTE or KINDS[at[0]] == OPENING else SCALAR
    if state.place == SCALAR:
        while at < stop and KINDS[at[0]] == OTHER:
            at += 1
        return at if at < stop else NULL
    while True:
        if state.place != NESTED:
            if (at := past_string(state, at, stop)) == NULL or not state.depth:
                return at
        while at < stop and not QUOTE <= KINDS[at[0]] <= CLOSING:
            at += 1
        if at == stop:
            return NULL
        kind, at = KINDS[at[0]], at + 1
        if kind == QUOTE:
            state.place = STRING
        else:
            state.depth += 1 if kind == OPENING else -1
            if not state.depth:
                return at
            if state.depth > state.most_depth:
                return NULL


cdef inline byte_ptr past_string(State *state, byte_ptr at, byte_ptr stop) noexcept:
    cdef byte_ptr quote, before
    while at < stop:
        if state.place == ESCAPE:
            state.place, at = STRING, at + 1
            continue
        quote = <byte_ptr>memchr(at, c'"', stop - at)
        before = quote = stop if quote == NULL else quote
        while before > at and (before - 1)[0] == c"\\":
            before -= 1
        if (quote - before) & 1:
            state.place, at = ESCAPE, quote
        elif quote < stop:
            state.place = NESTED
            return quote + 1
        else:
            break
    return NULL
