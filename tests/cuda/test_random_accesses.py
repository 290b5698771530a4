"""Forms that read in random ways, in every implementation. A vector or a copy is right only where it is aligned."""

import random

import numpy as np
import pytest

from axiscope.ir.arithmetic import add, affine, bounds, floor_divide, floor_mod, multiply, reduce, subtract, variable
from axiscope.ir.expression import Load
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import TensorType
from axiscope.ops.reference.forms import evaluate_form
from cuda.forms import schedules, whole_numbers
from cuda.harness import execute


def random_form(choose):
    dtype, operands = choose.choice(("float16", "bfloat16", "float32", "float32", "int32", "int8")), []
    shape = tuple(choose.choice((1, 3, 8, 12, 16, 24)) for _ in range(choose.randint(2, 3)))
    loops = spatial_loops(shape)
    inner = [variable(f"k{n}", size) for n, size in enumerate(choose.choice([(16,), (40,), (3, 8), (4, 6), (17,)]))]

    def load(axes):
        """Shifted, strided, merged and split, from an operand that may end before the indices do."""
        indices = [affine([(axis, choose.choice((1, 1, 1, 1, 1, 2, -1)))]) for axis in choose.sample(axes, len(axes))]
        indices = [add(index, choose.choice((0, 0, 0, 0, 8, -8, 4, -1)) - bounds(index)[0]) for index in indices]
        if len(indices) > 1 and choose.random() < 0.2:
            indices[-2:] = [affine([(indices[-2], choose.choice((4, 8, 24))), (indices[-1], 1)])]
        if indices and choose.random() < 0.2:
            size = choose.choice((2, 4, 8, 6))
            indices[-1:] = floor_divide(indices[-1], size), floor_mod(indices[-1], size)
        sizes = (max(bounds(index)[1] + 1 + choose.choice((0, 0, 0, 0, 8, -8, -4, 1)), 1) for index in indices)
        operands.append(TensorType(tuple(sizes), dtype))
        return Load(dtype, len(operands) - 1, tuple(indices))

    match choose.choice(("elementwise", "reduction", "contraction", "contraction")):
        case "elementwise":
            body = load(loops)
        case "reduction":
            body = reduce(
                choose.choice(("add", "maximum")), inner, load([*choose.sample(loops, len(loops) - 1), *inner])
            )
        case "contraction":
            row, column = choose.sample(loops, 2)
            factors = (load([*(axis for axis in loops if axis is not other), *inner]) for other in (column, row))
            body = reduce("add", inner, multiply(*factors))
    body = subtract(body, load(choose.sample(loops, choose.randint(0, len(loops)))))
    return Form(tuple(operands), shape, body)


@pytest.mark.parametrize("seed", range(8))
def test_random_accesses(seed, most=2):
    form = random_form(random.Random(seed))
    arrays = whole_numbers(form)
    expected = evaluate_form(form, arrays)
    for name, schedule in list(schedules(form).items())[:most]:
        np.testing.assert_array_equal(execute(schedule, arrays, backwards=seed % 2), expected, name)
