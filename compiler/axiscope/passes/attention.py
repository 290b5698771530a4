"""Makes one op of attention, wherever a program spells it out as a product, a softmax and a second product.

    q, k ── dot ── scale, cap, mask … ── softmax ── casts, zeros for empty rows … ── weighted sum ── result
           └──────────────────────── inner tensors ──────────────────────────────┘

The weighted sum becomes the op in place, so its readers and its annotations still find it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

from axiscope.ir.arithmetic import add, call, cast, const, multiply, rewrite, select, variable
from axiscope.ir.composition import Wiring, inlined, renumbered
from axiscope.ir.expression import Apply, Const, Expr, Load, Reduce, Var, loads_in, reductions_in
from axiscope.ir.form import Form
from axiscope.ir.graph import Graph, Node, Program, Spelling
from axiscope.ir.types import FLOATS, Shape
from axiscope.ops.attention import ATTENTION, Softmax, attention_of, factors_of, softmax_of
from axiscope.ops.elementwise import STOP_GRADIENT
from axiscope.passes.masks import pattern_of, structured

MAX_STEPS = 12  # on either side of the softmax
MAX_MASK_OPS = 24
MAX_FEATURES = 1024  # of a head. Wider products are layers in their own right, and better split along their sums


def recognise_attention(program: Program) -> Program:
    graph = program.graph
    finder = _Finder(program)
    found = [finder.rewrite(node) for node in graph.nodes if node.op == "nn.softmax"]
    return replace(program, graph=Graph(graph.nodes, graph.outputs)) if any(found) else program


def _is_pointwise(node: Node) -> bool:
    return node.form is not None and not (node.form.reductions or node.form.has_checks or node.op == STOP_GRADIENT)


def _is_product(node: Node) -> bool:
    return node.form is not None and len(node.form.reductions) == 1 and bool(factors_of(node.form.reductions[0]))


class _Finder:
    def __init__(self, program: Program) -> None:
        self._program, self._graph = program, program.graph
        self._position = {node: place for place, node in enumerate(self._graph.nodes)}
        self._patterns: dict[Node, Form | None] = {}
        self._taken: set[Node] = set(self._graph.outputs)

    @cached_property
    def _constant(self) -> set[Node]:
        found: set[Node] = set()
        for node in self._graph.nodes:
            if node.op == "constant" or (node.form and found.issuperset(node.operands)):
                found.add(node)
        return found

    def rewrite(self, softmax: Node) -> bool:
        scores, shift = _unshifted(softmax)
        before, (after, sums) = self._back_to_product(scores, scores.type.size, MAX_STEPS), self._onwards(softmax)
        if not before or len(sums) != 1 or not _is_product(root := sums[0]):
            return False
        inner = sorted(
            {*before, *shift, *self._emptiness(scores, after), softmax, *after}, key=self._position.__getitem__
        )
        if not self._is_private(inner, root):
            return False
        masks = self._masks(list(filter(_is_pointwise, inner)), {node.type.shape[-2:] for node in before}).difference(
            inner
        )
        parts = [*sorted(masks, key=self._position.__getitem__), *inner, root]
        numbers, operands = {node: ~place for place, node in enumerate(parts)}, list[Node]()
        for operand in dict.fromkeys(operand for node in parts for operand in node.operands if operand not in numbers):
            numbers[operand] = len(operands)
            operands.append(operand)
        forms = tuple(form for node in parts if (form := node.form or self._patterns[node]))
        wiring = tuple(tuple(numbers[operand] for operand in node.operands) for node in parts)
        axis = softmax.attributes["axis"] % softmax.type.rank
        if not (op := _as_one_op(forms, wiring, len(masks), ~numbers[scores], ~numbers[softmax], axis)):
            return False
        root.spelling = Spelling(replace(root), tuple(inner), op.reads)
        root.op, root.attributes, root.form = ATTENTION, {}, op.form
        root.operands = tuple(operands[number] for number in op.operands)
        self._taken.update((*inner, root))
        return True

    def _back_to_product(self, node: Node, size: int, steps: int) -> set[Node]:
        """The ops from one product to `node`. A sink adds a column, so the product may be a little smaller."""
        if 2 * node.type.size < size or _is_product(node):
            return {node} if 2 * node.type.size >= size else set()
        found: set[Node] = set()
        for operand in dict.fromkeys(node.operands) if steps and _is_pointwise(node) else ():
            way = self._back_to_product(operand, size, steps - 1)
            found |= way if not found or not found.isdisjoint(way) else set()
        return found and found | {node}

    def _onwards(self, softmax: Node) -> tuple[list[Node], list[Node]]:
        """The elementwise ops and views after the softmax, and the other ops that read any of those."""
        passed, ends = [softmax], list[Node]()
        for node in passed:
            for reader in self._graph.consumers[node]:
                if reader not in passed and reader not in ends:
                    (passed if _is_pointwise(reader) and len(passed) < MAX_STEPS else ends).append(reader)
        return passed[1:], ends

    def _emptiness(self, scores: Node, after: list[Node]) -> list[Node]:
        """The ops that tell from its largest score whether a row sees no key, for one of those `after` the softmax."""
        tests = (test for node in after for test in node.operands if test.op == "equal")
        pairs = ((test.operands[0], test) for test in tests if test.operands[0].op == "max")
        return [node for pair in pairs if pair[0].operands == (scores,) for node in pair]

    def _is_private(self, inner: Sequence[Node], root: Node) -> bool:
        """Whether nothing else reads these tensors, and the program moves none of them on the way."""
        program, members = self._program, {*inner, root}
        asked = {(note.placement, note.mesh) for node in inner if (note := program.annotations.get(node))}
        targets = {program.targets[node] for node in members if node in program.targets}
        is_read = any(not members.issuperset(self._graph.consumers[node]) for node in inner)
        return not is_read and self._taken.isdisjoint(inner) and len(asked) < 2 and len(targets) < 2

    def _masks(self, readers: list[Node], planes: set[Shape]) -> set[Node]:
        """What is better worked out for each score than stored: constants, and whatever spans queries and keys."""
        found: set[Node] = set()
        waiting = list(readers)
        for reader in waiting:
            for node in reader.operands:
                if node in found or node in readers or len(found) == MAX_MASK_OPS:
                    continue
                if node.op == "constant" and node not in self._patterns:
                    self._patterns[node] = pattern_of(node.attributes["value"])
                is_large = (plane := node.type.shape[-2:]) in planes and min(plane, default=0) > 1
                if self._patterns.get(node) or (_is_pointwise(node) and (is_large or node in self._constant)):
                    found.add(node)
                    waiting.append(node)
        return found


def _unshifted(softmax: Node) -> tuple[Node, list[Node]]:
    """Some models subtract each row's maximum first, which changes nothing. Gives the scores, and those two ops."""
    (scores,) = softmax.operands
    if scores.op == "subtract" and (largest := scores.operands[1]).op == "max":
        axes = {axis % scores.type.rank for axis in (*largest.attributes["axis"], softmax.attributes["axis"])}
        if largest.operands == scores.operands[:1] and largest.attributes["keepdims"] and len(axes) == 1:
            return scores.operands[0], [largest, scores]
    return scores, []


