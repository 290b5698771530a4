"""The Python side of the native thread pool in `pool.ll`."""

import ctypes
import os
import threading
from functools import cache
from importlib.resources import files

import numpy as np

from axiscope.codegen.host import Library, compile_module

_MOST_STRETCHES = 64
_STATE_WORDS = 128 + 8 * _MOST_STRETCHES  # room for %Pool
_Initialize = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_AddWorker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class ThreadPool:
    def __init__(self, threads: int) -> None:
        code = compile_module(files(__package__).joinpath("pool.ll").read_text(encoding="utf-8"))
        self._library = Library([code], ["pool_initialize", "pool_add_worker", "pool_run"])
        self._state = np.zeros(_STATE_WORDS, np.int64)
        self._run = _Run(self._library.address("pool_run"))
        self._lock, self._address = threading.Lock(), self._state.ctypes.data
        # Workers outlive the interpreter's teardown, so their code and state must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        _Initialize(self._library.address("pool_initialize"))(self._address, min(threads, _MOST_STRETCHES))
        for _ in range(threads - 1):
            _AddWorker(self._library.address("pool_add_worker"))(self._address)

    def run(self, table: int, count: int) -> None:
        """Run the rows of `[kernel, arguments, tasks, chunks]` at an address, in one native call."""
        with self._lock:
            self._run(self._address, table, count)


@cache
def thread_pool(threads: int) -> ThreadPool:
    return ThreadPool(threads)


# Threads do not survive a fork.
os.register_at_fork(after_in_child=thread_pool.cache_clear)
