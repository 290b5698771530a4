"""The repeated layers of a model, as its scopes and names show them."""

import re
from functools import lru_cache

_LAYER_NUMBER = re.compile(r"(?<![^.])\d+(?=\.)")


def scope_of_module(path: str) -> tuple[str, ...]:
    """From a module's name in PyTorch. An index stays with its list's name: `layer.0`."""
    return tuple(re.findall(r"[^.]+(?:\.[0-9]+(?![^.]))*", path))


@lru_cache(maxsize=1 << 12)
def layer_of(scope: tuple[str, ...]) -> tuple[str, ...]:
    """A scope as far as its numbered layer, or nothing outside any layer."""
    return next((scope[: depth + 1] for depth, name in enumerate(scope) if name.rpartition(".")[2].isdecimal()), ())


@lru_cache(maxsize=1 << 14)
def family_of(name: str) -> str:
    """The glob for the same tensor in every layer: `layer.3.weight` gives `layer.*.weight`."""
    return _LAYER_NUMBER.sub("*", name)