class _Op(NamedTuple):
    form: Form
    operands: tuple[int, ...]
    reads: Form


@lru_cache(maxsize=1 << 10)
def _as_one_op(forms: tuple[Form, ...], wiring: Wiring, first: int, scores: int, softmax: int, axis: int) -> _Op | None:
    """`first`, `scores` and `softmax` are the places of the first inner tensor, the softmax's input and itself."""
    if forms[-1].body is not forms[-1].reductions[0] or not all(form.result.size for form in forms):
        return None
    shares = 1 + max(max(numbers, default=0) for numbers in wiring)  # the softmax, as one more tensor from outside
    bodies, types = inlined(forms, tuple(tuple(shares if n == ~softmax else n for n in row) for row in wiring))
    total = bodies[-1]
    loads = [load for load in loads_in(total) if load.operand == shares]
    if len(loads) != 1 or not isinstance(total, Reduce) or not factors_of(total):
        return None
    (share,), (key,) = loads, total.loops
    weight, value = sorted(factors_of(total), key=lambda factor: share not in loads_in(factor))
    along = [at for at, index in enumerate(share.indices) if key in index.variables]
    extra = forms[softmax].shape[axis] - key.extent
    if along != [axis] or share.indices[axis] is not key or extra not in (0, 1) or share in loads_in(value):
        return None
    at = dict(zip(forms[scores].loops, share.indices, strict=True))
    score = rewrite(bodies[scores], at)
    sink = rewrite(bodies[scores], at | {forms[scores].loops[axis]: const(key.extent)}) if extra else None
    keys = key, variable("first", key.extent), variable("second", key.extent)

    def summed(masked: Expr) -> Form | None:
        parts = softmax_of(masked, keys, sink)
        if not (found := _unwrapped(weight, share, key, score, parts)):
            return None
        body: Expr = Reduce(total.dtype, "add", (key,), multiply(cast(parts.share, weight.dtype), value))
        for is_empty in found[1:]:
            body = select(is_empty, const(0, body.dtype), body)
        return Form((), forms[-1].shape, body)

    plain = summed(score)
    parts = attention_of(plain) if plain else None
    if not parts or parts.column is not forms[-1].loops[-1] or parts.total.dtype not in FLOATS:
        return None
    if max(parts.column.extent, parts.depth.extent) > MAX_FEATURES or not (
        whole := summed(structured(score, parts.row, key))
    ):
        return None
    form, operands = renumbered(whole, types)
    found = attention_of(form)
    return _Op(form, operands, _inner_reads(forms, wiring, first, found.key)) if found else None


