"""Which target each op gets, and what is copied. Planning needs no hardware."""

import itertools
import random

import pytest

import axiscope
from axiscope import AxiscopeError, Target, annotate_device_placement
from axiscope.frontends.script import read_script
from axiscope.ir.graph import Node
from axiscope.ir.types import TensorType
from axiscope.targets.following import Value, follow
from programs import assert_right, plan, script

FORK = script(
    """
    small = R.sum(x, axis=1, keepdims=True)
    wide = R.matmul(small, w)
    act = R.exp(wide)
    left = R.sum(act, axis=1)
    right = R.max(act, axis=1)
    scale = R.sum(w)
    y = R.multiply(R.add(left, right), scale)
    return y
    """,
    x=(4, 100),
    w=(1, 50),
)
TVM_SCRIPT = """
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice({"arch": "sm_80", "kind": "cuda"}, 1, "global"),
                                       I.vdevice("cuda -arch=sm_80", 0)]})
    @R.function
    def main(x: R.Tensor((2, 3), dtype="float32", vdevice="llvm:0:global"), z: R.Tensor((2, 3), "float32")):
        a = R.to_vdevice(x, dst_vdevice="cuda:0:global")
        b: R.Tensor((2, 3), "float32", "vdevice:2") = R.add(a, z)
        c = R.hint_on_device(R.tanh(b), R.device(device_type=7, index=0), "global")
        d = R.hint_on_device(R.exp(c), tvm.cpu())
        e = R.on_device(R.exp(d), "vulkan")
        return e
"""


def devices(planned):
    return {name: tensor["device"] for name, tensor in planned.to_json()["tensors"].items()}


def transfers(planned):
    return [(t["tensor"], t["from_device"], t["to_device"], t["sent_bytes"]) for t in planned.to_json()["transfers"]]


def test_unannotated_ops_go_where_few_bytes_cross():
    planned = plan(FORK, 1, devices={"op:matmul": "cuda"})
    placed = devices(planned)
    assert (placed["x"], placed["small"]) == ("llvm", "llvm")  # it shrinks the input before the copy
    assert {placed[name] for name in ("w", "wide", "act", "left", "right")} == {"cuda"}
    assert transfers(planned) == [("small", "llvm", "cuda", 16), ("y.add", "cuda", "llvm", 16)]
    assert [name for name, tensor in planned.to_json()["tensors"].items() if tensor["device_rule"]] == ["wide"]


def test_a_value_is_copied_once_and_a_weight_is_loaded_twice():
    planned = plan(FORK, 1, devices=[["*", "llvm"], ["wide", "cuda:1"], ["act", "cuda:1"]])
    shown = planned.to_json()
    assert transfers(planned) == [("small", "llvm", "cuda:1", 16), ("act", "cuda:1", "llvm", 800)]
    assert [(load["tensor"], load["device"]) for load in shown["loads"]] == [("w", "cuda:1"), ("w", "llvm")]
    regions = {name: tensor["region"] for name, tensor in shown["tensors"].items()}
    assert regions["small"] != regions["wide"] == regions["act"] != regions["left"] == regions["y"] != regions["small"]
    assert shown["collectives"] == [] and shown["totals"]["sent_bytes"] == 0
    last = planned.passes()[-1]
    again = axiscope.plan({"program": {"source": last["script"]}})
    assert last["name"] == "RealizeVDevice" and transfers(again) == transfers(planned)


def test_targets_change_no_placement_and_copy_only_shards():
    request = {"program": {"example": "attention"}}
    before = axiscope.plan(request).to_json()
    after = axiscope.plan(request | {"devices": {"*": "llvm", "op:softmax": "cuda"}}).to_json()
    assert after["collectives"] == before["collectives"] and len(after["transfers"]) == 4
    assert all(4 * move["sent_bytes"] == after["tensors"][move["tensor"]]["bytes"] for move in after["transfers"])


