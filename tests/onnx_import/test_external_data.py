"""Data in other files: beside the model, fetched on demand, or in a .zip file."""

import gc
import unicodedata
import zipfile

import numpy as np
import onnx
import pytest

import axiscope
from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import archive, beside, files, read_onnx, read_onnx_archive
from axiscope.ops.reference import evaluate_graph

WEIGHT = np.arange(400, dtype="float32").reshape(4, 100)
ORDER = np.arange(100)[::-1]
X = np.ones((2, 4), "float32")


@pytest.fixture
def model(save, tmp_path):
    """A model in a folder of its own, with a weight and a table of indices in `model.data`."""
    text = "(float[2, 4] x) => (y) { a = MatMul(x, w)  y = Gather<axis = 1>(a, order) }"
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    whole = onnx.load(save(text, order=ORDER, w=WEIGHT))
    onnx.save(whole, path, save_as_external_data=True, location="model.data", size_threshold=0)
    return path


def relocate(path, location, **entries):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = {"location": location, **entries}.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def assert_right(program):
    stored = {node: read() for node, read in program.stored.items()}
    assert all(isinstance(array, np.memmap) for array in stored.values())
    (y,) = evaluate_graph(program.graph, {program.graph.by_name["x"]: X, **stored})
    np.testing.assert_array_equal(y, (X @ WEIGHT)[:, ORDER])


def test_a_local_model_runs_sharded(model):
    assert_right(read_onnx(model, {}, beside(model)))
    with axiscope.plan({"program": {"path": str(model)}, "mesh": {"tp": 3}, "shard": {"w": "S[1]"}}).build(1) as run:
        np.testing.assert_array_equal(run({"x": X})[0], (X @ WEIGHT)[:, ORDER])


def test_a_model_alone_is_refused(model):
    with pytest.raises(
        AxiscopeError, match=r"`order` is stored as external data, in `model\.data`. Upload .* together"
    ):
        read_onnx(model, {})


def test_planning_asks_for_no_file(model):
    asked = []
    program = read_onnx(model, {}, lambda location: asked.append(location) or model.with_name(location))
    assert not asked
    assert_right(program)
    assert set(asked) == {"model.data"}
    model.with_name("model.data").write_bytes(b"short")
    with pytest.raises(AxiscopeError, match=r"`w` .* `model\.data`. That file is truncated"):
        assert_right(program)


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "{parent}/w.bin", "C:w.bin"])
def test_a_location_outside_the_folder_is_never_looked_up(location, model, tmp_path):
    with pytest.raises(AxiscopeError, match="outside the model's folder"):
        read_onnx(relocate(model, location.format(parent=tmp_path)), {}, pytest.fail)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("link.bin", {}, "link to a place outside the model's folder"),
        ("gone.bin", {}, r"`order` .* `gone\.bin`, which is missing"),
        ("model.data", {"offset": "1000"}, "truncated"),
        ("model.data", {"offset": "-8"}, "does not fit"),
        ("model.data", {"length": "8"}, "does not fit"),
        ("model.data", {"offset": "ten"}, "does not fit"),
        ("", {}, "does not fit"),
    ],
)
def test_local_data_is_checked_when_planning(location, entries, message, model, tmp_path):
    (tmp_path / "w.bin").write_bytes(bytes(9999))
    model.with_name("link.bin").symlink_to(tmp_path / "w.bin")
    with pytest.raises(AxiscopeError, match=message):
        read_onnx(relocate(model, location, **entries), {}, beside(model))


@pytest.mark.parametrize("store", ["models--a--b/blobs", "blobs/7f"])
def test_a_snapshot_in_the_hubs_cache(store, model, tmp_path):
    snapshot = tmp_path / "hub/models--a--b/snapshots/1234/onnx"
    for folder in snapshot, tmp_path / "hub" / store:
        folder.mkdir(parents=True)
    for number, name in enumerate(("model.onnx", "model.data")):
        (snapshot / name).symlink_to(model.with_name(name).rename(tmp_path / "hub" / store / str(number)))
    assert_right(read_onnx(snapshot / "model.onnx", {}, beside(snapshot / "model.onnx")))


def zipped(model, members, compression=zipfile.ZIP_DEFLATED):
    """An archive in which each member is a file beside the model, or else empty."""
    path = model.with_name("upload")
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, source in members.items():
            file.writestr(name, model.with_name(source).read_bytes() if source else b"")
    return path


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(
    "members",
    [
        {"model.onnx": "model.onnx", "model.data": "model.data"},
        {
            "m/": "",
            "m/.DS_Store": "",
            "m/x.onnx": "model.onnx",
            "__MACOSX/m/._x.onnx": "",
            "m/model.data": "model.data",
        },
        {"My Model\\onnx\\MODEL.ONNX": "model.onnx", "My Model\\onnx\\model.data": "model.data", "model.data": ""},
        {"../up/model.onnx": "model.onnx", "../up/model.data": "model.data", "../up/saved.onnx/": ""},
    ],
)
def test_archives_as_people_make_them(members, compression, model, tmp_path):
    path = zipped(model, members, compression)
    before = set(tmp_path.rglob("*"))
    assert_right(read_onnx_archive(path, {}))
    assert set(tmp_path.rglob("*")) == before


