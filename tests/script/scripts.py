"""Writes small scripts, and runs them on the NumPy reference."""

import textwrap

import numpy as np
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.script import read_script
from axiscope.ir.printer import print_program
from axiscope.ir.verifier import verify_graph
from axiscope.ops.reference import evaluate_graph


def block(text, depth):
    return textwrap.indent(textwrap.dedent(text).strip("\n"), "    " * depth)


def typed(kind, array):
    return f'{kind}({array.shape}, "{array.dtype.name}")'


def function(body, **arrays):
    """A Relax function of these arrays. Its body starts on line 3, column 5."""
    parameters = ", ".join(f"{name}: {typed('R.Tensor', array)}" for name, array in arrays.items())
    return f"@R.function\ndef main({parameters}):\n{block(body, 1)}\n"


def nest(body, out, **arrays):
    """A script that calls one loop nest, whose result is like `out`. Its body starts on line 3, column 5."""
    buffers = ", ".join(f"{name}: {typed('T.Buffer', array)}" for name, array in {**arrays, "out": out}.items())
    call = f"y = R.call_tir(kernel, [{', '.join(arrays)}], out_ty={typed('R.Tensor', out)})\nreturn y"
    return f"@T.prim_func\ndef kernel({buffers}):\n{block(body, 1)}\n{function(call, **arrays)}"


def evaluate(program, arrays):
    verify_graph(program.graph)
    parameters = [node for node in program.graph.nodes if node.role in ("input", "weight")]
    return evaluate_graph(program.graph, dict(zip(parameters, arrays, strict=True)))


def run(source, arrays, **dims):
    """The script's results, which the script printed from it must give too."""
    program = read_script(source, dims)
    results = evaluate(program, arrays)
    for again, result in zip(evaluate(read_script(print_program(program), {}), arrays), results, strict=True):
        assert_close(again, result)
    return results


def assert_close(actual, expected):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    tolerance = 2e-2 if actual.dtype.itemsize == 2 else 1e-4
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)


def refusal(source, **dims):
    with pytest.raises(AxiscopeError) as caught:
        read_script(source, dims)
    return caught.value


def floats(*shape):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype("float32")
