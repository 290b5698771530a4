"""The totals say what they leave out, what is done twice, and which device they are about."""

import re

import pytest

import axiscope
from axiscope_web.pictures.charts.traffic import traffic_chart
from programs import plan, script

MATMUL = script("y = R.matmul(x, w)\nreturn y", x=(8, 16), w=(16, 32))
FLOPS = 2 * 8 * 16 * 32


def diagnostics(shown, kind):
    return [each for each in shown["diagnostics"] if each["kind"] == kind]


@pytest.mark.parametrize(
    ("shard", "idle", "times"),
    [
        ({}, ["dp", "tp"], 8),
        ({"x": "S[0], R"}, ["tp"], 4),
        ({"w": "R, S[0]"}, ["dp"], 2),
        ({"x": "S[0], R", "w": "R, S[1]"}, [], 1),
    ],
)
def test_a_repeated_contraction_is_counted_and_its_mesh_axis_named(shard, idle, times):
    shown = plan(MATMUL, {"dp": 2, "tp": 4}, shard).to_json()
    assert shown["totals"]["flops"] == FLOPS * times // 8
    assert shown["totals"]["repeated_flops"] == FLOPS * (times - 1) // 8
    found = diagnostics(shown, "repeated")
    assert [(each["severity"], each["tensor"]) for each in found] == [("warning", "y")] * len(idle)
    assert all(f"mesh axis `{axis}`" in each["message"] for axis, each in zip(idle, found, strict=True))


def test_devices_that_share_a_kv_head_repeat_its_projections():
    sizes = {"hidden_size": 64, "intermediate_size": 512, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 64, **sizes}
    request = {"program": {"config": config}, "dims": {"seq": 8}, "mesh": {"tp": 4}}
    tensor = next(each for each in axiscope.plan(request).to_json()["model"]["presets"] if each["name"] == "tensor")
    shown = axiscope.plan(request | {"shard": tensor["shard"]}).to_json()
    assert shown["totals"]["repeated_flops"] == 2 * (2 * 8 * 64 * 8) // 2  # half of one head's key and value
    assert [each["severity"] for each in diagnostics(shown, "repeated")] == ["note"]


def test_an_op_of_unknown_cost_makes_the_time_a_lower_bound_that_names_it():
    body = 'y = R.call_packed("my_gemm", x, sinfo_args=R.Tensor((8, 16), "float32"))\nreturn R.exp(y)'
    planned = plan(script(body, x=(8, 16)))
    shown = planned.to_json()
    assert shown["unpriced"] == ["my_gemm"] and not plan(MATMUL).to_json()["unpriced"]
    assert "lower bounds: they leave out `my_gemm`" in diagnostics(shown, "unpriced")[0]["message"]
    assert re.search(
        r"At least [\d.]+ µs, of which 0 ns is spent waiting .*, without `my_gemm`", planned.export("markdown")
    )


def four_stages():
    meshes = ", ".join(f"R.device_mesh((2,), [{2 * stage}, {2 * stage + 1}])" for stage in range(4))
    weights = ", ".join(f'w{n}: R.DTensor((256, 256), "float32", "mesh[{n}]", "S[0]")' for n in range(4))
    body = "\n".join(f"        x{n + 1} = R.matmul(x{n}, w{n})" for n in range(4))
    return (
        f'@I.ir_module\nclass Module:\n    I.module_global_infos({{"mesh": [{meshes}]}})\n\n    @R.function\n'
        f'    def main(x0: R.Tensor((128, 256), "float32"), {weights}):\n{body}\n        return x4'
    )


