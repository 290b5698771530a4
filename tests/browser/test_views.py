"""Each tab, the inspector, themes, the keyboard and narrow screens."""

from itertools import combinations

import onnx
import pytest
from playwright.sync_api import expect

from browser.explorer import MLP, PATIENCE_MS, TINY_LLAMA, chain_script, model_bytes

WIRES_THROUGH_BOXES = """() => {
  const boxes = [...document.querySelectorAll(".box:not(.open)")].map(box => box.getBoundingClientRect());
  const isInside = ({x, y}) => boxes.some(b => x > b.left + 1 && x < b.right - 1 && y > b.top + 1 && y < b.bottom - 1);
  const samples = wire => Array.from({length: wire.getTotalLength() / 4}, (_, step) =>
    wire.getPointAtLength(4 * step).matrixTransform(wire.getScreenCTM()));
  return [...document.querySelectorAll(".wire")].filter(wire => samples(wire).some(isInside)).length;
}"""


def overlap(a, b):
    return all(a[p] < b[p] + b[size] and b[p] < a[p] + a[size] for p, size in [("x", "width"), ("y", "height")])


def test_graph_shows_weights_and_the_collective_and_the_inspector_their_shards(mlp):
    expect(mlp.view.locator(".box.op .box-header .name")).to_have_text(["x", "up", "act", "down"])
    down = mlp.view.locator(".box.op").last
    expect(down.locator(".row")).to_have_text(["w_down64/tp32", "partial sum1632"])
    assert mlp.chip("w_up", 1).get_attribute("data-hue") == mlp.chip("w_down", 0).get_attribute("data-hue")
    assert mlp.chip("w_up", 1).get_attribute("data-hue") != mlp.chip("w_up", 0).get_attribute("data-hue")

    # 16 × 32 floats are 2 KiB, and an all-reduce on four devices sends 2 × 3/4 of that.
    collective = mlp.view.get_by_role("button", name="all-reduce over tp 3 KiB")
    assert collective.bounding_box()["y"] > down.bounding_box()["y"]
    collective.click()
    expect(mlp.inspector).to_contain_text("partial sum")

    mlp.tensor("w_down").click()
    pieces = [f"device {device}: [{16 * device}:{16 * device + 16}, 0:32]" for device in range(4)]
    expect(mlp.inspector.locator(".piece title")).to_have_text(pieces)
    expect(mlp.inspector).to_contain_text("2 KiB of 8 KiB")


def test_a_group_stays_still_as_it_opens_and_no_boxes_overlap(bert):
    header = bert.view.get_by_title("model.embeddings", exact=True)
    before = header.bounding_box()
    was_open = header.get_attribute("aria-expanded")
    header.click()
    expect(header).not_to_have_attribute("aria-expanded", was_open)
    bert.wait()
    after = header.bounding_box()
    assert after["y"] == pytest.approx(before["y"], abs=1)
    assert after["x"] < before["x"] + before["width"] / 2 < after["x"] + after["width"]

    bert.button("Fit").click()
    bert.tensor("model.encoder.layer.0").wait_for()
    boxes = [box.bounding_box() for box in bert.view.locator(".box:not(.open)").all()]
    assert len(boxes) >= 10
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    assert bert.page.evaluate(WIRES_THROUGH_BOXES) == 0


@pytest.mark.long
def test_ten_thousand_ops_with_no_scopes_open_pan_and_are_searched(new_explorer):
    explorer = new_explorer()
    script = chain_script(10_000).replace("R.nn.relu(v8999)", "R.add(v8999, v3)")
    explorer.visit_link({"program": {"source": script}}, {})
    expect(explorer.tensor("v1")).to_be_in_viewport()
    explorer.view.hover()
    explorer.page.mouse.wheel(0, 2500)
    expect(explorer.tensor("v1")).to_have_count(0)
    expect(explorer.tensor("v40")).to_be_attached()
    explorer.find("v9000")
    expect(explorer.view.get_by_text("↳ v3", exact=True).last).to_be_in_viewport()
    assert explorer.view.locator(".box").count() < 60

    explorer.show("Axes")
    expect(explorer.tensor("v9000")).to_be_in_viewport()
    assert explorer.view.locator(".metro-row").count() < 100
    explorer.view.hover()
    explorer.page.mouse.wheel(0, 100_000)
    expect(explorer.tensor("v10000")).to_be_in_viewport()


@pytest.mark.long
def test_llama_70b_opens_as_one_layer_of_eighty(explorer):
    explorer.open_example("Llama 3 70B")
    expect(explorer.view.get_by_text("one of 80 equal layers")).to_be_in_viewport()
    explorer.button("Fit").click()
    expect(explorer.tensor("lm_head")).to_be_in_viewport()
    assert 15 <= explorer.view.locator(".box").count() <= 60
    assert explorer.page.evaluate(WIRES_THROUGH_BOXES) == 0


