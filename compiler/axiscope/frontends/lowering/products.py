"""Einsum of any number of operands, as products of two."""

import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Sequence

from axiscope.frontends.lowering.emit import Emit
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect

MAX_EINSUM_OPERANDS = 64
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def einsum(emit: Emit, equation: str, operands: Sequence[Node]) -> Node:
    """NumPy's. The pair with the smallest result is multiplied first."""
    expect(0 < len(operands) <= MAX_EINSUM_OPERANDS, f"it takes 1 to {MAX_EINSUM_OPERANDS} operands")
    terms, output = _spelled_out(equation, [operand.type.rank for operand in operands])
    pending = list(zip(terms, operands, strict=True))
    sizes = dict(sorted(pair for term, x in pending for pair in zip(term, x.type.shape, strict=True)))

    def kept(pair: tuple[int, int]) -> str:
        needed = output + "".join(term for at, (term, _) in enumerate(pending) if at not in pair)
        return "".join(dict.fromkeys(label for at in pair for label in pending[at][0] if label in needed))

    while len(pending) > 2:
        pairs = itertools.combinations(range(len(pending)), 2)
        first, second = min(pairs, key=lambda pair: math.prod(sizes[label] for label in kept(pair)))
        labels, (right, y), (left, x) = kept((first, second)), pending.pop(second), pending[first]
        pending[first] = labels, emit("einsum", x, y, subscripts=f"{left},{right}->{labels}")
    return emit("einsum", *(x for _, x in pending), subscripts=f"{','.join(term for term, _ in pending)}->{output}")


def _spelled_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' labels and the result's, with unused letters for an ellipsis."""
    given, arrow, output = "".join(equation.split()).partition("->")
    terms = given.split(",")
    expect(all(map(_TERM.fullmatch, (*terms, output))), f"`{equation[:80]}` is not an equation")
    expect(len(terms) == len(ranks), f"its equation has {len(terms)} operands, and it has {len(ranks)}")
    extras = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, extra, rank in zip(terms, extras, ranks, strict=True):
        expect(extra == 0 or (extra > 0 and "..." in term), f"`{term[:80]}` does not fit an operand of {rank} axes")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(extras)]
    expect(len(spare) == max(extras), "its equation has too many axes")
    if not arrow:
        output = "..." + "".join(sorted(label for label, uses in Counter(given).items() if uses == 1 and label != ","))
    terms = [term.replace("...", spare[len(spare) - extra :]) for term, extra in zip(terms, extras, strict=True)]
    return terms, output.replace("...", spare)
