"""A language model's row of degrees, and the figures that follow from it."""

import pytest
from playwright.sync_api import expect

import axiscope
from browser.accessibility import findings
from browser.explorer import PATIENCE_MS, TINY_LLAMA

MODEL = {"program": {"config": TINY_LLAMA | {"num_hidden_layers": 2}}, "dims": {"batch": 2, "seq": 32}}
SCORES = "model.layers.0.self_attn.scores"


def row(explorer):
    return explorer.page.get_by_role("region", name="Parallelism")


def type_degree(explorer, name, text, state="ready"):
    row(explorer).get_by_label(name, exact=True).select_text()
    explorer.type(text)
    explorer.page.keyboard.press("Enter")
    explorer.wait(state)


@pytest.mark.long
def test_degrees_are_typed_and_then_refined_by_rules_that_follow_them(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(MODEL | {"parallel": {"tp": 2}}, {"selection": {"tensor": SCORES}})
    expect(explorer.inspector).to_contain_text("Never stored.")
    expect(explorer.inspector).not_to_contain_text("Per device")
    expect(explorer.view.locator(".op", has_text="never stored").get_by_title(SCORES, exact=True)).to_be_visible()
    explorer.edit_axis(SCORES, 3, "Split")
    type_degree(explorer, "dp", "16")
    assert explorer.rules() == [("*.self_attn.scores", "?, S[3]")]
    expect(row(explorer)).to_contain_text("32 devices on 4 nodes")
    expect(explorer.page.locator(".rule .matches")).to_have_text("2 matches")
    row(explorer).get_by_role("button", name="make it 16").click()
    type_degree(explorer, "pp", "2")
    expect(explorer.totals).to_contain_text("pipeline bubble")
    request = explorer.request()
    assert (request["parallel"], request["dims"]["batch"]) == ({"pp": 2, "dp": 16, "tp": 2}, 16)


@pytest.mark.long
def test_each_total_says_where_it_comes_from_and_an_unchecked_time_says_so(new_explorer):
    explorer, request = new_explorer(), MODEL | {"parallel": {"tp": 2}, "hardware": "tpu-v5e"}
    explorer.visit_link(request, {})
    sources = axiscope.plan(request).to_json()["sources"]
    explorer.totals.get_by_role("button", name="unchecked").press("Enter")
    expect(explorer.page.get_by_role("dialog", name="Predicted time")).to_contain_text(sources["seconds"])
    explorer.page.keyboard.press("Escape")
    for _ in range(2):
        explorer.page.keyboard.press("Tab")
    explorer.page.keyboard.press("Enter")
    expect(explorer.page.get_by_role("dialog")).to_contain_text(sources["sent_bytes"].replace("`", ""))


@pytest.mark.long
def test_examples_presets_old_links_and_meshes_lead_into_the_row_and_out_of_it(new_explorer):
    explorer = new_explorer()
    explorer.visit()
    expect(row(explorer)).to_have_count(0)
    explorer.open_example("GPT-2")
    assert explorer.request()["parallel"] == {"tp": 4}
    assert findings(explorer, ".degrees-bar") == findings(explorer, ".rules") == []

    preset = axiscope.plan(MODEL | {"mesh": {"tp": 2}}).to_json()["model"]["presets"][1]
    explorer.visit_link(MODEL | {"mesh": preset["mesh"], "shard": [*preset["shard"], ["logits", "S[1]/4"]]}, {})
    expect(row(explorer).get_by_label("tp", exact=True)).to_have_value("2")
    type_degree(explorer, "cp", "2")
    assert explorer.rules() == [("logits", "?, S[1]/4")]
    type_degree(explorer, "dp", "two")
    expect(explorer.alert).to_contain_text("whole number")
    explorer.refusals_expected = True
    type_degree(explorer, "pp", "3", state="error")
    type_degree(explorer, "pp", "2")

    explorer.set_mesh("cp=2, tp=4")
    expect(explorer.page.locator(".remark")).to_contain_text("A mesh has no pipeline stages.")
    expect(row(explorer)).to_contain_text("your own mesh")
    assert "parallel" not in explorer.request()
    assert (dict(explorer.rules())["*.q_proj.weight"], explorer.rules()[-1][0]) == ("?, S[0]", "logits")

    row(explorer).get_by_label("Preset").select_option("data_sequence")
    expect(explorer.page.locator(".remark")).to_contain_text("The preset replaced")
    expect(row(explorer).get_by_label("sequence", exact=True)).to_be_checked()
    explorer.wait()
    explorer.reload()
    assert explorer.request()["parallel"] == {"dp": 2, "tp": 4, "sequence": True}


@pytest.mark.long
def test_degrees_are_compared_charted_run_and_searched(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(MODEL | {"parallel": {"tp": 2}}, {"tab": "compare"})
    type_degree(explorer, "pp", "2")
    expect(explorer.view.get_by_role("row", name="Pipeline bubble")).to_contain_text("0%")
    explorer.show("Charts")
    expect(explorer.view.locator("[data-chart=timeline]")).to_contain_text("stage 1 compute")
    explorer.button("Run").click()
    expect(explorer.view.get_by_role("heading", name="Matches unsharded")).to_be_visible(timeout=PATIENCE_MS)
    expect(explorer.view.get_by_role("table", name="Kernel times")).to_contain_text("attention")

    explorer.show("Find")
    explorer.button("Rules").click()
    for scope, parallel in [("This mesh", {"pp": 2, "tp": 2}), ("Any mesh", None)]:
        explorer.button(scope).click()
        explorer.button("Search").click()
        expect(explorer.view.get_by_role("heading", name="The fastest plan found")).to_be_visible(timeout=PATIENCE_MS)
        explorer.view.locator(".best-plan .actions button").dispatch_event("click")
        explorer.wait()
        expect(explorer.button("✓ On screen")).to_be_visible()
        assert explorer.request().get("parallel") == parallel
