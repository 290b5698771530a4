"""The Passes and Compare views."""

import re

import pytest
from playwright.sync_api import expect

import axiscope
from axiscope.system.wording import format_seconds
from browser.explorer import SPLIT_MLP, TINY_LLAMA, chain_script


def test_a_pass_is_shown_as_a_diff_of_the_scripts(mlp):
    with mlp.page.expect_response("**/passes") as reply:
        mlp.show("Passes")
    scripts = {snapshot["name"]: snapshot["script"].splitlines() for snapshot in reply.value.json()["passes"]}
    mlp.view.get_by_role("button", name="LegalizeRedistribute").click()
    expect(mlp.view.locator(".row-fold")).to_have_count(1)
    expect(mlp.view.locator(".row-added")).to_contain_text(["down_partial", "R.dist.redistribute"])

    mlp.button("Full diff").click()
    mlp.visit(mlp.share())
    expect(mlp.view.locator(".cm-line:not(.row-added)")).to_have_text(scripts["PropagateSharding"])
    expect(mlp.view.locator(".cm-line:not(.row-removed)")).to_have_text(
        [line.partition("  #")[0] for line in scripts["LegalizeRedistribute"]]
    )
    mlp.view.locator(".cm-line", has_text="R.nn.relu").click()
    expect(mlp.inspector.locator(".subject")).to_have_text("act")


@pytest.mark.long
def test_a_diff_has_no_comments_opens_on_a_real_change_and_leads_to_each_tensor(new_explorer):
    explorer = new_explorer()
    view, subject = explorer.view, explorer.inspector.locator(".subject")
    request = {"program": {"config": TINY_LLAMA | {"num_hidden_layers": 1}}, "parallel": {"tp": 2}}
    explorer.visit_link(request, {"tab": "passes", "details": {"passes.mode": "diff"}})
    # Loop nests stand above `main`, and are longer than the screen.
    expect(view.locator(".row-added", has_text="input_ids: R.DTensor")).to_be_in_viewport()

    view.get_by_role("button", name="LowerDistIR").click()
    explorer.button("Changes").click()
    # Only the exchanges are lowered, though most lines lose a comment.
    exchanges = view.locator(".row-added", has_text="ccl.")
    expect(exchanges.first).to_be_in_viewport()
    expect(view.locator(".row-added")).to_have_count(exchanges.count())
    assert "#" not in view.get_by_role("textbox").inner_text()
    view.locator(".cm-line", has_text=re.compile(r"^\s*model_layers_0_mlp_down_proj_\w+_partial")).first.click()
    expect(subject).to_have_text(re.compile(r"^model\.layers\.0\.mlp\.down_proj\."))
    view.locator(".row-removed").first.click()
    expect(subject).to_have_text("model.embed_tokens.output")


@pytest.mark.long
def test_a_pass_that_changes_thousands_of_lines_is_still_aligned(new_explorer):
    explorer = new_explorer()
    request = {"program": {"source": chain_script(2500)}, "mesh": {"tp": 2}, "shard": {"v0": "S[0]"}}
    explorer.visit_link(request, {"tab": "passes", "selection": {"tensor": "v2400"}})
    expect(explorer.view.get_by_role("button", name="PropagateSharding")).to_contain_text("+2500 −2500")
    line = explorer.view.locator(".row-added.row-selected")
    expect(line).to_be_in_viewport()
    expect(line.locator(".changed-words")).to_contain_text(["DTensor", '"S[0]"'])
    assert explorer.view.locator(".cm-line").count() < 500


