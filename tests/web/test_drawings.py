"""The SVG drawings, read back with an XML parser."""

import re
from itertools import combinations, pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import TensorProto, helper
from typer.testing import CliRunner

from axiscope_cli.commands import commands
from axiscope_web.pictures import drawings
from random_placements import random_plan
from web.cases import (
    BERT,
    BERT_RULES,
    LLAMA_REQUEST,
    MARKUP,
    MLP_REQUEST,
    chain_request,
    marked_up_request,
    problem,
    upload,
)

VIEWS = ["graph", "axes", "sharding"]
SVG = "{http://www.w3.org/2000/svg}"


def draw(client, view, request=MLP_REQUEST, **more):
    response = client.post(f"/api/v1/drawings/{view}", json={"request": request, **more})
    assert (response.status_code, response.mimetype) == (200, "image/svg+xml"), response.text
    return ElementTree.fromstring(response.data)


def texts(picture):
    return [element.text or "" for element in picture.iter(f"{SVG}text")]


def of_class(picture, name):
    return picture.findall(f".//*[@class='{name}']")


def titles(picture, name):
    """The tooltips of the parts of one class."""
    return [title.text for part in of_class(picture, name) for title in part.findall(f"{SVG}title")]


def boxes(picture):
    """Each box's left, top, right and bottom, by the name of its op or closed scope."""
    found = {}
    for box in of_class(picture, "box"):
        x, y, width, height = (float(box.findall(f"{SVG}rect")[-1].get(key)) for key in ("x", "y", "width", "height"))
        found[box.findtext(f"{SVG}title")] = (x, y, x + width, y + height)
    return found


def table_rows(picture):
    return [texts(row) for row in of_class(picture, "row")]


def relu_request(shape, mesh, placement, body="R.nn.relu(x)"):
    source = f'@R.function\ndef main(x: R.Tensor({shape}, "float32")):\n    y = {body}\n    return y\n'
    return {"program": {"source": source}, "mesh": mesh, "shard": {"x": placement}}