def _unwrapped(weight: Expr, share: Load, key: Var, score: Expr, parts: Softmax) -> list[Expr]:
    """The share and the conditions under which a whole row counts as zero, if `weight` is no more than that."""
    match weight:
        case Load():
            return [share]
        case Apply(function="cast", arguments=(inner,)) if weight.dtype in FLOATS:
            return _unwrapped(inner, share, key, score, parts)
        case Apply(function="select", arguments=(is_empty, Const(value=0), inner)):
            rest = _unwrapped(inner, share, key, score, parts)
            if is_empty is call("not_equal", inner, inner):  # a softmax is NaN along a whole row, or nowhere
                return rest and [*rest, call("not", call("less", 0, parts.weights))]
            if _says_all_masked(is_empty, key, score) and isinstance(parts.largest, Reduce):  # and so has no sink
                return rest and [*rest, call("equal", parts.largest, -math.inf)]
            return rest and [*rest, is_empty] if key not in is_empty.variables and not reductions_in(is_empty) else []
    return []


def _says_all_masked(condition: Expr, key: Var, score: Expr) -> bool:
    match condition:
        case Apply(
            function="equal", arguments=(Reduce(combiner="maximum", loops=(loop,), body=body), Const() as least)
        ):
            return least.value == -math.inf and loop.extent == key.extent and rewrite(body, {loop: key}) is score
    return False


def _inner_reads(forms: tuple[Form, ...], wiring: Wiring, first: int, key: Var) -> Form:
    root = forms[-1]
    loops: dict[int, dict[Var, Expr]] = {len(forms) - 1: {root.reductions[0].loops[0]: key}}
    loads: list[Expr] = []

    def reads(place: int) -> Iterator[tuple[int, tuple[Expr, ...]]]:
        bound = {loop for reduction in forms[place].reductions for loop in reduction.loops} - set(loops[place])
        for load in forms[place].loads:
            if ~wiring[place][load.operand] >= first and load.variables.isdisjoint(bound):
                yield ~wiring[place][load.operand], tuple(rewrite(index, loops[place]) for index in load.indices)

    for place in reversed(range(first, len(forms))):
        for source, indices in reads(place) if place in loops else ():
            if source not in loops:
                loops[source] = dict(zip(forms[source].loops, indices, strict=True))
                loads.append(cast(Load(forms[source].body.dtype, source - first, indices), root.body.dtype))
    body = Reduce(root.body.dtype, "add", (key,), reduce(add, loads))
    return Form(tuple(form.result for form in forms[first:-1]), root.shape, body)
