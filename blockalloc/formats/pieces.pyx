"""The loop that sorts one batch's records by key, and turns them into bytes."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE, PyByteArray_Resize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.float cimport PyFloat_AS_DOUBLE
from libc.math cimport isfinite
from libc.string cimport memcmp, memcpy


cdef enum:
    PLAIN_DEPTH = 64


cpdef bytes terminated(data, bytes terminator=b"\n"):
    """The data, with as much of the terminator as it lacks."""
    cdef bytes whole = bytes(data)
    cdef Py_ssize_t present = len(terminator)
    while not whole.endswith(terminator[:present]):
        present -= 1
    return whole + terminator[present:]


@cython.final
cdef class Piece:
    """Whole records of one key, encoded."""

    cdef readonly str key
    cdef readonly bytearray data
    cdef public Py_ssize_t records
    cdef public object heading  # what its encoder needs at the top of a file

    def __cinit__(self, str key not None):
        self.key, self.data = key, bytearray()

    @property
    def size(self):
        return len(self.data)

    cdef int add(self, const char *data, Py_ssize_t length) except -1:
        cdef Py_ssize_t size = PyByteArray_GET_SIZE(self.data)
        PyByteArray_Resize(self.data, size + length)
        memcpy(PyByteArray_AS_STRING(self.data) + size, data, length)
        return 0

    cdef inline int add_bytes(self, bytes data) except -1:
        return self.add(PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


@cython.final
cdef class Whole:
    """A piece that was made at once, and not copied."""

    cdef readonly str key
    cdef readonly object data, records, heading
    cdef readonly Py_ssize_t size  # what it counts for, which is more than its length if it is in a compact form

    def __cinit__(self, data, records=0, heading=None, str key not None="", Py_ssize_t size=0):
        self.key, self.data, self.records, self.heading, self.size = key, data, records, heading, size or len(data)


cdef class Encoder:
    """Turns the records of one batch into bytes."""

    def begin(self, record):
        """The heading of a piece whose first record this is."""
        return None

    def encode(self, record, heading):
        """The record's bytes, with its terminator."""
        raise NotImplementedError

    cdef int add(self, record, Piece piece) except -1:
        return piece.add_bytes(self.encode(record, piece.heading))


cdef class RecordCursor:
    """Says where in a batch's bytes each record came from, as it is handed out."""

    def place(self):
        """The offset in its part of the record that the latest item came of, and then the item's own path."""
        raise NotImplementedError


cdef class LineFinder:
    """Finds the line that a record was read from. This one is for text, where that is all of the record's bytes."""

    def __init__(self, bint is_json=False):
        self.kind = JSON_LINE if is_json else PLAIN_LINE

    cdef int find(self, Line *line) except -1:
        return self.kind


@cython.final
cdef class Copier(Encoder):
    """Takes the line of the record that `cursor` is at, from a `buffer` that begins at offset `start`.

    A record that has none goes to the `fallback`.
    """

    cdef RecordCursor cursor
    cdef object heading
    cdef const unsigned char[::1] buffer
    cdef Py_ssize_t start
    cdef bytes terminator
    cdef LineFinder finder
    cdef Encoder fallback

    def __cinit__(
        self, RecordCursor cursor not None, buffer, Py_ssize_t start, LineFinder finder not None,
        bytes terminator not None, heading, Encoder fallback not None,
    ):
        self.cursor, self.buffer, self.start, self.terminator = cursor, buffer, start, terminator
        self.heading, self.finder, self.fallback = heading, finder, fallback

    def begin(self, record):
        return self.heading

    cdef int add(self, record, Piece piece) except -1:
        cdef Py_ssize_t first = self.cursor.offset - self.start
        cdef Py_ssize_t stop = self.cursor.following - self.start, ending = len(self.terminator)
        if not 0 <= first < stop <= self.buffer.shape[0]:
            raise IndexError(f"bytes {first}-{stop} are not in the batch")
        cdef Line line = Line(&self.buffer[first], stop - first)
        cdef int kind = self.finder.find(&line)
        if kind == NO_LINE:
            return self.fallback.add(record, piece)
        if kind == JSON_LINE:
            trim(&line)
        piece.add(<const char *>line.data, line.size)
        if line.size < ending or memcmp(line.data + line.size - ending, <char *>self.terminator, ending):
            if ending == 1:
                return piece.add_bytes(self.terminator)
            piece.add_bytes(terminated(line.data[:line.size], self.terminator)[line.size:])
        return 0


