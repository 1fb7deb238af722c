"""A Worker's compiled handle, spelled for ctypes and Numba."""

from ctypes import CFUNCTYPE, POINTER, c_int64, c_uint64, c_void_p

_NEXTPAGE = CFUNCTYPE(c_int64, c_void_p)
_NEXT_CHUNK = CFUNCTYPE(c_int64, c_void_p, c_uint64, POINTER(c_uint64))


class CtypesHandle:
    """The fields of handle.pxd's WorkerHandle. `state` is an address, valid while this object or its Worker lives."""

    def __init__(self, worker: object, state: int, nextpage: int, next_chunk: int) -> None:
        self._worker = worker
        self.state = state
        self.nextpage = _NEXTPAGE(nextpage)
        self.next_chunk = _NEXT_CHUNK(next_chunk)
