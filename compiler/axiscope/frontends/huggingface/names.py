"""The names that checkpoints have for one module. They differ in what wraps the model, and with their age."""

import re
from functools import lru_cache

_ROOTS = re.compile(r"^((model|transformer|language_model)\.)+")
_RENAMED = {"block_sparse_moe": "mlp", "w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}
_OLD_WORDS = re.compile(rf"\b({'|'.join(_RENAMED)})\b")
_OLDER = {new: old for old, new in _RENAMED.items()}


def short_name(name: str) -> str:
    """Without the modules that hold the whole model, and in today's words."""
    name = _OLD_WORDS.sub(lambda word: _RENAMED[word[0]], _ROOTS.sub("", name))
    # transformers saves the layers of Kimi K2.5 under the word for those of its vision model.
    return re.sub(r"^blocks\.", "layers.", name)


@lru_cache(maxsize=16)
def long_names(short: str) -> list[str]:
    """Those that a checkpoint may have for it."""
    older = [".".join(_OLDER.get(word, word) for word in short.split("."))] if ".experts." in short else []
    roots = ("", "model.", "language_model.", "language_model.model.", "model.language_model.")
    return [root + name for root in roots for name in (short, *older)]