cdef inline void trim(Line *line) noexcept:
    # Drop a byte-order mark, and the space around a JSON value, but for a newline right behind it.
    while line.size and (line.data[0] <= 32 or line.data[0] >= 0x80):
        line.data, line.size = line.data + 1, line.size - 1
    while line.size > 1 and (line.data[line.size - 2] <= 32 if line.data[line.size - 1] == 10 else
                             line.data[line.size - 1] <= 32):
        line.size -= 1


cdef class JsonEncoder(Encoder):
    """Gives `fast` the values that it writes exactly, and `encode` the rest.

    For a class that is not JSON's own, `check_for(kind)` is whether `fast` writes it exactly, or a function that
    says so of a value, or a tuple of the attributes on which that depends. Those that are `unset` are not written.
    """

    cdef object fast, check_for, unset
    cdef bint checks_scalars

    def __init__(self, fast, check_for, unset, bint checks_scalars):
        self.fast, self.check_for, self.unset, self.checks_scalars = fast, check_for, unset, checks_scalars

    def encode_scalar(self, record):
        """The bytes of a record that is a str or None, unless it is to be written as any other value."""
        raise NotImplementedError

    cdef int add(self, record, Piece piece) except -1:
        if self.checks_scalars and (record is None or type(record) is str):
            if (encoded := self.encode_scalar(record)) is not None:
                return piece.add_bytes(encoded)
        if is_plain(self, record, 0):
            try:
                encoded = self.fast(record)
            except ValueError:  # a lone surrogate, or an integer that is too long
                pass
            else:
                piece.add_bytes(encoded)
                return piece.add(b"\n", 1)
        return Encoder.add(self, record, piece)


cdef bint is_plain(JsonEncoder encoder, value, int depth) except -1:
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return True
    if kind is float:
        return isfinite(PyFloat_AS_DOUBLE(value))
    if depth == PLAIN_DEPTH:
        return False
    if kind is dict:
        for key, item in (<dict>value).items():
            if type(key) is not str or not is_plain(encoder, item, depth + 1):
                return False
        return True
    if kind is list or kind is tuple:
        for item in value:
            if not is_plain(encoder, item, depth + 1):
                return False
        return True
    check = encoder.check_for(kind)
    if type(check) is not tuple:
        return check if type(check) is bool else check(value)
    for name in <tuple>check:
        item = getattr(value, name, encoder.unset)
        if item is not encoder.unset and not is_plain(encoder, item, depth + 1):
            return False
    return True


cpdef object name_of_key(record, by, names):
    """`names[key]` is the name of a str, and `names.of(key)` that of any key."""
    try:
        key = by(record)
    except Exception as error:
        error.add_note("raised by `by`, which `on_error` does not cover; filter such records out first")
        raise
    return names[key] if type(key) is str else names.of(key)


def partition(records, Encoder encoder not None, by, names, Py_ssize_t limit):
    """The records' pieces, those of each key in order. A piece ends once it holds `limit` bytes."""
    cdef dict growing = {}
    cdef list pieces = []
    cdef Piece piece = None
    name = ""
    for record in records:
        if by is not None:
            name = name_of_key(record, by, names)
            piece = growing.get(name)
        if piece is None or PyByteArray_GET_SIZE(piece.data) >= limit:
            growing[name] = piece = Piece(name)
            piece.heading = encoder.begin(record)
            pieces.append(piece)
        encoder.add(record, piece)
        piece.records += 1
    return pieces
