"""What the forward pass saves for the backward pass."""

from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import const, rewrite, select, within
from axiscope.ir.expression import Expr, Load
from axiscope.ir.form import Form
from axiscope.ir.graph import Node, Program
from axiscope.ir.layers import layer_of
from axiscope.ops.elementwise import STOP_GRADIENT

MOST_INLINED = 4  # ops in a row


class Reading(NamedTuple):
    """An op as the backward pass sees it. Its loops are the op's own."""

    form: Form
    operands: tuple[Node, ...]


class Saving:
    def __init__(self, program: Program, recompute: str) -> None:
        self._graph, self._annotated, self._recompute = program.graph.without_inner, program.annotations, recompute
        self._has_layers = any(layer_of(node.scope) for node in self._graph.nodes)
        self._readings: dict[Node, Reading] = {}
        self._from_inputs = set(self._graph.with_role("input"))
        for node in self._graph.nodes:
            if not self._from_inputs.isdisjoint(node.operands):
                self._from_inputs.add(node)

    def is_kept(self, node: Node) -> bool:
        """A program without numbered layers is one layer."""
        if self._recompute == "none" or node.form is None or node not in self._from_inputs or node in self._annotated:
            return True
        if self._recompute == "selective" and node.form.is_contraction:
            return True
        layer = layer_of(node.scope)
        is_border = any(layer_of(reader.scope) != layer for reader in self._graph.consumers[node])
        return self._has_layers and (is_border or not layer)

    def reading(self, node: Node) -> Reading:
        """It reads through a view of a weight, which may be a gathered copy, and through what a kernel would fuse."""
        if node not in self._readings:
            assert node.form is not None
            form, operands = node.form, list(node.operands)
            for number in range(len(operands)):
                for _ in range(MOST_INLINED):
                    if not ((inner := operands[number].form) and self._is_passed(operands[number], node.form)):
                        break
                    form, operands[number] = _inlined(form, number, inner), operands[number].operands[0]
            self._readings[node] = Reading(form, tuple(operands))
        return self._readings[node]

    def _is_passed(self, operand: Node, reader: Form) -> bool:
        form = operand.form
        assert form is not None
        if (
            operand.op == STOP_GRADIENT
            or len(form.operands) != 1
            or form.reductions
            or form.operands[0].size != form.size
        ):
            return False
        if operand not in self._from_inputs:
            return isinstance(form.body, Load)
        is_elementwise = not reader.reductions and reader.shape == form.shape == form.operands[0].shape
        return is_elementwise and len(self._graph.consumers[operand]) == 1 and operand not in self._annotated


@lru_cache(maxsize=1 << 12)
def _inlined(form: Form, number: int, inner: Form) -> Form:
    def load(old: Load, indices: tuple[Expr, ...]) -> Expr:
        if old.operand != number:
            return Load(old.dtype, old.operand, indices)
        at = dict(zip(inner.loops, indices, strict=True))
        value = rewrite(inner.body, at, lambda source, place: Load(source.dtype, number, place))
        return select(within(indices, inner.shape), value, const(0, old.dtype))

    operands = (*form.operands[:number], *inner.operands, *form.operands[number + 1 :])
    return Form(operands, form.shape, rewrite(form.body, {}, load))
