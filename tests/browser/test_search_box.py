"""The search field."""

import pytest
from playwright.sync_api import expect

from browser.explorer import TINY_LLAMA


@pytest.mark.long
def test_a_closed_group_counts_its_matches_and_opens_for_the_one_picked(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(explorer.upload_bert(), {"open": []})
    keyboard = explorer.page.keyboard
    keyboard.press("/")
    keyboard.type("value.weight")
    expect(explorer.view.get_by_text("2 found")).to_be_visible()
    keyboard.press("ArrowDown")
    keyboard.press("Enter")
    name = "model.encoder.layer.1.attention.self.value.weight"
    expect(explorer.tensor(name)).to_be_in_viewport()
    expect(explorer.inspector.locator(".subject")).to_have_text(name)
    expect(explorer.search("[7, 7]")).to_have_count(0)
    expect(explorer.page.get_by_text("0 tensors found")).to_be_visible()


@pytest.mark.long
def test_names_and_collectives_are_found_as_people_write_them(new_explorer):
    explorer = new_explorer()
    explorer.visit_link({"program": {"config": TINY_LLAMA}, "parallel": {"tp": 2}}, {})
    weights = [f"model.layers.{layer}.self_attn.q_proj.weight" for layer in range(6)]
    expect(explorer.search("layers.*.q_proj.weight").locator(".name")).to_have_text(weights)
    expect(explorer.search("q_proj* S[0]").locator(".name")).to_have_text(weights)
    for spelling in ("all-reduce", "allreduce", "All Reduce"):
        expect(explorer.search(spelling)).to_have_count(2 * 6 + 1)
