"""Fetches model files from the Hugging Face hub, through its own cache.

Only a 404 means that a file does not exist. Any other failure is a `FetchError`.

To pin a link, see `resolve_commit`. Whether a request downloads anything is `axiscope.api.loading.needs_download`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import unquote

from axiscope.errors import AxiscopeError

if TYPE_CHECKING:
    from huggingface_hub.errors import HfHubHTTPError

CONFIG_FILE = "config.json"
ONNX_FILES = ("onnx/model.onnx", "model.onnx")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_REPOSITORY = re.compile(r"([\w][\w.-]{0,95}/)?[\w][\w.-]{0,95}", re.ASCII)
# No part of it starts with a dot, so it cannot climb out of a URL or of the cache.
_RELATIVE_PATH = re.compile(r"[\w][\w .+=()@-]{0,199}(/[\w][\w .+=()@-]{0,199}){0,9}")
_HOST = re.compile(r"(https?://)?(www\.)?(huggingface|hf)\.co/", re.IGNORECASE)
_PAGE = re.compile(r"([^/]+(?:/[^/]+)??)(?:/(tree|blob|resolve|raw|commit)/([^/]+)(?:/(.+))?)?")

_LONGEST_QUOTE = 300
_LOG_IN = "set HF_TOKEN or run `hf auth login` where Axiscope runs"

_admit: Callable[[int], None] | None = None


class FetchError(AxiscopeError):
    """The repository itself is out of reach, so asking for another file would say nothing new."""


class OfflineError(FetchError):
    """The hub gave no answer at all, or the client was told not to ask it."""


class DownloadNeededError(Exception):
    """Raised in place of a download, for a caller that asked for none."""


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository, so that files fetched at different times belong together."""

    repo: str
    commit: str
    folder: PurePosixPath
    cache: Path
    unanswered: set[str] = field(default_factory=set)  # the files for which `has` gave None

    @staticmethod
    def beside(repo: str, path: Path) -> "Snapshot":
        """The commit and the folder of a file that was fetched from `repo`."""
        # The cache keeps it as models--OWNER--NAME/snapshots/COMMIT/FILE.
        root = next(parent for parent in path.parents if parent.name == f"models--{repo.replace('/', '--')}")
        _, commit, *folders, _ = path.relative_to(root).parts
        return Snapshot(repo, commit, PurePosixPath(*folders), root)

    def is_cached(self, file: str) -> bool:
        return isinstance(_in_cache(self.repo, str(self.folder / file), self.commit), Path)

    def has(self, file: str) -> bool | None:
        """Nothing is downloaded. None if the hub cannot be reached and the cache does not know."""
        import huggingface_hub

        name = str(self.folder / file)
        if (cached := _in_cache(self.repo, name, self.commit)) is not None:
            return bool(cached)
        # After one such failure the others would only wait as long.
        with suppress(OfflineError), _explaining(self.repo, self.commit, name):
            if not self.unanswered:
                url = huggingface_hub.hf_hub_url(self.repo, name, revision=self.commit)
                return _exists(url, self.cache / ".no_exist" / self.commit / name)
        self.unanswered.add(file)
        return None

    def fetch(self, file: str, progress: Callable[[float], None] | None = None, download: bool = True) -> Path | None:
        """The local copy, or None if there is no such file. `progress` gets the share that has arrived."""
        if not _RELATIVE_PATH.fullmatch(file):
            raise AxiscopeError(f"`{file[:200]}` is not the path of a file in a repository.")
        name = str(self.folder / file)
        return _download(self.repo, name, self.commit, progress) if download else _cached(self.repo, name, self.commit)

    def find_data(self, location: str) -> Path:
        """A file of an ONNX model's external data."""
        if (path := self.fetch(location)) is None:
            raise FileNotFoundError(location)
        return path


def is_address(text: str) -> bool:
    return _HOST.match(text.strip()) is not None


def read_address(text: str) -> dict[str, str]:
    """The `hub`, `revision` and `file` that an id or the address of one of a model's pages stands for.

    >>> read_address("huggingface.co/owner/model/tree/main")
    {'hub': 'owner/model'}
    >>> read_address("https://hf.co/owner/model/blob/v2/onnx/small.onnx?download=true")
    {'hub': 'owner/model', 'revision': 'v2', 'file': 'onnx/small.onnx'}
    """
    path = text.strip()
    if host := _HOST.match(path):
        path = re.split("[?#]", path[host.end() :])[0].removesuffix(".git")
    if not (page := _PAGE.fullmatch(path.rstrip("/"))):
        return {"hub": text}  # which is refused as it was written
    repo, kind, revision, inside = (unquote(part or "") for part in page.groups())
    found = {"hub": repo} | ({"revision": revision} if revision not in ("", "main") else {})
    if inside.lower().endswith(".onnx"):
        return found | {"file": inside}
    # Another folder may hold another model, and the one at the top must not pass for it.
    if (folder := inside if kind == "tree" else inside.rpartition("/")[0]) not in ("", "onnx"):
        raise FetchError(
            f"That address is in the folder `{folder[:200]}` of `{repo[:200]}`. "
            "Give the address of an ONNX file there, or of the repository itself."
        )
    return found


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
            if isinstance(path := _in_cache(repo, name, revision), Path):
                return Snapshot.beside(repo, path).commit
        try:
            url = huggingface_hub.hf_hub_url(repo, file or CONFIG_FILE, revision=revision)
            commit = huggingface_hub.get_hf_file_metadata(url).commit_hash
        except huggingface_hub.errors.HfHubHTTPError as error:
            if not _is_missing(error):
                raise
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
    for name in names:
        if path := (_download if download else _cached)(repo, name, revision):
            return path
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


