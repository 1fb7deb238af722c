"""Keys as bytes that compare as the keys do. Equal keys have equal bytes, and none begins with all of another's.

Each value is a tag and then its content. Checkpoints keep runs, so none of this may change.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, nextafter
from libc.stdint cimport uint64_t
from libc.string cimport memchr, memcpy

from blockalloc.sinks.exchange.growable cimport (
    Growable, begin, byte_ptr, put, put_byte, put_natural, put_word, release,
)

import datetime
import numbers
import sys
from collections.abc import Iterable, Mapping

from xxhash import xxh3_128_digest

from blockalloc.steps.base import NeverSkipped


cdef enum:
    END = 0  # of a tuple, list, dict or set
    # Values with different tags are never equal, and Python cannot order them.
    NUMBER = 0xF0
    TEXT, BYTES, DATE, DATETIME, AWARE_DATETIME, TIME, AWARE_TIME, TIMEDELTA, TUPLE, LIST, DICT, SET, COMPLEX, OTHER

cdef enum:
    MAX_DEPTH = 1000
    MAX_DECIMAL_EXPONENT = 10_000  # its exact value has as many digits
    MOMENT_BYTES = 12

TAG_NAMES = dict(zip(range(NUMBER, DICT), [
    "a number", "a str", "bytes", "a date", "a datetime with no time zone", "a datetime with a time zone",
    "a time with no time zone", "a time with a time zone", "a timedelta", "a tuple", "a list",
]))

cdef object digest = xxh3_128_digest
cdef object EPOCH_DAY = datetime.date(1970, 1, 1).toordinal()


@cython.final
cdef class Keyer:
    """The step before an exchange: from a record to its key's bytes, the record, and the key if `keeps_key`.

    The bytes are a digest for each key that `identify` gives, and then the key of `order`. Each is a function, or
    None for the record itself, or False for no such key.
    """

    cdef object identify, order
    cdef bint several, reverse, keeps_key

    def __cinit__(self, identify, order, bint several=False, bint reverse=False, bint keeps_key=False):
        self.identify, self.order = identify, order
        self.several, self.reverse, self.keeps_key = several, reverse, keeps_key

    def __reduce__(self):
        return Keyer, (self.identify, self.order, self.several, self.reverse, self.keeps_key)

    def apply(self, record):  # a method costs less to call than an object
        if self.identify is not False:
            key = record if self.identify is None else self.identify(record)
            encoded = b"".join([digest_of(one) for one in keys_in(key)]) if self.several else digest_of(key)
        if self.order is not False:
            rank = encode(record if self.order is None else self.order(record), True, self.reverse)
            encoded = rank if self.identify is False else encoded + rank
        return (encoded, record, key) if self.keeps_key else (encoded, record)


cdef inline object digest_of(key):
    return digest(encode(key, False, False))


cdef keys_in(keys):
    if keys is None:
        return ()
    if isinstance(keys, (str, bytes, bytearray, Mapping)) or not isinstance(keys, Iterable):
        raise NeverSkipped(TypeError(
            f"the `keys` function gave one {type(keys).__name__}, where it must give a list of keys. "
            "For one key, use `key`"
        ))
    return keys.tolist() if type(keys).__module__ == "numpy" and keys.dtype.kind in "iuf" else keys


cpdef bytes encode(key, bint orders, bint reverse):
    """The bytes of a key. One that `orders` must be of a type that Python can sort."""
    cdef Growable out
    cdef Py_ssize_t index
    begin(&out)
    try:
        put_key(&out, key, orders, 0)
        if reverse:
            for index in range(out.size):
                out.data[index] ^= 0xFF
        return out.data[:out.size]
    finally:
        release(&out)


cdef int put_key(Growable *out, key, bint orders, int depth) except -1:
    cdef type kind = type(key)
    if kind is str:
        return put_text(out, key)
    if kind is int or kind is bool:
        return put_int(out, key)
    if kind is float:
        return put_float(out, PyFloat_AS_DOUBLE(key), orders)
    if kind is bytes:
        put_byte(out, BYTES)
        return put_string(out, <byte_ptr>PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key))
    if depth > MAX_DEPTH:
        raise NeverSkipped(ValueError(f"a key nests more than {MAX_DEPTH} deep, or holds itself; give a flatter one"))
    if kind is tuple or kind is list:
        put_byte(out, TUPLE if kind is tuple else LIST)
        for item in key:
            put_key(out, item, orders, depth + 1)
        return put_byte(out, END)
    if not orders:
        if key is None:
            return put_word(out, OTHER << 8, 2)
        if isinstance(key, dict):
            return put_unordered(out, DICT, key.items(), depth)
        if isinstance(key, (set, frozenset)):
            return put_unordered(out, SET, key, depth)
    return put_rarer(out, key, orders, depth)


cdef int put_rarer(Growable *out, key, bint orders, int depth) except -1:
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(key, numpy.generic):
        if key.dtype.kind in "mM":
            return put_numpy_moment(out, key, orders)
        if type(native := key.item()) is not type(key):
            return put_key(out, native, orders, depth + 1)
    if isinstance(key, (datetime.date, datetime.time, datetime.timedelta)):
        return put_moment(out, key) if key == key else put_float(out, float("nan"), orders)
    if isinstance(key, bytearray) or (isinstance(key, memoryview) and key.format == "B" and key.ndim == 1):
        return put_key(out, bytes(key), orders, depth)
    for base, plain in (str, str.__str__), (int, int.__int__), (float, float.__float__), (bytes, bytes.__bytes__):
        if compares_as(key, base, orders):
            return put_key(out, plain(key), orders, depth)
    for base in tuple, list:
        if compares_as(key, base, orders):
            return put_key(out, base(key), orders, depth)
    if isinstance(key, complex) and not orders:
        if key.imag:
            put_byte(out, COMPLEX)
            put_float(out, key.imag, orders)
        return put_float(out, key.real, orders)
    if isinstance(key, numbers.Number) and hasattr(key, "as_integer_ratio") and not isinstance(key, (int, float)):
        return put_exact_number(out, key, orders)
    raise NeverSkipped(unusable(key, orders))


cdef bint compares_as(key, base, bint orders) except -1:
    cdef object kind = type(key)
    return isinstance(key, base) and kind.__eq__ is base.__eq__ and (not orders or kind.__lt__ is base.__lt__)


cdef unusable(key, bint orders):
    allowed = "numbers, str, bytes, dates, times, and tuples or lists of those"
    if not orders:
        return TypeError(
            f"a key cannot be or hold a value of type {type(key).__name__}; pass a key function that gives None, "
            f"dicts, sets, {allowed}"
        )
    if key is None:
        return TypeError(
            "a sort key cannot be or hold None, which has no order; filter such records out, or give a key such as "
            "(value is None, value or 0)"
        )
    return TypeError(
        f"a sort key cannot be or hold a value of type {type(key).__name__}; pass a key function that gives {allowed}"
    )


cdef int put_unordered(Growable *out, unsigned char tag, items, int depth) except -1:
    cdef Py_ssize_t start
    cdef list encoded = []
    put_byte(out, tag)
    start = out.size
    for item in items:
        put_key(out, item, False, depth + 1)
        encoded.append(out.data[start:out.size])
        out.size = start
    encoded.sort()
    for item in encoded:
        put(out, PyBytes_AS_STRING(item), PyBytes_GET_SIZE(item))
    return put_byte(out, END)


cdef int put_text(Growable *out, str text) except -1:
    # UTF-8 is in the order of its code points.
    cdef Py_ssize_t size
    cdef const char *data
    put_byte(out, TEXT)
    try:
        data = PyUnicode_AsUTF8AndSize(text, &size)
    except UnicodeEncodeError:
        encoded = text.encode("utf-8", "surrogatepass")
        data, size = encoded, len(encoded)
    return put_string(out, <byte_ptr>data, size)


cdef int put_string(Growable *out, byte_ptr data, Py_ssize_t size) except -1:
    # A NUL becomes 00 FF, and the end is 00 01, which so comes before any byte.
    cdef byte_ptr end = data + size, nul
    while (nul := <byte_ptr>memchr(data, 0, end - data)) != NULL:
        put(out, data, nul + 1 - data)
        put_byte(out, 0xFF)
        data = nul + 1
    put(out, data, end - data)
    return put_word(out, 1, 2)


# A number is the greatest float that is not above it; then 0 if that is exact, or else 1 and, as a string, the
# continued fraction of the remainder.

cdef inline int put_floor(Growable *out, double floor, bint is_exact) except -1:
    cdef uint64_t bits = 0
    if floor != 0:  # -0.0 equals 0.0
        memcpy(&bits, &floor, 8)
    put_byte(out, NUMBER)
    put_word(out, ~bits if bits >> 63 else bits | <uint64_t>1 << 63, 8)
    return put_byte(out, not is_exact)


cdef int put_float(Growable *out, double number, bint orders) except -1:
    if number == number:
        return put_floor(out, number, True)
    if orders:
        raise NeverSkipped(ValueError(
            "a sort key cannot be or hold NaN, which has no order; filter such records out, or give another number"
        ))
    return put_word(out, OTHER << 8 | 1, 2)


cdef int put_int(Growable *out, number) except -1:
    cdef int overflow
    cdef long long value = PyLong_AsLongLongAndOverflow(number, &overflow)
    cdef double floor = <double>value
    cdef Growable terms
    if overflow or floor >= 9223372036854775808.0:
        return put_ratio(out, number, 1)
    if <long long>floor > value:
        floor = nextafter(floor, -INFINITY)
    put_floor(out, floor, <long long>floor == value)
    if <long long>floor == value:
        return 0
    begin(&terms)
    put_natural(&terms, value - <long long>floor)
    put_byte(&terms, 0)
    return put_string(out, terms.data, terms.size)


cdef int put_exact_number(Growable *out, number, bint orders) except -1:
    if hasattr(number, "adjusted") and number.is_finite() and number and abs(number.adjusted()) > MAX_DECIMAL_EXPONENT:
        raise NeverSkipped(ValueError(f"a key's Decimal may have an exponent of {MAX_DECIMAL_EXPONENT} at most"))
    try:
        numerator, denominator = number.as_integer_ratio()
    except OverflowError:
        return put_float(out, float(number), orders)
    except ValueError:
        return put_float(out, float("nan"), orders)
    return put_ratio(out, int(numerator), int(denominator))


cdef int put_ratio(Growable *out, numerator, denominator) except -1:
    cdef double floor
    cdef bint inverts = False
    try:
        floor = numerator / denominator
    except OverflowError:
        floor = DBL_MAX if numerator > 0 else -DBL_MAX
    above, below = (<object>floor).as_integer_ratio()
    if above * denominator > numerator * below:
        floor = nextafter(floor, -INFINITY)
    if floor == -INFINITY:
        numerator, inverts = -numerator, True
    else:
        above, below = (<object>floor).as_integer_ratio()
        numerator, denominator = numerator * below - above * denominator, denominator * below
    put_floor(out, floor, not numerator)
    if not numerator:
        return 0
    terms = bytearray()
    while denominator:  # a greater term makes the number greater at even places, and less at odd ones
        term, remainder = divmod(numerator, denominator)
        size = (term.bit_length() + 7) // 8
        encoded = (size.to_bytes(1) if size < 254 else b"\xfe" + size.to_bytes(8)) + term.to_bytes(size)
        terms += bytes([byte ^ 0xFF for byte in encoded]) if inverts else encoded
        numerator, denominator, inverts = denominator, remainder, not inverts
    terms.append(0 if inverts else 0xFF)  # a last term that is infinite
    return put_string(out, <byte_ptr><char *>terms, len(terms))


cdef int put_moment(Growable *out, moment) except -1:
    cdef unsigned char tag = DATE
    if isinstance(moment, datetime.timedelta):
        nanoseconds = moment.microseconds * 1000 + getattr(moment, "nanoseconds", 0)  # pandas has those
        return put_seconds(out, TIMEDELTA, moment.days * 86400 + moment.seconds, nanoseconds)
    seconds, nanoseconds = (moment.toordinal() - EPOCH_DAY) * 86400 if isinstance(moment, datetime.date) else 0, 0
    if isinstance(moment, (datetime.datetime, datetime.time)):
        tag = DATETIME if isinstance(moment, datetime.datetime) else TIME
        seconds += (moment.hour * 60 + moment.minute) * 60 + moment.second
        nanoseconds = moment.microsecond * 1000 + getattr(moment, "nanosecond", 0)
        # Within one time zone Python goes by the wall clock, and ignores `fold`.
        is_folded = moment.fold and type(moment) is datetime.datetime
        if (offset := (moment.replace(fold=0) if is_folded else moment).utcoffset()) is not None:
            tag += 1
            seconds -= offset.days * 86400 + offset.seconds
            nanoseconds -= offset.microseconds * 1000
    return put_seconds(out, tag, seconds, nanoseconds)


cdef int put_numpy_moment(Growable *out, moment, bint orders) except -1:
    if moment != moment:
        return put_float(out, float("nan"), orders)
    if moment.dtype.str.endswith("ns]"):
        return put_seconds(out, DATETIME if moment.dtype.kind == "M" else TIMEDELTA, 0, int(moment.astype("i8")))
    if isinstance(native := moment.item(), int):
        raise NeverSkipped(TypeError(f"a key cannot be {moment!r}, which Python has no time for; use astype()"))
    return put_moment(out, native)


cdef int put_seconds(Growable *out, unsigned char tag, seconds, nanoseconds) except -1:
    carried, nanoseconds = divmod(nanoseconds, 1_000_000_000)
    put_byte(out, tag)
    put_word(out, <uint64_t><long long>(seconds + carried) ^ <uint64_t>1 << 63, 8)
    return put_word(out, nanoseconds, 4)


cdef Py_ssize_t find_clash(byte_ptr first, byte_ptr second, Py_ssize_t size, unsigned char mask) noexcept:
    cdef Py_ssize_t differs = 0, at = 0
    cdef unsigned char tag
    if first[0] == second[0] and first[0] ^ mask < TUPLE:
        return -1
    while differs < size and first[differs] == second[differs]:
        differs += 1
    if differs == size or first[differs] ^ mask < NUMBER or second[differs] ^ mask < NUMBER:
        return -1
    while at < differs:  # those may be tags, or only look like them
        tag, at = first[at] ^ mask, at + 1
        if tag == NUMBER:
            at += 9
        elif DATE <= tag <= TIMEDELTA:
            at += MOMENT_BYTES
        if tag == TEXT or tag == BYTES or (tag == NUMBER and first[at - 1] ^ mask):
            while first[at] ^ mask or first[at + 1] ^ mask != 1:
                at += 1
            at += 2
    return differs if at == differs else -1