def test_a_device_of_a_pipeline_sends_only_what_its_own_stage_does():
    shown = axiscope.plan({"program": {"source": four_stages()}}).to_json()
    assert [(each["mesh"], each["sent_bytes"]) for each in shown["collectives"]] == [(n, 128 << 10) for n in range(4)]
    assert [(each["mesh"], each["sent_bytes"]) for each in shown["transfers"]] == [(n, 64 << 10) for n in range(3)]
    assert shown["totals"]["sent_bytes"] == (128 + 64) << 10
    summary = traffic_chart(shown)["layout"]["meta"]["summary"]
    assert summary.startswith("The busiest device sends 128 KiB in 1 collective over m0, and 64 KiB in 1 transfer.")


def test_an_uneven_cut_and_the_kind_of_a_partial_result_are_told():
    shown = plan(script("y = R.max(x, axis=0)\nreturn y", x=(7, 4)), 2, {"x": "S[0]"}).to_json()
    assert [tensor["uneven"] for tensor in shown["tensors"].values()] == [True, False]
    assert [each["partial"] for each in shown["collectives"]] == ["maximum"]


@pytest.mark.parametrize(("latency", "change"), [(0, "time falls"), (1e-3, "time rises")])
def test_a_suggestion_says_what_it_does_to_the_time(latency, change):
    figures = {"flops": 1e15, "memory_bytes": 1e9, "memory_bandwidth": 1e12, "link_bandwidth": 1e9}
    request = {"program": {"example": "conflict"}, "hardware": figures | {"latency_seconds": latency}}
    before = axiscope.plan(request).to_json()
    rules = [[rule["pattern"], rule["placement"]] for rule in before["rules"]]
    for suggestion in before["suggestions"]:
        after = axiscope.plan(request | {"shard": rules + suggestion["shard"]}).to_json()
        saved = before["totals"]["seconds"] - after["totals"]["seconds"]
        assert suggestion["saved_seconds"] == pytest.approx(saved)
        assert ("time rises" in suggestion["message"]) == (saved < 0)
    assert change in before["suggestions"][0]["message"]


ANNOTATED = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})

    @R.function
    def main(x: R.Tensor((4, 4, 6), "float32")):
        e = R.exp(x)
        pinned = R.dist.annotate_sharding(e, "mesh[0]", "S[1]")
        out = R.dist.annotate_sharding(pinned, "mesh[0]", "S[2]")
        return out
"""


@pytest.mark.parametrize(("name", "changed"), [("e", "pinned"), ("pinned", "pinned"), ("out", "out")])
def test_a_rule_replaces_one_annotation_of_a_chain(name, changed):
    tensors = axiscope.plan({"program": {"source": ANNOTATED}, "shard": {name: "S[0]"}}).to_json()["tensors"]
    expected = {"pinned": "S[1]", "out": "S[2]", changed: "S[0]"}
    assert {name: tensors[name]["placement"] for name in expected} == expected


def test_each_product_is_held_against_the_peak_of_its_own_type():
    body = 'h = R.astype(x, "float16")\nreturn R.matmul(x, x), R.matmul(R.matmul(h, h), h)'
    assert 0.5 < plan(script(body, x=(8192, 8192)), 1).to_json()["totals"]["mfu"] < 1


def test_a_widened_operand_does_not_make_a_float32_product_a_narrow_one():
    def matmul_seconds(narrow):
        source = script('return R.matmul(R.astype(x, "float32"), w)', x=(4096, 4096), w=(4096, 4096))
        return plan(source.replace("float32", narrow, 1), 1).profile()["steps"][-1]["seconds"]

    assert matmul_seconds("uint8") == pytest.approx(matmul_seconds("float32"), rel=0.05)


@pytest.mark.parametrize(("rows", "dtype"), [(0, "float32"), (3, "int32")])
def test_the_flops_of_empty_and_integer_products_are_those_of_the_profile(rows, dtype):
    planned = plan(script("return R.matmul(x, w)", x=(rows, 4), w=(4, 5)).replace("float32", dtype), 1)
    assert (
        planned.to_json()["totals"]["flops"] == sum(step["flops"] for step in planned.profile()["steps"]) == 40 * rows
    )
