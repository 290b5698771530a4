"""Edits, errors and opening files."""

import pytest
from playwright.sync_api import expect

from browser.explorer import BERT, KEY_MS, MLP, SPLIT_MLP

BROKEN = MLP.replace("relu(up)", "relu(missing)")


@pytest.mark.long
def test_the_gallery_has_every_lesson_and_its_examples_open_planned(explorer):
    examples = explorer.page.request.get(f"{explorer.server}/api/v1/examples").json()["examples"]
    expect(explorer.page.get_by_role("heading", name=examples[0]["title"])).to_be_visible()
    explorer.menu("Open")
    for example in examples:
        expect(explorer.page.get_by_role("dialog")).to_contain_text(example["lesson"].replace("`", ""))
    explorer.page.keyboard.press("Escape")
    for example in examples:
        if "source" in example["request"]["program"] or example["name"] == "gpt2":
            explorer.open_example(example["title"])
            expect(explorer.view.locator(".box.op").first).to_be_in_viewport()


@pytest.mark.long
def test_each_line_shows_its_placement_and_the_cursor_selects(mlp):
    expect(mlp.page.locator(".placement-gutter .placement")).to_have_text(["R", "S[1]", "S[0]", "S[1]", "S[1]", "R"])
    mlp.editor.get_by_text("relu").click()
    expect(mlp.inspector.locator(".subject")).to_have_text("act")
    expect(mlp.view.locator(".box[data-light=selected]")).to_contain_text("act")


def test_a_broken_script_keeps_the_picture_even_through_a_reload(mlp):
    mlp.refusals_expected = True
    mlp.replace_script(BROKEN)
    for _ in range(2):
        mlp.wait("error")
        expect(mlp.alert).to_contain_text("Line 8")
        expect(mlp.page.locator(".error-token")).to_have_text("missing")
        expect(mlp.page.locator("[data-error*=missing]")).to_contain_text("act = ")
        expect(mlp.tensor("act")).to_be_visible()
        expect(mlp.totals).to_contain_text("1 all-reduce")
        mlp.page.reload()
    mlp.replace_script(MLP.replace("act", "hidden"))
    mlp.wait()
    expect(mlp.alert).to_have_count(0)
    expect(mlp.tensor("hidden")).to_be_visible()


@pytest.mark.long
def test_typing_beside_an_error_and_pasting_change_only_that_text(new_explorer):
    explorer = new_explorer()
    keyboard, errors = explorer.page.keyboard, explorer.page.locator("[data-error]")
    explorer.refusals_expected = True
    explorer.visit_link(SPLIT_MLP, {"title": "mlp.py"})
    explorer.editor.get_by_text("relu").click()
    keyboard.press("End")
    for _ in "up)":
        keyboard.press("Backspace", delay=KEY_MS)
    expect(errors).to_have_text("    act = R.nn.relu(")
    explorer.type("up)")
    expect(errors).to_have_count(0)
    assert explorer.request()["program"]["source"] == MLP

    # The editor redraws the element that this is pasted into.
    explorer.editor.click()
    keyboard.press("ControlOrMeta+a")
    explorer.paste("def main(")
    explorer.wait("error")
    expect(explorer.editor).to_have_text("def main(")
    assert explorer.rules() == [("w_up", "S[1]")]
    while explorer.button("Undo").is_enabled():
        explorer.button("Undo").click()
    assert explorer.request() == SPLIT_MLP | {"mesh": [["tp", 4]], "shard": [["w_up", "S[1]"]]}


def test_rules_can_be_broken_mended_and_removed(mlp):
    mlp.refusals_expected = True
    mlp.add_rule("w_dwon", "R", state="error")
    expect(mlp.alert).to_contain_text("w_dwon")
    expect(mlp.page.locator(".rule .matches")).to_have_text(["1 match", "not applied"])
    expect(mlp.totals).to_contain_text("1 all-reduce")

    mlp.page.get_by_label("Pattern of rule 2").fill("w_*")
    mlp.page.keyboard.press("Enter")
    expect(mlp.page.locator(".rule .matches").last).to_have_text("2 matches")
    expect(mlp.totals).to_contain_text("0 collectives\N{MINUS SIGN}1")

    mlp.button("Remove rule 2").click()
    expect(mlp.totals).to_contain_text("1 all-reduce+1")
    assert mlp.rules() == [("w_up", "S[1]")]


