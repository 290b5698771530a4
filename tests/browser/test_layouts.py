"""Find a layout: from the first screen to a copied command."""

import pytest
from playwright.sync_api import expect

import axiscope
from axiscope.prediction.hardware import PROFILES
from axiscope.system.wording import format_bytes, format_seconds
from browser.accessibility import findings
from browser.explorer import PATIENCE_MS, TINY_LLAMA

SMALL = TINY_LLAMA | {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 2, "vocab_size": 1024}


def search(explorer, button="Find layouts"):
    """Return the job's last report."""
    with explorer.page.expect_response("**/api/v1/jobs") as started:
        explorer.button(button).click()
    expect(explorer.button("Cancel")).to_have_count(0, timeout=PATIENCE_MS)
    explorer.wait()
    return explorer.page.request.get(f"{explorer.server}/api/v1/jobs/{started.value.json()['id']}").json()["result"]


def fill(explorer, label, text):
    explorer.view.get_by_label(label, exact=True).select_text()
    explorer.type(text)


def rows(explorer):
    return explorer.view.get_by_role("table", name="Layouts found").locator("tbody")


@pytest.mark.long
@pytest.mark.parametrize("width", [1440, 390])
def test_a_new_user_goes_from_the_invitation_to_a_command(new_explorer, width):
    explorer = new_explorer(width=width)
    explorer.visit()
    explorer.button("Lay out a model").click()
    expect(explorer.view.get_by_label("How many")).to_have_value("64")
    fill(explorer, "How many", "2")
    explorer.view.get_by_label("Work", exact=True).select_option("decode")
    explorer.view.get_by_label("Model", exact=True).select_option(label="Qwen2.5 7B")
    expect(explorer.page).to_have_title("Qwen2.5 7B · Axiscope")
    fill(explorer, "Each token, ms", "20")
    found = search(explorer)["layouts"]
    expect(rows(explorer)).to_have_count(len(found))
    assert all(row["totals"]["seconds"] <= 0.02 and row["request"]["dims"]["context"] == 8192 for row in found)
    assert explorer.view.evaluate("view => view.firstChild.scrollWidth <= view.clientWidth")

    explorer.button("Launch").first.click()
    explorer.button("Copy").click()
    expect(explorer.page.get_by_role("dialog")).to_contain_text("Copied.")
    assert explorer.page.evaluate("navigator.clipboard.readText()") == axiscope.plan(found[0]["request"]).export("vllm")


@pytest.mark.long
def test_rows_are_priced_loaded_and_compared(new_explorer):
    explorer = new_explorer(height=1100)
    request = {"program": {"config": SMALL}, "dims": {"batch": 4, "seq": 512}, "workload": "train"}
    explorer.visit_link(request | {"parallel": {"tp": 2}}, {"tab": "find"})
    first, second, *_ = found = search(explorer)["layouts"]
    expect(explorer.view.locator(".scatterlayer .point")).to_have_count(len(found))
    expect(rows(explorer).nth(1)).to_contain_text(second["why"].replace("`", ""))

    explorer.view.get_by_label("Tokens in all").fill("1T")
    explorer.view.get_by_label("$ a GPU-hour").fill("0.25")
    hours = 1e12 / first["totals"]["tokens_per_second"] / 3600
    expect(rows(explorer).first).to_contain_text(f"{hours / 24:.3g} days${hours * 2 * 0.25:.0f}")

    rows(explorer).nth(1).get_by_role("button").first.click()
    for figure in (format_seconds(second["totals"]["seconds"]), format_bytes(second["totals"]["peak_bytes"])):
        expect(explorer.totals).to_contain_text(figure)
    expect(rows(explorer).nth(1)).to_have_attribute("data-light", "selected")
    rows(explorer).first.get_by_role("button", name="Compare with 2").click()
    for row in (first, second):
        expect(explorer.view).to_contain_text(format_bytes(row["totals"]["peak_bytes"]))

    explorer.show("Find")
    fill(explorer, "How many", "4")
    expect(explorer.view).to_contain_text("The question changed")
    expect(rows(explorer)).to_have_count(0)


@pytest.mark.long
def test_a_refusal_offers_the_fewest_devices_and_results_outlast_undo_and_a_reload(new_explorer):
    explorer = new_explorer(height=1100)
    hardware = PROFILES["h100"].model_dump() | {"memory_bytes": 10**8, "reserve_bytes": 0}
    explorer.visit_link({"program": {"config": SMALL}, "dims": {"seq": 1024}, "hardware": hardware}, {"tab": "find"})
    explorer.view.get_by_label("Work", exact=True).select_option("decode")
    fill(explorer, "How many", "1")
    refused = search(explorer)
    expect(explorer.alert).to_contain_text(refused["refusal"])
    found = search(explorer, f"Search on {refused['fewest_devices']} devices")
    expect(explorer.view.get_by_label("How many")).to_have_value(str(found["devices"]))
    assert findings(explorer, ".view-body") == []

    rows(explorer).first.get_by_role("button").first.click()
    explorer.wait()
    assert axiscope.plan(explorer.request()).to_json()["totals"] == found["layouts"][0]["totals"]
    explorer.button("Undo").click()
    expect(rows(explorer)).to_have_count(len(found["layouts"]))
    explorer.reload()
    expect(rows(explorer)).to_have_count(len(found["layouts"]))


@pytest.mark.long
def test_an_earlier_link_into_find_opens_its_search_over_rules(new_explorer):
    explorer = new_explorer()
    explorer.visit_link({"program": {"config": SMALL}}, {"tab": "find", "details": {"find.memoryLimit": "9 GB"}})
    expect(explorer.view.get_by_label("Memory per device")).to_have_value("9 GB")
    explorer.button("Layouts").click()
    expect(explorer.button("Find layouts")).to_be_visible()


@pytest.mark.long
def test_a_model_that_the_framework_lacks_still_leads_to_a_command(new_explorer):
    explorer = new_explorer()
    explorer.refusals_expected = True
    request = {"program": {"config": {"model_type": "gpt2", "n_layer": 1}}, "dims": {"batch": 1, "seq": 64}}
    explorer.visit_link(request | {"workload": "train"}, {"tab": "find"})
    explorer.view.get_by_label("Framework", exact=True).select_option("torchtitan")
    fill(explorer, "How many", "1")
    search(explorer)
    expect(explorer.alert).to_contain_text("not the family gpt2")
    search(explorer, "Search for any framework")
    explorer.button("Launch").click()
    expect(explorer.page.get_by_role("dialog")).to_contain_text("pretrain_gpt.py")
    expect(explorer.view.get_by_label("How many")).to_have_value("1")


@pytest.mark.long
def test_refusals_speak_of_the_forms_fields(new_explorer):
    explorer = new_explorer()
    explorer.refusals_expected = True
    explorer.visit_link({"program": {"config": SMALL}}, {"tab": "find"})
    fill(explorer, "How many", "100000\n")
    expect(explorer.alert).to_have_text("The number of devices can be at most 65,536.")
    fill(explorer, "How many", "2")
    fill(explorer, "Sequence, tokens", "1\n")
    expect(explorer.alert).to_contain_text("training needs sequences of 2 tokens or more")
    explorer.button("Rules").click()
    explorer.view.get_by_label("Stop after").select_text()
    explorer.type("9999\n")
    expect(explorer.alert).to_contain_text("The time to stop after is over a job's limit of 600 seconds")
