"""Where splits go, and which collectives they cause."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import axiscope
from programs import assert_right, kinds, placements, plan, script, script_examples

MLP = """
    up = R.matmul(x, w_up)
    act = R.nn.gelu(up)
    down = R.matmul(act, w_down)
    y = R.add(down, x)
    return y
"""


def mlp(tokens=8, model=16, hidden=64):
    return script(MLP, x=(tokens, model), w_up=(model, hidden), w_down=(hidden, model))


@pytest.mark.parametrize(
    ("call", "shapes", "placement", "expected", "collectives"),
    [
        ("R.exp(x)", {"x": (4, 6)}, "S[1]", {"y": "S[1]"}, []),
        ("R.add(x, w)", {"x": (4, 6), "w": (6,)}, "S[1]", {"y": "S[1]", "w": "S[0]"}, []),
        ("R.add(x, w)", {"x": (4, 6), "w": (1, 6)}, "S[0]", {"y": "S[0]", "w": "R"}, []),
        ("R.sum(x, axis=[0])", {"x": (4, 6)}, "S[1]", {"y": "S[0]"}, []),
        ("R.mean(x, axis=[0])", {"x": (5, 6)}, "S[0]", {"y": "R"}, ["all_reduce"]),
        ("R.matmul(x, w)", {"x": (2, 4, 6), "w": (3, 2, 6, 5)}, "S[0]", {"y": "S[1]", "w": "S[1]"}, []),
        ("R.matmul(x, w)", {"x": (6,), "w": (6, 5)}, "S[0]", {"y": "R", "w": "S[0]"}, ["all_reduce"]),
        ("R.matmul(x, w)", {"x": (4, 6), "w": (6,)}, "S[0]", {"y": "S[0]", "w": "R"}, []),
        ("R.permute_dims(x, [2, 0, 1])", {"x": (2, 3, 4)}, "S[2]", {"y": "S[0]"}, []),
        ("R.concat((x, w), axis=1)", {"x": (4, 6), "w": (4, 2)}, "S[0]", {"y": "S[0]", "w": "S[0]"}, []),
        ("R.take(x, ids, axis=0)", {"x": (9, 4), "ids": (5,)}, "S[0]", {"y": "R"}, ["all_reduce"]),
        ("R.take(x, ids, axis=0)", {"x": (9, 4), "ids": (5,)}, "S[1]", {"y": "S[1]"}, []),
        ("R.take(x, R.const(0, 'int64'), axis=0)", {"x": (1, 4)}, "S[1]", {"y": "S[0]"}, []),
        ("R.cumsum(x, axis=1)", {"x": (4, 6)}, "S[0]", {"y": "S[0]"}, []),
        ("R.cumsum(x, axis=1)", {"x": (4, 6)}, "S[1]", {"y": "S[1]"}, ["all_gather"]),
        ("R.nn.softmax(x)", {"x": (4, 60)}, "S[1]", {"y": "S[1]"}, ["all_reduce", "all_reduce"]),
        ("R.nn.softmax(x)", {"x": (4, 6)}, "S[0]", {"y": "S[0]"}, []),
        ("R.nn.rms_norm(x, w, axes=[1])", {"x": (4, 6), "w": (6,)}, "S[0]", {"y": "S[0]", "w": "R"}, []),
        ("R.nn.conv2d(x, w, padding=1)", {"x": (2, 4, 6, 6), "w": (5, 4, 3, 3)}, "S[0]", {"y": "S[0]"}, []),
        ("R.nn.conv2d(x, w)", {"x": (2, 4, 6, 6), "w": (5, 4, 3, 3)}, "S[1]", {"w": "S[1]"}, ["all_reduce"]),
        ("R.nn.conv2d(x, w, groups=4)", {"x": (2, 4, 6, 6), "w": (4, 1, 3, 3)}, "S[1]", {"y": "S[1]"}, []),
        ("R.nn.conv2d(x, w)", {"x": (2, 4, 6, 6), "w": (5, 4, 3, 3)}, "S[2]", {"y": "S[2]"}, ["permute"]),
        ("R.nn.max_pool2d(x, (2, 2), (2, 2))", {"x": (2, 3, 12, 4)}, "S[2]", {"y": "S[2]"}, []),
    ],
)
def test_edges_of_each_kind_of_op(call, shapes, placement, expected, collectives):
    planned = plan(script(f"y = {call}\nreturn y", **shapes), 2, {"x": placement})
    assert {name: placements(planned)[name] for name in expected} == expected
    assert kinds(planned) == collectives
    assert_right(planned)


@pytest.mark.parametrize("rule", [{"w_up": "S[1]"}, {"w_down": "S[0]"}, {"act": "s[-1]"}])
def test_any_one_annotation_gives_megatrons_mlp(rule):
    planned = plan(mlp(), 4, rule)
    split = {"w_up": "S[1]", "up": "S[1]", "act": "S[1]", "w_down": "S[0]"}
    assert placements(planned) == {"x": "R", "down": "R", "y": "R"} | split
    (collective,) = planned.to_json()["collectives"]
    assert (collective["kind"], collective["tensor"], collective["sent_bytes"]) == (
        "all_reduce",
        "down",
        2 * 512 * 3 // 4,
    )


@pytest.mark.parametrize("rules", [{"w_up": "S[1]"}, {"w_up": "S[1]", "w_down": "S[0]", "y": "S[0]"}])
def test_sequence_parallelism_is_megatrons(rules):
    planned = plan(mlp(), 4, {"x": "S[0]"} | rules)
    assert kinds(planned) == ["all_gather", "reduce_scatter"]
    assert_right(planned)


def test_sequence_parallel_attention_shares_one_gather_among_query_key_and_value():
    heads = ", ".join(f"R.reshape(x @ {weight}, (2, 64, 8, 8))" for weight in ("wq", "wk", "wv"))
    body = f"return R.reshape(R.nn.attention({heads}), (2, 64, 64)) @ wo + x"
    source = script(body, x=(2, 64, 64), **dict.fromkeys(("wq", "wk", "wv", "wo"), (64, 64)))
    planned = plan(source, 4, {"x": "S[1]", "w*": "S[1]", "wo": "S[0]"})
    assert kinds(planned) == ["all_gather", "reduce_scatter"]
    assert_right(planned)


def loop_nest(statements, result, **shapes):
    dtypes = {name: "int64" if name == "ids" else "float32" for name in shapes}
    buffers = ", ".join(f'{name}: T.Buffer({shape}, "{dtypes[name]}")' for name, shape in shapes.items())
    nest = f'@T.prim_func\ndef nest({buffers}, out: T.Buffer({result}, "float32")):\n'
    call = f'return R.call_tir(nest, ({", ".join(shapes)},), out_ty=R.Tensor({result}, "float32"))'
    return nest + textwrap.indent(textwrap.dedent(statements).strip(), "    ") + "\n" + script(call, **shapes)


@pytest.mark.parametrize(
    "value", ["w[ids[i], j] * 2.0", "T.exp(w[ids[i], j]) + 1.0", "T.if_then_else(ids[i] < 5, w[ids[i], j], 7.0)"]
)
def test_a_lookup_inside_any_expression_leaves_its_table_in_place(value):
    source = loop_nest(f"for i, j in T.grid(20, 4):\n    out[i, j] = {value}", (20, 4), ids=(20,), w=(9, 4))
    planned = plan(source, 4, {"w": "S[0]"})
    assert kinds(planned) == ["all_reduce"]
    assert_right(planned)


@pytest.mark.parametrize(("mesh", "placement"), [(4, "S[0]"), ({"a": 2, "b": 3}, "S[0], S[0]")])
def test_a_sum_that_starts_from_a_bias_adds_it_once(mesh, placement):
    statements = """
        for i, j in T.grid(3, 5):
            out[i, j] = bias[j]
            for k in range(9):
                out[i, j] += x[i, k] * w[k, j]
    """
    planned = plan(loop_nest(statements, (3, 5), x=(3, 9), w=(9, 5), bias=(5,)), mesh, {"w": placement})
    assert kinds(planned) == ["all_reduce"]
    assert_right(planned)


def test_a_split_batch_survives_fully_sharded_weights():
    planned = plan(mlp(tokens=512), 4, {"x": "S[0]", "w_*": "S[0]"})
    assert {placements(planned)[name] for name in ("up", "act", "down", "y")} == {"S[0]"}
    assert [(c["kind"], c["tensor"]) for c in planned.to_json()["collectives"]] == [
        ("all_gather", "w_up"),
        ("all_gather", "w_down"),
    ]
    assert_right(planned)


def test_an_embedding_split_by_feature_under_a_split_batch_gathers_the_ids():
    source = script("y = R.take(table, ids, axis=0)\nreturn R.nn.softmax(y)", ids=(64,), table=(1000, 8))
    planned = plan(source, 4, {"ids": "S[0]", "table": "S[1]"})
    assert (kinds(planned), placements(planned)["y"]) == (["all_gather", "all_to_all"], "S[0]")
    assert_right(planned)


def test_equal_redistributes_are_shared():
    source = script("return (R.matmul(x, a), R.matmul(x, b))", x=(4, 8), a=(8, 64), b=(8, 64))
    assert kinds(plan(source, 2, {"x": "S[0]", "a": "S[1]", "b": "S[1]"})) == ["all_gather"]


def test_a_parameter_that_nobody_annotated_is_never_gathered():
    source = script("a = R.exp(x)\nb = R.tanh(x)\nreturn (a, b)", x=(4, 6))
    planned = plan(source, 2, {"a": "S[0]", "b": "S[1]"})
    assert (placements(planned)["x"], kinds(planned)) == ("R", [])
    assert_right(planned)


def test_a_mesh_axis_of_one_device_sends_nothing():
    planned = plan(mlp(), {"dp": 1, "tp": 2}, {"w_up": "S[0], S[1]"})
    assert [c["mesh_axes"] for c in planned.to_json()["collectives"]] == [["tp"]]
    assert placements(planned)["w_up"] == "S[0], S[1]"
    assert_right(planned)


def test_a_pipeline_has_one_transfer_between_its_stages():
    shown = axiscope.plan({"program": {"example": "pipeline"}}).to_json()
    (transfer,) = shown["transfers"]
    assert (transfer["tensor"], transfer["from_mesh"], transfer["to_mesh"]) == ("down", 0, 1)
    assert transfer["sent_bytes"] == 128 * 256 * 4
    assert [cost["weight_bytes"] for cost in shown["per_device"]] == [256 * 1024 * 4] * 2 + [256 * 1000 * 4] * 2


def test_a_concat_across_meshes_of_different_sizes_loses_nothing():
    source = """
        @I.ir_module
        class Module:
            I.module_global_infos({"mesh": [R.device_mesh((4,), [0, 1, 2, 3]), R.device_mesh((2,), [4, 5])]})

            @R.function
            def main(
                a: R.DTensor((2,), "float32", "mesh[1]", "S[0]"), b: R.DTensor((8,), "float32", "mesh[0]", "S[0]")
            ):
                y = R.concat((a, b))
                return y
    """
    planned = axiscope.plan({"program": {"source": source}})
    assert planned.shards("y") == [[[(0, 1), (2, 6)]], [[(1, 2), (6, 10)]]]
    assert_right(planned)


@pytest.mark.parametrize("example", script_examples(), ids=lambda example: example["name"])
def test_every_example_runs_and_matches(example):
    assert_right(axiscope.plan(example["request"]))


@pytest.mark.long
def test_plans_and_kernels_do_not_depend_on_hash_order():
    code = (
        "import json; from random_placements import random_plan\n"
        "plans = [random_plan(seed)[0] for seed in range(25)]\n"
        "print(json.dumps([[plan.to_json() for plan in plans], [plan.kernels() for plan in plans[:4]]]))"
    )
    outputs = [
        subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            check=True,
        ).stdout
        for seed in ("1", "2")
    ]
    assert len(json.loads(outputs[0])[0]) == 25
    assert outputs[0] == outputs[1]
