"""Where a step's tokens stand, and what they attend to."""

from functools import partial
from typing import NamedTuple

from axiscope.frontends.huggingface import forms
from axiscope.frontends.huggingface.modules import ModuleBuilder
from axiscope.frontends.huggingface.rotary import Rotary
from axiscope.ir.graph import Node


class Sight(NamedTuple):
    """How one layer's queries score its keys."""

    scale: float
    window: int | None = None  # how many positions a token sees, itself among them
    chunk: int | None = None  # a token sees only its own block of so many positions
    cap: float | None = None  # a score becomes `cap * tanh(score / cap)`
    sinks: Node | None = None  # for each head, a score that joins the softmax and has no value


class Context:
    """The tokens start at position 0, and see only each other. `cache` has the contexts of serving."""

    has_cache = reads_cache = False

    def __init__(self, make: ModuleBuilder, seq: int) -> None:
        self._make, self._seq = make, seq

    def positions(self, name: str) -> Node:
        return self._make.apply("arange", [], name, start=0, step=1, count=self._seq, dtype="int64")

    def waves(self, rotary: Rotary) -> list[Node]:
        """The cosines and sines of the tokens' angles, in the current module."""
        make = self._make
        operands = [make.builder.constant(f"{make.prefix}inv_freq", rotary.frequencies), *self._turning()]
        table = partial(forms.rotary_table, seq=self._seq, amplitude=rotary.amplitude, dtype=make.dtype)
        return [make.nest(partial(table, function=wave), operands, wave, f"rotary_{wave}") for wave in ("cos", "sin")]

    def last(self, x: Node) -> Node:
        """The tokens that get logits."""
        return x

    def keep(self, sight: Sight, **tensors: Node) -> list[Node]:
        """Put the new tokens' tensors in caches of these names. Gives them for all the tokens in sight."""
        return list(tensors.values())

    def attend(self, query: Node, key: Node, value: Node, sight: Sight) -> Node:
        key, value = self.keep(sight, key=key, value=value)
        return self.weigh(query, key, value, sight)

    def weigh(self, query: Node, key: Node, value: Node, sight: Sight, width: int | None = None) -> Node:
        """Attention to what `keep` gave. It sums the values' first `width` features, or all."""
        make = self._make
        scores = make.nest(forms.scores, [query, key], "scores", "attention_scores", sight.scale)
        if sight.cap:
            scores = make.nest(forms.capped, [scores], "capped_scores", "soft_cap", sight.cap)
        scores = self._masked(scores, sight)
        if sight.sinks:
            scores = make.nest(forms.with_sinks, [scores, sight.sinks], "scores_and_sinks", "attention_sinks")
        probabilities = make.apply("nn.softmax", [scores], "probabilities", axis=3)
        return make.nest(forms.context, [probabilities, value], "context", "attention_context", width)

    def _turning(self) -> list[Node]:
        """The positions, unless they count from 0."""
        return []

    def _masked(self, scores: Node, sight: Sight) -> Node:
        return self._make.nest(forms.masked, [scores], "masked_scores", "causal_mask", sight.window, sight.chunk)
