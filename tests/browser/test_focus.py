"""Where the keyboard's focus is."""

import pytest
from playwright.sync_api import expect

from browser.explorer import NINE_HEADS, PATIENCE_MS, SPLIT_MLP, TINY_LLAMA

pytestmark = pytest.mark.long


def press(explorer, control, key="Enter"):
    """Use a control that goes away, and see that the focus does not go with it."""
    control.press(key)
    explorer.wait()
    expect(explorer.page.locator("#page :focus")).to_be_visible()


@pytest.mark.parametrize(("width", "tab"), [(1440, "graph"), (1440, "charts"), (800, "graph"), (800, "axes")])
def test_an_axis_of_a_hit_is_one_tab_away(new_explorer, width, tab):
    explorer = new_explorer(width=width)
    keyboard, name = explorer.page.keyboard, "model.layers.6.self_attn.o_proj.weight"
    explorer.visit_link({"program": {"config": NINE_HEADS}}, {"tab": tab})
    keyboard.press("/")
    explorer.type("6.*o_proj.w\n")
    expect(explorer.page.locator(":focus")).to_have_attribute("data-identity", f"0 {name}")
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(explorer.button("3 devices")).to_be_visible()
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(explorer.page.locator(":focus")).to_have_text("576/tp")
    assert explorer.request()["shard"] == [["*.o_proj.weight", "S[1]"]]


def test_the_focus_outlives_the_control_that_had_it(mlp):
    mlp.add_rule("w_down", "S[1]")
    press(mlp, mlp.inspector.get_by_role("button", name="Apply").first)
    mlp.tensor("act").click()
    press(mlp, mlp.inspector.get_by_role("button", name="up", exact=True).last)
    press(mlp, mlp.button("Show its kernel"))
    press(mlp, mlp.button("Time them all"))
    expect(mlp.view.get_by_role("list", name="Measured times")).to_be_visible(timeout=PATIENCE_MS)
    press(mlp, mlp.button("Back to the plan"))
    for number in range(len(mlp.rules()), 0, -1):
        press(mlp, mlp.button(f"Remove rule {number}"))
    mlp.page.keyboard.press("Tab")
    expect(mlp.page.get_by_label("New rule's pattern")).to_be_focused()
    mlp.show("Run")
    press(mlp, mlp.button("Run this plan"))
    expect(mlp.totals).to_contain_text("Matches unsharded", timeout=PATIENCE_MS)
    expect(mlp.page.locator("#page :focus")).to_be_visible()


def test_the_focus_survives_opening_dismissing_and_a_change_of_pane(new_explorer):
    explorer = new_explorer(width=800)
    explorer.visit()
    press(explorer, explorer.button("Lay out a model"))
    explorer.visit_link({"program": {"config": TINY_LLAMA}, "parallel": {"tp": 2}}, {})
    explorer.set_mesh("tp=4")
    press(explorer, explorer.button("Dismiss"))
    explorer.menu("Export")
    press(explorer, explorer.page.get_by_role("button", name="JAX"))
    press(explorer, explorer.button("Close"))
    explorer.visit_link(SPLIT_MLP, {})
    explorer.show("Program")
    press(explorer, explorer.button("Find a plan"))
