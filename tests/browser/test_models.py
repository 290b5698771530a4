"""A language model's facts in the page, and the format of its weights."""

import pytest
from playwright.sync_api import expect

from browser.accessibility import findings
from browser.explorer import TINY_LLAMA


@pytest.mark.long
def test_the_format_is_the_configs_until_another_is_chosen(new_explorer):
    explorer = new_explorer()
    config = TINY_LLAMA | {"quantization_config": {"quant_method": "fp8", "weight_block_size": [8, 8]}}
    explorer.visit_link({"program": {"config": config}, "parallel": {"tp": 2}}, {})
    facts = explorer.page.locator(".model-facts")
    expect(facts).to_contain_text("in FP8 by blocks of 8 × 8")
    facts.get_by_label("Quantisation").select_option("mxfp4")
    explorer.wait()
    expect(facts).to_contain_text("in MXFP4")
    explorer.reload()
    assert explorer.request()["quantization"] == "mxfp4"
    explorer.find("model.layers.0.mlp.up_proj.weight")
    expect(explorer.inspector).to_contain_text("float4_e2m1fn")
    assert findings(explorer) == []
    facts.get_by_label("Quantisation").select_option("none")
    explorer.wait()
    expect(facts).not_to_contain_text(" in ")
