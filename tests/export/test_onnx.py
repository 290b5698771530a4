"""Writing and reading IR 11's multi-device annotations."""

import itertools
import math
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import axiscope
from axiscope.export import onnx as onnx_export
from axiscope.export.onnx_specs import spec_of
from export.plans import BERT, ODD_NAMES, indices, planned
from programs import assert_right, kinds, placements
from random_placements import random_plan

MLP = "(float[8, 16] x) => (float[8, 16] y) { h = MatMul(x, up) \n a = Relu(h) \n y = MatMul(a, down) }"
FUSED = """(float[8, 16] x) => (float[8, 16] y) {
    qkv = MatMul(x, fused) \n q, k = Split<axis=1>(qkv, sizes) \n y = Concat<axis=1>(q, k)
}"""


def model_of(text, **arrays):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


def mlp():
    random = np.random.default_rng(0)
    return model_of(MLP, up=random.random((16, 96), "float32"), down=random.random((96, 16), "float32"))


@pytest.fixture
def planning(tmp_path):
    numbers = itertools.count()

    def planning(model, **fields):
        path = tmp_path / f"model{next(numbers)}.onnx"
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return axiscope.plan({"program": {"path": str(path)}, **fields})

    return planning


def exported(plan):
    return onnx.load_from_string(plan.export("onnx"))


def said(plan):
    return " ".join(note["message"] for note in plan.to_json()["diagnostics"] if note["kind"] == "annotations")


def holdings(spec, shape):
    """By ONNX's definition: for each device, the indices of each axis. Uneven shards are taken to round up."""
    choices = {}
    for dim in spec.sharded_dim:
        sizes = [simple.dim_value or shape[dim.axis] for simple in dim.simple_sharding]
        pieces = [np.arange(shape[dim.axis]).reshape(sizes)]
        for axis, (size, simple) in enumerate(zip(sizes, dim.simple_sharding, strict=True)):
            borders = math.ceil(size / simple.num_shards) * np.arange(1, simple.num_shards)
            pieces = [part for piece in pieces for part in np.split(piece, borders, axis)]
        choices[dim.axis % len(shape)] = [piece.ravel().tolist() for piece in pieces]
    groups = {entry.key: entry.value for entry in spec.index_to_device_group_map}
    return {
        device: [dict(zip(choices, shard, strict=True)).get(axis, list(range(size))) for axis, size in enumerate(shape)]
        for key, shard in zip(spec.device, itertools.product(*choices.values()), strict=True)
        for device in groups.get(key, [key])
    }


def assert_specs_are_the_shards(plan):
    model, checked = exported(plan), 0
    stored = {value.name for value in (*model.graph.initializer, *model.graph.input)}
    for node in model.graph.node:
        for spec in (spec for configuration in node.device_configurations for spec in configuration.sharding_spec):
            tensor = plan.node(spec.tensor_name)
            if spec.tensor_name in node.output or (spec.tensor_name in stored and tensor.role != "constant"):
                expected = [list(map(indices, axes)) for axes in plan.shards(tensor.name)]
                assert holdings(spec, tensor.type.shape) == dict(enumerate(expected)), spec.tensor_name
                checked += 1
    assert checked


BERT_PLANS = [
    {},
    {"mesh": {"tp": 3}},
    {"mesh": dict.fromkeys(ODD_NAMES, 2), "shard": {"input_ids": "S[0], ?", "*.query.weight": "R, S[1]"}},
    {"mesh": {"a": 2, "b": 2}, "shard": {"*.intermediate.dense.weight": "S[1], S[1]", "*.query.weight": "S[1], S[0]"}},
]


@pytest.mark.parametrize("fields", BERT_PLANS)
def test_an_export_is_valid_says_the_shards_and_reads_back_to_the_same_plan(fields, planning):
    plan = axiscope.plan(BERT | fields)
    content = plan.export("onnx")
    onnx.checker.check_model(content)
    model, again = onnx.load_from_string(content), planning(content)
    assert model.ir_version == 11
    assert model.graph.initializer == onnx.load(BERT["program"]["path"]).graph.initializer
    assert_specs_are_the_shards(plan)
    for field in ("tensors", "meshes", "dims", "totals"):
        assert again.to_json()[field] == plan.to_json()[field]
    assert again.export("onnx") == content


@pytest.mark.parametrize("fields", BERT_PLANS)
def test_the_specs_alone_give_the_same_placements(fields, planning):
    plan = axiscope.plan(BERT | fields)
    model = exported(plan)
    del model.metadata_props[:]
    again = planning(model, dims=BERT["dims"])
    assert all(again.shards(name) == plan.shards(name) for name in plan.to_json()["weights"])
    assert again.to_json()["totals"]["sent_bytes"] == plan.to_json()["totals"]["sent_bytes"]


