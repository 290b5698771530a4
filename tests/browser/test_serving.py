"""Serving in the page: the switch, the cache's type, the figures, their chart and a run."""

import pytest
from playwright.sync_api import expect

import axiscope
from browser.accessibility import findings
from browser.explorer import PATIENCE_MS, TINY_LLAMA
from browser.test_training import press, type_into

SMALL = {"base": "h100", "memory_bytes": 2e6, "reserve_bytes": 0}
REQUEST = {"program": {"config": TINY_LLAMA}, "dims": {"batch": 2, "seq": 24}, "parallel": {"tp": 2}, "hardware": SMALL}


@pytest.mark.long
def test_the_figures_follow_the_cache_and_a_batch_is_loaded_from_the_chart(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(REQUEST, {})
    press(explorer, "Workload", "Decode")
    figures = explorer.inspector.get_by_role("region", name="Serving")
    for cached in ("", "float16"):
        explorer.page.get_by_label("cache", exact=True).select_option(cached)
        explorer.wait()
        largest = axiscope.plan(explorer.request()).serving()["largest_batch"]
        expect(figures).to_contain_text(f"{largest:,}sequences fit")
    assert findings(explorer) == []

    explorer.show("Charts")
    chart = explorer.page.locator("[data-chart=serving]")
    chart.get_by_text("The largest, as a list").click()
    chart.get_by_role("button", name=f"batch {largest:,}").click()
    explorer.wait()
    assert explorer.request()["dims"] == {"batch": largest, "context": 24}

    explorer.add_rule("*.key_cache", "S[0]")
    press(explorer, "Workload", "Train")
    assert (explorer.rules(), explorer.request()["dims"]["seq"]) == ([], 24)
    press(explorer, "Workload", "Prefill")
    assert explorer.rules() == [("*.key_cache", "S[0]")]
    assert explorer.request()["workload"] == {"kind": "prefill", "cache_dtype": "float16"}
    for tab in ("Graph", "Axes", "Sharding", "Devices", "Passes", "Kernels", "Compare", "Find"):
        explorer.show(tab)


@pytest.mark.long
def test_a_run_shows_each_new_token(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(REQUEST | {"workload": "decode", "dims": {"context": 24}}, {"tab": "run"})
    tokens = explorer.page.get_by_role("region", name="Continuation").locator("[data-verdict=same]")
    explorer.button("Run this plan").click()
    expect(tokens).to_have_count(16, timeout=PATIENCE_MS)
    type_into(explorer, "New tokens", "3")
    explorer.button("Run again").click()
    expect(tokens).to_have_count(3, timeout=PATIENCE_MS)
    assert findings(explorer) == []
