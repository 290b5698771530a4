"""A small cache in which concurrent requests for one key share one computation."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Keeps the `size` values last asked for. A failure reaches everyone who waited for it, and is not kept."""

    def __init__(self, size: int) -> None:
        self._entries: LRUCache[str, Future[Value]] = LRUCache(size)
        self._lock = threading.Lock()

    def get(self, key: str, compute: Callable[[], Value]) -> Value:
        mine: Future[Value] = Future()
        with self._lock:
            entry = self._entries.setdefault(key, mine)
        if entry is mine:
            try:
                mine.set_result(compute())
            except BaseException as error:
                self.forget(key)
                mine.set_exception(error)
        return entry.result()

    def forget(self, key: str) -> None:
        with self._lock:
            self._entries.pop(key, None)
