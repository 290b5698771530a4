"""Names, roles, types, annotations and calls in Relax functions."""

import numpy as np
import pytest

from axiscope.frontends.script import read_script
from script.scripts import assert_close, floats, function, refusal, run

X = floats(4, 6)


def names(source):
    return [node.name for node in read_script(source, {}).graph.nodes]


def placements(program):
    return {node.name: (str(found.placement), found.mesh) for node, found in program.annotations.items()}


def test_variables_keep_their_names_and_inner_results_displace_none():
    body = """
        y = R.exp(x) * 2
        y_1 = y
        y = R.tanh(y)
        unused = R.abs(x)
        parts = R.split(y, 2)
        q = parts[0]
        again = parts[0]
        return q + q, parts[1]
    """
    expected = ["x", "y.exp", "y.const", "y", "y_1", "y.2", "unused", "q", "parts[1]", "again", "result[0]"]
    assert names(function(body, x=X)) == expected


def test_tuple_parameters_and_num_input():
    source = """
        @R.function
        def step(a: R.Tensor((2,), "int32"), b: R.Tuple(R.Tensor((2,), "int32"), R.Tuple(R.Object)), c: R.Any):
            R.func_attr({"num_input": 2, "relax.force_pure": True})
            first, rest = b
            return a + first
    """
    nodes = read_script(source, {}).graph.nodes
    roles = {"a": "input", "b[0]": "input", "b[1][0]": "input", "c": "weight", "first": "activation"}
    assert {node.name: node.role for node in nodes[:-1]} == roles
    assert [node.role for node in read_script(function("return x", x=X, w=X), {}).graph.nodes] == ["input", "weight"]


def test_symbolic_dimensions():
    source = """
        width = 3
        @R.function
        def main(x: R.Tensor(("batch", "2 * half"), "float32"), size: R.Shape(["rows"])):
            batch, half, rows, inner = T.int64(), T.int64(), T.int64(), T.int64()
            folded = R.reshape(x, (batch * 2, half))
            seen = R.match_cast(folded, R.Tensor((inner, half), "float32"))
            return R.zeros((inner, rows, width, x.shape[1]), "int8")
    """
    program = read_script(source, {"batch": 5, "half": 7})
    assert program.graph.outputs[0].type.shape == (10, 128, 3, 14)
    assert program.dimensions == {"batch": 5, "half": 7, "rows": 128}
    assert {(node.name, axis): name for (node, axis), name in program.axis_names.items()} == {("x", 0): "batch"}
    assert [found.message for found in program.diagnostics] == ["The dimension `rows` was given no size, so it is 128."]
    assert "Did you mean `batch`" in refusal(source, bach=1).message


def test_every_way_to_annotate():
    source = """
        @I.ir_module
        class Stages:
            I.module_attrs({"device_num": 4})
            I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2)), R.device_mesh((1, 2), [3, 2])]})

            @R.function
            def main(x: R.DTensor((4, 6), "float32", "mesh[0]", "R")) -> R.DTensor((4, 6), "float32", "mesh[1]", "R,R"):
                a = R.dist.redistribute_replica_to_shard(x, num_workers=2, axis=1)
                b: R.DTensor((4, 6), "float32", "mesh[0]", "S[0]") = a * R.dist.const(2, R.DTensor((), "float32", "mesh[0]", "R"))
                c = R.dist.redistribute(b, device_mesh="mesh[1]", placement="?, S[1]")
                d = R.annotate_sharding(c, R.device_mesh((2,), I.Range(0, 2)), "S[9]")
                e = R.exp(d)
                return e
    """  # noqa: E501
    program = read_script(source, {})
    assert [(mesh.shape, mesh.devices) for mesh in program.meshes] == [((2,), (0, 1)), ((1, 2), (3, 2))]
    assert placements(program) == {
        "x": ("R", 0),
        "a": ("S[1]", 0),
        "b.const": ("R", 0),
        "b": ("S[0]", 0),
        "c": ("?, S[1]", 1),
        "d": ("S[9]", 0),
        "e": ("R, R", 1),
    }
    assert program.annotations[program.graph.by_name["c"]].span == (11, 17)
    assert program.source == source


def test_calls_are_inlined_with_their_own_sizes():
    source = """
        import tvm
        from tvm.script import relax as Rx

        @tvm.script.ir_module
        class Model:
            @Rx.function
            def halves(x: Rx.Tensor(("n", "m"), "float32")) -> Rx.Tensor(ndim=2):
                exp = Rx.exp(x)
                folded = Rx.reshape(exp, (n * 2, m // 2))
                return folded

            @Rx.function
            def forward(x: Rx.Tensor((4, 6), "float32")):
                with Rx.dataflow():
                    y = Model.halves(Rx.exp(x))
                    z = Model.halves(Rx.permute_dims(y))
                    Rx.output(z)
                return z

        Model.show()
    """
    (result,) = run(source, [X / 9])
    assert_close(result, np.exp(np.exp(np.exp(X / 9)).reshape(8, 3).T).reshape(6, 4))
    assert {"y", "y.exp", "z", "z.exp"} <= set(names(source))
    program = read_script(source, {})
    assert program.dimensions == {}
    assert [(found.kind, found.line) for found in program.diagnostics] == [("script", 21)]


@pytest.mark.parametrize(("packed", "result"), [("sinfo_args", "out_sinfo"), ("ty_args", "out_ty")])
def test_opaque_calls_are_planned_and_reported(packed, result):
    body = f"""
        cache = R.call_packed("cache.append", x, R.prim_value(3), R.str("k"), {packed}=R.Object)
        view = R.call_pure_packed("cache.view", cache, R.shape([2, 6]), {packed}=(R.Tensor((2, 6), "float32"),))
        a, b = R.call_dps_packed("sort", (view,), {result}=[R.Tensor((2,), "float32"), R.Tensor((2,), "int32")])
        total = R.ccl.allreduce(a, "max")
        return total
    """
    program = read_script(function(body, x=X), {})
    nodes = program.graph.by_name
    assert nodes["cache"].attributes == {"function": "cache.append", "arguments": (3, "k")}
    assert [str(nodes[name].type) for name in ("cache", "view", "b")] == ["uint8[0]", "float32[2, 6]", "int32[2]"]
    assert nodes["view"].operands == (nodes["cache"],)
    reported = [(found.kind, found.tensor, found.line) for found in program.diagnostics]
    assert reported == [("opaque", *place) for place in (("cache", 3), ("view", 4), ("a", 5), ("b", 5), ("total", 6))]


def test_equal_calls_share_one_reading_of_a_loop_nest():
    source = """
        @T.prim_func
        def double(x: T.Buffer((n,), "float32"), y: T.Buffer((n,), "float32")):
            for i in range(n):
                y[i] = x[i] * 2

        @R.function
        def main(x: R.Tensor((4,), "float32"), z: R.Tensor((5,), "float32")):
            a = R.call_tir(double, x, R.Tensor((4,), "float32"))
            b = R.call_tir(double, a, R.Tensor((4,), "float32"))
            c = R.call_tir(double, z, R.Tensor((5,), "float32"))
            return b, c
    """
    a, b, c = read_script(source, {}).graph.nodes[2:]
    assert a.form is b.form
    assert c.form.shape == (5,)
