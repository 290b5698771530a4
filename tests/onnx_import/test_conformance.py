"""The onnx package's own cases for each op: every one passes or is refused for a stated reason, and none is wrong.

The suite leaves out most of the cases that write a larger op out in smaller ones. To compile all the cases, and count:

    python tests/onnx_import/test_conformance.py
"""

import re
import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import axiscope
from axiscope.frontends.onnx import read_onnx
from axiscope.frontends.onnx.converters import CONVERTERS
from axiscope.frontends.onnx.schemas import OPSETS
from axiscope.ir.types import FLOATS
from axiscope.ops.reference import evaluate_graph

# The inputs that real models hold as constants, by op and position.
STATIC = {
    **{op: (1,) for op in CONVERTERS if op.startswith("Reduce")},
    **dict.fromkeys(("CumSum", "Expand", "Reshape", "Split", "Squeeze", "Tile", "Trilu", "Unsqueeze", "TopK"), (1,)),
    **dict.fromkeys(
        ("AffineGrid", "CenterCropPad", "CumProd", "OneHot", "SplitToSequence", "Unpack", "Upsample"), (1,)
    ),
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    "DFT": (1, 2),
    "Dropout": (1, 2),
    "Loop": (0, 1),
    "MaxUnpool": (2,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "If": (0,),
    "Pad": (1, 2, 3),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
}
REASONS = r"element type \w+ is not supported|is not a tensor|training mode|runtimes disagree|^opaque$"
ROUNDING = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-12}


@cache
def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def assert_matches(results, case):
    for actual, expected in zip(results, map(as_array, case.data_sets[0][1]), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case.name
        if actual.dtype.name in FLOATS:
            rounding = ROUNDING[actual.dtype.name]
            actual, expected = actual.astype("float64"), expected.astype("float64")
            np.testing.assert_allclose(
                actual, expected, max(case.rtol, rounding), max(case.atol, rounding / 10), err_msg=case.name
            )
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=case.name)


def outcome(case, folder, compiled=True):
    """`passed`, `opaque` if it plans with the right types but cannot run, or the refusal. A wrong result raises."""
    model, (inputs, outputs) = case.model, case.data_sets[0]
    given = dict(zip((value.name for value in model.graph.input), inputs, strict=True))
    nodes = [*model.graph.node, *load_cases().get(case.name.partition("_expanded")[0], case).model.graph.node]
    static = {name for node in nodes for k, name in enumerate(node.input) if k in STATIC.get(node.op_type, ())}
    for name in static & set(given):
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(given.pop(name)), name))
    for entry in model.opset_import:
        entry.version = entry.version if entry.domain else max(entry.version, OPSETS[0])
    onnx.save(model, path := folder / f"{case.name}.onnx")
    try:
        program = read_onnx(path, {})
    except axiscope.AxiscopeError as error:
        return error.message
    types = [(value.shape, value.dtype.name) for value in map(as_array, outputs)]
    assert [node.type for node in program.graph.outputs] == types, case.name
    if any(diagnostic.kind == "opaque" for diagnostic in program.diagnostics):
        assert axiscope.plan({"program": {"path": str(path)}}).to_json()["tensors"]
        return "opaque"
    arrays = {node: as_array(given[node.name]) for node in program.graph.with_role("input")}
    assert_matches(evaluate_graph(program.graph, arrays), case)
    if compiled:
        with axiscope.plan({"program": {"path": str(path)}}).build(threads=1) as run:
            assert_matches(run({node.name: array for node, array in arrays.items()}), case)
    return "passed"


@pytest.mark.long
def test_conformance(tmp_path):
    """One test, so that only one process spends seconds on making the cases."""
    passed, compiled, opaque = Counter(), 0, 0
    for number, case in enumerate(load_cases().values()):
        first, *others = case.model.graph.node
        if others and number % 8:
            continue
        is_compiled = not others and (passed[first.op_type] < 2 or number % 4 == 0)
        result = outcome(case, tmp_path, is_compiled)
        if result == "passed":
            passed["several" if others else first.op_type] += 1
            compiled += is_compiled
        elif not others and not first.domain and first.op_type in CONVERTERS:
            assert re.search(REASONS, result), case.name
        opaque += result == "opaque"
    without_cases = {op for op in CONVERTERS if "Sequence" in op or "." in op} | {"SimplifiedLayerNormalization"}
    assert set(CONVERTERS) - set(passed) <= without_cases | {"GlobalLpPool"}
    assert passed.total() - passed["several"] >= 1300
    assert compiled >= 400
    assert opaque >= 50


if __name__ == "__main__":
    counts = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for case in load_cases().values():
            try:
                result = outcome(case, Path(scratch))
            except Exception as error:
                result = "wrong"
                print(case.name, "WRONG", repr(error)[:500], flush=True)
            if result not in ("passed", "opaque", "wrong"):
                print(case.name, result, flush=True)
                result = "refused"
            elif result == "opaque":
                print(case.name, result, flush=True)
            counts["one op" if len(case.model.graph.node) == 1 else "several ops", result] += 1
    print(*(f"{kind}: {count} {result}" for (kind, result), count in sorted(counts.items())), sep="\n")
    raise SystemExit(any(result == "wrong" for _, result in counts))