def test_axes_folds_equal_layers_around_the_selected_one(new_explorer):
    explorer = new_explorer()
    name = "model.layers.4.input_layernorm.weight"
    explorer.visit_link({"program": {"config": TINY_LLAMA}}, {"tab": "axes", "selection": {"tensor": name}})
    expect(explorer.tensor(name)).to_be_in_viewport()
    expect(explorer.tensor("model.layers.4.input_layernorm.output")).to_contain_text("reader")
    explorer.view.get_by_role("button", name="model.layers.0 … 3").click()
    expect(explorer.tensor("model.layers.3.output")).to_be_in_viewport()


def test_hovering_a_name_in_the_script_lights_it_and_a_selection_dims_the_rest(mlp):
    mlp.editor.get_by_text("return").hover()
    mlp.page.locator(".cm-line", has_text="R.nn.relu").hover(position={"x": 44, "y": 8})
    expect(mlp.view.locator(".box[data-light=hovered] .box-header .name")).to_have_text("act")
    mlp.tensor("x").click()
    expect(mlp.view.locator(".box.op[data-dim=true] .box-header .name")).to_have_text(["act", "down"])


def test_axes_traces_the_selected_axis(mlp):
    mlp.show("Axes")
    expect(mlp.view.locator(".lane-heading", has_text="split on tp")).to_have_count(1)
    mlp.chip("w_down", 0).click()
    expect(mlp.tensor("w_up")).to_contain_text("annotated")
    expect(mlp.tensor("w_down")).to_contain_text("sibling")
    expect(mlp.view.locator(".arc.route")).to_have_count(3)
    expect(mlp.inspector).to_contain_text("Route from the annotation")


@pytest.mark.long
def test_a_run_can_be_cancelled(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(explorer.upload_bert() | {"dims": {"batch": 1024, "seq": 64}}, {})
    explorer.button("Run").click()
    explorer.button("Cancel").click()
    expect(explorer.totals).to_contain_text("Run cancelled", timeout=PATIENCE_MS)


def test_a_match_of_outputs_that_are_not_finite_says_so(new_explorer):
    explorer = new_explorer()
    source = '@R.function\ndef main(x: R.Tensor((64,), "float32")):\n    return R.sqrt(x)'
    explorer.visit_link({"program": {"source": source}}, {})
    explorer.button("Run").click()
    expect(explorer.view).to_contain_text("holds NaN or infinity", timeout=PATIENCE_MS)


def test_names_from_a_file_are_only_text(explorer):
    markup = "<img src=x onerror=alert(1)>"
    node = onnx.helper.make_node("Add", ["__proto__", markup], ["constructor"])
    explorer.open_bytes("<b>odd.onnx", model_bytes([node], ["__proto__", markup], "constructor"))
    for tab in ["Graph", "Axes"]:
        explorer.show(tab)
        for name in ["__proto__", markup]:
            explorer.tensor(name).click()
            expect(explorer.inspector.locator(".subject")).to_have_text(name)
    expect(explorer.page.locator("main img, main b")).to_have_count(0)


@pytest.mark.long
def test_the_theme_follows_the_system_until_one_is_chosen(new_explorer):
    explorer = new_explorer(color_scheme="dark")
    explorer.visit()
    body = explorer.page.locator("body")
    expect(body).not_to_have_css("background-color", "rgb(255, 255, 255)")
    explorer.page.get_by_label("Theme").select_option("light")
    explorer.visit()
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.long
def test_the_keyboard_reaches_the_graph_and_the_tabs(mlp):
    keyboard = mlp.page.keyboard
    mlp.page.get_by_role("tab", name="Graph").focus()
    for key in ["Tab", "Tab", "Enter"]:
        keyboard.press(key)
    expect(mlp.inspector.locator(".subject")).to_have_text("x")
    expect(mlp.page.locator(":focus")).to_have_css("outline-style", "solid")
    for key in ["Escape", "Shift+Tab", "Shift+Tab", "ArrowRight"]:
        keyboard.press(key)
    expect(mlp.inspector.get_by_role("heading", name="Plan")).to_be_visible()
    expect(mlp.page.get_by_role("tabpanel", name="axes")).to_be_visible()


@pytest.mark.long
def test_panes_are_tabs_on_a_narrow_screen(new_explorer):
    phone = new_explorer(width=390, height=800)
    phone.visit()
    phone.open_bytes("mlp.py", MLP.encode())
    expect(phone.editor).to_be_hidden()
    phone.tensor("up").click()
    phone.show("Inspector")
    expect(phone.inspector.locator(".subject")).to_be_in_viewport(ratio=1)
    phone.show("Program")
    expect(phone.editor).to_be_visible()
    expect(phone.button("Run")).to_be_in_viewport(ratio=1)
