"""A file opens as people save and send it, and any other gets a message that names the cause."""

import json
import pickle
import random
import zipfile

import numpy as np
import pytest

from axiscope import AxiscopeError
from torch_import.exports import FOLDER, edited, members_of, plan_of, written

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


def weights_of(plan):
    return {node.name: np.array(read()) for node, read in plan.program.stored.items()}


@pytest.mark.parametrize("name", ["model.pt2", "MODEL.PT2", "model.zip", "model.pt", "upload"])
def test_the_content_decides_and_not_the_name(name, tmp_path):
    np.testing.assert_equal(
        weights_of(plan_of(written(tmp_path / name, members_of("vision")))), weights_of(plan_of("vision"))
    )


def test_a_copy_that_finder_has_zipped_again_opens(tmp_path):
    path = written(tmp_path / "again.zip", members_of("stops"), "My models/stops", zipfile.ZIP_DEFLATED)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/My models/stops/._archive_format", "attributes")
    np.testing.assert_equal(weights_of(plan_of(path)), weights_of(plan_of("stops")))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A pickle was loaded.",)


def pickled(config):
    config["config"]["first.bias"]["use_pickle"] = True


def longer(config):
    config["config"]["first.bias"]["tensor_meta"]["storage_offset"]["as_int"] = 1


def without(name, member):
    return {key: content for key, content in members_of(name).items() if key != member}


REFUSED = {
    "`first.bias`: it is stored as a pickle": lambda: edited("stops", WEIGHTS, pickled),
    "keeps its weights in a pickle": lambda: members_of("stops") | {"data/weights/model.pt": pickle.dumps(Trap())},
    "PyTorch 2.9 or newer": lambda: {"serialized_exported_program.json": "{}", "serialized_state_dict.pt": ""},
    "is a pickle.*torch.export.save": lambda: {"data.pkl": pickle.dumps(Trap())},
    "AOTInductor": lambda: without("stops", GRAPH),
    "`data/weights/weight_0` is missing": lambda: without("stops", "data/weights/weight_0"),
    "`first.bias`: its data is too short": lambda: edited("stops", WEIGHTS, longer),
    "version 9 of its format": lambda: edited("stops", GRAPH, lambda graph: graph["schema_version"].update(major=9)),
    "at `graph_module`": lambda: edited("stops", GRAPH, lambda graph: graph.pop("graph_module")),
    "Invalid JSON": lambda: members_of("stops") | {GRAPH: members_of("stops")[GRAPH][:-9]},
    "big-endian": lambda: members_of("stops") | {"byteorder": "big"},
    "`torch.export.save` did not write it": lambda: {"notes.txt": ""},
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_archive_that_cannot_be_read_says_why(message, tmp_path):
    with pytest.raises(AxiscopeError, match=message):
        plan_of(written(tmp_path / "model.pt2", REFUSED[message]()))


def test_the_sample_inputs_are_never_loaded(tmp_path):
    members = members_of("stops") | {"data/sample_inputs/model.pt": pickle.dumps(Trap())}
    assert weights_of(plan_of(written(tmp_path / "model.pt2", members)))


@pytest.mark.parametrize(("share", "message"), [(0, "is empty"), (0.01, "truncated"), (0.99, "truncated")])
def test_a_truncated_file(share, message, tmp_path):
    content = (FOLDER / "stops.pt2").read_bytes()
    (tmp_path / "model.pt2").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(AxiscopeError, match=message):
        plan_of(tmp_path / "model.pt2")


def test_a_damaged_weight_fails_the_run(tmp_path):
    members = members_of("stops")
    path, weight = written(tmp_path / "model.pt2", members), members["data/weights/weight_0"]
    path.write_bytes(path.read_bytes().replace(weight, weight[::-1]))
    plan = plan_of(path)
    with pytest.raises(AxiscopeError, match="damaged"):
        plan.build(1)


def test_only_what_is_compressed_counts_as_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("axiscope.frontends.files.MAX_UNPACKED_BYTES", 1000)
    assert weights_of(plan_of(written(tmp_path / "stored.pt2", members_of("stops"))))
    with pytest.raises(AxiscopeError, match="passes the limit"):
        plan_of(written(tmp_path / "packed.pt2", members_of("stops"), compression=zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize(
    "size", ["__import__('os').abort()", "Pow(Integer(9), Pow(Integer(9), Integer(99)))", "(" * 999]
)
def test_a_size_is_never_run_as_code(size, tmp_path):
    def change(document):
        document["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0] = {"as_expr": {"expr_str": size}}

    with pytest.raises(AxiscopeError, match=r"cannot be (read|worked out)"):
        plan_of(written(tmp_path / "model.pt2", edited("stops", GRAPH, change)))


def places_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(inner)


@pytest.mark.sampled(20)
@pytest.mark.parametrize("seed", range(20))
def test_a_changed_graph_opens_or_is_refused(seed, tmp_path):
    chooser, refusals = random.Random(seed), 0
    for attempt in range(25):
        members = members_of(chooser.choice(["in_place", "lookups", "vision", "guarded", "vision.decomposed"]))
        document = json.loads(members[GRAPH])
        graph = document["graph_module"]["graph"]
        owner, key = chooser.choice(list(places_in(chooser.choice([graph["nodes"], graph["nodes"], document]))))
        owner[key] = chooser.choice([None, -1, 0, 3, 2**62, 0.5, "x", "", [], {}, {"as_int": -7}, {"as_none": True}])
        try:
            plan_of(written(tmp_path / f"{attempt}.pt2", members | {GRAPH: json.dumps(document)}))
        except AxiscopeError:
            refusals += 1
    assert refusals