def test_equal_fused_parts_are_factors_of_the_axis_and_unequal_ones_are_said_to_be_lost(planning):
    def fused(*sizes):
        model = model_of(FUSED, fused=np.ones((16, 16), "float32"), sizes=np.array(sizes))
        return planning(model, mesh={"tp": 2}, shard={"fused": "S[1]"})

    assert fused(8, 8).shards("fused")[0][1] == [(0, 4), (8, 12)]
    assert_specs_are_the_shards(fused(8, 8))
    assert not any("lost" in note for note in fused(8, 8).export_file("onnx").notes)
    assert any("`fused`" in note and "lost" in note for note in fused(12, 4).export_file("onnx").notes)


def test_a_shared_head_goes_to_a_group_of_devices():
    tensor = planned("shared_heads").partition.tensors[
        planned("shared_heads").node("model.layers.0.self_attn.k_proj.weight")
    ]
    spec, remarks = spec_of(tensor)
    assert [list(entry.value) for entry in spec.index_to_device_group_map] == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert holdings(spec, tensor.type.shape)[3][0] == list(range(8, 16)) and not remarks


@pytest.mark.parametrize("seed", range(20))
def test_the_spec_of_any_tensor_is_its_shards_unless_it_is_said_to_be_lost(seed):
    plan = random_plan(seed)[0]
    for node, tensor in plan.partition.tensors.items():
        spec, remarks = spec_of(tensor)
        expected = [list(map(indices, axes)) for axes in plan.shards(node.name)]
        is_exact = holdings(spec, node.type.shape) == dict(zip(tensor.mesh.devices, expected, strict=True))
        assert is_exact or any("lost" in remark for remark in remarks)


def test_an_operand_is_given_as_its_node_reads_it(planning):
    plan = planning(mlp(), mesh={"tp": 2}, shard={"a": "R", "down": "S[0]"})
    made, read = (exported(plan).graph.node[n].device_configurations[0].sharding_spec for n in (1, 2))
    assert (made[1].tensor_name, len(made[1].sharded_dim)) == ("a", 0)
    assert (read[0].tensor_name, read[0].sharded_dim[0].axis) == ("a", 1)


def test_other_programs_are_refused():
    with pytest.raises(axiscope.AxiscopeError, match="not from one"):
        planned("mlp").export("onnx")


