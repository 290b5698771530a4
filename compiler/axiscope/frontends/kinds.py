"""Tells what kind of file something is by how it starts, and names one that stands in the wrong place."""

import json
import re
from typing import Literal

from axiscope.errors import AxiscopeError

Kind = Literal["safetensors", "pickle", "zip", "onnx", "json", "pointer", "page", "reply", "other"]
START_BYTES = 1024
PICKLE_REFUSAL = (
    "Axiscope never reads a pickle, since loading one can run any code. Save the model as safetensors, or export it "
    "with `torch.export.save`."
)

# In this order, since a safetensors file starts with a length, which can look like any other start.
_BINARY: dict[Kind, bytes] = {
    "safetensors": rb'....\0\0\0\0\{"',
    "pickle": rb"\x80[\x02-\x05]|PK\x03\x04.*/data\.pkl",
    "zip": rb"PK\x03\x04",
    "onnx": rb"\x08",  # writers begin with the field `ir_version`
}
_TEXT: dict[Kind, str] = {
    "json": r"\{",
    "pointer": r"version https://git-lfs",
    "page": r"(<.*)?<(!doctype|html|head|body|title|h1)",
    "reply": r"[45]\d\d:? [a-z]|(entry|repository) not found|invalid username or password|access to model|<\?xml",
}
_DESCRIPTIONS: dict[Kind, str] = {
    "safetensors": "a safetensors file, which holds only weights. Open its folder or hub id, or its config.json.",
    "pickle": f"a pickle. {PICKLE_REFUSAL}",
    "zip": "a .zip archive. Open it as a file of its own.",
    "onnx": "an ONNX model, whole or truncated. Open it as a file of its own.",
    "json": "JSON. A model's config opens as a file of its own, or as the request's `config`.",
    "pointer": "a Git LFS pointer, which only stands for the real file. Fetch that with `git lfs pull`.",
    "page": "an HTML page. Download the raw file instead of the page that shows it.",
    "reply": "a server's error message, which a failed download left behind. Download the file again.",
}


def kind_of(start: bytes) -> Kind:
    """From the first `START_BYTES` of a file. A script is `other`."""
    text = start.decode(json.detect_encoding(start), errors="replace").lstrip().lower()
    matches = [kind for kind, pattern in _BINARY.items() if re.match(pattern, start, re.DOTALL)]
    matches += [kind for kind, pattern in _TEXT.items() if re.match(pattern, text, re.DOTALL)]
    return matches[0] if matches else "other"


def refuse_other_kinds(start: bytes, subject: str, *wanted: Kind, line: int | None = None) -> None:
    """Say what `subject` is, if it is of a known kind and not one of those that are wanted."""
    if (kind := kind_of(start)) not in (*wanted, "other"):
        raise AxiscopeError(f"{subject} is {_DESCRIPTIONS[kind]}", line, line and 1) from None
