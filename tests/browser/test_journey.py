"""From a model file to a shared link."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from browser.explorer import BERT_RULES, NINE_HEADS, PATIENCE_MS

KEY_WEIGHT = "model.encoder.layer.1.attention.self.key.weight"


def test_edit_split_undo_run_share_and_fork(explorer, new_explorer):
    explorer.editor.get_by_text("gelu").dblclick()
    explorer.page.keyboard.insert_text("relu")
    expect(explorer.view.get_by_text("nn.relu")).to_be_visible()
    explorer.edit_axis("w_down", 1, "Split")
    expect(explorer.totals).to_contain_text("all-gather")
    explorer.totals.get_by_role("button", name="suggested fix").click()
    expect(explorer.inspector.get_by_role("button", name="Apply").first).to_be_visible()
    explorer.button("Undo").click()
    expect(explorer.totals).to_contain_text("1 all-reduce")
    explorer.button("Run").click()
    expect(explorer.totals).to_contain_text("Matches unsharded", timeout=PATIENCE_MS)
    explorer.show("Graph")

    link = explorer.share()
    reader = new_explorer()
    reader.visit(link)
    expect(reader.editor).to_contain_text("R.nn.relu(biased)")
    reader.edit_axis("x", 0, "Split")
    assert reader.page.url != link
    explorer.visit(link)
    assert explorer.rules() == [("w_up", "S[1]")]


@pytest.mark.long
def test_shard_inspect_run_and_share_a_model(explorer, new_explorer):
    page = explorer.page
    explorer.open_bert()
    explorer.set_mesh("tp=2")
    for pattern, placement in BERT_RULES:
        explorer.add_rule(pattern, placement)
    expect(explorer.totals).to_contain_text("4 all-reduces")
    expect(page.get_by_text("2 matches")).to_have_count(2)
    expect(explorer.view.get_by_text("one of 2 equal layers")).to_be_visible()

    # No rule names the key's weight: its split is inferred.
    modules = page.get_by_role("navigation", name="Modules")
    for scope in ["layer.1", "attention", "self", "key"]:
        modules.get_by_role("button", name=scope, expanded=False).first.click()
    modules.get_by_title(KEY_WEIGHT).click()
    explorer.wait()
    expect(explorer.inspector.get_by_role("button", name="S[1]", pressed=True)).to_be_visible()
    expect(explorer.inspector).to_contain_text("inferred")
    expect(explorer.chip(KEY_WEIGHT, 1)).to_contain_text("/tp")
    expect(explorer.chip(KEY_WEIGHT, 1)).to_be_in_viewport()

    explorer.show("Axes")
    explorer.chip(KEY_WEIGHT, 1).click()
    expect(explorer.view.get_by_text("annotated")).to_be_attached()

    explorer.button("Run").click()
    expect(explorer.view.get_by_role("heading", name="Matches unsharded")).to_be_visible(timeout=PATIENCE_MS)
    expect(explorer.totals).to_contain_text("Matches unsharded")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download outputs").click()
    with np.load(download.value.path()) as outputs:
        assert outputs.files
        assert all(np.isfinite(outputs[name]).all() for name in outputs.files)

    explorer.show("Axes")
    reader = new_explorer()
    reader.visit(explorer.share())
    expect(reader.totals).to_contain_text("4 all-reduces")
    assert reader.rules() == BERT_RULES
    expect(reader.page.get_by_role("tab", name="Axes")).to_have_attribute("aria-selected", "true")
    expect(reader.chip(KEY_WEIGHT, 1)).to_have_attribute("data-light", "selected")
    expect(reader.chip(KEY_WEIGHT, 1)).to_be_in_viewport()


@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "step", "command"), [("train", "A training step", "torchrun"), ("decode", "Decoding", "vllm serve")]
)
def test_a_newcomer_takes_a_model_to_a_checked_layout_and_its_command(explorer, work, step, command):
    """The model is small, but not the step that a cluster would take with it."""
    explorer.drop({"config.json": json.dumps(NINE_HEADS | {"num_hidden_layers": 2}).encode()})
    explorer.button("Find a layout for more devices").click()
    explorer.view.get_by_label("Work", exact=True).select_option(work)
    explorer.button("Find layouts").click()
    expect(explorer.view).to_contain_text("The fastest on 8 devices", timeout=PATIENCE_MS)
    best = explorer.view.locator(".layout-name code").first.inner_text()
    explorer.button("Check").first.click()
    expect(explorer.view.get_by_role("heading", name="Shrunken model matches")).to_be_visible(timeout=PATIENCE_MS)
    expect(explorer.view).to_contain_text(f"{step} on {best}.")
    explorer.button("Get its launch command").click()
    explorer.button("Copy").click()
    expect(explorer.page.get_by_role("dialog")).to_contain_text("Copied.")
    assert command in explorer.page.evaluate("navigator.clipboard.readText()")
