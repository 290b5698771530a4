"""Quantised checkpoints whose config.json does not say so. A file beside it does."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.config import read_json

_MODELOPT = "hf_quant_config.json"
# Early releases of AutoGPTQ and AutoAWQ wrote only these.
_OLDER = {"quantize_config.json": "GPTQ", "quant_config.json": "AWQ"}


def refuse_quantized(fetch: Callable[[str], Path | None]) -> None:
    """`fetch` gives a file that lies beside the config, or None."""
    if path := fetch(_MODELOPT):
        refuse_modelopt(read_json(path, f"`{_MODELOPT}`"))
    for file, method in _OLDER.items():
        if fetch(file):
            raise _refusal(file, method)


def refuse_modelopt(document: Mapping[str, Any]) -> None:
    """ModelOpt leaves `quant_algo` null if it quantised only the KV cache, which a plan does not have."""
    section = document.get("quantization", document)
    if isinstance(section, Mapping) and (algorithm := section.get("quant_algo")):
        raise _refusal(_MODELOPT, str(algorithm)[:80])


def _refusal(file: str, method: str) -> AxiscopeError:
    return AxiscopeError(
        f"`{file}` says that the weights are quantised as {method}, which Axiscope does not implement. "
        "To plan the unquantised model, paste its config.json, or open a copy of that in another folder."
    )
