"""For everyone: axe-core's findings, the keyboard, and small screens."""

import pytest
from playwright.sync_api import expect

from browser.accessibility import findings
from browser.explorer import SPLIT_MLP, TINY_LLAMA

CLIPPED = """() => [...document.querySelectorAll(".top-bar > *, .tabs button, .total, .new-rule")]
  .filter(element => {
    const [own, parent] = [element, element.parentElement].map(it => it.getBoundingClientRect());
    return own.width && (own.right > Math.min(innerWidth, parent.right) + 1 || own.bottom > innerHeight);
  }).map(element => element.textContent)"""


@pytest.mark.long
def test_no_tab_has_a_serious_finding_or_is_clipped_on_a_laptop(new_explorer):
    explorer = new_explorer(width=1280, height=720)
    explorer.visit()
    explorer.add_rule("x", "R")
    found = findings(explorer)
    explorer.tensor("up").click()
    explorer.wait()
    found += findings(explorer, ".program, .inspector")
    for tab in explorer.page.get_by_role("tablist", name="Views").get_by_role("tab").all_inner_texts():
        explorer.show(tab)
        found += findings(explorer, ".view-body")
        assert explorer.page.evaluate(CLIPPED) == []
    assert not found, "\n".join(found)


@pytest.mark.long
def test_menus_and_models_have_no_serious_finding(new_explorer):
    explorer = new_explorer(width=1280, height=720)
    request = {"program": {"config": TINY_LLAMA}, "mesh": {"tp": 2}, "shard": {"*.q_proj.weight": "S[0]"}}
    explorer.visit_link(request | {"devices": {"op:matmul": "blas"}}, {})
    found = findings(explorer, ".program")
    for menu in ["Open", "Mesh", "Export", "Engine"]:
        explorer.menu(menu)
        found += findings(explorer, ".panel")
        explorer.page.keyboard.press("Escape")
    explorer.menu("Export")
    explorer.page.get_by_role("button", name="JAX").click()
    expect(explorer.button("Download")).to_be_visible()
    found += findings(explorer, "dialog")
    explorer.page.keyboard.press("Escape")
    expect(explorer.recent_work()).to_have_count(1)
    found += findings(explorer, ".recent-work")
    explorer.page.keyboard.press("Escape")
    explorer.search("proj")
    found += findings(explorer, ".search")
    name = "model.layers.3.self_attn.k_proj.weight"
    explorer.find(name)
    explorer.show("Axes")
    explorer.chip(name, 0).click()
    explorer.wait()
    found += findings(explorer, "main")
    assert not found, "\n".join(found)


@pytest.mark.long
def test_an_axis_is_split_with_the_keyboard_alone(mlp):
    keyboard = mlp.page.keyboard
    mlp.page.get_by_role("tab", name="Graph").focus()
    for key in ["Tab", "Tab", "Enter", "Tab"]:
        keyboard.press(key)
    expect(mlp.chip("x", 0)).to_be_focused()
    keyboard.press("Enter")
    expect(mlp.page.get_by_role("dialog", name="Edit axis 0")).to_be_focused()
    keyboard.press("Tab")
    expect(mlp.button("Split")).to_have_css("outline-style", "solid")
    keyboard.press("Enter")
    expect(mlp.chip("x", 0)).to_have_text("16/tp")
    expect(mlp.chip("x", 0)).to_be_focused()


@pytest.mark.long
def test_a_link_can_be_read_on_a_phone(new_explorer):
    phone = new_explorer(width=360, height=740, has_touch=True, is_mobile=True)
    phone.visit_link(SPLIT_MLP, {"selection": {"tensor": "down"}, "details": {"graph.camera": [400, 0, 1]}})
    expect(phone.tensor("down")).to_be_in_viewport(ratio=0.999)
    assert phone.page.evaluate("document.documentElement.scrollWidth") == 360
    assert phone.view.bounding_box()["height"] > 440
    phone.chip("w_down", 0).tap()
    expect(phone.page.get_by_role("dialog")).to_be_in_viewport(ratio=1)
    phone.show("Axes")
    expect(phone.chip("w_down", 0)).to_be_in_viewport()
    assert findings(phone, themes={"light": None}) == []