@pytest.mark.long
def test_a_plan_is_compared_with_the_last_edit_a_pinned_plan_and_a_link(mlp):
    view = mlp.view
    changed = view.get_by_role("table", name="Changed placements").locator("tbody")
    first_link = mlp.share()
    mlp.show("Compare")
    expect(view.get_by_role("table", name="Collectives gained")).to_contain_text("all-reduce")
    expect(changed).to_have_text(["w_upRS[1]", "w_downRS[0]", "upRS[1]", "actRS[1]"])
    expect(view.get_by_role("row", name="Weights").get_by_role("cell")).to_have_text(["", "16 KiB", "4 KiB", "−75%"])

    mlp.set_mesh("tp=2")
    # An all-reduce of 2 KiB sends 2 × 3/4 of it on four devices, and 2 × 1/2 on two.
    sent = view.get_by_role("table", name="Totals").get_by_role("row", name="Sent").get_by_role("cell")
    expect(sent).to_have_text(["", "3 KiB", "2 KiB", "−33.3%"])
    mlp.visit(mlp.share())
    expect(sent).to_have_text(["", "3 KiB", "2 KiB", "−33.3%"])

    mlp.button("Pin as baseline").click()
    mlp.set_mesh("tp=8")
    mlp.add_rule("w_up", "R")
    expect(sent).to_have_text(["", "2 KiB", "0 B", "−100%"])
    expect(view.get_by_role("table", name="Collectives lost")).to_contain_text("all-reduce")
    mlp.button("Swap").click()
    expect(sent).to_have_text(["", "0 B", "2 KiB", "+2 KiB"])

    for text in ["not a link", f" {first_link} "]:
        view.get_by_label("Link to a baseline").fill(text)
        mlp.button("Use link").click()
        expect(view.get_by_role("alert")).to_have_count(1 if text == "not a link" else 0)
    expect(sent).to_have_text(["", "3 KiB", "2 KiB", "−33.3%"])


@pytest.mark.long
def test_a_preset_as_baseline_follows_the_sizes_and_the_hardware(new_explorer):
    explorer = new_explorer()
    view, request = explorer.view, {"program": {"config": TINY_LLAMA}, "mesh": {"tp": 2}, "dims": {"seq": 16}}
    choice = view.get_by_label("Baseline", exact=True)
    baseline_time = view.get_by_role("row", name="Predicted time").get_by_role("cell").nth(1)

    def expect_time_of(title, request):
        presets = axiscope.plan(request).to_json()["model"]["presets"]
        preset = next((each for each in presets if each["title"] == title), {})
        rules = {field: preset[field] for field in ("mesh", "shard") if field in preset}
        expect(baseline_time).to_contain_text(
            format_seconds(axiscope.plan(request | rules).to_json()["totals"]["seconds"])
        )

    # Links from earlier releases hold a preset's request as it was when it was chosen.
    frozen = {"title": "Tensor parallel", "request": {"program": request["program"], "hardware": "host"}}
    explorer.visit_link(request, {"tab": "compare", "details": {"compare.baseline": frozen}})
    expect(choice).to_have_value("Tensor parallel, as it was")
    expect_time_of(None, frozen["request"])
    explorer.button("Give the baseline this plan's sizes and hardware").click()
    expect_time_of(None, request | {"mesh": None})

    choice.select_option("Tensor parallel")
    expect_time_of("Tensor parallel", request)
    explorer.menu("Dimensions")
    explorer.page.get_by_role("spinbutton", name="seq").select_text()
    explorer.type("512\n")
    explorer.page.get_by_label("Hardware", exact=True).select_option("host")
    request |= {"dims": {"seq": 512}, "hardware": "host"}
    expect_time_of("Tensor parallel", request)
    expect(view).not_to_contain_text("different hardware")

    choice.select_option("Without rules")
    explorer.page.get_by_label("Hardware", exact=True).select_option("a100")
    expect_time_of(None, request | {"hardware": "a100"})


@pytest.mark.long
def test_details_that_are_malformed_are_ignored(new_explorer):
    keys = ["compare.baseline", "compare.previous", "sharding.axes", "sharding.collectiveOrder", "devices.open"]
    details = {key: {"title": 1, "request": [], "row": -1, "by": []} for key in keys} | {"passes.name": "Gone"}
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP, {"tab": "compare", "details": details})
    expect(explorer.view.get_by_label("Baseline", exact=True)).to_have_value("Without rules")
    for tab in ["Sharding", "Devices", "Passes"]:
        explorer.show(tab)
        expect(explorer.view).to_contain_text("down")
