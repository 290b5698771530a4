"""Fetches model files from the Hugging Face hub, through its own cache.

To pin a link, see `resolve_commit`. Whether a request downloads anything is `axiscope.loading.needs_download`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from axiscope.errors import AxiscopeError

CONFIG_FILE = "config.json"
ONNX_FILES = ("onnx/model.onnx", "model.onnx")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_REPOSITORY = re.compile(r"([\w][\w.-]{0,95}/)?[\w][\w.-]{0,95}", re.ASCII)
# No part of it starts with a dot, so it cannot climb out of a URL or of the cache.
_RELATIVE_PATH = re.compile(r"[\w][\w .+=()@-]{0,199}(/[\w][\w .+=()@-]{0,199}){0,9}")

_admit: Callable[[int], None] | None = None


class FetchError(AxiscopeError):
    """The repository itself is out of reach, so asking for another file would say nothing new."""


class DownloadNeededError(Exception):
    """Raised in place of a download, for a caller that asked for none."""


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository, so that files fetched at different times belong together."""

    repo: str
    commit: str
    folder: PurePosixPath

    @staticmethod
    def beside(repo: str, path: Path) -> "Snapshot":
        """The commit and the folder of a file that was fetched from `repo`."""
        # The cache keeps it as models--OWNER--NAME/snapshots/COMMIT/FILE.
        root = next(parent for parent in path.parents if parent.name == f"models--{repo.replace('/', '--')}")
        _, commit, *folders, _ = path.relative_to(root).parts
        return Snapshot(repo, commit, PurePosixPath(*folders))

    def has(self, file: str) -> bool:
        """Nothing is downloaded. Where the hub does not answer, only what is cached counts."""
        import huggingface_hub

        name = str(self.folder / file)
        if (cached := huggingface_hub.try_to_load_from_cache(self.repo, name, revision=self.commit)) is not None:
            return isinstance(cached, str)
        try:
            return _exists(huggingface_hub.hf_hub_url(self.repo, name, revision=self.commit))
        except Exception:  # its transports share no base class
            return False

    def fetch(self, file: str, progress: Callable[[float], None] | None = None) -> Path | None:
        """The local copy, or None if there is no such file. `progress` gets the share that has arrived."""
        if not _RELATIVE_PATH.fullmatch(file):
            raise AxiscopeError(f"`{file[:200]}` is not the path of a file in a repository.")
        return _download(self.repo, str(self.folder / file), self.commit, progress)

    def find_data(self, location: str) -> Path:
        """A file of an ONNX model's external data."""
        if (path := self.fetch(location)) is None:
            raise FileNotFoundError(location)
        return path


def guard_downloads(admit: Callable[[int], None]) -> None:
    """From now on in this process, `admit` gets each file's size before it is written. It may raise `FetchError`."""
    global _admit
    _admit = admit


def resolve_commit(repo: str, revision: str | None = None, file: str | None = None) -> str:
    """The commit that a request's `hub`, `revision` and `file` stand for. Nothing is downloaded.

    It is the commit that was last planned here, which needs no network. Only if there is none is the hub asked.
    Raises `AxiscopeError` for a bad name, or a repository that is out of reach.
    """
    import huggingface_hub

    _check_names(repo, revision, file)
    if revision is not None and _COMMIT.fullmatch(revision):
        return revision
    with _explaining(repo, revision, file or CONFIG_FILE):
        for name in (file,) if file else (CONFIG_FILE, *ONNX_FILES):
            if isinstance(path := huggingface_hub.try_to_load_from_cache(repo, name, revision=revision), str):
                return Snapshot.beside(repo, Path(path)).commit
        try:
            url = huggingface_hub.hf_hub_url(repo, file or CONFIG_FILE, revision=revision)
            commit = huggingface_hub.get_hf_file_metadata(url).commit_hash
        except huggingface_hub.errors.RemoteEntryNotFoundError as error:
            commit = error.response.headers.get("X-Repo-Commit")
    if commit is None or not _COMMIT.fullmatch(commit):
        raise FetchError(f"The hub did not say which commit `{repo}` is at.")
    return commit


def fetch_config(repo: str, revision: str | None = None, download: bool = True) -> Path:
    """The local copy of a repository's config.json."""
    _check_names(repo, revision)
    if (path := (_download if download else _cached)(repo, CONFIG_FILE, revision)) is None:
        raise AxiscopeError(f"`{repo}` has no `{CONFIG_FILE}`.")
    return path


