"""Scripts as people post them: a nest alone, several functions, Python beside them, and constants left out."""

import numpy as np
import pytest

import axiscope
from axiscope.frontends.script import read_script
from programs import assert_right, kinds, plan
from script.scripts import assert_close, evaluate, floats, function, nest, refusal, run

ALONE = """
@T.prim_func
def scaled_sums(out: T.handle, a: T.handle, scale: T.Buffer((m,), "float32"), m: T.int32):
    n = T.int64()
    A = T.match_buffer(a, (n, m))
    Sums = T.match_buffer(out, shape=[n], dtype="float32")
    Scaled = T.alloc_buffer((n, m))
    for i, j in T.grid(n, m):
        Scaled[i, j] = A[i, j] * scale[j]
    for i in range(n):
        Sums[i] = 0
        for j in range(m):
            Sums[i] += Scaled[i, j]
"""
SEVERAL = """
def helper(x):
    return open(x)

@I.ir_module
class Module(BasePyModule):
    @I.pyfunc
    def show(self, x: R.Tensor((2,), "float32")):
        print(x)

    def __repr__(self):
        return "Module"

    @R.function
    def prefill(x: R.Tensor((4, 2), "float32")):
        return R.exp(x)

    @R.function
    def decode(x: R.Tensor((1, 2), "float32")):
        return R.negative(x)
"""


def test_a_nest_alone_is_a_program():
    a, scale = floats(3, 5), floats(5)
    assert_close(*run(ALONE, [a, scale], n=3, m=5), a @ scale)
    planned = plan(ALONE, shard={"A": "S[1]"}, dims={"n": 3})
    assert [(node.name, node.op) for node in planned.program.graph.nodes] == [
        ("A", "input"), ("scale", "weight"), ("Scaled", "call_tir"), ("Sums", "call_tir"),
    ]  # fmt: skip
    assert kinds(planned) == ["all_reduce"]
    assert_right(planned)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("a: T.Buffer((4,)), x: T.float32", "`x` must be a buffer with a shape, or a whole number"),
        ("a: T.handle", "`a` must be a buffer with a shape"),
        ("a: T.Buffer((4,))", "stores to none of its parameters"),
    ],
)
def test_a_nest_alone_declares_all_that_it_takes(parameters, message):
    assert message in refusal(f"@T.prim_func\ndef f({parameters}):\n    T.evaluate(0)").message


def test_the_entry_is_chosen_and_python_is_passed_over():
    first = read_script(SEVERAL, {})
    assert first.graph.outputs[0].op == "exp"
    assert "This is `prefill`. For `decode`, give the program an `entry`" in first.diagnostics[0].message
    chosen = axiscope.plan({"program": {"source": SEVERAL, "entry": "decode"}}).program
    assert first.entries == chosen.entries == ("prefill", "decode")
    assert (chosen.graph.outputs[0].op, chosen.diagnostics) == ("negative", ())
    with pytest.raises(axiscope.AxiscopeError, match=r"no function `show`\. It has `prefill`, `decode`"):
        read_script(SEVERAL, {}, "show")
    assert "`show` is Python, which is never run" in refusal(SEVERAL.replace("R.exp", "Module.show")).message
    with pytest.raises(axiscope.AxiscopeError, match="`entry` goes with a script"):
        axiscope.plan({"program": {"config": {"model_type": "gpt2", "n_layer": 1}, "entry": "decode"}})


LEFT_OUT = 'metadata["relax.expr.Constant"][3]'


@pytest.mark.parametrize(
    ("call", "result", "shape"),
    [
        ("C", (5, 2), (5, 2)),
        ("R.matmul(x, C)", (2, 4, 8, 3), (8, 3)),
        ("R.permute_dims(C, axes=[1, 2, 0])", (2, 3, 5), (5, 2, 3)),
        ("R.reshape(C, R.shape([1, 4, 1, 1]))", (1, 4, 1, 1), (4,)),
        ("R.add(x, C)", (2, 4, 8, 8), (4, 1, 1)),
        ("R.nn.layer_norm(x, C, C, axes=[-1])", (2, 4, 8, 8), (8,)),
        ("R.nn.conv2d(x, C, strides=[2, 2], padding=[1, 1, 1, 1], groups=2)", (2, 6, 4, 4), (6, 2, 3, 3)),
        ("R.nn.conv2d(x, C, strides=[2, 4])", (2, 6, 4, 2), (6, 4, 1, 4)),
        ("R.nn.conv2d_transpose(x, C, strides=[2, 2], output_padding=[1, 0])", (2, 6, 17, 18), (4, 6, 2, 4)),
    ],
)
def test_a_constant_that_was_left_out_becomes_a_weight(call, result, shape):
    body = f'y: R.Tensor({result}, "float32") = {call.replace("C", LEFT_OUT)}\nreturn y'
    program = read_script(function(body, x=floats(2, 4, 8, 8)), {})
    (weight,) = program.graph.with_role("weight")
    assert (weight.name, weight.type.shape) == ("constant3", shape)
    assert [(each.severity, each.tensor) for each in program.diagnostics] == [("warning", "constant3")]


def test_a_nest_gives_the_type_of_such_a_constant_and_a_run_asks_for_it():
    x, w = floats(4), floats(4, 1)
    source = nest("for i in range(4):\n    out[i] = x[i] * w[i, 0]", x, x=x, w=w)
    source = source.replace("[x, w]", f"[x, {LEFT_OUT}]").replace(', w: R.Tensor((4, 1), "float32")', "")
    with plan(source).build() as built:
        assert_close(built({"x": x, "constant3": w})[0], x * w[:, 0])
        with pytest.raises(axiscope.AxiscopeError, match="needs `constant3`"):
            built({"x": x})
    assert "show_meta=True" in refusal(function(f"return R.take({LEFT_OUT}, x)", x=x)).message


@pytest.mark.parametrize("dtype", ["uint32", "int8", "bool"])
@pytest.mark.parametrize("name", ["and", "or", "xor"])
@pytest.mark.sampled(4)
def test_bitwise_reductions(name, dtype):
    chance = np.random.default_rng(0)
    x = getattr(np, "bitwise_or" if name == "and" else "bitwise_and").reduce(chance.integers(0, 2**32, (4, 6, 2, 19)))
    x = (x % 2 if dtype == "bool" else x).astype(dtype)
    expected = getattr(np, f"bitwise_{name}").reduce(x, 2)
    start = ~np.zeros((), dtype) if name == "and" else 0
    body = f"""
    for i, j, k in T.grid(6, 2, 19):
        if k == 0:
            out[i, j] = T.{dtype}({int(start)})
        out[i, j] = T.bitwise_{name}(out[i, j], x[i, j, k])
    """
    source = nest(body, expected, x=x)
    assert_close(*run(source, [x]), expected)
    assert np.array_equal(evaluate(read_script(source, {}), [x])[0], expected)
    for axis in (0, 2):
        planned = plan(source, shard={"x": f"S[{axis}]"})
        assert bool(kinds(planned)) == bool(axis)
        with planned.build() as built:
            assert np.array_equal(built({"x": x})[0], expected)
