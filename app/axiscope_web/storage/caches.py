"""Keeps what can be had again within its share of the disk: compiled kernels, the files of runs, and downloads."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NoReturn

from axiscope.frontends.hub import FetchError, guard_downloads
from axiscope_web.settings import Limit

FOLDERS = ("kernels", "outputs")
PAUSE_SECONDS = 5

logger = logging.getLogger(__name__)


def stored_files(*folders: Path) -> Iterator[tuple[float, int, str]]:
    """The time, size and path of every file below. Paths stay text, since pathlib interns each name that it sees."""
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # workers rename and delete files meanwhile
                    status = os.lstat(path := os.path.join(parent, name))  # noqa: PTH118
                    yield status.st_mtime, status.st_size, path


def stored_bytes(*folders: Path) -> int:
    return sum(size for _, size, _ in stored_files(*folders))


def trim_caches(directory: Path, limit: int) -> None:
    """Delete the files that were written or used longest ago, until the rest take at most `limit` bytes."""
    folders = [directory / folder for folder in FOLDERS]
    if (excess := stored_bytes(*folders) - limit) <= 0:
        return
    for _, size, path in sorted(stored_files(*folders)):
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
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


def limit_downloads(limit: Limit) -> None:
    """For a worker, as it starts. Other programs share the hub's cache, so nothing there is deleted to make room."""
    guard_downloads(partial(_admit_download, limit))


def _admit_download(limit: Limit, size: int) -> None:
    from huggingface_hub import constants

    if (used := stored_bytes(Path(constants.HF_HUB_CACHE))) + size > limit.value:
        raise FetchError(
            f"there is no room for a file of {size:,} bytes. The hub's cache takes {used:,} bytes, and its limit is "
            f"{limit}. `hf cache rm` frees some"
        )