def _is_missing(error: BaseException | None) -> bool:
    """Whether the hub said that there is no such file. A mirror's 404 may come without the hub's code."""
    response = getattr(error, "response", None)
    if response is None or response.status_code != 404:
        return False
    return response.headers.get("X-Error-Code") in ("EntryNotFound", "", None)


@lru_cache(maxsize=1024)
def _exists(url: str, marker: Path) -> bool:
    """For the address of a file at a commit, whose answer never changes.

    `marker` is where the client's cache notes a missing file. The client makes one only in a download.
    """
    import huggingface_hub

    try:
        huggingface_hub.get_hf_file_metadata(url)
    except huggingface_hub.errors.HfHubHTTPError as error:
        if not _is_missing(error):
            raise
        # Other programs trust the cache too, and a mirror may lack what the hub has.
        if isinstance(error, huggingface_hub.errors.RemoteEntryNotFoundError):
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
        return False
    return True


def _in_cache(repo: str, file: str, revision: str | None) -> Path | Literal[False] | None:
    """False if the cache knows that there is no such file, and None if it knows nothing."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repo, file, revision=revision)
    return Path(cached) if isinstance(cached, str) else None if cached is None else False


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
    with _explaining(repo, revision, file):
        cached = _in_cache(repo, file, revision)
    if cached is None or not _COMMIT.fullmatch(revision or ""):
        raise DownloadNeededError
    return cached or None


def _download(
    repo: str, file: str, revision: str | None, progress: Callable[[float], None] | None = None
) -> Path | None:
    """None if the repository has no such file."""
    import huggingface_hub

    with _explaining(repo, revision, file):
        try:
            bar = _reporting_bar(progress) if progress or _admit else None
            return Path(huggingface_hub.hf_hub_download(repo, file, revision=revision, tqdm_class=bar))
        except huggingface_hub.errors.RemoteEntryNotFoundError as error:
            if not _is_missing(error):
                raise
        except huggingface_hub.errors.LocalEntryNotFoundError as error:
            # When the hub fails, the client falls back on the files in its cache, but not on the 404s.
            if not _is_missing(error.__cause__) and _in_cache(repo, file, revision) is not False:
                raise
    return None


@contextmanager
def _explaining(repo: str, revision: str | None, file: str) -> Iterator[None]:
    """Turn any failure of the hub's client into a `FetchError` that names its cause."""
    from huggingface_hub import errors

    try:
        yield
    except FetchError as refusal:
        raise FetchError(f"`{repo}` cannot be fetched: {refusal.message}.") from None
    except errors.HFValidationError:
        raise FetchError(f"`{repo}` cannot be fetched: that is not a valid hub id.") from None
    except Exception as error:  # its transports share no base class, and their messages may hold signed URLs
        is_uncached = isinstance(error, errors.LocalEntryNotFoundError)
        cause = (error.__cause__ or error) if is_uncached else error
        if isinstance(cause, errors.HfHubHTTPError):
            raise FetchError(f"`{repo}` cannot be fetched: {_describe_answer(cause, revision, file)}") from None
        if is_uncached or isinstance(error, errors.OfflineModeIsEnabled):
            problem = f"the hub cannot be reached, and `{file}` is not in the local cache"
        else:
            reason = getattr(error, "strerror", None) or type(error).__name__
            problem = f"the connection or the download failed ({reason})"
        raise OfflineError(f"`{repo}` cannot be fetched: {problem}.") from None


def _describe_answer(error: "HfHubHTTPError", revision: str | None, file: str) -> str:
    from huggingface_hub import errors

    status = error.response.status_code
    words = re.sub(r"\?\S+=\S*", "", " ".join((error.server_message or "").split()))  # a query may be a signature
    quote = f' The hub says: "{words[:_LONGEST_QUOTE]}"' if words else ""
    if isinstance(error, errors.GatedRepoError):
        otherwise = "To plan it without access, paste its config.json."
        return f"it is gated. Accept its terms on the hub, and {_LOG_IN}. {otherwise}{quote}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"the hub has no such repository, or it is private. For a private one, {_LOG_IN}.{quote}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision `{revision}`."
    advice = {
        401: f" Give it a valid token: {_LOG_IN}.",
        403: f" Give it a token that may read this repository: {_LOG_IN}.",
        429: f" That is its rate limit. Try again later, or for a higher limit {_LOG_IN}.",
    }
    return f"the hub answered with HTTP status {status} for `{file}`.{advice.get(status, '')}{quote}"
