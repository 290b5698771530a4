"""The JAX and DTensor exports, against NumPy that cuts as they do. `tests/peers` has the real frameworks."""

import ast
import functools
import itertools
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest

import axiscope
from axiscope.export import FORMATS
from export.plans import GPT2, LLAMA, ODD_NAMES, PHI3, REQUESTS, assert_padded, planned, preset, shares
from programs import plan, script
from random_placements import random_plan


def tables(text):
    """The file's tables and its functions that need no framework. A placement becomes plain data."""
    names = {"re": re, "functools": functools, "P": lambda *axes: axes, "Shard": lambda axis: axis, "Replicate": str}
    module = ast.parse(text)
    module.body = [
        statement
        for statement in module.body
        if isinstance(statement, ast.FunctionDef)
        or (isinstance(statement, ast.Assign) and "torch" not in ast.dump(statement))
    ]
    exec(compile(module, "exported", "exec"), names)
    return SimpleNamespace(**names)


def cut_by_jax(array, spec, shape, names, place):
    for axis, entry in enumerate(spec):
        for name in (entry,) if isinstance(entry, str) else entry or ():
            array = np.split(array, shape[names.index(name)], axis)[place[names.index(name)]]  # which refuses uneven
    return array


def cut_by_torch(array, placements, shape, names, place):
    for axis, count, coordinate in zip(placements, shape, place, strict=True):
        if axis != "":
            step = math.ceil(array.shape[axis] / count)
            array = array[(slice(None),) * axis + (slice(coordinate * step, (coordinate + 1) * step),)]
    return array


def check_shares(planned, format):
    exported, cut = planned.export_file(format), {"jax": cut_by_jax, "dtensor": cut_by_torch}[format]
    made, graph = tables(exported.content), planned.program.graph
    for node in (*graph.with_role("input"), *graph.with_role("weight")):
        array = reordered = 1 + np.arange(node.type.size).reshape(node.type.shape)
        ids, shape, names = made.MESHES[made.find(made.STAGES, node.name, 0)]
        spec = made.find(made.PARAMETERS, node.name)
        exact_spec, cuts = made.find(getattr(made, "REORDERED", {}), node.name, (spec, {}))
        for axis, blocks in cuts.items():
            padded = np.insert(reordered, array.shape[axis], 0, axis)
            reordered = padded.take(made.order(blocks, array.shape[axis]), axis)
        expected, differs = shares(planned, node.name, array, exported.notes), False
        for device, place in zip(ids, itertools.product(*map(range, shape)), strict=True):
            assert_padded(cut(reordered, exact_spec, shape, names, place), expected[device])
            differs |= not np.array_equal(cut(array, spec, shape, names, place), expected[device])
        assert cuts or not differs
        assert not cuts or any("cannot express the cut" in note for note in exported.notes)


@pytest.mark.parametrize("format", ["jax", "dtensor"])
@pytest.mark.parametrize("name", REQUESTS)
def test_devices_get_the_plans_shares_by_the_reordering_if_not_without(name, format):
    check_shares(planned(name), format)


@pytest.mark.parametrize("seed", range(20))
def test_random_plans(seed):
    for format in ("jax", "dtensor"):
        check_shares(random_plan(seed)[0], format)


@pytest.mark.parametrize(
    ("name", "in_jax", "in_dtensor"),
    [
        ("llama", None, None),
        ("twice", None, None),
        ("uneven", "unequal", None),
        ("nine_heads", "several pieces", "several pieces"),
        ("shared_heads", "the same indices", "the same indices"),
        ("crossed", None, "another order"),
    ],
)
def test_the_notes_name_the_kind_of_cut(name, in_jax, in_dtensor):
    for format, words in (("jax", in_jax), ("dtensor", in_dtensor)):
        notes = [note for note in planned(name).export_file(format).notes if "cannot express" in note]
        assert any(words in note for note in notes) if words else not notes


def test_a_cut_too_fine_to_list_is_said_to_be_lost_and_is_never_applied():
    source = script("y = R.reshape(x, (20000,))\nz = R.add(y, w)\nreturn z", x=(10000, 2), w=(20000,))
    exported = plan(source, 2, {"x": "S[1]"}).export_file("jax")
    made = tables(exported.content)
    assert any("`w`" in note and "is lost" in note for note in exported.notes)
    with pytest.raises(ValueError, match="no cut"):
        made.order(made.REORDERED["w"][1][0], 20000)


def test_layers_are_folded_and_an_exception_keeps_its_own_entry():
    request = preset(LLAMA | {"num_hidden_layers": 12}, "tensor", 4)
    request["shard"].append(["model.layers.11.mlp.down_proj.weight", "R"])
    made = tables(axiscope.plan(request).export("jax"))
    assert len(made.PARAMETERS) == 14
    assert made.find(made.PARAMETERS, "model.layers.1.mlp.down_proj.weight") == (None, "tp")
    assert made.find(made.PARAMETERS, "model.layers.11.mlp.down_proj.weight") == (None, None)
    with pytest.raises(KeyError, match="no entry"):
        made.find(made.PARAMETERS, "model.layers.1.mlp.fc.weight")


