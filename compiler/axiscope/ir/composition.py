"""Joins the forms of several ops into one, in which each reader computes what it would have loaded."""

from functools import lru_cache

from axiscope.ir.arithmetic import const, rewrite, select, variable, within
from axiscope.ir.expression import Apply, Expr, Load, Reduce, Var, loads_in, reductions_in
from axiscope.ir.form import Form
from axiscope.ir.types import TensorType

# For each op, its operands: the number of a tensor from outside, or the complement of an earlier op's place.
Wiring = tuple[tuple[int, ...], ...]


def inlined(forms: tuple[Form, ...], wiring: Wiring) -> tuple[list[Expr], dict[int, TensorType]]:
    """Each op's body over the tensors from outside, and the types of those."""
    bodies: list[Expr] = []
    types: dict[int, TensorType] = {}
    for place, (form, numbers) in enumerate(zip(forms, wiring, strict=True)):

        def load(old: Load, indices: tuple[Expr, ...], form: Form = form, numbers: tuple[int, ...] = numbers) -> Expr:
            number = numbers[old.operand]
            if number >= 0:
                types[number] = form.operands[old.operand]
                return Load(old.dtype, number, indices)
            source = forms[~number]
            value = rewrite(bodies[~number], dict(zip(source.loops, indices, strict=True)))
            return select(within(indices, source.shape), value, const(0, old.dtype))

        # Reduce loops get names of their own, so that no folded op's loop captures its reader's.
        inner = dict.fromkeys(loop for reduction in form.reductions for loop in reduction.loops)
        renamed: dict[Var, Expr] = {loop: variable(f"k{place}_{n}", loop.extent) for n, loop in enumerate(inner)}
        bodies.append(rewrite(form.body, renamed, load))
    return bodies, types


def renumbered(whole: Form, types: dict[int, TensorType]) -> tuple[Form, tuple[int, ...]]:
    """With loops and operands numbered in the order of their use, and the old number of each operand."""
    used = list(dict.fromkeys(load.operand for load in whole.loads))
    inner = dict.fromkeys(loop for reduction in whole.reductions for loop in reduction.loops)
    renamed = {loop: variable(f"k{n}", loop.extent) for n, loop in enumerate(inner)}
    body = rewrite(whole.body, renamed, lambda old, indices: Load(old.dtype, used.index(old.operand), indices))
    if second := _second_factor(body):  # as in x @ x.T; as an operand of its own, it can be packed
        used.append(used[second.operand])
        body = rewrite(body, {}, lambda old, at: Load(old.dtype, len(used) - 1 if old is second else old.operand, at))
    return Form(tuple(types[number] for number in used), whole.shape, body), tuple(used)


@lru_cache(maxsize=1 << 12)
def compose(forms: tuple[Form, ...], wiring: Wiring) -> tuple[Form, tuple[int, ...]]:
    """The last op's form, and which tensors from outside its operands are."""
    bodies, types = inlined(forms, wiring)
    return renumbered(Form((), forms[-1].shape, bodies[-1]), types)


def _second_factor(body: Expr) -> Load | None:
    """The later of two different loads of one operand, if the only reduction multiplies just those."""
    match reductions_in(body):
        case [Reduce(combiner="add", body=Apply(function="multiply") as product)]:
            loads = loads_in(product)
            if len(loads) == 2 and loads[0].operand == loads[1].operand:
                return loads[1]
    return None
