"""An edit of the mesh or of a rule changes what was asked, and no more."""

import onnx
import pytest
from playwright.sync_api import expect

import axiscope
from browser.explorer import SPLIT_MLP, TINY_LLAMA, model_bytes

PIPELINE = """\
@I.ir_module
class Module:
    I.module_attrs({"mesh_axes": [["dp", "tp"], ["dp", "tp"]]})
    I.module_global_infos({"mesh": [R.device_mesh((2, 2), I.Range(0, 4)), R.device_mesh((2, 2), I.Range(4, 8))]})

    @R.function
    def main(
        x: R.Tensor((8, 8), "float32"),
        w: R.DTensor((8, 8), "float32", "mesh[0]", "?, S[1]"),  # not "S[0], R"
        v: R.DTensor((8, 8), "float32", "mesh[1]", "R, S[1]"),
    ):
        h = R.dist.annotate_sharding(R.matmul(x, w), device_mesh="mesh[0]", placement='S[0], R')
        y = R.matmul(h, v)
        return y
"""


@pytest.mark.long
def test_a_programs_own_annotations_follow_the_first_mesh_and_later_stages_stay(new_explorer, tmp_path):
    explorer = new_explorer()
    explorer.visit_link({"program": {"source": PIPELINE}, "shard": {"y": "S[0], ?"}}, {})
    explorer.set_mesh("tp=4")
    expect(explorer.page.locator(".remark")).to_contain_text("The splits over dp went with it.")
    edited = explorer.request()
    assert edited["program"]["source"] == PIPELINE.replace('"?, S[1]"', '"S[1]"').replace("'S[0], R'", "'R'")
    assert edited["shard"] == [["y", "S[0], ?"]]
    explorer.set_mesh("")
    assert explorer.request()["program"]["source"] == PIPELINE.replace("'S[0], R'", "'?, R'")

    explorer.edit_axis("w", 1, "Pin whole")
    assert explorer.rules()[-1] == ("w", "?, R")
    explorer.edit_axis("w", 1, "Free")
    assert explorer.rules()[-1] == ("w", "?, ?")

    path = tmp_path / "model.onnx"
    path.write_bytes(model_bytes([onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], ["x", "w"], "y"))
    plan = axiscope.plan({"program": {"path": str(path)}, "mesh": {"dp": 2, "tp": 2}, "shard": {"w": "R, S[1]"}})
    explorer.open_bytes(path.name, plan.export("onnx"))
    for mesh, placement in [("tp=2, dp=2", "S[1], R"), ("", "R, S[1]")]:
        explorer.set_mesh(mesh)
        assert dict(explorer.rules())["w"] == placement


@pytest.mark.long
def test_choices_made_before_the_plan_returns_all_hold(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP, {"selection": {"tensor": "x"}})
    explorer.page.route("**/plan", lambda _: None)
    explorer.menu("Mesh")
    explorer.button("dp=2, tp=4").click()
    for mesh_axis, entry in [("dp", "S[0]"), ("tp", "S[1]")]:
        group = explorer.inspector.get_by_role("group", name=f"Placement on {mesh_axis}")
        group.get_by_role("button", name=entry).click()
        expect(group.get_by_role("button", pressed=True)).to_have_text(entry)
    explorer.chip("w_up", 0).click()
    explorer.page.get_by_role("group", name="On dp", exact=True).get_by_role("button", name="Split").click()
    assert explorer.rules() == [("x", "S[0], S[1]"), ("w_up", "S[0], S[1]")]
    expect(explorer.totals.locator(".total").first).to_have_css("opacity", "0.4")


@pytest.mark.long
def test_one_layers_rule_and_the_rule_for_all_are_edited_apart(new_explorer):
    explorer = new_explorer()
    weight, every = "model.layers.1.mlp.up_proj.weight", "*.up_proj.weight"
    request = {"program": {"config": TINY_LLAMA}, "mesh": {"dp": 2, "tp": 2}, "shard": {every: "?, s[-2]"}}
    explorer.visit_link(request, {"selection": {"tensor": weight}})
    box = explorer.inspector.get_by_label("In every layer")
    explorer.find(weight)
    explorer.chip(weight, 1).click()
    explorer.page.get_by_label("In all 6 layers").uncheck()
    explorer.page.get_by_role("group", name="On dp", exact=True).get_by_role("button", name="Split").click()
    assert explorer.rules() == [(every, "?, s[-2]"), (weight, "S[1], S[0]")]
    expect(box).not_to_be_checked()

    box.check()
    explorer.inspector.get_by_role("group", name="Placement on tp").get_by_role("button", name="R").click()
    assert explorer.rules() == [(every, "?, R"), (weight, "S[1], R")]
    explorer.button("Remove its rule").click()
    assert explorer.rules() == [(every, "?, R")]
    explorer.button("Remove the rule for all 6").click()
    assert explorer.rules() == []

    # A preset is for the mesh that was just set, though the presets of that mesh are yet to come.
    explorer.wait()
    held = []
    explorer.page.route("**/plan", lambda route: held.append(route), times=1)
    explorer.menu("Mesh")
    with explorer.page.expect_request("**/plan"):
        explorer.button("tp=2").click()
    explorer.page.get_by_label("Preset", exact=True).select_option(label="Tensor parallel")
    held[0].continue_()
    expect(explorer.totals).to_contain_text("13 all-reduces")
    expect(explorer.button("Mesh tp=2")).to_be_visible()