def test_a_tied_head_is_found_under_its_own_name():
    made = tables(planned("gpt2").export("dtensor"))
    assert made.find(made.PARAMETERS, "lm_head.weight") == [0]


def test_constraints_pin_both_sides_of_each_collective():
    made = tables(planned("llama_sequence").export("dtensor"))
    assert made.ACTIVATIONS["model.layers.*.self_attn.o_proj.output"] == [1]
    assert made.ACTIVATIONS["model.layers.*.input_layernorm.output"] == [""]
    made = tables(planned("stages").export("jax"))
    assert (made.OPERANDS, made.STAGES["y"]) == ({"y": {0: (None, None)}}, 1)


def test_odd_mesh_names_stay_data_and_jax_gets_plain_ones():
    assert tables(planned("odd_names").export("dtensor")).MESHES[0][2] == ODD_NAMES
    assert tables(planned("odd_names").export("jax")).MESHES[0][2] == ("m0", "m1")


@pytest.mark.parametrize("format", ["jax", "dtensor", "tvmscript"])
def test_the_notes_stand_in_the_file(format):
    exported = planned("gpt2").export_file(format)
    assert all(note in exported.content.replace("\n#   ", " ") for note in exported.notes)
    assert "[in, out]" in exported.notes[0]


def test_an_unknown_format_is_refused_with_the_nearest():
    assert FORMATS == ("jax", "dtensor", "tvmscript", "onnx", "markdown")
    with pytest.raises(axiscope.AxiscopeError, match="Did you mean `dtensor`"):
        planned("mlp").export("dtensors")


def test_megatrons_plan_is_a_tp_plan():
    styles = tables(planned("llama").export("dtensor")).TP_PLAN
    assert styles["model.layers.*.self_attn.k_proj"] == "colwise"
    assert styles["model.layers.*.mlp.down_proj"] == "rowwise"


def test_a_whole_block_overrides_the_models_default_styles():
    request = preset(LLAMA, "tensor", 4, shard={"*.up_proj.weight": "S[0]"})
    styles = tables(axiscope.plan(request).export("dtensor")).TP_PLAN
    assert {style for module, style in styles.items() if "mlp" not in module} == {"replicate"}


@pytest.mark.parametrize(
    ("config", "name", "devices", "rules", "reason"),
    [
        (GPT2, "tensor", 4, [], "Conv1D"),
        (PHI3, "tensor", 2, [], "qkv_proj"),
        (LLAMA, "tensor", 8, [], "k_proj"),  # KV heads are shared
        (LLAMA, "tensor", 3, [], "q_proj"),  # heads are uneven
        (LLAMA, "data_tensor", 4, [], "one mesh axis"),
        (LLAMA, "data", 4, [], "input_ids"),
        (LLAMA, "sequence", 4, [], "reduce_scatter"),
        (LLAMA, "tensor", 4, [["model.layers.1.mlp.*.weight", "R"]], "differently"),
        (LLAMA, "tensor", 4, [["*.down_proj.weight", "R"]], "only some"),
        (LLAMA, "tensor", 4, [["*.gated", "R"]], "all_gather"),
    ],
)
def test_any_other_plan_gets_a_reason_and_no_tp_plan(config, name, devices, rules, reason):
    request = preset(config, name, devices)
    exported = axiscope.plan(request | {"shard": request["shard"] + rules}).export_file("dtensor")
    assert "TP_PLAN =" not in exported.content
    assert exported.notes[-1].startswith("There is no `TP_PLAN`") and reason in exported.notes[-1]


@pytest.mark.parametrize("format", ["jax", "dtensor"])
def test_attention_fetches_its_operands_where_a_models_own_code_reads_them(format):
    made = tables(planned("gathered_keys").export(format))
    fetched = {name.rpartition(".")[2]: list(operands) for name, operands in made.OPERANDS.items()}
    assert fetched == {"scores": [1], "context": [1]}


@pytest.mark.parametrize(
    ("config", "fields", "words"),
    [
        (LLAMA, {"parallel": {"fsdp": 2, "tp": 2}}, "mesh.mesh.reshape(1, 2, 2)"),
        (LLAMA, {"parallel": {"dp": 2, "zero": 1}, "workload": "train"}, '"reshard_after_forward": False'),
        (LLAMA, {"parallel": {"tp": 8}}, "because PyTorch's styles need `tp` to divide the 4 KV heads"),
        (LLAMA, {"parallel": {"pp": 2}}, "because PyTorch has no style for `pp`"),
        (LLAMA, {"parallel": {"tp": 2}, "shard": {"*.residual": "S[0]"}}, "because the plan has rules of its own"),
        (LLAMA | {"model_type": "phi3"}, {"parallel": {"tp": 2}}, "because PyTorch's styles cannot split"),
    ],
)
def test_parallelize_is_written_where_the_styles_say_the_plan(config, fields, words):
    exported = axiscope.plan({"program": {"config": config}, "dims": {"batch": 4, "seq": 8}} | fields).export_file(
        "dtensor"
    )
    made = tables(exported.content)
    assert words in " ".join([*exported.notes, exported.content])
    assert hasattr(made, "parallelize") != words.startswith("because") and made.PARAMETERS
