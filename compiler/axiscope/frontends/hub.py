"""Fetches model files from the Hugging Face hub, through its own cache."""

import re
from pathlib import Path

from axiscope.errors import AxiscopeError

_DEFAULT_FILES = ("onnx/model.onnx", "model.onnx")
_REPOSITORY = re.compile(r"([\w][\w.-]{0,95}/)?[\w][\w.-]{0,95}", re.ASCII)
# No part of it starts with a dot, so it cannot climb out of a URL or of the cache.
_RELATIVE_PATH = re.compile(r"[\w][\w .+=()@-]{0,199}(/[\w][\w .+=()@-]{0,199}){0,9}")


def fetch_onnx(repo: str, file: str | None = None, revision: str | None = None) -> Path:
    """The local copy of a repository's ONNX file, which is downloaded unless the cache has it."""
    if not _REPOSITORY.fullmatch(repo) or ".." in repo or "--" in repo:
        raise AxiscopeError(f"`{repo[:200]}` is not a hub id. One looks like `Xenova/all-MiniLM-L6-v2`.")
    if file is not None and not (_RELATIVE_PATH.fullmatch(file) and file.lower().endswith(".onnx")):
        raise AxiscopeError(
            f"`{file[:200]}` is not the path of an ONNX file in a repository, such as `onnx/model.onnx`."
        )
    if revision is not None and not _RELATIVE_PATH.fullmatch(revision):
        raise AxiscopeError(f"`{revision[:200]}` is not a revision. Give a branch, a tag or a commit.")
    names = _DEFAULT_FILES if file is None else (file,)
    failures = []
    for name in names:
        try:
            if path := _download(repo, name, revision):
                return path
        except AxiscopeError as error:  # offline, the next name may still be in the cache
            failures.append(error)
    if failures:
        raise failures[0]
    raise AxiscopeError(
        f"`{repo}` has no {' and no '.join(f'`{name}`' for name in names)}. Name its ONNX file in `file`."
    )


def _download(repo: str, file: str, revision: str | None) -> Path | None:
    """None if the repository has no such file."""
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(repo, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        problem = "it is gated. Accept its terms on the hub, and set HF_TOKEN where Axiscope runs"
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
        problem = f"the download failed ({getattr(error, 'strerror', None) or type(error).__name__})"
    raise AxiscopeError(f"`{repo}` cannot be fetched: {problem}.")
