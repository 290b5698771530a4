"""Find a plan."""

import re

import pytest
from playwright.sync_api import expect

import axiscope
from axiscope.system.wording import format_bytes, format_seconds
from browser.accessibility import findings
from browser.explorer import MLP

# Large enough that splitting pays. Its weights take 2 GiB.
LARGE_MLP = MLP.replace("(16, 32)", "(4096, 8192)").replace("32, 64", "8192, 32768").replace("64, 32", "32768, 8192")
REQUEST = {"program": {"source": LARGE_MLP}, "mesh": {"tp": 4}, "shard": {"w_up": "R"}}


def search(explorer, button="Search"):
    """Return the job's last report."""
    with explorer.page.expect_response("**/api/v1/jobs") as started:
        explorer.view.get_by_role("button", name=button).first.click()
    expect(explorer.button("Cancel")).to_have_count(0)
    explorer.wait()
    return explorer.page.request.get(f"{explorer.server}/api/v1/jobs/{started.value.json()['id']}").json()["result"]


@pytest.mark.long
def test_my_rules_are_kept_and_a_refusal_offers_what_would_fit(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(REQUEST, {})
    explorer.button("Find a plan").click()
    explorer.view.get_by_label("Memory per device").fill("1gib")
    refused = search(explorer)
    result = explorer.view.get_by_role("region", name="Result")
    assert refused["memory_limit"] == 2**30 < refused["least_memory_bytes"]
    expect(result).to_contain_text(refused["refusal"])

    found = search(explorer, "Search within")
    assert refused["least_memory_bytes"] <= found["memory_limit"] < 1.01 * refused["least_memory_bytes"]
    expect(result.get_by_role("listitem").filter(has_text="yours")).to_have_text("w_upyoursR")
    explorer.button("Use this plan").click()
    explorer.wait()
    assert explorer.rules() == [tuple(rule) for rule in found["request"]["shard"]]
    totals = axiscope.plan(found["request"]).to_json()["totals"]
    for place in (result, explorer.totals):
        expect(place).to_contain_text(format_seconds(totals["seconds"]))
        expect(place).to_contain_text(format_bytes(totals["peak_bytes"]))
    expect(explorer.view.get_by_label("Keep my rule", exact=True)).to_be_checked()

    explorer.reload()
    expect(result).to_contain_text("On screen")
    expect(explorer.view.get_by_label("Keep my rule", exact=True)).to_be_checked()

    def expect_withdrawn():
        expect(explorer.view).to_contain_text("its figures no longer hold")
        expect(explorer.view).not_to_contain_text(re.compile("on screen", re.IGNORECASE))
        expect(result).to_have_count(0)

    for edit in (
        lambda: explorer.set_mesh("tp=2"),
        lambda: explorer.add_rule("x", "R"),
        lambda: explorer.page.get_by_label("Hardware").select_option("a100"),
    ):
        edit()
        expect_withdrawn()
        explorer.button("Undo").click()
        expect(result).to_contain_text("On screen")
    explorer.view.get_by_label("Memory per device").select_text()
    explorer.type("9 GB")
    expect_withdrawn()


@pytest.mark.long
def test_a_mark_or_a_row_loads_its_plan_as_one_edit(new_explorer):
    explorer = new_explorer(height=1100)
    explorer.visit_link(REQUEST, {"tab": "find", "details": {"find.anyMesh": True}})
    points = search(explorer)["points"]
    rows = explorer.view.get_by_role("table", name="Plans found").get_by_role("button")
    expect(rows).to_have_count(len(points))
    marks = explorer.view.locator(".scatterlayer .point")
    expect(marks).to_have_count(len(points))
    assert findings(explorer, ".view-body") == []

    rows.first.focus()
    for key in ("End", "Enter"):
        explorer.page.keyboard.press(key)
    explorer.wait()
    slowest = sorted(points, key=lambda point: point["seconds"])[-1]
    assert explorer.rules() == [tuple(rule) for rule in slowest["shard"]]
    expect(rows.last).to_have_attribute("aria-current", "true")
    explorer.button("Undo").click()
    assert explorer.rules() == [("w_up", "R")]
    expect(explorer.button("Mesh tp=4")).to_be_visible()
    expect(explorer.button("Undo")).to_be_disabled()

    explorer.wait()
    marks.last.hover(force=True)
    expect(explorer.view.locator(".hovertext")).to_be_visible()
    marks.last.click(force=True)
    expect(explorer.view.get_by_role("cell", name="on screen")).to_have_count(1)
