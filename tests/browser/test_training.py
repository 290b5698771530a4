"""A training step in the page: its switch and settings, its phases, its remedies and its run."""

import pytest
from playwright.sync_api import expect

import axiscope
from browser.accessibility import findings
from browser.explorer import PATIENCE_MS, SPLIT_MLP, TINY_LLAMA
from browser.test_degrees import row, type_degree
from web.cases import training_request

TRAINED_MLP = SPLIT_MLP | {"workload": "train"}


def press(explorer, group, name, state="ready"):
    explorer.page.get_by_role("group", name=group, exact=True).get_by_role("button", name=name, exact=True).click()
    explorer.wait(state)


def shown_phase(explorer):
    return explorer.page.get_by_role("group", name="Phase").get_by_role("button", pressed=True)


def type_into(explorer, label, text):
    explorer.page.get_by_label(label).select_text()
    explorer.type(text)


def test_a_script_is_trained_and_its_gradients_lead_to_their_tensors_and_take_rules(mlp):
    press(mlp, "Workload", "Train")
    mlp.tensor("w_down").click()
    lineage = mlp.inspector.get_by_role("region", name="In training")
    lineage.get_by_title("w_down.exp_avg", exact=True).click()
    expect(shown_phase(mlp)).to_have_text("Update")
    expect(lineage).to_contain_text("The optimizer's state for w_down")
    mlp.edit_axis("w_down.grad", 1, "Split")
    assert mlp.rules() == [("w_up", "S[1]"), ("w_down.grad", "S[1]")]
    expect(mlp.view.locator(".move").first).to_contain_text("all-to-all")
    lineage.get_by_title("w_down", exact=True).click()
    mlp.reload()
    expect(lineage).to_contain_text("Its gradient is w_down.grad")

    press(mlp, "Workload", "Forward")
    assert mlp.rules() == [("w_up", "S[1]")]
    expect(shown_phase(mlp)).to_have_count(0)
    press(mlp, "Workload", "Train")
    assert mlp.request()["shard"] == [["w_up", "S[1]"], ["w_down.grad", "S[1]"]]


@pytest.mark.long
def test_remedies_are_those_of_the_request_on_screen_and_one_makes_it_fit(new_explorer):
    request = training_request({"dp": 4}) | {"program": {"config": TINY_LLAMA | {"num_hidden_layers": 1}}}
    request["dims"]["seq"] = 4
    peak = axiscope.plan(request).to_json()["totals"]["peak_bytes"]
    request["hardware"] = {"base": "h100", "memory_bytes": int(0.8 * peak), "reserve_bytes": 0}
    explorer = new_explorer()
    explorer.visit_link(request, {})
    offers = explorer.inspector.get_by_role("region", name="Ways to fit")
    expect(offers).to_contain_text("It fits with zero = 1")

    waiting = []
    explorer.page.route("**/remedies", lambda route: waiting.append(route))
    with explorer.page.expect_request("**/remedies"):
        row(explorer).get_by_label("dp", exact=True).press("ArrowDown")
    expect(offers).to_contain_text("Trying changes")
    expect(offers.get_by_role("button")).to_have_count(0)
    explorer.page.unroute("**/remedies")
    explorer.button("Undo").click()
    offers.locator(".suggestion", has_text="zero = 1").get_by_role("button", name="Apply").click()
    explorer.wait()
    expect(offers).to_have_count(0)
    expect(explorer.totals).not_to_contain_text("too much")
    assert explorer.request()["parallel"] == {"dp": 4, "zero": 1}


