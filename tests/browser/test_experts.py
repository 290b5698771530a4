"""A model with experts in the page: its degree, who holds which, and their load in a run."""

import pytest
from playwright.sync_api import expect

from browser.explorer import PATIENCE_MS, TINY_LLAMA
from browser.test_degrees import row, type_degree

CONFIG = TINY_LLAMA | {"model_type": "mixtral", "num_local_experts": 8, "num_hidden_layers": 1}
MODEL = {"program": {"config": CONFIG}, "dims": {"batch": 4, "seq": 8}, "dtype": "float32"}


@pytest.mark.long
def test_experts_take_their_devices_from_the_other_degrees(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(MODEL, {"tab": "sharding"})
    type_degree(explorer, "ep", "4")
    expect(row(explorer).get_by_label("dp", exact=True)).to_have_value("4")
    explorer.view.get_by_role("button", name="Experts").first.click()
    holders = explorer.view.get_by_role("table", name="Experts").locator("tbody")
    expect(holders).to_have_count(4)
    type_degree(explorer, "dp", "2")
    expect(holders.last).to_contain_text("4–7")
    row(explorer).get_by_label("routing").select_option("1.5")
    explorer.wait()
    assert explorer.request()["parallel"] == {"dp": 2, "ep": 2, "imbalance": 1.5}


@pytest.mark.long
def test_a_run_shows_each_experts_load(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(MODEL | {"parallel": {"dp": 2, "ep": 2}}, {})
    explorer.button("Run").click()
    loads = explorer.view.get_by_role("region", name="Load of the experts")
    expect(loads.get_by_role("listitem")).to_contain_text(["layers.0"], timeout=PATIENCE_MS)
