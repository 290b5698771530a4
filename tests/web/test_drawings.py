"""The SVG drawings, read back with an XML parser."""

import random
from itertools import combinations
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from axiscope_cli.commands import commands
from axiscope_web.pictures import drawings
from axiscope_web.pictures.drawings.layout import Frame, Node, lay_out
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


def cells(picture):
    """Each labelled rectangle's label, and its box as x, y, width and height."""
    return [
        (rect[0].text, [float(rect.get(key)) for key in ("x", "y", "width", "height")])
        for rect in picture.iter(f"{SVG}rect")
        if len(rect)
    ]


def test_the_graph_has_ops_from_the_top_with_their_weights_and_collectives(client):
    picture = draw(client, "graph")
    assert [name for name, _ in sorted(cells(picture), key=lambda cell: cell[1][1])] == ["x", "wide", "hidden", "y"]
    assert {"up S[1]", "down S[0]", "24/tp", "partial sum P", "all-reduce over tp · 512 B"} <= set(texts(picture))


def test_axes_of_one_group_stand_on_one_line(client):
    columns = {}
    for element in draw(client, "axes").iter(f"{SVG}text"):
        columns.setdefault(element.text, []).append(element.get("x"))
    assert (len(columns["24/tp"]), len(columns["8"])) == (4, 4)
    assert len({*columns["24/tp"], *columns["summed"]}) == len(set(columns["8"])) == 1
    assert columns["24/tp"][0] != columns["8"][0]


def test_shards_are_drawn_in_proportion(client):
    picture = draw(client, "sharding", MLP_REQUEST | {"mesh": {"tp": 5}})
    assert "Sharding of up" in texts(picture)
    assert [(name, box[2] / 20) for name, box in cells(picture)] == [
        (f"device {d}", w) for d, w in enumerate([5, 5, 5, 5, 4])
    ]
    assert {"[0:16, 20:24]", "[16, 4]"} <= set(texts(picture))


def test_copies_empty_shards_and_a_third_split_axis(client):
    source = '@R.function\ndef main(x: R.Tensor((2, 4, 6), "float32")):\n    y = R.nn.relu(x)\n    return y\n'

    def shards(mesh, placement):
        return draw(client, "sharding", {"program": {"source": source}, "mesh": mesh, "shard": {"x": placement}})

    assert [name for name, _ in cells(shards({"a": 2, "b": 2}, "R, S[1]"))] == ["devices 0, 2", "devices 1, 3"]
    assert "nothing" in texts(shards({"a": 3}, "S[0]"))
    cube = shards({"a": 2, "b": 2, "c": 2}, "S[0], S[1], S[2]")
    assert [name for name, _ in cells(cube)] == [f"device {device}" for device in range(8)]
    assert "axis 1 down · axis 2 across · axis 0 at 1:2" in texts(cube)


def test_equal_layers_are_stacked_and_one_that_differs_stands_apart(client):
    assert "layers.0 ×3" in texts(draw(client, "graph", LLAMA_REQUEST))
    assert "model.layers.0.mlp ×3" in texts(draw(client, "axes", LLAMA_REQUEST))
    assert texts(draw(client, "sharding", LLAMA_REQUEST)).count("all-reduce over tp ×3") == 2
    odd = LLAMA_REQUEST | {"shard": LLAMA_REQUEST["shard"] | {"model.layers.2.mlp.up_proj.weight": "R"}}
    assert {"layers.0 ×2", "layers.2"} <= set(texts(draw(client, "graph", odd)))


def test_scopes_open_as_asked_and_around_the_tensor(client):
    def boxes(**more):
        return {name for name, _ in cells(draw(client, "graph", LLAMA_REQUEST, **more))}

    assert boxes(open=[]) == {"input_ids", "model", "lm_head"}
    assert {"model.layers.0.mlp", "model.layers.0.self_attn"} <= boxes(open=[["model", "layers.1"]])
    assert "model.layers.2.mlp.up_proj" not in boxes(open=[], tensor="model.layers.2.mlp.up_proj.weight")
    assert any(
        name.startswith("model.layers.2.mlp.up_proj.") for name in boxes(tensor="model.layers.2.mlp.up_proj.weight")
    )


def test_an_exported_model_s_layers_are_stacked(client):
    request = {"program": {"upload": upload(client, BERT.read_bytes())}, "dims": {"seq": 16}, "mesh": {"tp": 2}}
    assert any(text.endswith("layer.0 ×2") for text in texts(draw(client, "graph", request | {"shard": BERT_RULES})))


def test_a_long_program_is_summarised_or_refused(client):
    request = chain_request(999)
    assert "ops 951–1000" in texts(draw(client, "graph", request))
    around = texts(draw(client, "axes", request, tensor="x500"))
    assert {"x350", "x649"} <= set(around)
    assert any(text.startswith("Rows 351 to 650 of 1,000.") for text in around)
    everything = [[f"ops {start + 1}–{start + 50}"] for start in range(0, 1000, 50)]
    assert "600 boxes" in problem(
        client.post("/api/v1/drawings/graph", json={"request": request, "open": everything}), 422
    )
    crowd = {"request": MLP_REQUEST | {"mesh": {"tp": 512}}}
    assert "at most 256" in problem(client.post("/api/v1/drawings/sharding", json=crowd), 422)


@pytest.mark.parametrize("view", VIEWS)
def test_names_stay_text_and_nothing_is_fetched(client, view):
    request = marked_up_request(lambda model: upload(client, model))
    picture = draw(client, view, request | {"mesh": {"<i>tp\x01": 2}}, tensor=MARKUP)
    assert any(MARKUP[-30:] in text for text in texts(picture))
    assert any("<i>tp\\x01" in text for text in texts(picture))
    shapes = {"svg", "title", "g", "rect", "text", "path", "polygon", "circle"}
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
    for picture in (graph, axes):
        assert sorted(shape[0].text for shape in picture.iter(f"{SVG}polygon")) == reasons
    assert cells(sharding)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_never_overlap_and_wires_pass_between_them(seed):
    choose, nodes, frames = random.Random(seed), [], []

    def fill(depth):
        frame = Frame()
        for _ in range(choose.randint(1, 7)):
            if depth < 2 and choose.random() < 0.2:
                frame.children.append(fill(depth + 1))
            else:
                sources = choose.sample(nodes, min(len(nodes), choose.randint(0, 3)))
                nodes.append(Node(choose.randint(60, 300), choose.randint(28, 100), sources=sources))
                frame.children.append(nodes[-1])
        frames.append(frame)
        return frame

    def overlap(a, b):
        return abs(a.x - b.x) < (a.width + b.width) / 2 and a.y < b.y + b.height and b.y < a.y + a.height

    lay_out(fill(0))
    assert not any(overlap(a, b) for a, b in combinations(nodes + [stop for node in nodes for stop in node.passes], 2))
    assert all(source.y + source.height < node.y for node in nodes for source in node.sources)
    for frame in frames:
        assert not any(overlap(a, b) for a, b in combinations(frame.children, 2))
        for child in frame.children:
            assert abs(child.x - frame.x) <= (frame.width - child.width) / 2 + 1e-6
            assert frame.y <= child.y <= frame.y + frame.height - child.height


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
