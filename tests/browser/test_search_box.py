"""The search field."""

from playwright.sync_api import expect

QUERIES = {
    "W_": ["w_up", "w_down"],
    "*own": ["w_down", "down"],
    "up": ["up", "w_up"],
    "op:matmul": ["up", "down"],
    "relu": ["act"],
    "[16, 64]": ["up", "act"],
    "(*, 32)": ["x", "w_down", "down"],
    "[32": ["w_up"],
    "64x32": ["w_down"],
    "64 weight": ["w_up", "w_down"],
    "S[0]": ["w_down"],
    "R": ["x", "down"],
    "P": ["down"],
    "split matmul": ["up"],
    "all-reduce": ["down"],
    "relu [16, 32]": [],
    "(.+ \\": [],
}


def test_names_ops_shapes_and_placements_are_found(mlp):
    for query, names in QUERIES.items():
        expect(mlp.search(query).locator(".name"), query).to_have_text(names)
    expect(mlp.page.get_by_text("0 tensors found")).to_be_visible()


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
