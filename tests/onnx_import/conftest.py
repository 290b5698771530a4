import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from axiscope.frontends.onnx import beside, read_onnx
from axiscope.ir.verifier import verify_graph
from axiscope.ops.reference import evaluate_graph


@pytest.fixture
def save(tmp_path):
    """Write a graph in ONNX's text syntax to a new file. Keyword arguments are its initializers.

    Functions may follow the graph, in the domain `local`. The domains `vendor` and `com.microsoft` are imported too.
    """
    numbers = itertools.count()

    def save(text, opset=18, **initializers):
        imports = f'opset_import: ["": {opset}, "local": 1, "vendor": 1, "com.microsoft": 1]'
        text = text.replace("function <", f'<domain: "local", {imports}, ').replace(
            "function ", f'<domain: "local", {imports}> '
        )
        model = parser.parse_model(f"<ir_version: 10, {imports}> model {text}")
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items())
        path = tmp_path / f"model{next(numbers)}.onnx"
        onnx.save(model, path)
        return path

    return save


@pytest.fixture
def agrees():
    """Read a model, assert that it computes what ONNX Runtime does on random inputs, and give its program."""

    def agrees(path, dims=None):
        program = read_onnx(path, dims or {}, beside(path))
        verify_graph(program.graph)
        random = np.random.default_rng(0)
        inputs = {}
        for node in program.graph.with_role("input"):
            shape, dtype = node.type
            values = random.normal(size=shape) if dtype.startswith("float") else random.integers(0, 2, shape)
            inputs[node] = np.asarray(values, dtype)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # some round more
        session = onnxruntime.InferenceSession(path, options)
        expected = session.run(None, {node.name: value for node, value in inputs.items()})
        actual = evaluate_graph(program.graph, inputs | {node: read() for node, read in program.stored.items()})
        assert [node.name for node in program.graph.outputs] == [output.name for output in session.get_outputs()]
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 2e-5, strict=True)
        return program

    return agrees
