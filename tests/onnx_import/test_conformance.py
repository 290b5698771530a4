"""The onnx package's own cases for each op: every one passes or is refused for a stated reason, and none is wrong."""

import contextlib
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx
from axiscope.frontends.onnx.calls import CONVERTERS
from axiscope.frontends.onnx.reader import OPSETS
from axiscope.ir.types import FLOATS
from axiscope.ir.verifier import verify_graph
from axiscope.ops.reference import evaluate_graph
from op_cases import TOLERANCES

# The inputs that real models hold as constants, by op and position.
STATIC = {
    **{op: (1,) for op in CONVERTERS if op.startswith("Reduce")},
    **dict.fromkeys(("CumSum", "Expand", "Reshape", "Split", "Squeeze", "Tile", "Trilu", "Unsqueeze"), (1,)),
    "ConstantOfShape": (0,),
    "Dropout": (2,),
    "Pad": (1, 2, 3),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
}
REASONS = (
    r"element type \w+ is not supported|is not a tensor|training mode|output 1, `\w+`, is not supported"
    r"|`mode` = 'wrap'|remove more than there is|runtimes disagree"
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, path):
    model, (inputs, outputs) = case.model, case.data_sets[0]
    given = dict(zip((value.name for value in model.graph.input), inputs, strict=True))
    static = {
        name for node in model.graph.node for k, name in enumerate(node.input) if k in STATIC.get(node.op_type, ())
    }
    for name in static & set(given):
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(given[name]), name))
    model.opset_import[0].version = max(model.opset_import[0].version, OPSETS[0])
    onnx.save(model, path)
    program = read_onnx(path, {})
    verify_graph(program.graph)
    arrays = {node: as_array(given[node.name]) for node in program.graph.with_role("input")}
    for actual, expected in zip(evaluate_graph(program.graph, arrays), map(as_array, outputs), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case.name
        if actual.dtype.name in FLOATS:
            rounding = TOLERANCES[actual.dtype.name]
            actual, expected = actual.astype("float64"), expected.astype("float64")
            np.testing.assert_allclose(
                actual, expected, max(case.rtol, rounding), max(case.atol, rounding / 10), err_msg=case.name
            )
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=case.name)


@pytest.mark.parametrize("op", sorted(CONVERTERS))
def test_conformance(op, cases, tmp_path):
    passed, refusals = 0, {}
    for case in cases:
        if [(node.domain, node.op_type) for node in case.model.graph.node] == [("", op)]:
            try:
                check(case, tmp_path / f"{case.name}.onnx")
                passed += 1
            except AxiscopeError as error:
                refusals[case.name] = error.message
    assert {name: message for name, message in refusals.items() if not re.search(REASONS, message)} == {}
    assert passed


def test_larger_ops_written_out_in_the_ones_that_we_have(cases, tmp_path):
    passed = []
    for case in cases:
        if len(case.model.graph.node) > 1:
            with contextlib.suppress(AxiscopeError):
                check(case, tmp_path / f"{case.name}.onnx")
                passed.append(case.name)
    assert len(passed) >= 400
    assert "test_attention_4d_gqa_causal_expanded" in passed
