"""Splitting an axis by a click."""

import pytest
from playwright.sync_api import expect

from browser.accessibility import findings
from browser.explorer import NINE_HEADS, linear_layers

pytestmark = pytest.mark.long


def counts(explorer):
    return explorer.page.get_by_role("group", name="Split over").get_by_role("button")


def test_the_counts_on_offer_divide_the_heads_and_any_other_can_be_typed(new_explorer):
    explorer = new_explorer()
    name = "model.layers.0.self_attn.q_proj.weight"
    explorer.visit_link({"program": {"config": NINE_HEADS}}, {"selection": {"tensor": name}})
    explorer.chip(name, 1).click()
    expect(counts(explorer)).to_have_text(["2", "3", "4", "6", "8"])
    explorer.page.keyboard.press("Escape")
    explorer.chip(name, 0).click()
    expect(counts(explorer)).to_have_text(["3", "9"])
    assert findings(explorer, ".axis-menu") == []
    explorer.button("3 devices").click()
    expect(explorer.inspector).to_contain_text("Local shape[192, 576]")

    explorer.chip(name, 0).click()
    expect(explorer.button("3 devices")).to_have_attribute("aria-pressed", "true")
    explorer.page.get_by_label("Another number of devices").click()
    explorer.type("5\n")
    expect(explorer.inspector).to_contain_text("Largest shape[128, 576]")
    assert explorer.request()["mesh"] == [["tp", 5]]


@pytest.mark.parametrize("layer", [0, 5])
def test_the_graph_stays_on_the_layer_that_was_edited(new_explorer, layer):
    explorer = new_explorer()
    name = f"model.layers.{layer}.mlp.up_proj.weight"
    explorer.visit_link({"program": {"config": NINE_HEADS}, "mesh": {"tp": 2}}, {})
    explorer.find(name)
    explorer.chip(name, 0).click()
    place = explorer.chip(name, 0).bounding_box()["y"]
    explorer.page.get_by_label("In all 8 layers").uncheck()
    explorer.button("Split").click()
    expect(explorer.chip(name, 0)).to_have_text("1536/tp")
    assert explorer.chip(name, 0).bounding_box()["y"] == pytest.approx(place, abs=30)
    expect(explorer.chip(name, 0)).to_be_focused()

    explorer.page.keyboard.press("ControlOrMeta+z")
    expect(explorer.chip(name, 0)).to_have_text("1536")
    assert explorer.chip(name, 0).bounding_box()["y"] == pytest.approx(place, abs=30)


def test_weights_of_other_shapes_are_not_one_weight_in_several_layers(explorer):
    explorer.open_bytes("net.onnx", linear_layers(8, 16, 4).SerializeToString())
    explorer.find("net.0.weight")
    expect(explorer.page.get_by_label("In every layer")).to_have_count(0)
    explorer.chip("net.0.weight", 1).click()
    expect(explorer.page.get_by_role("dialog")).not_to_contain_text("layers")
    explorer.button("2 devices").click()
    explorer.wait()
    assert explorer.rules() == [("net.0.weight", "S[1]")]
