"""The search field."""

from playwright.sync_api import expect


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
