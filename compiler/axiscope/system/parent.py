"""A child's end of the socket that `children.py` gives it."""

import os
import pickle
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

# Set by a device whose driver refuses all further work from this process. Whoever started the process replaces it.
process_is_spent = threading.Event()


class Parent:
    """The child ends when its parent does, even while native code runs, since a thread does the listening."""

    def __init__(self, connection: Connection) -> None:
        self.before_exit: Callable[[], object] = lambda: None
        self._connection, self._messages = connection, queue.SimpleQueue[bytes]()
        threading.Thread(target=self._listen, daemon=True).start()

    def receive(self) -> Any:
        return pickle.loads(self._messages.get())

    def report(self, *progress: object) -> None:
        self._send(False, progress)

    def answer(self, content: object) -> None:
        self._send(True, content)

    def _send(self, is_answer: bool, content: object) -> None:
        with suppress(ConnectionError):  # the thread is about to end this process
            self._connection.send((is_answer, content))

    def _listen(self) -> None:
        try:
            while True:
                self._messages.put(self._connection.recv_bytes())
        except (EOFError, OSError):
            self.before_exit()
        finally:
            os._exit(1)