def test_a_weight_draws_its_readers_and_an_idle_rule_is_noted():
    planned = plan(FORK, 1, devices={"w": "cuda", "op:linear": "llvm"})
    assert {devices(planned)[name] for name in ("w", "wide", "scale")} == {"cuda"}
    assert [note["kind"] for note in planned.to_json()["diagnostics"]] == ["devices"]


def test_a_rule_covers_a_scope():
    shown = axiscope.plan({"program": {"example": "gpt2"}, "devices": {"*": "llvm", "*.h.1": "cuda"}}).to_json()
    on_gpu = {name for name, tensor in shown["tensors"].items() if tensor["device"] == "cuda"}
    assert "transformer.h.1.mlp.c_fc.weight" in on_gpu and not any(".h.10." in name for name in on_gpu)


def test_what_a_target_refuses_falls_back_with_a_diagnostic():
    planned = plan(FORK, 2, {"w": "S[1]"}, devices={"*": "blas"})
    (note,) = [note for note in planned.to_json()["diagnostics"] if note["kind"] == "fallback"]
    assert "`small` and 6 more run on llvm and not on blas" in note["message"]
    assert {kernel["target"] for kernel in planned.kernels() if "wide" in kernel["ops"]} == {"blas"}
    assert {sent for *_, sent in transfers(planned)} == {0}
    assert_right(planned)


def test_the_callback_is_asked_once_for_each_op():
    asked, given = [], plan(FORK, 1, devices={"*": "llvm", "scale": "vulkan"})

    def callback(op):
        asked.append((op.name, op.device))
        return Target("cuda") if op.kind == "matmul" else "cuda:0" if op.operands == ("wide",) else None

    annotated = annotate_device_placement(given, callback)
    assert asked == [(name, target) for name, target in devices(given).items() if name not in ("x", "w")]
    assert {name: target for name, target in devices(annotated).items() if target != "llvm"} == {
        **dict.fromkeys(("w", "wide", "act"), "cuda:0"),
        "scale": "vulkan",
    }
    assert devices(given)["wide"] == "llvm"
    assert devices(annotate_device_placement({"program": {"source": FORK}}, lambda op: "cuda"))["small"] == "cuda"


def test_a_scripts_own_devices():
    request = {"program": {"source": TVM_SCRIPT}}
    placed = devices(axiscope.plan(request))
    assert [placed[name] for name in "xabzcde"] == [
        "llvm",
        "cuda:1",
        "cuda:0",
        "cuda:0",
        "vulkan:0",
        "llvm",
        "vulkan:0",
    ]
    assert_right(axiscope.plan(request | {"devices": {"*": "llvm"}}))
    with pytest.raises(AxiscopeError, match=r"line 9.*declared on cuda:0, but it is on cuda:1"):
        read_script(TVM_SCRIPT.replace("R.add(a, z)", "R.to_vdevice(a, 'cuda:0')"), {})
    with pytest.raises(AxiscopeError, match=r"line 12.*no target `metal`"):
        axiscope.plan({"program": {"source": TVM_SCRIPT.replace('"vulkan")', '"metal")')}})


@pytest.mark.parametrize("seed", range(30))
def test_following_is_the_cheapest_choice_for_two_memories(seed):
    choose, memories = random.Random(seed), (Target("llvm"), Target("cuda"))
    nodes = [Node(str(number), TensorType((), "bool"), "exp") for number in range(9)]
    values = [Value(choose.randint(1, 50), tuple(choose.sample([*nodes, None], choose.randint(2, 4)))) for _ in nodes]
    start = dict.fromkeys([*nodes, None], memories[0]) | dict.fromkeys(nodes[:2], memories[1])

    def cost(at):
        return sum(value.bytes * (len({at[holder] for holder in value.holders}) - 1) for value in values)

    choices = itertools.product(memories, repeat=6)
    least = min(cost(start | dict(zip(nodes[3:], choice, strict=True))) for choice in choices)
    assert cost(follow(values, start, lambda node, memory: node in nodes[3:])) == least