@pytest.mark.long
def test_settings_and_schedules_are_edits_that_links_and_comparisons_keep(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(training_request({"pp": 2, "dp": 2}), {"tab": "compare"})
    explorer.menu("Settings")
    explorer.type("12")
    press(explorer, "Recompute", "Full")
    press(explorer, "What learns", "LoRA")
    type_into(explorer, "Targets", "q_proj, v_proj")
    assert findings(explorer, ".top-bar") == []
    explorer.refusals_expected = True
    explorer.page.keyboard.press("Enter")
    explorer.wait("error")
    row(explorer).get_by_role("button", name="make it 24").click()
    explorer.wait()
    expect(explorer.view.get_by_role("region", name="Plans")).to_contain_text("microbatches=12")
    row(explorer).get_by_label("ZeRO").select_option("2")
    row(explorer).get_by_label("schedule").select_option("interleaved")
    expect(row(explorer)).to_contain_text("1 layer a chunk")
    type_degree(explorer, "chunks", "3", state="error")
    explorer.button("Undo").click()

    press(explorer, "Workload", "Forward")
    assert ("workload" in explorer.request(), explorer.request()["parallel"]) == (False, {"pp": 2, "dp": 2})
    press(explorer, "Workload", "Train")
    explorer.visit(explorer.share())
    request, lora = explorer.request(), {"rank": 16, "targets": ["q_proj", "v_proj"]}
    assert request["workload"] == {"kind": "train", "microbatches": 12, "recompute": "full", "lora": lora}
    assert request["parallel"] == {"pp": 2, "dp": 2, "zero": 2, "schedule": "interleaved"}
    explorer.show("Charts")
    expect(explorer.view.locator("[data-chart=timeline]")).to_contain_text("bubble")
    expect(explorer.view.locator("[data-chart=memory]")).to_contain_text("largest saved activations")
    type_degree(explorer, "tp", "2")
    expect(explorer.recent_work().first).to_contain_text("train · pp=2, dp=2, tp=2, zero=2")


@pytest.mark.long
def test_megatron_s_lesson_has_two_all_reduces_in_each_layer_s_backward_pass(new_explorer):
    explorer = new_explorer()
    explorer.visit()
    explorer.open_example("Training: Megatron's four all-reduces")
    expect(explorer.page.locator(".lesson")).to_contain_text("two on the way back")
    press(explorer, "Phase", "Backward")
    expect(explorer.view.locator(".times")).to_have_text("×31")
    assert findings(explorer, ".phase-bar") == []
    explorer.inspector.get_by_title("model.layers.31.input_layernorm.output.grad", exact=True).click()
    expect(explorer.inspector).to_contain_text("Phasebackward")
    explorer.show("Axes")
    expect(explorer.view.locator("[data-light=selected] .move")).to_be_in_viewport()
    assert b"output.grad" in explorer.save("Save SVG")
    press(explorer, "Workload", "Forward")
    expect(explorer.page.locator(".lesson")).to_have_count(0)


@pytest.mark.long
@pytest.mark.parametrize("ending", ["weight.grad", "weight.exp_avg", "weight.grad_sum", "output.grad"])
def test_a_click_on_an_axis_splits_a_gradient_or_state_in_every_layer(new_explorer, ending):
    explorer, name = new_explorer(), f"model.layers.2.mlp.up_proj.{ending}"
    explorer.visit_link(training_request({"dp": 2, "tp": 2}, microbatches=2), {"selection": {"tensor": name}})
    explorer.edit_axis(name, 1, "Split")
    tensors = axiscope.plan(explorer.request()).to_json()["tensors"]
    assert [tensors[name.replace(".2.", f".{layer}.")]["split_on"][1] for layer in range(4)] == [["tp"]] * 4
    assert len(explorer.rules()) == 1


@pytest.mark.long
def test_a_run_draws_its_losses_and_an_edit_withdraws_them(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(TRAINED_MLP, {"tab": "run"})
    type_into(explorer, "Steps", "12")
    explorer.page.keyboard.press("Enter")
    expect(explorer.view.get_by_role("heading", name="Matches unsharded")).to_be_visible(timeout=PATIENCE_MS)
    expect(explorer.view.locator("[data-chart=losses]")).to_contain_text("Over 12 steps")
    gradients = explorer.view.get_by_role("region", name="Gradients")
    expect(gradients).to_contain_text("Of 2 gradients of the first step, none differs.")
    assert findings(explorer, ".gradients") == []
    explorer.menu("Settings")
    type_into(explorer, "Learning rate", "0.01")
    explorer.page.keyboard.press("Enter")
    expect(explorer.view.get_by_role("heading", name="Changed since the last run")).to_be_visible()
    expect(gradients).to_have_count(0)


@pytest.mark.long
def test_find_searches_the_training_step_and_keeps_a_rule_on_a_gradient(new_explorer):
    explorer = new_explorer()
    request = training_request({"pp": 2, "dp": 2, "zero": 1, "schedule": "interleaved"}, microbatches=2)
    explorer.visit_link(request | {"shard": {"lm_head.weight.grad": "S[1]"}}, {"tab": "passes"})
    expect(explorer.view).to_contain_text("The forward pass alone")
    explorer.show("Find")
    explorer.button("Rules").click()
    explorer.button("Search").click()
    expect(explorer.view.get_by_role("heading", name="The fastest plan found")).to_be_visible(timeout=PATIENCE_MS)
    explorer.view.locator(".best-plan .actions button").dispatch_event("click")
    explorer.wait()
    expect(explorer.button("✓ On screen")).to_be_visible()
    assert ("lm_head.weight.grad", "S[1]") in explorer.rules()
    assert [explorer.request()[field] for field in ("workload", "parallel")] == [
        request["workload"],
        request["parallel"],
    ]
