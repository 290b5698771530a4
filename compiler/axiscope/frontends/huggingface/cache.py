"""The contexts of serving, in which each layer keeps its keys and values as state.

A cache is `[batch, slot, head, feature]`, and position p lies in slot `p % slots`. So a layer with a window or chunks
has only that many slots, and writes over what no later token can see.
"""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

from axiscope.frontends.huggingface import forms
from axiscope.frontends.huggingface.context import Context, Sight
from axiscope.frontends.huggingface.modules import ModuleBuilder
from axiscope.ir.arithmetic import add, call, cast, checked, const, floor_mod, select, subtract, within
from axiscope.ir.expression import INDEX, Expr, Load
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.graph import Node
from axiscope.ir.types import TensorType

POSITION = "position"
CACHE = "cache"  # ends the name of each one
_LARGEST = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}


class Cache(NamedTuple):
    kind: Literal["prefill", "decode"]
    length: int  # the most positions that a sequence has
    dtype: str


def context_of(make: ModuleBuilder, seq: int, cache: Cache | None) -> Context:
    if cache is None:
        return Context(make, seq)
    return (Prefill if cache.kind == "prefill" else Decode)(make, seq, cache)


class _Cached(Context):
    has_cache = True

    def __init__(self, make: ModuleBuilder, seq: int, cache: Cache) -> None:
        super().__init__(make, seq)
        self._cache = cache
        self._written: dict[Node, Node] = {}  # layers that share their keys share the cache

    def last(self, x: Node) -> Node:
        if self._seq == 1:
            return x
        ends = {"begin": (self._seq - 1,), "end": (self._seq,)}
        return self._make.apply("strided_slice", [x], "last_token", axes=(1,), strides=(1,), **ends)

    def _slots(self, sight: Sight) -> int:
        return min(self._cache.length, sight.window or sight.chunk or self._cache.length)

    def _write(self, name: str, new: Node, sight: Sight, *position: Node) -> Node:
        if new not in self._written:
            make, (batch, _, *heads) = self._make, new.type.shape
            type = TensorType((batch, self._slots(sight), *heads), self._cache.dtype)
            cache = make.builder.parameter(f"{make.prefix}{name}_{CACHE}", type, "state")
            form, operands = _with_step if position else _with_prompt, [cache, new, *position]
            written = self._written[new] = make.nest(form, operands, f"{name}_{CACHE}_written", "write_cache")
            written.replaces = cache
            if self.reads_cache:
                make.name_axes(written, None, "context" if type.shape[1] == self._cache.length else "window")
        return self._written[new]


class Prefill(_Cached):
    """A prompt from position 0 on. It attends to its keys as they are computed, whatever type the cache has."""

    def keep(self, sight: Sight, **tensors: Node) -> list[Node]:
        for name, new in tensors.items():
            self._write(name, new, sight)
        return list(tensors.values())


class Decode(_Cached):
    """Tokens from the input `position` on. With more than one, no cache may come round to its first slot again."""

    reads_cache = True

    def __init__(self, make: ModuleBuilder, seq: int, cache: Cache) -> None:
        super().__init__(make, seq, cache)
        self._position = make.builder.parameter(POSITION, TensorType((), INDEX), "input")

    def positions(self, name: str) -> Node:
        return self._make.nest(_positions, [self._position], name, "positions", self._seq, self._cache.length)

    def _turning(self) -> list[Node]:
        return [self.positions("position_ids")]

    def keep(self, sight: Sight, **tensors: Node) -> list[Node]:
        make, kept = self._make, []
        for name, new in tensors.items():
            held = self._write(name, new, sight, self._position)
            is_same = held.type.dtype == new.type.dtype
            kept.append(held if is_same else make.apply("astype", [held], f"cached_{name}", dtype=new.type.dtype))
        return kept

    def _masked(self, scores: Node, sight: Sight) -> Node:
        operands = [scores, self._position]
        return self._make.nest(_masked, operands, "masked_scores", "causal_mask", sight.chunk, self._cache.length)


def _start(operand: int, length: int) -> Expr:
    """The clamp changes no position that passes its check, and lets range analysis read the mask."""
    return call("minimum", call("maximum", Load(INDEX, operand, ()), 0), length - 1)


def _positions(position: TensorType, seq: int, length: int) -> Form:
    (token,) = spatial_loops((seq,))
    return Form((position,), (seq,), checked(add(Load(INDEX, 0, ()), token), length))


def _stored(value: Expr, dtype: str) -> Expr:
    """An 8-bit float saturates, as it does in engines."""
    if most := _LARGEST.get(dtype):
        value = call("minimum", call("maximum", value, -most), most)
    return cast(value, dtype)


@lru_cache(maxsize=256)
def _with_prompt(cache: TensorType, new: TensorType) -> Form:
    """Each slot gets the last of the positions that fall in it."""
    batch, slot, head, feature = spatial_loops(cache.shape)
    first = new.shape[1] - cache.shape[1]
    token = add(floor_mod(subtract(slot, first), cache.shape[1]), first)
    return Form((cache, new), cache.shape, _stored(forms.load(1, new, batch, token, head, feature), cache.dtype))


@lru_cache(maxsize=256)
def _with_step(cache: TensorType, new: TensorType, position: TensorType) -> Form:
    batch, slot, head, feature = loops = spatial_loops(cache.shape)
    token = subtract(slot, floor_mod(Load(INDEX, 2, ()), cache.shape[1]))
    value = forms.load(1, new, batch, token if new.shape[1] > 1 else const(0), head, feature)
    body = select(within([token], new.shape[1:2]), _stored(value, cache.dtype), forms.load(0, cache, *loops))
    return Form((cache, new, position), cache.shape, body)


@lru_cache(maxsize=256)
def _masked(scores: TensorType, position: TensorType, chunk: int | None, length: int) -> Form:
    """Whatever a window's slots hold is within the window. A chunk's later slots still hold the chunk before."""
    loops, start = spatial_loops(scores.shape), _start(1, length)
    is_seen = call("less_equal", loops[3], add(floor_mod(start, chunk) if chunk else start, loops[2]))
    body = select(is_seen, forms.load(0, scores, *loops), const(-math.inf, scores.dtype))
    return Form((scores, position), scores.shape, body)
