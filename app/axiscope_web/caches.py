"""Keeps what can be made again, compiled kernels and the files of runs, within its share of the disk."""

import contextlib
import logging
import os
import time
from pathlib import Path
from typing import NoReturn

FOLDERS = ("kernels", "outputs")
PAUSE_SECONDS = 5

logger = logging.getLogger(__name__)


def trim_caches(directory: Path, limit: int) -> None:
    """Delete the files that were written or used longest ago, until the rest take at most `limit` bytes."""
    files = []
    for folder in FOLDERS:
        for parent, _, names in os.walk(directory / folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # workers rename and delete files meanwhile
                    status = (path := Path(parent, name)).stat()
                    files.append((status.st_mtime, status.st_size, path))
    excess = sum(size for _, size, _ in files) - limit
    for _, size, path in sorted(files):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= size


def keep_trimming(directory: Path, limit: int) -> NoReturn:
    """For a thread of its own: workers and ranks write these files, and none of them sees the whole."""
    while True:
        started = time.thread_time()
        try:
            trim_caches(directory, limit)
        except OSError:
            logger.exception("The caches could not be trimmed")
        time.sleep(max(PAUSE_SECONDS, 100 * (time.thread_time() - started)))  # at most 1% of a core
