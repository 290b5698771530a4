"""Writing into a cache, which replaces some slots of a tensor and keeps the rest.

    result[b, slot, f] = new[b, 0, f] if slot == position else cache[b, slot, f]

As an index form it is split like any elementwise op. Cost and kernels know that only the new slots are touched.
"""

from functools import lru_cache

from axiscope.ir.arithmetic import affine
from axiscope.ir.expression import Apply, Load
from axiscope.ir.form import Form


@lru_cache(maxsize=1 << 10)
def keeps_slots(form: Form) -> bool:
    """Whether the result is its first operand, but for some new elements."""
    match form.body:
        case Apply(function="select", arguments=(_, _, Load(operand=0) as kept)) if form.operands[0] == form.result:
            return kept.indices == tuple(affine([(loop, 1)]) for loop in form.loops)
    return False
