"""The gradient of one index form, as further forms.

The chain rule carries the result's gradient down the body. At a load, what has arrived is summed over the iterations
that read each element. A reduction inside the body becomes a tensor of its own, and so does its gradient, so that no
new form nests one sum in another.

    y[i, j] = sum(k) x[i, k] * w[k, j]     gives     dw[k, j] = sum(i) dy[i, j] * x[i, k]
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import reduce as fold
from typing import NamedTuple

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    cast,
    const,
    divide,
    multiply,
    reduce,
    rewrite,
    select,
    variable,
    with_children,
)
from axiscope.ir.conditions import FALSE, TRUE, both
from axiscope.ir.expression import Apply, Const, Expr, Load, Reduce, Var, loads_in, walk
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import FLOATS, TensorType, working_dtype
from axiscope.passes.gradient.derivatives import STEPS, flows
from axiscope.passes.gradient.inversion import invert, named_by_data

Loops = tuple[Var, ...]
# What reaches an expression: for each condition and set of enclosing loops, one sum.
Arrivals = dict[tuple[Expr, Loops], Expr]
_STATISTICS = {"add": "sum", "multiply": "product", "maximum": "maximum", "minimum": "minimum"}


class Piece(NamedTuple):
    """Its operands are numbered as the op's own, then the result's gradient, the result, and the earlier pieces."""

    form: Form
    operands: tuple[int, ...]
    follows: tuple[tuple[Var, Var], ...]  # as in `Origin`
    label: str = ""  # what a helper holds
    term_of: int | None = None  # the operand whose gradient it is a term of


def guarded(guard: Expr, value: Expr) -> Expr:
    return select(guard, value, const(0, value.dtype))


def is_copy(form: Form) -> bool:
    place = tuple(affine([(loop, 1)]) for loop in form.loops)
    return form.operands == (form.result,) and form.body is Load(form.body.dtype, 0, place)


def widened(body: Expr) -> Expr:
    """The same value, with float32 as the type of all that a kernel computes in it."""
    done: dict[Expr, Expr] = {}
    for part in walk(body):
        children, wide = [done[child] for child in part.children], working_dtype(part.dtype)
        if isinstance(part, Const):
            done[part] = const(part.value, wide)
        elif isinstance(part, Reduce):
            done[part] = reduce(part.combiner, part.loops, *children)
        else:
            done[part] = cast(with_children(part, children), wide)
    return done[body]


class Tape:
    """Collects the pieces of the gradients of the `wanted` operands. Expressions are over the op's own loops."""

    def __init__(self, form: Form, wanted: Set[int]) -> None:
        self.form, self._wanted = form, wanted
        self._types, self._pieces = [*form.operands, form.result, form.result], list[Piece]()
        self.gradient, self.result = (self._element(len(form.operands) + at, form.loops) for at in (0, 1))
        self._values: dict[Expr, Expr] = {}
        self.inline: set[Expr] = set()  # reductions that are computed again where they are used, and never stored

    def _element(self, number: int, axes: Sequence[Var | None]) -> Expr:
        return Load(self._types[number].dtype, number, tuple(affine([(axis, 1)] if axis else []) for axis in axes))

    def _append(self, axes: Sequence[Var | None], body: Expr, runs_as: Mapping[Var, Expr], label: str) -> Expr:
        shape = tuple(axis.extent if axis else 1 for axis in axes)
        renamed: dict[Var, Expr] = {loop: const(0) for loop in body.variables if loop.extent == 1}
        renamed |= {axis: loop for axis, loop in zip(axes, spatial_loops(shape), strict=True) if axis}
        summed = body.loops if isinstance(body, Reduce) else ()
        renamed |= {loop: variable(f"r{number}", loop.extent) for number, loop in enumerate(summed)}
        used = tuple(dict.fromkeys(load.operand for load in loads_in(body)))
        body = rewrite(body, renamed, lambda old, indices: Load(old.dtype, used.index(old.operand), indices))
        pairs = ((old, renamed.get(new)) for old, new in runs_as.items() if isinstance(new, Var))
        follows = tuple((old, own) for old, own in pairs if isinstance(own, Var) and own.extent == old.extent)
        self._pieces.append(Piece(Form(tuple(self._types[n] for n in used), shape, body), used, follows, label))
        self._types.append(TensorType(shape, body.dtype))
        return self._element(len(self._types) - 1, axes)

    def helper(self, axes: Sequence[Var | None], body: Expr, label: str) -> Expr:
        """Makes a tensor along these loops, and gives its element. None is an axis of one element."""
        loops = (*filter(None, axes), *(body.loops if isinstance(body, Reduce) else ()))
        return self._append(axes, body, {loop: loop for loop in loops}, label)

    def _axes_of(self, part: Expr) -> list[Var | None]:
        others = sorted(part.variables.difference(self.form.loops), key=lambda loop: loop.name)
        return [*(loop if loop in part.variables else None for loop in self.form.loops), *others]

    def value(self, root: Expr) -> Expr:
        """With each reduction read from a tensor. The forward pass has checked the indices."""
        for part in walk(root, self._values):
            children = [self._values[child] for child in part.children]
            if isinstance(part, Reduce):
                whole = reduce(part.combiner, part.loops, *children)
                is_inline = part in self.inline
                found = (
                    whole
                    if is_inline
                    else self.helper(self._axes_of(part), whole, _STATISTICS.get(part.combiner, "bits"))
                )
            else:
                is_check = isinstance(part, Apply) and part.function == "checked"
                found = children[0] if is_check else with_children(part, children)
            self._values[part] = found
        return self._values[root]

    def varying(self, root: Expr) -> set[Expr]:
        """The subexpressions that have a slope along a wanted operand."""
        found: set[Expr] = set()
        for part in walk(root):
            is_fed = part.operand in self._wanted if isinstance(part, Load) else not found.isdisjoint(part.children)
            if is_fed and part.dtype in FLOATS and not (isinstance(part, Apply) and part.function in STEPS):
                found.add(part)
        return found

    def carry(self, root: Expr, start: Arrivals) -> Arrivals:
        """Makes the terms of the loads under `root`, and gives what reaches an `inline` reduction."""
        varying, reached = self.varying(root), Arrivals()
        arrived: dict[Expr, Arrivals] = defaultdict(dict, {root: start})
        loads: list[tuple[Load, Expr, Loops, Expr]] = []

        def send(part: Expr, guard: Expr, loops: Loops, adjoint: Expr) -> None:
            if part in varying and guard is not FALSE:
                before = arrived[part].get((guard, loops))
                arrived[part][guard, loops] = add(before, adjoint) if before else adjoint

        for part in reversed([part for part in walk(root) if part in varying]):
            if part in self.inline:
                reached = arrived[part]
            elif isinstance(part, Reduce) and arrived[part]:
                for (guard, loops), adjoint in self._per_result(part, arrived[part]).items():
                    condition, share = self._share(part, adjoint)
                    send(part.body, both(guard, condition), (*loops, *part.loops), share)
            for (guard, loops), adjoint in arrived[part].items():
                if isinstance(part, Load):
                    loads.append((part, guard, loops, adjoint))
                for flow in flows(part, adjoint, self.value) if isinstance(part, Apply) else ():
                    send(flow.argument, both(guard, flow.guard), loops, flow.adjoint)
        self._add_terms(loads)
        return reached

    def _per_result(self, part: Reduce, arrivals: Arrivals) -> Arrivals:
        """A reduction that many iterations use gets the sum of what they send."""
        own = tuple(axis for axis in self._axes_of(part) if axis)
        found, sums = Arrivals(), defaultdict[Loops, list[Expr]](list)
        first: dict[tuple[int, ...], Loops] = {}
        for (guard, loops), adjoint in arrivals.items():
            if others := tuple(loop for loop in loops if loop not in own and loop.extent > 1):
                summed = first.setdefault(tuple(loop.extent for loop in others), others)
                sums[summed].append(rewrite(guarded(guard, adjoint), dict(zip(others, summed, strict=True))))
            else:
                found[guard, loops] = adjoint
        label = f"{_STATISTICS[part.combiner]}_grad"
        totals = [self.helper(self._axes_of(part), reduce("add", n, fold(add, sums[n])), label) for n in sums]
        if totals:
            found[TRUE, own] = fold(add, [*totals, *filter(None, [found.get((TRUE, own))])])
        return found

    def _share(self, part: Reduce, adjoint: Expr) -> tuple[Expr, Expr]:
        """Where an element of a reduction gets a gradient, and what it gets."""
        if part.combiner == "add":
            return TRUE, adjoint
        element, axes = self.value(part.body), self._axes_of(part)
        if part.combiner == "multiply":  # the product of the others, with no division by zero
            is_zero = call("equal", element, 0)
            factor = select(is_zero, const(1, part.dtype), element)
            product = self.helper(axes, reduce("multiply", part.loops, factor), "product")
            zeros = self.helper(axes, reduce("add", part.loops, cast(is_zero, part.dtype)), "zeros")
            return call("equal", zeros, cast(is_zero, part.dtype)), multiply(adjoint, divide(product, factor))
        wins = call("less_equal", *(self.value(part), element)[:: 1 if part.combiner == "maximum" else -1])
        return wins, divide(adjoint, self.helper(axes, reduce("add", part.loops, cast(wins, part.dtype)), "ties"))

    def _add_terms(self, loads: Sequence[tuple[Load, Expr, Loops, Expr]]) -> None:
        """Loads of one operand that leave equal sums make one term."""
        terms: dict[tuple[int, tuple[int, ...]], tuple[Loops, Loops, dict[Var, Expr], list[Expr]]] = {}
        for load, guard, loops, adjoint in loads:
            type, longer = self.form.operands[load.operand], [loop for loop in loops if loop.extent > 1]
            element, summed, solution, inside = invert([*map(self.value, load.indices)], type.shape, longer)
            guard, adjoint = both(inside, rewrite(guard, solution)), rewrite(adjoint, solution)
            if named := named_by_data(guard, summed):
                summed = tuple(loop for loop in summed if loop not in named)
                guard, adjoint = rewrite(guard, named), rewrite(adjoint, named)
            if guard is FALSE or not type.size:
                continue
            match adjoint:
                case Apply(function="multiply", arguments=(left, right)) if summed and not loads_in(guard):
                    term = multiply(guarded(guard, left), right)  # so that it is still seen to be a product
                case _:
                    term = guarded(guard, adjoint)
            key = load.operand, tuple(loop.extent for loop in summed)
            _, first, _, bodies = terms.setdefault(key, (element, summed, solution, []))
            bodies.append(rewrite(term, dict(zip(summed, first, strict=True))))
        for (operand, _), (element, summed, solution, bodies) in sorted(terms.items(), key=lambda pair: pair[0][0]):
            body = reduce("add", summed, cast(_total(bodies), self.form.operands[operand].dtype))
            self._append(element, body, solution, "")
            last = self._pieces[-1]
            source = last.operands[0] - len(self.form.operands) - 2 if is_copy(last.form) else -1
            place = source if source >= 0 and self._pieces[source].term_of is None else -1  # a helper may be the term
            self._pieces[place] = self._pieces[place]._replace(term_of=operand)

    @property
    def pieces(self) -> tuple[Piece | None, ...]:
        """None stands for one that no term needs."""
        first, needed = len(self.form.operands) + 2, set[int]()
        for place, piece in reversed(list(enumerate(self._pieces))):
            if piece.term_of is not None or first + place in needed:
                needed.update((first + place, *piece.operands))
        return tuple(piece if first + place in needed else None for place, piece in enumerate(self._pieces))


def _total(terms: Sequence[Expr]) -> Expr:
    wide = max((term.dtype for term in terms), key=FLOATS.index)
    return fold(add, (cast(term, wide) for term in terms))


def adjoint_pieces(form: Form, wanted: Set[int]) -> tuple[Piece | None, ...]:
    tape = Tape(form, wanted)
    is_one_sum = form.reductions == [form.outer_reduction] and form.reductions[0].combiner == "add"
    # Statistics are stored in float32.
    body = form.body if is_one_sum or not form.reductions else widened(form.body)
    if form.size:
        tape.carry(body, {(TRUE, form.loops): cast(tape.gradient, body.dtype)})
    return tape.pieces
