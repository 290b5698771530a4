"""The loss of one microbatch, at the end of a forward graph."""

from dataclasses import replace
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import add, call, cast, const, divide, multiply, reduce, select, subtract, variable
from axiscope.ir.expression import Expr
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.graph import Graph, Node, Program
from axiscope.ir.names import Names
from axiscope.ir.types import FLOATS, Shape, working_dtype
from axiscope.ops import form_of
from axiscope.ops.registry import Tensor

LOSS = "loss"


class Loss(NamedTuple):
    program: Program  # whose one output is the loss
    fixed: frozenset[Node]  # tensors that it does not depend on, although it reads them
    terms: int  # of its mean


def with_loss(program: Program) -> Loss:
    """For a language model, the cross-entropy of each next token. Otherwise a scalar output, or its mean square."""
    graph = program.graph
    if (output := next((node for node in graph.outputs if node.type.dtype in FLOATS), None)) is None:
        raise AxiscopeError("Training needs an output of floats to make its loss from, and this program has none.")
    if not output.type.size:
        raise AxiscopeError(f"`{output.name}` has no elements, so there is no loss to train on.")
    names = Names(graph.by_name)
    if taken := graph.by_name.get(LOSS):  # that is the name of the step's first output
        taken.name = names.claim(f"{LOSS}.value")
    tail = _Tail(names)
    if program.model:
        fixed, terms = tail.cross_entropy(output, graph.with_role("input")[0])
    else:
        fixed, terms = tail.mean_square(output)
    return Loss(replace(program, graph=Graph((*graph.nodes, *tail.nodes), (tail.nodes[-1],))), fixed, terms)


def _tensors(*nodes: Node) -> list[Tensor]:
    return [Tensor(position, *node.type) for position, node in enumerate(nodes)]


class _Tail:
    def __init__(self, names: Names) -> None:
        self.nodes, self._names = list[Node](), names

    def _append(self, name: str, op: str, operands: tuple[Node, ...], form: Form, attributes: dict[str, Any]) -> Node:
        self.nodes.append(
            Node(self._names.claim(f"{LOSS}.{name}"), form.result, op, operands, attributes, form, (LOSS,))
        )
        return self.nodes[-1]

    def _apply(self, name: str, op: str, *operands: Node, **attributes: Any) -> Node:
        return self._append(
            name, op, operands, form_of(op, tuple(each.type for each in operands), attributes), attributes
        )

    def _nest(self, name: str, function: str, shape: Shape, body: Expr, *operands: Node) -> Node:
        form = Form(tuple(each.type for each in operands), shape, body)
        return self._append(name, "call_tir", operands, form, {"function": function})

    def mean_square(self, output: Node) -> tuple[frozenset[Node], int]:
        loops = [variable(f"k{axis}", size) for axis, size in enumerate(output.type.shape)]
        body = cast(_tensors(output)[0](*loops), working_dtype(output.type.dtype))
        if loops:
            body = divide(reduce("add", loops, multiply(body, body)), output.type.size)
        self._nest("mean", "mean_square" if loops else "scalar_loss", (), body, output)
        return frozenset(), output.type.size

    def cross_entropy(self, logits: Node, ids: Node) -> tuple[frozenset[Node], int]:
        """Each of its three reductions along the vocabulary leaves one number a token, and only that is sent."""
        sequences, tokens, vocabulary = logits.type.shape
        if tokens < 2:
            raise AxiscopeError("A language model learns each next token, so training needs a `seq` of 2 or more.")
        shape, wide = (sequences, tokens, 1), working_dtype(logits.type.dtype)
        sequence, token, _ = spatial_loops(shape)
        # No split passes through the clamp. A plain shift would offer the logits its own cut, one token off theirs.
        following = call("minimum", add(token, 1), tokens - 1)
        labels = self._nest("labels", "next_tokens", shape, _tensors(ids)[0](sequence, following), ids)
        target = self._apply("target", "gather_elements", logits, labels, axis=2)
        largest = self._apply("largest", "max", logits, axis=(2,), keepdims=True)

        word, (logit, shift) = variable("k", vocabulary), _tensors(logits, largest)
        odds = call(
            "exp", subtract(cast(logit(sequence, token, word), wide), cast(shift(sequence, token, const(0)), wide))
        )
        total = self._nest("sum", "sum_of_exponentials", shape, reduce("add", [word], odds), logits, largest)

        loops, count = (variable("k0", sequences), variable("k1", tokens)), sequences * (tokens - 1)
        top, summed, own = (cast(each(*loops, const(0)), wide) for each in _tensors(largest, total, target))
        surprise = select(
            call("less", loops[1], tokens - 1), add(subtract(top, own), call("log", summed)), const(0, wide)
        )
        self._nest("mean", "cross_entropy", (), divide(reduce("add", loops, surprise), count), largest, total, target)
        return frozenset([largest]), count
