"""Op strategies: for each kind of op, a generic function that picks one of a target's implementations."""

from collections.abc import Callable, Sequence
from typing import Self

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.ir.form import Form
from axiscope.ops import OPS
from axiscope.ops.attention import ATTENTION
from axiscope.ops.attention_gradient import ATTENTION_BACKWARD
from axiscope.ops.scatter import SCATTER
from axiscope.targets.generic import GenericFunc, Override, overrides
from axiscope.targets.records import TUNED
from axiscope.targets.registry import backends_with_key
from axiscope.targets.target import Target

# Given a kernel's form and the names of the implementations that suit it, best first, it returns one of them.
Strategy = Callable[[Form, Sequence[str]], str]


def op_kind(name: str) -> str:
    """The kind that a user means. `softmax` will do for `nn.softmax`."""
    kinds = [*OPS, ATTENTION, "call_tir", "call_packed", "gradient", ATTENTION_BACKWARD, SCATTER, "adamw"]
    for spelling in (name, f"nn.{name}"):
        if spelling in kinds:
            return spelling
    raise AxiscopeError(f"There is no kind of op called `{name[:80]}`.{did_you_mean(name, kinds)}")


def _best_offered(form: Form, offered: Sequence[str]) -> str:
    return offered[0]


def _as_its_softmax(form: Form, offered: Sequence[str]) -> str:
    return str(op_strategy("nn.softmax")(form, offered))


_strategies = {ATTENTION: GenericFunc(_as_its_softmax)}


def op_strategy(op: str) -> GenericFunc:
    """The strategy of a kind of op."""
    return _strategies.setdefault(op_kind(op), GenericFunc(_best_offered))


def choose(op: str, target: Target, form: Form, offered: Sequence[str]) -> str:
    with target:
        name: str = op_strategy(op)(form, offered)
    if name not in offered:
        raise AxiscopeError(f"The strategy of `{op}` on {target} chose {name!r}, and not one of {', '.join(offered)}.")
    return name


class TempOpStrategy:
    """Overrides an op's strategy on a target or a target key, for this thread and this `with` block.

    `strategy` is a function, or the name of the implementation to use for every kernel that it suits.
    """

    def __init__(self, op: str, target: str | Target, strategy: str | Strategy) -> None:
        key = str(target).partition(":")[0].strip().lower()
        names = dict.fromkeys(name for backend in backends_with_key(key) for name in backend.implementations)
        if callable(strategy):
            self._override = Override(op_strategy(op), key, strategy)
        elif strategy in (*names, TUNED):
            self._override = Override(op_strategy(op), key, _preferring(strategy))
        else:
            raise AxiscopeError(f"`{key}` has no implementation `{str(strategy)[:80]}`. It has {', '.join(names)}.")

    def __enter__(self) -> Self:
        overrides.set((*overrides.get(), self._override))
        return self

    def __exit__(self, *exception: object) -> None:
        overrides.set(overrides.get()[:-1])


def _preferring(name: str) -> Strategy:
    return lambda form, offered: name if name in offered else offered[0]