def test_only_a_well_formed_mesh_is_applied_and_the_inspector_writes_a_visible_rule(mlp):
    mlp.set_mesh("tp four")
    expect(mlp.page.get_by_role("dialog")).to_contain_text("name=size")
    expect(mlp.button("Mesh tp=4")).to_be_visible()
    mlp.page.keyboard.press("Escape")

    mlp.set_mesh("dp=2, tp=4")
    assert mlp.rules() == [("w_up", "?, S[1]")]
    mlp.tensor("x").click()
    mlp.page.get_by_role("group", name="Placement on dp").get_by_role("button", name="S[0]").click()
    expect(mlp.chip("act", 0)).to_have_text("16/dp")
    assert mlp.rules() == [("w_up", "?, S[1]"), ("x", "S[0], ?")]
    mlp.button("Remove its rule").click()
    expect(mlp.chip("act", 0)).to_have_text("16")


def test_a_suggestion_is_applied_with_one_click(mlp):
    with mlp.page.expect_response("**/plan") as reply:
        mlp.add_rule("w_down", "S[1]")
    suggested = reply.value.json()["suggestions"][0]["shard"]
    expect(mlp.totals).to_contain_text("1 all-gather")
    mlp.inspector.get_by_role("button", name="Apply").first.click()
    expect(mlp.totals).not_to_contain_text("all-gather")
    assert dict(mlp.rules()) == {"w_up": "S[1]", "w_down": "S[1]", **dict(suggested)}


@pytest.mark.long
def test_sizes_left_by_another_script_can_be_reset(explorer):
    explorer.refusals_expected = True
    explorer.open_bytes("symbolic.py", MLP.replace("16", '"rows"').encode())
    explorer.menu("Dimensions")
    explorer.page.keyboard.type("5\n")
    expect(explorer.chip("x", 0)).to_have_text("5")
    explorer.replace_script(MLP)
    explorer.button("Reset dimensions").click()
    expect(explorer.chip("x", 0)).to_have_text("16")


@pytest.mark.long
def test_dimensions_and_hardware(explorer):
    explorer.open_bert()
    explorer.menu("Dimensions")
    explorer.page.get_by_role("spinbutton", name="seq").fill("7")
    explorer.page.keyboard.press("Enter")
    expect(explorer.chip("input_ids", 1)).to_have_text("7")
    explorer.page.get_by_label("Hardware", exact=True).select_option("tpu-v5e")
    expect(explorer.totals).to_contain_text("of 14.9 GiB")


def test_a_file_that_does_not_open_loses_nothing(mlp):
    mlp.refusals_expected = True
    files = [("cut.onnx", BERT.read_bytes()[:1000], "ONNX"), ("wide.py", MLP.encode("utf-16"), "UTF-8")]
    for name, content, cause in files:
        mlp.open_bytes(name, content, state="error")
        expect(mlp.alert).to_contain_text(cause)
        mlp.button("Dismiss").click()
        mlp.wait()
    expect(mlp.editor).to_contain_text("R.matmul(act, w_down)")
    assert mlp.rules() == [("w_up", "S[1]")]


def test_a_dropped_windows_script_opens_and_the_work_before_it_can_be_restored(mlp):
    text = "\ufeff" + MLP.replace("act", "dropped").replace("\n", "\r\n")
    transfer = mlp.page.evaluate_handle(
        "text => { const t = new DataTransfer(); t.items.add(new File([text], 'other.py')); return t }", text
    )
    mlp.editor.dispatch_event("drop", {"dataTransfer": transfer})
    expect(mlp.tensor("dropped")).to_be_visible()
    mlp.recent_work().filter(has_text="mlp.py").click()
    expect(mlp.tensor("act")).to_be_visible()
    expect(mlp.totals).to_contain_text("1 all-reduce")


def test_a_lost_connection_can_be_retried(mlp):
    mlp.refusals_expected = True
    mlp.page.route("**/plan", lambda route: route.abort(), times=1)
    mlp.add_rule("w_up", "R", state="error")
    expect(mlp.alert).to_contain_text("cannot be reached")
    mlp.button("Try again").click()
    expect(mlp.totals).to_contain_text("0 collectives")
