"""Forms and operands for the tests of CUDA kernels, and for benchmarks/gpu_check.py."""

import numpy as np

from axiscope.backends.cuda import CudaBackend
from axiscope.ir.arithmetic import add, call, rewrite
from axiscope.ir.expression import Load
from axiscope.ir.form import Form
from axiscope.ir.types import DTYPES, TensorType
from axiscope.ops import form_of
from axiscope.targets.backend import Workload

BACKEND = CudaBackend()


def schedules(form):
    """By name, best first, those of all the implementations that suit."""
    found = {name: implementation(Workload(form)) for name, implementation in BACKEND.implementations.items()}
    return {name: schedule for name, schedule in found.items() if schedule}


def op_form(op, dtype, *shapes, **attributes):
    return form_of(op, tuple(TensorType(shape, dtype) for shape in shapes), attributes)


def matmul_form(dtype, rows, columns, depth, transposed=(), batch=(), tail=False):
    """A matmul whose `transposed` operands have their last two axes swapped, and whose tail is a bias and a relu."""
    form = op_form("matmul", dtype, (*batch, rows, depth), (*batch, depth, columns))

    def turned(number, axes):
        return (*axes[:-2], axes[-1], axes[-2]) if number in transposed else axes

    operands = tuple(TensorType(turned(number, type.shape), dtype) for number, type in enumerate(form.operands))
    body = rewrite(form.body, {}, lambda load, indices: Load(dtype, load.operand, turned(load.operand, indices)))
    if tail:
        operands += (TensorType((columns,), dtype),)
        body = call("maximum", add(body, Load(dtype, 2, form.loops[-1:])), 0)
    return Form(operands, form.shape, body)


def whole_numbers(form):
    """Operands whose products and sums are exact, so that results must be equal, and one misplaced term shows."""
    random = np.random.default_rng(0)
    return [random.integers(-2, 3, type.shape).astype(DTYPES[type.dtype]) for type in form.operands]


def matmul_reference(arrays, transposed=()):
    left, right, *bias = (array.astype(np.float64) for array in arrays)
    product = (left.mT if 0 in transposed else left) @ (right.mT if 1 in transposed else right)
    return (np.maximum(product + bias[0], 0) if bias else product).astype(arrays[0].dtype)


WINDOW = {"strides": (1, 2), "padding": (1, 1, 1, 0), "dilation": (1, 1)}
# The op cases are too small for vectors, teams of several warps, parts and long loops. Each of these is an op, its
# type, shapes and attributes, and then its best implementation and how many kernels that has.
LARGER_OPS = [
    ("add", "bfloat16", [(5, 3, 72), (3, 1)], {}, "coalesced", 1),
    ("negative", "int8", [(1_200_008,)], {}, "coalesced", 1),
    ("concat", "float16", [(9, 16), (9, 24)], {"axis": 1}, "coalesced", 1),
    ("concat", "float32", [(9, 6), (9, 10)], {"axis": 1}, "coalesced", 1),
    ("permute_dims", "float32", [(3, 70, 36)], {"axes": (0, 2, 1)}, "coalesced", 1),
    ("permute_dims", "float16", [(40, 2, 33)], {"axes": (2, 1, 0)}, "coalesced", 1),
    ("nn.softmax", "float32", [(3, 1000)], {"axis": 1}, "team", 1),
    ("nn.softmax", "float32", [(1, 9001)], {"axis": 1}, "team", 1),
    ("nn.softmax", "float16", [(37, 64)], {"axis": 1}, "team", 1),
    ("nn.log_softmax", "float32", [(2, 130, 24)], {"axis": 1}, "team", 1),
    ("nn.layer_norm", "bfloat16", [(5, 768), (768,), (768,)], {"axes": (1,), "epsilon": 1e-5}, "team", 1),
    ("nn.rms_norm", "float64", [(5, 3, 50), (3, 50)], {"axes": (1, 2), "epsilon": 1e-5}, "team", 1),
    ("max", "bool", [(40, 300)], {"axis": (1,), "keepdims": False}, "team", 1),
    ("sum", "int8", [(200, 24)], {"axis": (0,), "keepdims": False}, "team", 1),
    ("min", "int64", [(3, 7, 90)], {"axis": (0, 2), "keepdims": True}, "team", 1),
    ("max", "float32", [(12, 6000)], {"axis": (0, 1), "keepdims": False}, "team", 2),
    ("matmul", "float16", [(1, 2048), (2048, 40)], {}, "team", 2),
    ("matmul", "float32", [(50, 132), (132,)], {}, "team", 1),
    ("nn.conv", "float32", [(2, 3, 6, 21), (7, 3, 3, 2)], WINDOW | {"groups": 1}, "tiled", 1),
    ("nn.conv", "float16", [(2, 8, 6, 16), (20, 8, 3, 2)], WINDOW | {"groups": 1}, "tensor_cores", 1),
]


def larger_operands(dtype, shapes):
    random, scale = np.random.default_rng(0), 4 if "float" in dtype else 1
    return tuple((random.integers(-8, 9, shape) / scale).astype(DTYPES[dtype]) for shape in shapes)
