"""The backward pass of a graph: each op's gradient in reverse order, and whatever is computed again for it."""

from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from functools import lru_cache
from functools import reduce as fold
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import add, affine, cast, const
from axiscope.ir.expression import Expr, Load, Reduce
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.graph import Node, Origin, Phase, Program
from axiscope.ir.liveness import live
from axiscope.ir.names import Names
from axiscope.ir.types import FLOATS, TensorType
from axiscope.ops.attention import ATTENTION
from axiscope.ops.attention_gradient import ATTENTION_BACKWARD, PASSES
from axiscope.ops.elementwise import STOP_GRADIENT
from axiscope.ops.experts import MATMULS
from axiscope.ops.scatter import SCATTER, scatter_of
from axiscope.passes.gradient.adjoints import Piece, Tape, adjoint_pieces, is_copy
from axiscope.passes.gradient.attention import attention_pieces
from axiscope.passes.gradient.saving import Reading, Saving

Gathered = Callable[[Node, list[Node]], None]


@lru_cache(maxsize=1 << 12)
def pieces_of(form: Form, wanted: frozenset[int]) -> tuple[Piece | None, ...]:
    return attention_pieces(form, wanted) or adjoint_pieces(form, wanted)


@lru_cache(maxsize=1 << 12)
def _has_slope(form: Form, operands: frozenset[int]) -> bool:
    return form.body in Tape(form, operands).varying(form.body)


@lru_cache(maxsize=1 << 10)
def elementwise(types: tuple[TensorType, ...], function: Callable[..., Expr], *settings: Any) -> Form:
    """`function` takes the settings, and then an element of each operand. Those of no axes are broadcast."""
    shape = max((type.shape for type in types), key=len)
    place = tuple(affine([(loop, 1)]) for loop in spatial_loops(shape))
    elements = (Load(type.dtype, number, place if type.shape else ()) for number, type in enumerate(types))
    return Form(types, shape, function(*settings, *elements))


def total(dtype: str, *terms: Expr) -> Expr:
    return fold(add, (cast(term, dtype) for term in terms))


class Appender:
    """Adds the nodes that follow a forward graph."""

    def __init__(self, program: Program) -> None:
        self.nodes, self._names = list[Node](), Names(program.graph.by_name)
        self.phase: Phase = "backward"

    def op(self, name: str, op: str, form: Form, operands: Sequence[Node], origin: Origin, near: Node) -> Node:
        node = Node(self._names.claim(name), form.result, op, tuple(operands), {}, form, near.scope, near.span)
        node.phase, node.origin, home = self.phase, origin, origin.like or origin.op
        node.fill = home.fill.of(form.shape) if home and home.fill else None
        self.nodes.append(node)
        return node

    def state(self, name: str, type: TensorType, origin: Origin, near: Node) -> Node:
        node = Node(self._names.claim(name), type, "state", scope=near.scope, phase=self.phase, origin=origin)
        self.nodes.append(node)
        return node

    def rename(self, node: Node, name: str) -> None:
        node.name = self._names.claim(name)


