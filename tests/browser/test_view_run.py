"""The Run view."""

import pytest
from playwright.sync_api import expect

from browser.explorer import PATIENCE_MS

CONFIG = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "vocab_size": 32000,
}


def test_a_mismatch_leads_to_the_first_tensor_that_differs(mlp):
    """A correct compiler gives no mismatch, so this one is written into the server's reply, with some next tokens."""
    findings = {
        "matches": False,
        "first_difference": {"tensor": "act", "op": "nn.relu", "line": 8, "max_error": 0.5, "tolerance": 1e-4},
        "next_tokens": [{"token": " <b>", "id": 7, "probability": 0.25}],
    }

    def spoil(route):
        job = route.fetch().json()
        route.fulfill(json=job | {"result": job["result"] and job["result"] | findings})

    mlp.page.route("**/jobs/*", spoil)
    mlp.button("Run").click()
    expect(mlp.view.get_by_role("heading", name="Differs from unsharded")).to_be_visible(timeout=PATIENCE_MS)
    expect(mlp.view.get_by_role("list", name="The likeliest next tokens")).to_have_text('" <b>"25.0%')
    mlp.tensor("act").click()
    expect(mlp.inspector.locator(".subject")).to_have_text("act")


@pytest.mark.long
def test_a_model_without_weights_runs_shrunken_and_says_so(new_explorer):
    explorer = new_explorer()
    explorer.visit_link({"program": {"config": CONFIG}, "mesh": {"tp": 2}, "shard": {"*.up_proj.weight": "S[0]"}}, {})
    planned = explorer.totals.locator(".total").first.inner_text()
    explorer.button("Run").click()
    expect(explorer.view).to_contain_text("parameters and no weights")
    explorer.button("Run a shrunken model").click()
    expect(explorer.totals).to_contain_text("Shrunken model matches", timeout=PATIENCE_MS)
    expect(explorer.view).to_contain_text("Not the model on screen")
    assert explorer.totals.locator(".total").first.inner_text() == planned
