"""The Sharding view: its picture and its tables."""

import pytest
from playwright.sync_api import expect

from browser.explorer import SPLIT_MLP


def split(shape, mesh, placement, body="R.nn.relu(x)"):
    source = f'@R.function\ndef main(x: R.Tensor({shape}, "float32")):\n    y = {body}\n    return y\n'
    return {"program": {"source": source}, "mesh": mesh, "shard": {"x": placement}}


@pytest.fixture
def show(new_explorer):
    explorer = new_explorer()

    def visit(request, **view):
        explorer.visit_link(request, {"tab": "sharding", **view})
        return explorer

    return visit


def pieces(explorer):
    return explorer.view.locator(".stage .piece title")


def test_a_tensor_is_drawn_in_proportion_and_a_device_lights_its_slices(show):
    explorer = show(SPLIT_MLP, selection={"tensor": "w_up"})
    view = explorer.view
    expect(pieces(explorer)).to_have_text([f"device {n}: [0:32, {16 * n}:{16 * n + 16}]" for n in range(4)])
    whole = view.locator(".whole").bounding_box()
    assert whole["width"] / whole["height"] == pytest.approx(64 / 32, rel=0.01)

    view.get_by_role("button", name="device 2,").hover()
    expect(view.locator('.piece[data-dim="false"] title')).to_have_text(["device 2: [0:32, 32:48]"])
    explorer.page.mouse.move(0, 0)
    view.get_by_role("button", name="device 0,").focus()
    for key in ["ArrowDown", "Enter"]:
        explorer.page.keyboard.press(key)
    explorer.visit(explorer.share())
    expect(view).to_contain_text("Device 1 (tp=1) holds [0:32, 16:32], of shape [32, 16]")


def test_a_collective_shows_before_and_after(show):
    explorer = show(SPLIT_MLP)
    row = explorer.view.get_by_role("table", name="Collectives").locator("tbody")
    expect(row).to_contain_text("so each device has a partial sum")
    row.click()
    expect(pieces(explorer)).to_have_text(
        ["terms of a sum on devices 0–3: [0:16, 0:32]", "copies on devices 0–3: [0:16, 0:32]"]
    )
    expect(explorer.view.locator("pattern rect")).to_have_count(4)
    expect(explorer.inspector.get_by_role("heading", name="Collective")).to_be_visible()


@pytest.mark.long
def test_axes_that_are_not_chosen_become_facets(show):
    explorer = show(split((4, 6, 8), {"a": 2, "b": 3}, "S[0], S[1]"), selection={"tensor": "y"})
    expect(explorer.view.locator(".facet")).to_have_count(1)
    explorer.view.get_by_label("Columns").select_option("2")
    explorer.visit(explorer.share())
    expect(explorer.view.locator(".facet-name")).to_have_text(["axis 1 · 0:2", "axis 1 · 2:4", "axis 1 · 4:6"])
    expect(explorer.view.locator(".facet").last.locator("title")).to_have_text(
        ["device 2: [0:2, 0:8]", "device 5: [2:4, 0:8]"]
    )


@pytest.mark.long
def test_the_tables_of_a_large_model_are_folded_and_sort(show):
    explorer = show({"program": {"example": "llama_70b"}})
    view = explorer.view
    names = view.get_by_role("table").locator(".folded-name")
    expect(view.get_by_role("button", name="Collectives 161")).to_be_visible()
    expect(names).to_contain_text(["embed_tokens", "o_proj.output×80", "down_proj.output×80"])
    expect(names).to_have_count(3)
    view.get_by_role("button", name="Sent").click()
    expect(view.get_by_role("columnheader", name="Sent")).to_have_attribute("aria-sort", "descending")
    expect(names.last).to_contain_text("embed_tokens")

    view.get_by_role("button", name="Loads").click()
    expect(view.get_by_role("table")).to_contain_text("load_sharded_params")
    view.get_by_role("button", name="Worker 0 reads and sends").click()
    explorer.wait()
    expect(view.get_by_role("table")).to_contain_text("load_param_on_worker0 → scatter_from_worker0")
