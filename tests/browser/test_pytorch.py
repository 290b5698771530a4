"""A PyTorch export in the page."""

import pytest
from playwright.sync_api import expect

from browser.explorer import PATIENCE_MS
from torch_import.exports import FOLDER


@pytest.mark.long
def test_an_export_is_dropped_split_checked_and_shared(explorer):
    explorer.drop({"decoder.pt2": (FOLDER / "decoder.pt2").read_bytes()})
    expect(explorer.page.get_by_role("heading", name="decoder.pt2")).to_be_visible()
    explorer.set_mesh("tp=2")
    explorer.add_rule("*.qkv.weight", "S[0]")
    expect(explorer.totals).to_contain_text("2 all-reduces")
    explorer.button("Run").click()
    expect(explorer.totals).to_contain_text("Matches unsharded", timeout=PATIENCE_MS)
    explorer.add_rule("*.mlp.1.weight", "S[0]")
    explorer.visit(explorer.share())
    expect(explorer.totals).to_contain_text("4 all-reduces")
