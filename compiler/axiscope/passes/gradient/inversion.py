"""Turns an access around: which iterations of some loops read a given element.

access            the iterations that read element j
i                 i = j
4*i + k           i = j // 4, k = j % 4
i // 4            i = 4*j + r, for every r
2*i + k - 1       i = (j - k + 1) / 2, for every k with which that is whole
ids[i]            every i with ids[i] == j, which is a scatter
"""

from collections.abc import Sequence
from typing import NamedTuple

from axiscope.ir.arithmetic import (
    affine,
    call,
    flatten,
    floor_divide,
    floor_mod,
    is_within,
    rewrite,
    subtract,
    terms_of,
    variable,
    within,
)
from axiscope.ir.conditions import FALSE, TRUE, both, conjuncts
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Apply, Const, Expr, Load, Var, walk
from axiscope.ir.types import Shape


class Inverse(NamedTuple):
    element: tuple[Var, ...]  # new loops over the operand
    summed: tuple[Var, ...]  # the loops that are left
    solution: dict[Var, Expr]  # each of the old loops, from those two
    guard: Expr


def invert(indices: Sequence[Expr], shape: Shape, loops: Sequence[Var]) -> Inverse:
    element = tuple(variable(f"j{axis}", size) for axis, size in enumerate(shape))
    equations = [(index, affine([(own, 1)])) for index, own in zip(indices, element, strict=True)]
    is_inside = all(map(is_within, indices, shape))
    if is_inside and not all(map(_is_linear, indices)) and _is_linear(position := flatten(indices, shape)):
        equations = [(position, flatten(element, shape))]  # a reshape
    solver = _Solver(loops)
    while solver.split_a_loop([index for index, _ in equations]):
        pass
    for index, wanted in sorted(equations, key=lambda pair: (not _is_linear(pair[0]), len(pair[0].variables))):
        solver.solve(index, wanted)
    return Inverse(element, tuple(solver.free), solver.solution, solver.guard)


def named_by_data(guard: Expr, summed: Sequence[Var]) -> dict[Var, Expr]:
    """The loops of which `guard` allows only the turn that data names. So the gradient of a scatter is a lookup.

    Each gets its turn, clamped to the loop. Where that changes it, `guard` fails.
    """
    named: dict[Var, Expr] = {}
    for condition in conjuncts(guard):
        match condition:
            case Apply(function="equal", arguments=(Load() as given, Var() as loop)):
                if loop in summed and given.variables.isdisjoint(summed):
                    named[loop] = call("minimum", call("maximum", given, 0), loop.extent - 1)
    return named


def _is_linear(index: Expr) -> bool:
    return all(isinstance(atom, Var) for atom, _ in terms_of(index)[0])


def _equal(left: Expr, right: Expr) -> Expr:
    if isinstance(difference := subtract(left, right), Const):
        return FALSE if difference.value else TRUE
    return call("equal", left, right)


class _Solver:
    def __init__(self, loops: Sequence[Var]) -> None:
        self.free, self.solution = list(loops), dict[Var, Expr]({loop: loop for loop in loops})
        self.guard: Expr = TRUE
        self._made = 0

    def _new(self, extent: int) -> Var:
        self._made += 1
        return variable(f"s{self._made}", extent)

    def _replace(self, loop: Var, index: Expr, new: Sequence[Var] = ()) -> None:
        place = self.free.index(loop)
        self.free[place : place + 1] = [each for each in new if each.extent > 1]
        self.solution = {old: rewrite(value, {loop: index}) for old, value in self.solution.items()}
        self.guard = both(rewrite(self.guard, {loop: index}), within([index], (loop.extent,)))

    def split_a_loop(self, indices: Sequence[Expr]) -> bool:
        """One that an index divides becomes two, after which the division cancels."""
        for part in (part for index in indices for part in walk(rewrite(index, self.solution))):
            match part:
                case Apply(function="floor_divide" | "floor_mod", arguments=(Var() as loop, Const(value=int(size)))):
                    if size > 1:
                        major, minor = self._new(ceil_divide(loop.extent, size)), self._new(size)
                        self._replace(loop, affine([(major, size), (minor, 1)]), (major, minor))
                        return True
        return False

    def _terms(self, index: Expr) -> list[tuple[Var, int]]:
        """The free loops that an index is linear in, or none if it also uses them in another way."""
        terms = [term for term in terms_of(rewrite(index, self.solution))[0] if term[0].variables & {*self.free}]
        linear = [(atom, factor) for atom, factor in terms if isinstance(atom, Var)]
        return linear if len(linear) == len(terms) else []

    def _reverse(self, loop: Var) -> None:
        other = self._new(loop.extent)
        self._replace(loop, affine([(other, -1)], loop.extent - 1), [other])

    def solve(self, index: Expr, wanted: Expr) -> None:
        for loop in (loop for loop, factor in self._terms(index) if factor < 0):
            self._reverse(loop)
        terms = self._terms(index)
        reaches = [sum(factor * (loop.extent - 1) for loop, factor in terms[at + 1 :]) for at in range(len(terms))]
        if any(reach >= factor for reach, (_, factor) in zip(reaches, terms, strict=True)):
            # Windows overlap. The taps are turned around, so that the gradient is again a window that slides.
            longest = max(terms, key=lambda term: term[0].extent)
            for loop, _ in (term for term in terms if term is not longest):
                self._reverse(loop)
            terms = [longest]
        known = subtract(rewrite(index, self.solution), affine(terms))
        if not terms:
            self.guard = both(self.guard, _equal(known, wanted))
            return
        rest = subtract(wanted, known)
        for loop, factor in terms:
            self._replace(loop, floor_divide(rest, factor))
            rest = floor_mod(rest, factor)
        self.guard = both(self.guard, _equal(rest, affine([])))