def test_external_data_is_brought_in_if_small_and_named_if_not(tmp_path, monkeypatch):
    onnx.save(mlp(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        for name in ("m.onnx", "m.data"):
            archive.write(tmp_path / name, name)
    for name in ("m.onnx", "m.zip"):
        plan = axiscope.plan({"program": {"path": str(tmp_path / name)}})
        assert exported(plan).graph.initializer == mlp().graph.initializer
    monkeypatch.setattr(onnx_export, "MAX_EMBEDDED_BYTES", 100)
    file = plan.export_file("onnx")
    assert "beside the original's `m.data`" in file.notes[-1]
    (tmp_path / file.filename).write_bytes(file.content)
    assert onnx.load(tmp_path / file.filename).graph.initializer[0].raw_data == mlp().graph.initializer[0].raw_data
    assert plan.export_file("onnx", preview=True) == file._replace(content=b"")


def test_a_request_changes_what_the_file_says(planning):
    content = planning(mlp(), mesh={"tp": 2}, shard={"up": "S[1]"}).export("onnx")
    assert len(planning(content, mesh={"tp": 4}).shards("down")[3][0]) == 1
    assert placements(planning(content, mesh={"tp": 4}))["down"] == "S[0]"
    assert kinds(planning(content, shard={"up": "R"})) == []
    other = planning(content, mesh={"dp": 2, "tp": 2}, shard={"x": "S[0], R"})
    assert placements(other)["up"] == "R, R" and "left out" in said(other)


def test_edited_specs_and_a_damaged_record_give_way_to_the_specs(planning):
    model = exported(planning(mlp(), mesh={"tp": 2}, shard={"up": "S[1]"}))
    record = model.metadata_props[0].value
    model.metadata_props[0].value = record.replace('"tp": 2', '"tp": 0')
    assert placements(planning(model))["up"] == "S[1]"
    model.metadata_props[0].value = record
    model.graph.node[0].device_configurations[0].sharding_spec[1].sharded_dim[0].axis = 0
    assert placements(planning(model))["up"] == "S[0]"


def annotated(*specs, devices=4):
    """Somebody else's file. A spec is a node's number, a tensor, the holders of its shards, and counts by axis."""
    model = mlp()
    model.configuration.add(name="theirs", num_devices=devices)
    for node, name, holders, counts in specs:
        spec = model.graph.node[node].device_configurations.add(configuration_id="theirs").sharding_spec.add()
        spec.tensor_name = name
        for number, group in enumerate(holders):
            spec.device.append(group if isinstance(group, int) else 100 + number)
            if not isinstance(group, int):
                spec.index_to_device_group_map.add(key=100 + number, value=group)
        for axis, count in counts.items():
            spec.sharded_dim.add(axis=axis).simple_sharding.add(num_shards=count)
    return model


@pytest.mark.parametrize(
    "specs",
    [
        [(0, "up", [0, 1, 2, 3], {-1: 4})],
        [(0, "up", [3, 1, 0, 2], {1: 4}), (2, "down", [3, 1, 0, 2], {0: 4})],
        [(0, "x", [[0, 1], [2, 3]], {0: 2}), (0, "up", [[0, 2], [1, 3]], {1: 2})],
        [(0, "up", [0, 2, 1, 3], {0: 2, 1: 2}), (0, "h", [[0, 1], [2, 3]], {1: 2})],
        [(0, "up", [0, 1], {1: 2}), (2, "down", [3, 2], {1: 2})],
        [(0, "up", [2], {}), (2, "down", [[0, 1]], {})],
    ],
)
def test_others_annotations_are_followed_device_by_device(specs, planning):
    model = annotated(*specs)
    plan = planning(model)
    document = plan.to_json()
    for spec in (each.sharding_spec[0] for node in model.graph.node for each in node.device_configurations):
        tensor = document["tensors"][spec.tensor_name]
        ours = [list(map(indices, axes)) for axes in plan.shards(spec.tensor_name)]
        devices = document["meshes"][tensor["mesh"]]["devices"]
        assert dict(zip(devices, ours, strict=True)) == holdings(spec, tensor["shape"])
    assert "left out" not in said(plan)
    assert planning(plan.export("onnx")).to_json()["tensors"] == document["tensors"]


def test_an_annotated_file_runs_and_its_stages_are_exported(planning):
    plan = planning(annotated((0, "up", [0, 1], {1: 2}), (2, "down", [2, 3], {1: 2})))
    assert_right(plan)
    model = exported(plan)
    assert [configuration.name for configuration in model.configuration] == ["axiscope", "theirs"]
    assert [node.device_configurations[-1].pipeline_stage for node in model.graph.node] == [0, 0, 1]


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ((2, "down", [0, 1, 2, 9], {0: 4}), "a device that the configuration lacks"),
        ((2, "down", [0, 1, 0, 1], {0: 4}), "one twice"),
        ((2, "down", [[0, 1], [1, 2]], {0: 2}), "several shards"),
        ((2, "down", [], {0: 4}), "no device"),
        ((2, "down", [0, 1, 2, 3], {2: 4}), "an axis that the tensor lacks"),
        ((2, "down", [0, 1, 2, 3], {0: 2}), "more or fewer shards"),
        ((2, "down", [0, 1, 2, 3], {0: 0}), "no number of shards"),
        ((2, "down", [0, 1, 2, 3], {0: 2, -2: 2}), "an axis twice"),
        ((2, "down", [[0, 3], [1, 2]], {0: 2}), "on no mesh"),
        ((2, "up", [0, 1, 2, 3], {0: 4}), "neither reads nor makes"),
        ((0, "up", [0, 1, 2, 3], {0: 4}), "an earlier one"),
    ],
)
def test_what_cannot_be_taken_is_named_and_the_rest_is_kept(spec, problem, planning):
    plan = planning(annotated((0, "up", [0, 1, 2, 3], {1: 4}), spec))
    assert problem in said(plan)
    assert (placements(plan)["up"], placements(plan)["down"]) == ("S[1]", "S[0]")


def test_stages_without_devices_and_unknown_configurations_are_named(planning):
    model = annotated()
    model.graph.node[0].device_configurations.add(configuration_id="theirs", pipeline_stage=1)
    model.graph.node[1].device_configurations.add(configuration_id="other")
    message = said(planning(model))
    assert "names no devices" in message and "a configuration that the model lacks" in message


@pytest.mark.parametrize(
    ("text", "shard", "words"),
    [
        (
            "(float[8, 16] x) => (float[8, 96] y) { a = MatMul(x, w) \n b = MatMul(x, w) \n y = Add(a, b) }",
            "S[1]",
            "term",
        ),
        ("(float[8, 16] x) => (float[8, 96] y) { a = MatMul(x, w) \n y = Softmax<axis=0>(a) }", "S[0]", "statistics"),
        ("(float[1, 1, 16] x) => (float[1, 1, 14] y) { y = MaxPool<kernel_shape=[3]>(x) }", "S[2]", "borders"),
    ],
    ids=["partial", "statistics", "halo"],
)
def test_what_specs_cannot_say_is_noted_and_reads_back(planning, text, shard, words):
    plan = planning(model_of(text, w=np.ones((16, 96), "float32")), mesh={"tp": 2}, shard={"x": shard})
    file = plan.export_file("onnx")
    assert any(words in note for note in file.notes) and not any("lost" in note for note in file.notes)
    assert_specs_are_the_shards(plan)
    assert planning(file.content).to_json()["totals"] == plan.to_json()["totals"]
