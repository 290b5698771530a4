"""The onnx package's own cases for each op: every one passes or is refused for a stated reason, and none is wrong."""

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
        return [case for case in load_model_tests(kind="node") if len(case.model.graph.node) == 1]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, path):
    model, (inputs, outputs) = case.model, case.data_sets[0]
    (node,) = model.graph.node
    given = dict(zip((value.name for value in model.graph.input), inputs, strict=True))
    for position, name in enumerate(node.input):
        if name and position in STATIC.get(node.op_type, ()):
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(given[name]), name))
    model.opset_import[0].version = max(model.opset_import[0].version, OPSETS[0])
    onnx.save(model, path)
    program = read_onnx(path, {})
    verify_graph(program.graph)
    arrays = {node: as_array(given[node.name]) for node in program.graph.with_role("input")}
    for actual, expected in zip(evaluate_graph(program.graph, arrays), map(as_array, outputs), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case.name
        if actual.dtype.name in FLOATS:
            actual, expected = actual.astype("float64"), expected.astype("float64")
            np.testing.assert_allclose(actual, expected, case.rtol, max(case.atol, 1e-6), err_msg=case.name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=case.name)


@pytest.mark.parametrize("op", sorted(CONVERTERS))
def test_conformance(op, cases, tmp_path):
    passed, refusals = 0, {}
    for case in cases:
        if case.model.graph.node[0].op_type == op and not case.model.graph.node[0].domain:
            try:
                check(case, tmp_path / f"{case.name}.onnx")
                passed += 1
            except AxiscopeError as error:
                refusals[case.name] = error.message
    assert {name: message for name, message in refusals.items() if not re.search(REASONS, message)} == {}
    assert passed