def scoped_request(client, scopes):
    """A chain of ops, one in each of these scopes, as PyTorch's older exporter names them."""
    nodes = [
        helper.make_node("Relu", [f"/v{index}"], [f"/v{index + 1}"], name=f"{scope}/Relu_{index}")
        for index, scope in enumerate(scopes)
    ]
    ends = [helper.make_tensor_value_info(f"/v{index}", TensorProto.FLOAT, [4, 4]) for index in (0, len(scopes))]
    graph = helper.make_graph(nodes, "graph", ends[:1], ends[1:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return {"program": {"upload": upload(client, model.SerializeToString())}}


def points_along(path):
    """Points on a path of the commands M, V and C."""
    points = []
    for command, arguments in re.findall(r"([MVC])([^MVC]+)", path):
        numbers = [float(number) for number in re.split("[ ,]", arguments)]
        if command == "M":
            points.append(np.array(numbers))
            continue
        start, share = points[-1], np.linspace(0, 1, 50)[:, None]
        controls = [start, *np.reshape(numbers, (3, 2))] if command == "C" else [start, (start[0], numbers[0])]
        while controls[1:]:
            controls = [(1 - share) * np.asarray(near) + share * np.asarray(far) for near, far in pairwise(controls)]
        points.extend(controls[0])
    return np.array(points)


def assert_untangled(picture):
    """No two boxes overlap, and no wire passes through one."""
    places = boxes(picture)
    for (name, a), (other, b) in combinations(places.items(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], (name, other)
    points = np.concatenate([points_along(wire.get("d")) for wire in of_class(picture, "wire")])
    for name, place in places.items():
        assert not np.all((points > np.add(place[:2], 1)) & (points < np.subtract(place[2:], 1)), axis=1).any(), name


def test_the_graph_has_ops_from_the_top_with_their_weights_and_collectives(client):
    picture = draw(client, "graph")
    places = boxes(picture)
    assert sorted(places, key=lambda name: places[name][1]) == ["x", "wide", "hidden", "y"]
    assert texts(of_class(picture, "box")[-1]) == [
        "y",
        "matmul · output",
        "down",
        "24/tp",
        "16",
        "partial sum",
        "8",
        "16",
    ]
    assert [texts(move) for move in of_class(picture, "move")] == [["all-reduce over tp · 512 B"]]
    assert texts(picture)[:2] == ["Graph", "Mesh tp=2 · 1 collective · 512 B sent by the busiest device"]


def test_axes_of_one_group_stand_on_one_line(client):
    columns = {}
    for element in draw(client, "axes").iter(f"{SVG}text"):
        columns.setdefault(element.text, []).append(round(float(element.get("x", 0)), 3))
    assert (len(columns["24/tp"]), len(columns["8"])) == (4, 4)
    assert len({*columns["24/tp"], *columns["summed"]}) == len(set(columns["8"])) == 1
    assert columns["24/tp"][0] != columns["8"][0]


def test_shards_are_drawn_in_proportion_and_listed(client):
    picture = draw(client, "sharding", MLP_REQUEST | {"mesh": {"tp": 5}})
    assert texts(picture)[0] == "Sharding of up"
    outlines = [piece.find(f"{SVG}path").get("d") for piece in of_class(picture, "piece")]
    sizes = [re.search(r"h(.+)v(.+)h", outline).groups() for outline in outlines]
    assert [16 * float(width) / float(height) for width, height in sizes] == pytest.approx([5, 5, 5, 5, 4])
    assert table_rows(picture)[4:] == [
        ["4", "[0:16, 20:24]", "[16, 4]"],
        ["all-reduce over tp", "y", "P", "R", "820 B"],
    ]


def test_copies_empty_shards_and_a_third_split_axis(client):
    def shards(mesh, placement):
        return draw(client, "sharding", relu_request((2, 4, 6), mesh, placement))

    copies = ["copies on devices 0, 2: [0:2, 0:6]", "copies on devices 1, 3: [2:4, 0:6]"]
    assert titles(shards({"a": 2, "b": 2}, "R, S[1]"), "piece") == copies
    uneven = shards({"a": 3}, "S[0]")
    assert table_rows(uneven)[-1] == ["2", "nothing", "[0, 4, 6]"]
    assert "Empty on device 2." in texts(uneven)
    cube = shards({"a": 2, "b": 2, "c": 2}, "S[0], S[1], S[2]")
    assert [title.partition(":")[0] for title in titles(cube, "piece")] == [f"device {device}" for device in range(8)]
    assert [name.text for name in of_class(cube, "facet-name")] == ["axis 0 · 0:1", "axis 0 · 1:2"]


def test_stripes_are_drawn_and_fine_ones_only_at_their_start(client):
    def stripes(rows):
        return draw(client, "sharding", relu_request((rows, 4), {"a": 2}, "S[1]", "R.reshape(x, (-1,))"), tensor="y")

    assert titles(stripes(3), "piece") == ["device 0: [0:2 4:6 8:10]", "device 1: [2:4 6:8 10:12]"]
    assert "Fine stripes: only 0:48 of axis 0 is drawn." in texts(stripes(500))


def test_every_device_of_the_largest_mesh_is_drawn_and_its_table_is_cut(client):
    picture = draw(client, "sharding", relu_request((512, 8), {"a": 256}, "S[0]"))
    assert len(of_class(picture, "piece")) == len(of_class(picture, "device")) == 256
    assert len(table_rows(picture)) == 16
    assert {"and 240 more rows", "Colours repeat after 8 parts."} <= set(texts(picture))


def test_equal_layers_are_stacked_and_one_that_differs_stands_apart(client):
    assert "layers.0 ×3" in texts(draw(client, "graph", LLAMA_REQUEST))
    assert "model.layers.0.mlp ×3" in texts(draw(client, "axes", LLAMA_REQUEST))
    assert texts(draw(client, "sharding", LLAMA_REQUEST)).count("all-reduce over tp ×3") == 2
    odd = LLAMA_REQUEST | {"shard": LLAMA_REQUEST["shard"] | {"model.layers.2.mlp.up_proj.weight": "R"}}
    assert {"layers.0 ×2", "layers.2"} <= set(texts(draw(client, "graph", odd)))


def test_layers_inside_layers_are_stacked_too(client):
    scopes = [f"/stages.0/blocks.{block}/{part}" for block in range(3) for part in ("first", "second")]
    assert "stages.0.blocks.0 ×3" in texts(draw(client, "graph", scoped_request(client, ["/stem", *scopes, "/head"])))


def test_scopes_open_as_asked_and_around_the_tensor(client):
    def names(**more):
        return set(boxes(draw(client, "graph", LLAMA_REQUEST, **more)))

    assert names(open=[]) == {"input_ids", "model", "lm_head"}
    assert {"model.layers.0.mlp", "model.layers.0.self_attn"} <= names(open=[["model", "layers.1"]])
    around = names(open=[], tensor="model.layers.2.mlp.up_proj.weight")
    assert {"model.layers.2.mlp.up_proj.output", "model.layers.2.self_attn"} <= around


@pytest.mark.parametrize(
    ("view", "tensor", "label"),
    [("graph", "down", "down"), ("graph", "hidden", "S[1]"), ("axes", "down", "down"), ("axes", "hidden", "hidden")],
)
def test_the_tensor_s_row_is_marked(client, view, tensor, label):
    picture = draw(client, view, tensor=tensor)
    [mark] = of_class(picture, "marked")
    top, height = float(mark.get("y")), float(mark.get("height"))
    marked = [text.text for text in picture.iter(f"{SVG}text") if top < float(text.get("y")) < top + height]
    assert {label, "24/tp"} <= set(marked)
    assert not of_class(draw(client, view), "marked")


def test_a_large_model_opens_down_to_its_collectives(client):
    picture = draw(client, "graph", {"program": {"example": "llama_70b"}})
    assert "layers.0 ×80" in texts(picture)
    assert len(titles(picture, "move")) == 3  # the embedding's, and two of a layer
    assert len(boxes(picture)) <= 60
    assert_untangled(picture)


def test_wires_avoid_boxes_when_scopes_are_lost_or_entered_twice(client):
    scopes = ["/block/first", "", "/block/second", "/shared", "/other", "/shared", "/head"]
    picture = draw(client, "graph", scoped_request(client, scopes))
    assert len(of_class(picture, "wire")) >= len(scopes)
    assert_untangled(picture)


@pytest.mark.parametrize("view", VIEWS)
def test_scopes_nested_without_end_are_drawn(client, view):
    request = scoped_request(client, ["/a/b" * depth for depth in (1, 1000, 1000, 500)])
    assert draw(client, view, request).findtext(f"{SVG}title").lower().startswith(view)


def test_an_exported_model_s_layers_are_stacked(client):
    request = {"program": {"upload": upload(client, BERT.read_bytes())}, "dims": {"seq": 16}, "mesh": {"tp": 2}}
    graph, axes = (draw(client, view, request | {"shard": BERT_RULES}) for view in ("graph", "axes"))
    assert "model.encoder.layer.0 ×2" in texts(graph)
    assert "model.encoder.layer.0.attention ×2" in texts(axes)
    assert_untangled(graph)


def test_a_long_program_is_summarised_or_refused(client):
    request = chain_request(999)
    assert "ops 951–1000" in texts(draw(client, "graph", request))
    around = texts(draw(client, "axes", request, tensor="x500"))
    assert {"x350", "x649"} <= set(around)
    assert any(text.startswith("Rows 351 to 650 of 1000.") for text in around)
    everything = [[f"ops {start + 1}–{start + 50}"] for start in range(0, 1000, 50)]
    assert "600 boxes" in problem(
        client.post("/api/v1/drawings/graph", json={"request": request, "open": everything}), 422
    )
    crowd = {"request": MLP_REQUEST | {"mesh": {"tp": 512}}}
    assert "at most 256" in problem(client.post("/api/v1/drawings/sharding", json=crowd), 422)
    shreds = {"request": relu_request((3000, 4), {"a": 2}, "S[1]", "R.reshape(x, (-1,))"), "tensor": "y"}
    assert "6,000 pieces" in problem(client.post("/api/v1/drawings/sharding", json=shreds), 422)


@pytest.mark.parametrize("view", VIEWS)
def test_names_stay_text_and_nothing_is_fetched(client, view):
    request = marked_up_request(lambda model: upload(client, model))
    mesh_axis = '<i>]]> fill="var(--text)" role="x"\x00\x01🙂'
    picture = draw(client, view, request | {"mesh": {mesh_axis: 2}}, tensor=MARKUP)
    assert any(MARKUP[-20:] in text for text in texts(picture))
    assert texts(picture)[1].startswith("Mesh " + mesh_axis.replace("\x00\x01", "\ufffd\ufffd"))
    shapes = {"svg", "title", "g", "rect", "text", "path", "circle"}
    assert {element.tag.removeprefix(SVG) for element in picture.iter()} <= shapes


@pytest.mark.parametrize("view", VIEWS)
def test_an_unknown_tensor_is_refused_with_a_suggestion(client, view):
    response = client.post(f"/api/v1/drawings/{view}", json={"request": MLP_REQUEST, "tensor": "hiden"})
    assert "`hidden`" in problem(response, 422)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_plan_s_drawings_show_every_exchange(seed):
    plan = random_plan(seed)[0]
    document = plan.to_json()
    graph, axes, sharding = (ElementTree.fromstring(drawings.draw(view, plan, document, None)) for view in VIEWS)
    reasons = sorted(move["why"] for move in document["collectives"] + document["transfers"])
    assert sorted(titles(graph, "move")) == sorted(titles(axes, "move")) == reasons
    assert of_class(sharding, "piece")
    assert_untangled(graph)

    # Converters read neither style sheets nor CSS functions.
    for element in (element for picture in (graph, axes, sharding) for element in picture.iter()):
        assert re.fullmatch("#[0-9a-f]{6}|white|none", element.get("fill", "none"))
        assert re.fullmatch("#[0-9a-f]{6}|none", element.get("stroke", "none"))
        assert not re.search(r"var\(|NaN|undefined|Infinity", str(element.attrib))


@pytest.mark.parametrize("view", VIEWS)
def test_the_command_draws_what_rest_does(client, tmp_path, view):
    arguments = ["draw", "mlp", "--view", view, "--mesh", "tp=2", "--tensor", "act"]
    body = {"request": {"program": {"example": "mlp"}, "mesh": {"tp": 2}}, "tensor": "act"}
    expected = client.post(f"/api/v1/drawings/{view}", json=body).data
    assert CliRunner().invoke(commands, arguments).stdout_bytes == expected + b"\n"
    assert CliRunner().invoke(commands, [*arguments, "-o", str(tmp_path / "out.svg")]).exit_code == 0
    assert (tmp_path / "out.svg").read_bytes() == expected


@pytest.mark.parametrize(("name", "cause"), [("out.png", "is SVG"), ("no/out.svg", "no folder")])
def test_the_command_refuses_a_file_that_it_cannot_write(tmp_path, name, cause):
    result = CliRunner().invoke(commands, ["draw", "mlp", "-o", str(tmp_path / name)])
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert cause in result.stderr