def fetch_onnx(repo: str, file: str | None = None, revision: str | None = None, download: bool = True) -> Path:
    """The local copy of a repository's ONNX file, which is downloaded unless the cache has it."""
    _check_names(repo, revision, file)
    names = ONNX_FILES if file is None else (file,)
    failures = []
    for name in names:
        try:
            if path := (_download if download else _cached)(repo, name, revision):
                return path
        except AxiscopeError as error:  # offline, the next name may still be in the cache
            failures.append(error)
    if failures:
        raise failures[0]
    raise AxiscopeError(
        f"`{repo}` has no {' and no '.join(f'`{name}`' for name in names)}. Name its ONNX file in `file`."
    )


def _check_names(repo: str, revision: str | None, file: str | None = None) -> None:
    if not _REPOSITORY.fullmatch(repo) or ".." in repo or "--" in repo:
        raise FetchError(f"`{repo[:200]}` is not a hub id. One looks like `Xenova/all-MiniLM-L6-v2`.")
    if revision is not None and not _RELATIVE_PATH.fullmatch(revision):
        raise FetchError(f"`{revision[:200]}` is not a revision. Give a branch, a tag or a commit.")
    if file is not None and not (_RELATIVE_PATH.fullmatch(file) and file.lower().endswith(".onnx")):
        raise FetchError(f"`{file[:200]}` is not the path of an ONNX file in a repository, such as `onnx/model.onnx`.")


@lru_cache(maxsize=1024)
def _exists(url: str) -> bool:
    """For the address of a file at a commit, whose answer never changes."""
    import huggingface_hub

    try:
        huggingface_hub.get_hf_file_metadata(url)
    except huggingface_hub.errors.RemoteEntryNotFoundError:
        return False
    return True


def _reporting_bar(progress: Callable[[float], None] | None) -> Any:
    """The client tells a download's size and progress only to a class of progress bars. These draw nothing."""
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        furthest = 0.0  # shared, since a download may have a bar for the network and one for the disk

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]
            if _admit:
                _admit(options.get("total") or 0)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            Bar.furthest = max(Bar.furthest, min(self.n / (self.total or float("inf")), 1.0))
            if progress:
                progress(Bar.furthest)

    return Bar


def _cached(repo: str, file: str, revision: str | None) -> Path | None:
    """What `_download` would give, if the cache is sure of it. It never is for a branch, which may have moved."""
    import huggingface_hub

    with _explaining(repo, revision, file):
        cached = huggingface_hub.try_to_load_from_cache(repo, file, revision=revision)
    if cached is None or not _COMMIT.fullmatch(revision or ""):
        raise DownloadNeededError
    return Path(cached) if isinstance(cached, str) else None


def _download(
    repo: str, file: str, revision: str | None, progress: Callable[[float], None] | None = None
) -> Path | None:
    """None if the repository has no such file."""
    import huggingface_hub

    with _explaining(repo, revision, file):
        try:
            bar = _reporting_bar(progress) if progress or _admit else None
            return Path(huggingface_hub.hf_hub_download(repo, file, revision=revision, tqdm_class=bar))
        except huggingface_hub.errors.RemoteEntryNotFoundError:
            return None


@contextmanager
def _explaining(repo: str, revision: str | None, file: str) -> Iterator[None]:
    """Turn any failure of the hub's client into a `FetchError` that names its cause."""
    from huggingface_hub import errors

    try:
        yield
        return
    except FetchError as refusal:
        problem = refusal.message
    except errors.GatedRepoError:
        problem = (
            "it is gated. Accept its terms on the hub, and set HF_TOKEN or run `hf auth login` where Axiscope runs. "
            "To plan it without access, paste its config.json"
        )
    except errors.RepositoryNotFoundError:
        problem = "the hub has no such repository, or it is private"
    except errors.RevisionNotFoundError:
        problem = f"it has no revision `{revision}`"
    except errors.HFValidationError:
        problem = "that is not a valid hub id"
    except errors.HfHubHTTPError as error:
        problem = f"the hub answered with HTTP status {error.response.status_code}"
    except errors.LocalEntryNotFoundError as error:
        answer = getattr(error.__cause__, "response", None)
        cause = (
            "the hub cannot be reached" if answer is None else f"the hub answered with HTTP status {answer.status_code}"
        )
        problem = f"{cause}, and `{file}` is not in the local cache"
    except Exception as error:  # its transports share no base class, and their messages may hold signed URLs
        problem = f"the connection or the download failed ({getattr(error, 'strerror', None) or type(error).__name__})"
    raise FetchError(f"`{repo}` cannot be fetched: {problem}.")
