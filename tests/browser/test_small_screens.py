"""Every view, pane and menu, on a phone and on small laptops."""

import pytest
from playwright.sync_api import expect

from browser.crowding import crowding
from browser.explorer import MLP, PATIENCE_MS, SPLIT_MLP, TINY_LLAMA

pytestmark = pytest.mark.long

SIZES = pytest.mark.parametrize("size", [(390, 740), (1024, 700), (1366, 650)], ids=str)
MODEL = {"config": TINY_LLAMA | {"num_hidden_layers": 2}}
REQUESTS = {
    "script": SPLIT_MLP,
    "training": {
        "program": MODEL,
        "dims": {"batch": 8, "seq": 16},
        "workload": {"kind": "train", "microbatches": 2},
        "parallel": {"pp": 2, "dp": 2, "tp": 2},
    },
    "serving": {"program": MODEL, "workload": "decode", "parallel": {"tp": 2}, "hardware": "tpu-v5e"},
}


def look(explorer, place):
    for label in ("peak memory", "predicted on"):
        expect(explorer.totals.get_by_role("button", name=label)).to_be_in_viewport(ratio=0.99)
    return [f"{place}: {fault}" for fault in crowding(explorer)]


def tabs(explorer, name):
    return explorer.page.get_by_role("tablist", name=name).get_by_role("tab").all_inner_texts()


@SIZES
@pytest.mark.parametrize("name", REQUESTS)
def test_nothing_covers_anything_else_and_memory_and_time_are_in_view(new_explorer, size, name):
    explorer = new_explorer(*size)
    explorer.visit_link(REQUESTS[name], {})
    # After an edit, each total has its change beside it.
    explorer.menu("Mesh" if name == "script" else "Dimensions")
    explorer.type("tp=2\n" if name == "script" else "4\n")
    found = []
    for tab in tabs(explorer, "Views"):
        explorer.show(tab)
        found += look(explorer, tab)
    for menu in ("Open", "Mesh", "Export", "Share", "Engine", *["Settings"] * (name == "training")):
        explorer.menu(menu)
        found += look(explorer, menu)
        explorer.page.keyboard.press("Escape")
    explorer.search("up")
    found += look(explorer, "Search")
    explorer.page.keyboard.press("Escape")
    explorer.show("Graph")
    explorer.find("up")
    explorer.page.locator(".chip:focus").click()
    explorer.wait()
    found += look(explorer, "An axis")
    explorer.page.keyboard.press("Escape")
    for pane in tabs(explorer, "Panes") or ["Sharding"]:
        explorer.show(pane)
        found += look(explorer, f"{pane}, with a selection")
    assert not found, "\n".join(found)


@SIZES
def test_results_have_room_too(new_explorer, size):
    explorer = new_explorer(*size)
    request = SPLIT_MLP | {"program": {"source": MLP.replace("(16, 32)", "(25, 32)")}}
    explorer.visit_link(request, {"tab": "kernels", "details": {"kernels.code": "schedule"}})
    found = []

    def finish(button, result):
        explorer.button(button).last.click()
        expect(explorer.view).to_contain_text(result, timeout=PATIENCE_MS)
        explorer.wait()
        found.extend(look(explorer, result))

    finish("Time them all", "fastest")
    finish("Re-time", "edited")
    explorer.view.get_by_role("textbox").fill("split nowhere 2")
    finish("Re-time", "there is no loop")
    finish("Tuning", "Trials")
    explorer.show("Run")
    finish("Run this plan", "Matches unsharded")
    explorer.show("Find")
    finish("Search", "The fastest plan found")
    explorer.visit_link(REQUESTS["serving"] | {"hardware": "h100"}, {"tab": "find"})
    finish("Find layouts", "The fastest on 2 devices")
    finish("Check", "Get its launch command")
    finish("Get its launch command", "Decoding")
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", ["training", "serving"])
def test_the_top_bar_of_a_laptop_has_one_row(new_explorer, name):
    explorer = new_explorer()
    explorer.visit_link(REQUESTS[name], {})
    for width in (1200, 1280, 1366, 1440, 1600, 1720):
        explorer.page.set_viewport_size({"width": width, "height": 800})
        explorer.wait()
        assert explorer.page.get_by_role("banner").bounding_box()["height"] < 50
        assert crowding(explorer) == []
