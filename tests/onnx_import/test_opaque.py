"""Ops that Axiscope lacks."""

import numpy as np
import pytest

import axiscope
from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx


def model(body, declared=""):
    return f"(float[n, 6] x, bool c) => (y) {declared and f'<{declared}>'} {{ {body} }}"


def opaque(program):
    return [(node.attributes["function"], str(node.type)) for node in program.graph.nodes if node.op == "call_packed"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (model("y = RandomUniformLike(x)"), [("RandomUniformLike", "float32[4, 6]")]),
        (model("t = RandomUniformLike(x)  y = Neg(t)", "float[1, 6] t"), [("RandomUniformLike", "float32[4, 6]")]),
        (model("a, t = Unique<axis = 0>(x)  y = Neg(t)", "int64[n] t"), [("Unique[1]", "int64[4]")]),
        (
            model('a, b = vendor.Two(x, "", k)  y = Add(a, b)', "float[n, 1] a, float[7] b"),
            [("vendor.Two[0]", "float32[4, 1]"), ("vendor.Two[1]", "float32[7]")],
        ),
        (
            model("a = Flatten<axis = 0>(x)  t = vendor.F(a)  y = Neg(t)", 'float[1, "6*n"] a, float["6*n"] t'),
            [("vendor.F", "float32[24]")],
        ),
        (
            model("t = local.F(x)  y = Neg(t)", "float[n] t") + " function F (a) => (b) { b = vendor.G(a) }",
            [("vendor.G", "float32[4]")],
        ),
        (
            model("y = If(c) <then_branch = a () => (r) { r = Neg(x) }, else_branch = b () => (s) { s = Exp(x) }>"),
            [("If", "float32[4, 6]")],
        ),
        (model("unused = vendor.F(x)  y = Neg(x)"), []),
    ],
)
def test_types_come_from_inference_or_the_file(text, expected, save):
    program = read_onnx(save(text, k=[2]), {"n": 4})
    assert opaque(program) == expected
    assert [diagnostic.kind for diagnostic in program.diagnostics] == ["opaque"] * bool(expected)
    assert program.graph.consumers[program.graph.by_name["x"]]


def test_a_size_that_depends_on_data_can_be_given(save):
    path = save(model("t = NonZero(x)  y = Neg(t)", "int64[2, found] t"))
    with pytest.raises(AxiscopeError, match="Give `found` a size in `dims`"):
        read_onnx(path, {})
    assert opaque(read_onnx(path, {"found": 9})) == [("NonZero", "int64[2, 9]")]


def test_a_shape_may_come_from_an_opaque_op(save):
    program = read_onnx(save(model("s = vendor.F(x)  t = Reshape(x, s)  y = Neg(t)", "int64[2] s, float[6, n] t")), {})
    assert opaque(program) == [("vendor.F", "int64[2]"), ("Reshape", "float32[6, 1]")]
    assert "cannot be computed: its `shape` must follow from shapes and constants" in program.diagnostics[-1].message


def test_it_plans_with_whole_operands_and_does_not_run(save):
    path = save(model('a = Neg(x)  ["/head/RandomUniformLike"] b = RandomUniformLike(a)  y = Neg(b)'))
    plan = axiscope.plan({"program": {"path": str(path)}, "dims": {"n": 4}, "mesh": {"dp": 2}, "shard": {"x": "S[0]"}})
    document = plan.to_json()
    assert [collective["kind"] for collective in document["collectives"]] == ["all_gather"]
    assert [entry["tensor"] for entry in document["diagnostics"] if entry["kind"] == "opaque"] == [
        "head.randomuniformlike"
    ]
    assert "RandomUniformLike" in plan.passes()[0]["script"]
    for attempt in plan.build, plan.check:
        with pytest.raises(AxiscopeError, match="`RandomUniformLike`"):
            attempt()


def test_quantized_weights_are_weights(save):
    text = model("w = DequantizeLinear(packed, scale)  y = MatMul(x, w)")
    program = read_onnx(save(text, packed=np.ones((6, 20), "int8"), scale=np.float32(2)), {})
    assert [node.name for node in program.stored] == ["packed"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            model("a = RandomUniformLike(x)  y = vendor.F(a)"),
            r"output `y` cannot be worked out.*not supported: `RandomUniformLike`, `vendor.F`",
        ),
        (model("t = Rellu(x)  y = Neg(t)", "float[n, 6] t"), "not valid in opset 18"),
        (model("t = other.F(x)  y = Neg(t)", "float[n, 6] t"), "does not import its domain, `other`"),
        (model("t = RandomUniformLike(x, x)  y = Neg(t)", "float[n, 6] t"), "not valid in opset 18"),
        (model("t = Det(c)  y = Neg(t)", "float t"), "not valid"),
        (model("t = Det(x)  y = Neg(t)", "float t"), "not valid"),
        (model("t = RandomUniformLike(x)  y = Neg(t)", "int64[n, 6] t"), "a type that the op does not make"),
        (model("t = vendor.F(z)  y = Neg(t)", "float t"), "nothing before it makes the tensor `z`"),
        (model("y = SequenceConstruct(x)"), "`y` is not a tensor"),
        (model("s = vendor.F(x)  y = Reshape(x, s)", "int64[2] s"), "cannot be worked out.*not supported: `vendor.F`"),
    ],
)
def test_refusals(text, message, save):
    with pytest.raises(AxiscopeError, match=message):
        read_onnx(save(text), {})
