"""Keeps a debugging line of HiGHS's, which no option turns off, out of the caller's standard output.

HiGHS prints it to C's `stdout`, which points to a buffer while any thread solves. Python and child processes write to
the descriptor, which is left alone. Whatever else C code printed meanwhile is passed on afterwards.
"""

import ctypes
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STRAY = re.compile(rb"HighsMipSolverData::.*\n")


class _Diversion:
    def __init__(self) -> None:
        self._c = ctypes.CDLL(None)
        self._c.open_memstream.restype = ctypes.c_void_p
        self._stdout = ctypes.c_void_p.in_dll(self._c, "__stdoutp" if sys.platform == "darwin" else "stdout")
        self._text, self._size = ctypes.c_void_p(), ctypes.c_size_t()
        # Never closed, since another thread may be about to write to it.
        self._buffer = ctypes.c_void_p(self._c.open_memstream(ctypes.byref(self._text), ctypes.byref(self._size)))
        self._lock, self._solvers, self._usual = threading.Lock(), 0, ctypes.c_void_p()

    def enter(self) -> None:
        with self._lock:
            if not self._solvers:
                self._usual.value, self._stdout.value = self._stdout.value, self._buffer.value
            self._solvers += 1

    def leave(self) -> None:
        with self._lock:
            self._solvers -= 1
            if not self._solvers:
                self._stdout.value = self._usual.value
            kept = _STRAY.sub(b"", self._drain())
            self._c.fwrite(kept, ctypes.c_size_t(1), ctypes.c_size_t(len(kept)), self._usual)

    def _drain(self) -> bytes:
        self._c.flockfile(self._buffer)
        try:
            self._c.fflush(self._buffer)
            text = ctypes.string_at(self._text, self._size.value)
            self._c.rewind(self._buffer)
            return text
        finally:
            self._c.funlockfile(self._buffer)


_diversion = _Diversion()
# C flushes every stream at exit, and so writes to the buffer's address and size after Python's teardown.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_diversion))


@contextmanager
def quiet_solver() -> Iterator[None]:
    _diversion.enter()
    try:
        yield
    finally:
        _diversion.leave()