class Backward:
    """Of the graph's one output, times `scale`. No gradient passes through the tensors that are `fixed`."""

    def __init__(self, program: Program, appender: Appender, learning: Set[Node], fixed: Set[Node], recompute: str):
        self._graph, self._appender, self._annotated = program.graph.without_inner, appender, program.annotations
        self._saving, self._learning = Saving(program, recompute), learning
        self._needed = live(self._graph.nodes, self._graph.outputs)
        self._varying = set(learning)
        for node in self._needed:
            wanted = node not in fixed and node.op != STOP_GRADIENT and self._wanted(node.operands)
            if wanted and (_has_slope(node.form, wanted) if node.form else node.type.dtype in FLOATS):
                self._varying.add(node)
        self._terms: dict[Node, list[Node]] = defaultdict(list)
        self._again: dict[Node, Node] = {}

    def _wanted(self, operands: Sequence[Node]) -> frozenset[int]:
        return frozenset([number for number, operand in enumerate(operands) if operand in self._varying])

    def run(self, scale: float, gathered: Gathered) -> None:
        """`gathered` is given each weight with the terms of its gradient, as soon as they are all there."""
        (loss,) = self._graph.outputs
        seed = Form((), (), const(scale, loss.type.dtype))
        self._terms[loss].append(
            self._appender.op(f"{loss.name}.grad", "full", seed, (), Origin("gradient", loss), loss)
        )
        first_readers = {operand: node for node in reversed(self._needed) for operand in node.operands}
        for node in reversed(self._needed):
            if node.operands and self._terms.get(node):
                self._differentiate(node)
            for weight in node.operands:
                if weight in self._learning and first_readers[weight] is node and self._terms.get(weight):
                    gathered(weight, self._terms.pop(weight))

    def refusal(self, weight: Node) -> AxiscopeError | None:
        """Why a weight that the loss depends on has got no gradient."""
        reached = {weight}
        for node in (node for node in self._needed if node.op != STOP_GRADIENT):
            if read := frozenset(number for number, operand in enumerate(node.operands) if operand in reached):
                if not (node.form and _has_slope(node.form, read)):
                    advice = f"`{weight.name}` reaches the loss only through such ops, so leave it out of `trainable`."
                    return _no_gradient(node, advice)
                reached.add(node)
        return None

    def _gradient(self, node: Node) -> Node:
        terms = self._terms.pop(node)
        if len(terms) == 1:
            if terms[0].origin and terms[0].origin.like is node and node not in self._graph.outputs:
                self._appender.rename(terms[0], f"{node.name}.grad")
            return terms[0]
        # The terms of one module lie alike, so if they are added first, one collective finishes them all.
        modules: dict[tuple[str, ...], list[Node]] = defaultdict(list)
        for term in terms:
            modules[term.scope[:-1]].append(term)
        if any(term.origin and term.origin.op and term.origin.op.fill for term in terms) and len(modules) > 1:
            terms = [self._sum(node, own, "grad_term") if own[1:] else own[0] for own in modules.values()]
        return self._sum(node, terms, "grad")

    def _sum(self, node: Node, terms: list[Node], ending: str) -> Node:
        form = elementwise(tuple(term.type for term in terms), total, node.type.dtype)
        return self._appender.op(f"{node.name}.{ending}", "add", form, terms, Origin("gradient", node), node)

    def _differentiate(self, node: Node) -> None:
        if node.form is None:
            raise _no_gradient(node, "It lies between a weight that learns and the loss.")
        form, operands = reading = self._saving.reading(node)
        made: list[Node | None] = [*operands, self._gradient(node), node]
        for piece in pieces_of(form, self._wanted(operands)):
            made.append(piece and self._add_piece(node, reading, piece, [made[number] for number in piece.operands]))

    def _add_piece(self, node: Node, reading: Reading, piece: Piece, operands: list[Node | None]) -> Node:
        read = [each if each.origin else self._saved(each) for each in operands if each]
        like = None if piece.term_of is None else reading.operands[piece.term_of]
        if like and like not in self._learning and node not in self._annotated and is_copy(piece.form):
            made = read[0]  # as for both sides of an addition
        else:
            name = f"{like.name}.grad_term" if like else f"{node.name}.{piece.label}"
            origin = Origin("gradient" if like else "helper", like, node, piece.follows)
            made = self._appender.op(name, _kind(node, piece), piece.form, read, origin, node)
            made.attributes = {"passes": PASSES[piece.label]} if made.op == ATTENTION_BACKWARD else {}
        if like:
            self._terms[like].append(made)
        return made

    def _saved(self, wanted: Node) -> Node:
        """The tensor itself, or else a copy that is computed now."""
        waiting = [wanted]
        while waiting:
            if (node := waiting[-1]) in self._again or self._saving.is_kept(node):
                self._again.setdefault(waiting.pop(), node)
                continue
            form, operands = self._saving.reading(node)
            if missing := [operand for operand in operands if operand not in self._again]:
                waiting += reversed(missing)
                continue
            loops = (*form.loops, *(loop for reduction in form.reductions for loop in reduction.loops))
            origin = Origin("recomputed", node, node, tuple(zip(loops, loops, strict=True)))
            read = [self._again[operand] for operand in operands]
            self._again[node] = self._appender.op(f"{node.name}.recomputed", node.op, form, read, origin, node)
        return self._again[wanted]


def _kind(node: Node, piece: Piece) -> str:
    if node.op == ATTENTION and piece.label in PASSES:
        return ATTENTION_BACKWARD
    if piece.form.is_contraction and node.op in MATMULS and isinstance(piece.form.body, Reduce):
        return node.op
    return SCATTER if scatter_of(piece.form) else "gradient"


def _no_gradient(node: Node, consequence: str) -> AxiscopeError:
    op = node.attributes.get("function", node.op)
    return AxiscopeError(f"`{node.name}` is made by `{op}`, which has no gradient. {consequence}", *node.span or ())
