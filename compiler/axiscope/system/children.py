"""What MPI ranks and the tuner's worker share: they import what their parent does, and end when it does."""

import os
import queue
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


def child_environment() -> dict[str, str]:
    """Without the traces of any MPI job that this process is itself a rank of."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PMI_", "PMIX_", "OMPI_"))}
    return kept | {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)}


def forward_commands(connection: Connection, commands: "queue.SimpleQueue[Any]") -> None:
    """In a thread of its own, so that the child ends with its parent even while native code runs."""
    try:
        while True:
            commands.put(connection.recv())
    finally:
        os._exit(1)