def test_finder_writes_accents_apart_and_without_the_flag_for_utf8(model):
    path = zipped(relocate(model, "modèle.data"), {"m/model.onnx": "model.onnx", "m/mod123le.data": "model.data"})
    path.write_bytes(path.read_bytes().replace(b"mod123le", unicodedata.normalize("NFD", "modèle").encode()))
    assert_right(read_onnx_archive(path, {}))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"model.data": "model.data"}, "holds no .onnx file"),
        ({"a.onnx": "model.onnx", "b.onnx": "model.onnx"}, "holds 2 models, such as `a.onnx`, `b.onnx`"),
        ({"m/model.onnx": "model.onnx", "model.data": "model.data"}, r"`model\.data`. That file is missing"),
        ({"model.onnx": "model.onnx", "model.data": ""}, "truncated"),
        ({"model.onnx": ""}, "empty"),
    ],
)
def test_archives_that_lack_something(members, message, model):
    with pytest.raises(AxiscopeError, match=message):
        read_onnx_archive(zipped(model, members), {})


@pytest.mark.parametrize(("limit", "value"), [("files.MAX_MEMBERS", 1), ("onnx.archive.MAX_FILE_BYTES", 9)])
def test_an_archives_limits(limit, value, model, monkeypatch):
    monkeypatch.setattr(f"axiscope.frontends.{limit}", value)
    with pytest.raises(AxiscopeError, match="passes the limit"):
        read_onnx_archive(zipped(model, {"model.onnx": "model.onnx", "model.data": "model.data"}), {})


@pytest.mark.parametrize("loader", ["load_sharded_params", "load_param_on_worker0"])
def test_an_archives_data_is_unpacked_only_for_a_run(loader, model):
    path = zipped(model, {"model.onnx": "model.onnx", "model.data": "model.data"})
    plan = axiscope.plan(
        {"program": {"path": str(path)}, "mesh": {"tp": 3}, "shard": {"order": "S[0]"}, "loader": loader}
    )
    assert list(archive.load_archive(path)._zip._unpacked) == ["model.onnx"]
    with plan.build(1) as run:
        np.testing.assert_array_equal(run({"x": X})[0], (X @ WEIGHT)[:, ORDER])


def test_an_unusual_compression_is_named(model):
    with pytest.raises(AxiscopeError, match="compression is not supported"):
        read_onnx_archive(zipped(model, {"model.onnx": "model.onnx"}, zipfile.ZIP_BZIP2), {})


def test_a_program_outlives_the_cache_of_archives(model):
    onnx.save(onnx.load(model), model)  # as one file
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_LARGE_BYTES", 1000)
        program = read_onnx_archive(zipped(model, {"model.onnx": "model.onnx"}), {})
    for name in ("second.zip", "third.zip"):  # the cache keeps two
        (other := model.with_name(name)).write_bytes(model.with_name("upload").read_bytes())
        archive.load_archive(other)
    gc.collect()
    assert_right(program)


def test_a_damaged_archive_is_right_or_refused(model):
    content = zipped(model, {"model.onnx": "model.onnx", "model.data": "model.data"}).read_bytes()
    refused = 0
    for position in range(0, len(content), 3):
        path = model.with_name(f"{position}.zip")
        path.write_bytes(content[:position] + bytes([content[position] ^ 0x41]) + content[position + 1 :])
        try:
            assert_right(read_onnx_archive(path, {}))
        except AxiscopeError:
            refused += 1
    assert refused > len(content) // 6


@pytest.mark.parametrize("is_archive", [False, True])
def test_the_tensors_of_attributes_may_lie_outside_too(save, agrees, tmp_path, is_archive):
    """Optimum saves every large model so."""
    table = ", ".join(map(str, range(100)))
    text = f"""(float[2, 100] x) => (y) {{
        shape = Constant<value = int64[2] {{2, 100}}>()  threes = ConstantOfShape<value = float[1] {{3}}>(shape)
        table = Constant<value = float[100] {{{table}}}>()  a = Mul(x, table)  b = local.halve(a)  y = Add(b, threes)
    }} function halve (p) => (q) {{ half = Constant<value = float {{0.5}}>()  q = Mul(p, half) }}"""
    model, path = onnx.load(save(text)), tmp_path / "outside.onnx"
    for node in (*model.graph.node, *model.functions[0].node):
        for attribute in node.attribute:  # only raw data is moved
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(attribute.t)))
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0, convert_attribute=True)
    assert (tmp_path / "data").stat().st_size >= 424
    if is_archive:
        with zipfile.ZipFile(path := tmp_path / "both.zip", "w") as packed:
            for name in ("outside.onnx", "data"):
                packed.write(tmp_path / name, name)
    planned, x = axiscope.plan({"program": {"path": str(path)}}), np.ones((2, 100), "float32")
    assert len(planned.to_json()["weights"]) == is_archive  # planning unpacks no more than shapes
    with planned.build() as run:
        np.testing.assert_array_equal(run({"x": x})[0], x * np.arange(100) / 2 + 3)
    (tmp_path / "again.onnx").write_bytes(planned.export("onnx"))
    agrees(tmp_path / "again.onnx")
