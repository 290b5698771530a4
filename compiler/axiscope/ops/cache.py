"""Writing into a cache, which replaces some slots of a tensor and keeps the rest.

    result[b, slot, f] = new[b, 0, f] if slot == position else cache[b, slot, f]

As an index form it is split like any elementwise op. Cost and kernels know that only the new slots are touched.
"""

from functools import lru_cache

from axiscope.ir.arithmetic import affine
from axiscope.ir.expression import Apply, Load, loads_in
from axiscope.ir.form import Form


@lru_cache(maxsize=1 << 10)
def keeps_slots(form: Form) -> bool:
    """Whether the result is one of its operands, but for the slots that a single number picks."""
    match form.body:
        case Apply(function="select", arguments=(is_new, _, Load() as kept)) if (
            form.operands[kept.operand] == form.result
        ):
            is_picked = any(not load.indices for load in loads_in(is_new)) and is_new.variables <= {*form.loops[1:2]}
            return is_picked and kept.indices == tuple(affine([(loop, 1)]) for loop in form.loops)
    return False
