"""Local functions and `If`, which are written out where they are called."""

import numpy as np
import onnx
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import bodies, read_onnx

WEIGHT = np.arange(16, dtype="float32").reshape(4, 4) / 16
LEAK = "function Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"


def model(body, *functions):
    return f"(float[3, 4] x) => (y) {{ {body} }} {' '.join(functions)}"


@pytest.mark.parametrize(
    "text",
    [
        model("a = local.Leak(x)  y = local.Leak<slope = 3.0>(a)", LEAK),
        model("y = local.F(x)", "function F <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"),
        model(
            "a = local.Outer<k = 4.0>(x)  y = local.Outer(a)",
            "function Outer <k: float = 2.0> (y) => (x) { a = local.Leak<slope: float = @k>(y)  x = Add(a, y) }",
            LEAK,
        ),
        model(
            "a = local.Dense(x, w)  y = local.Dense(a, w, x)",
            "function Dense (x, w, b) => (y) { y = Gemm(x, w, b) }",
        ),
        model("a, y = local.Two(x)", "function Two (x) => (y, a) { y = Neg(x)  a = Exp(y) }"),
        model("y, unused = local.Drop(x)", "function Drop (x) => (y, mask) { y, mask = Dropout(x) }"),
        model(
            "a = local.F:up(x)  y = local.F:down(a)",
            'function <overload: "up"> F (x) => (y) { y = Exp(x) }',
            'function <overload: "down"> F (x) => (y) { y = Neg(x) }',
        ),
        model(
            "a = local.Pick<which = 1>(x)  y = local.Pick<which = 0>(a)",
            """function Pick <which> (x) => (y) {
                k = Constant<value_int: int = @which>()  c = Cast<to = 9>(k)  n = Neg(x)
                y = If(c) <then_branch = a () => (r) { r = Exp(n) }, else_branch = b () => (r) { r = Add(x, x) }>
            }""",
        ),
        model("""n = Size(x)  c = Cast<to = 9>(n)  y = If(c) <else_branch = b () => (s) { s = Neg(x) },
            then_branch = a () => (r) <float[4] v = {1, 2, 3, 4}> {
                t = Add(x, v)
                r = If(c) <then_branch = c () => (p) { p = MatMul(t, w) }, else_branch = d () => (q) { q = Neg(t) }>
            }>"""),
    ],
)
def test_it_agrees_with_onnx_runtime(text, save, agrees):
    assert not agrees(save(text, w=WEIGHT)).diagnostics


def test_a_function_is_read_in_its_own_opset(save):
    path = save(model("y = local.F(x)", "function F (x) => (y) { y = ReduceSum<axes = [0]>(x) }"))
    proto = onnx.load(path)
    proto.functions[0].opset_import[0].version = 11
    onnx.save(proto, path)
    assert read_onnx(path, {}).graph.outputs[0].type.shape == (1, 4)


@pytest.mark.parametrize(
    ("calls", "inner", "scopes"),
    [
        (("", ""), "", [("Block",), ("Block_1",)]),
        (("[first]", "[second]"), '["/dense/MatMul"]', [("first", "dense"), ("second", "dense")]),
        (('["/h.0/Block"]', '["/h.1/Block"]'), '["/h.0/dense/MatMul"]', [("h.0", "dense"), ("h.1", "dense")]),
    ],
)
def test_each_call_has_its_own_scope(calls, inner, scopes, save):
    text = model(
        f"{calls[0]} a = local.Block(x, val_1)  {calls[1]} y = local.Block(a, val_2)",
        f"function Block (x, w) => (y) {{ {inner} y = MatMul(x, w) }}",
    )
    graph = read_onnx(save(text, val_1=WEIGHT, val_2=WEIGHT), {}).graph
    assert [node.scope for node in graph.with_role("activation")] == scopes
    assert [node.name for node in graph.with_role("weight")] == [".".join((*scope, "weight")) for scope in scopes]
    assert "a" in graph.with_role("activation")[0].aliases


def chain(length, body):
    links = [f"function F{k} (x) => (y) {{ {body.format(f'local.F{k + 1}')} }}" for k in range(length)]
    return model("y = local.F0(x)", *links, f"function F{length} (x) => (y) {{ y = Neg(x) }}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (chain(2, "y = local.F0(x)"), "`F0` calls itself"),
        (chain(2000, "y = {0}(x)"), "limit of 32 levels"),
        (chain(30, "a = {0}(x)  y = {0}(a)"), "limit of 200,000 nodes"),
        (model("y = local.Leak(x)", LEAK, LEAK), "twice"),
        (model("y = local.Leak(x, x)", LEAK), "only 1 inputs"),
        (model("y, z = local.Leak(x)", LEAK), "2 outputs"),
        (model("y = local.Leak<slop = 1.0>(x)", LEAK), "no attribute `slop`"),
        (model("y = local.Leak<slope = 1>(x)", LEAK), "not valid"),
        (model("[f] y = local.Leak()", LEAK), r"node `f` \(local.Leak\): its node that makes `y` \(LeakyRelu\)"),
        (model("y = local.F(x)", "function F (a) => (y) { y = Add(a, x) }"), "nothing before it makes"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message, save):
    with pytest.raises(AxiscopeError, match=message):
        read_onnx(save(text), {})


def test_constants_count_each_time_that_they_are_written_out(save, monkeypatch):
    monkeypatch.setattr(bodies, "_MAX_INLINED_BYTES", 10_000)
    with pytest.raises(AxiscopeError, match="the model's functions pass"):
        read_onnx(save(chain(6, f"c = Constant<value_ints = {[1] * 200}>()  a = {{0}}(x)  y = {{0}}(a)")), {})
