# Python's ints as C's, without a call for the usual small ones. A list of tokens is little else.

from cpython.object cimport PyObject


cdef extern from *:
    """
    static inline int ba_as_int64(PyObject *value, long long *out) {
        int overflow;
        if (!PyLong_CheckExact(value))
            return 0;
    #if PY_VERSION_HEX >= 0x030C0000
        if (PyUnstable_Long_IsCompact((PyLongObject *)value)) {
            *out = PyUnstable_Long_CompactValue((PyLongObject *)value);
            return 1;
        }
    #else
        if (-1 <= Py_SIZE(value) && Py_SIZE(value) <= 1) {
            *out = Py_SIZE(value) * (long long)((PyLongObject *)value)->ob_digit[0];
            return 1;
        }
    #endif
        *out = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow;
    }
    """
    # False unless its type is exactly int, and it fits.
    bint as_int64 "ba_as_int64"(PyObject *value, long long *out) noexcept
