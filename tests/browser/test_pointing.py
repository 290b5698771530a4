"""Editing by clicks and keys: axis chips, undo, completion, presets and settings."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from axiscope.frontends.script import calls, declarations, intrinsics, relax
from browser.explorer import MLP, SPLIT_MLP, TINY_LLAMA

VOCABULARY = Path(__file__).parents[2] / "static" / "src" / "program" / "vocabulary.json"


def test_an_axis_is_split_pinned_and_freed_by_clicks_that_undo_and_redo(mlp):
    mlp.set_mesh("dp=2, tp=4")
    mlp.edit_axis("x", 0, "Split", "dp")
    expect(mlp.chip("act", 0)).to_have_text("16/dp")
    mlp.edit_axis("w_down", 0, "Pin split")
    mlp.edit_axis("x", 0, "Pin whole")
    pinned = [("w_up", "?, S[1]"), ("w_down", "?, S[0]"), ("x", "S[0], R")]
    assert mlp.rules() == pinned
    mlp.edit_axis("w_up", 1, "Free")
    assert mlp.rules() == pinned[1:]
    expect(mlp.chip("w_up", 1)).to_have_text("64/tp")  # now inferred from the pin

    mlp.button("Undo").click()
    mlp.wait()
    assert mlp.rules() == pinned
    for _ in range(4):
        mlp.page.keyboard.press("ControlOrMeta+z")
    expect(mlp.button("Mesh tp=4")).to_be_visible()
    expect(mlp.button("Undo")).to_be_disabled()
    assert mlp.rules() == [("w_up", "S[1]")]
    mlp.page.keyboard.press("ControlOrMeta+Shift+z")
    mlp.button("Redo").click()
    expect(mlp.chip("act", 0)).to_have_text("16/dp")


@pytest.mark.long
def test_a_click_gives_a_program_its_first_mesh_and_frees_a_scripts_annotation(new_explorer):
    explorer = new_explorer()
    explorer.visit_link({"program": {"source": MLP}}, {"tab": "axes"})
    explorer.chip("w_up", 1).click()
    explorer.button("4 devices").click()
    expect(explorer.totals).to_contain_text("1 all-reduce")

    annotated = MLP.replace('R.Tensor((32, 64), "float32")', 'R.DTensor((32, 64), "float32", "mesh[0]", "S[1]")')
    explorer.visit_link({"program": {"source": annotated}, "mesh": {"tp": 4}}, {})
    explorer.edit_axis("w_up", 1, "Free")
    assert explorer.rules() == [("w_up", "?")]
    expect(explorer.chip("w_up", 1)).to_have_text("64")


@pytest.mark.long
def test_a_click_edits_every_layer_or_one_and_no_other_tensor(bert):
    def splits():
        mesh = {"mesh": {"tp": 2}, "shard": bert.rules()}
        plan = bert.page.request.post(f"{bert.server}/api/v1/plan", data=bert.upload_bert() | mesh).json()
        return {name: tensor["placement"] for name, tensor in plan["tensors"].items() if tensor["annotated"]}

    before = splits()
    # The plain glob for this name would also match `attention.output.dense.weight`.
    first, second = (f"model.encoder.layer.{layer}.output.dense.weight" for layer in range(2))
    bert.find(second)
    bert.edit_axis(second, 1, "Split")
    assert splits() == before | {first: "S[1]", second: "S[1]"}

    bert.button("Undo").click()
    bert.wait()
    key = "model.encoder.layer.1.attention.self.key.weight"
    bert.find(key)
    bert.edit_axis(key, 1, "Pin split")
    assert bert.rules()[-1] == ("*.key.weight", "S[1]")
    bert.chip(key, 1).click()
    bert.page.get_by_label("In all 2 layers").uncheck()
    bert.button("Pin whole").click()
    bert.wait()
    assert splits() == before | {key.replace("1", "0"): "S[1]", key: "R"}


@pytest.mark.long
def test_the_editor_completes_and_shares_one_history_with_the_rules(mlp):
    keyboard = mlp.page.keyboard
    mlp.refusals_expected = True  # half-typed words
    mlp.editor.get_by_text("relu").click()
    for key in ["End", *["ArrowLeft"] * len("(up)"), *["Backspace"] * len("relu"), "s", "i"]:
        keyboard.press(key)
    expect(mlp.editor).to_contain_text("R.nn.si(up)")
    mlp.wait("error")
    # A list that is open ignores clicks while Ctrl+Space refills it.
    expect(mlp.page.get_by_role("listbox", name="Completions")).to_be_visible()
    keyboard.press("Escape")
    keyboard.press("Control+Space")
    mlp.page.get_by_role("option", name="R.nn.silu").click()
    expect(mlp.view.get_by_text("nn.silu")).to_be_visible()
    mlp.editor.get_by_text("return").click()
    for key in ["End", "Backspace", "Backspace", "Backspace", "Backspace", "a"]:
        keyboard.press(key)
    expect(mlp.page.get_by_role("option", name="act").first).to_contain_text("[16, 64] S[1]")
    keyboard.insert_text("ct")
    mlp.add_rule("x", "R")

    mlp.editor.focus()
    keyboard.press("ControlOrMeta+z")
    expect(mlp.page.get_by_label("Pattern of rule 2")).to_have_count(0)
    expect(mlp.editor).to_contain_text("return act")
    while mlp.button("Undo").is_enabled():
        keyboard.press("ControlOrMeta+z")
    expect(mlp.editor).to_contain_text("R.nn.relu(up)")
    expect(mlp.editor).to_contain_text("return down")
    expect(mlp.view.get_by_text("nn.relu")).to_be_visible()


def test_completion_offers_only_calls_that_scripts_have():
    tables = [relax.TENSOR_CALLS, calls.CALLS, intrinsics.FUNCTIONS]
    known = {name for table in [*tables, declarations.TYPES, declarations.LITERALS] for name in table}
    assert set(json.loads(VOCABULARY.read_text())["calls"].split()) <= known


@pytest.mark.long
def test_a_pasted_config_opens_with_presets_and_settings(explorer):
    explorer.menu("Open")
    explorer.page.get_by_label("Text to open").fill(json.dumps(TINY_LLAMA, indent=2))
    explorer.button("Open the text").click()
    expect(explorer.view.get_by_text("×6")).to_be_attached()
    explorer.page.get_by_label("Preset", exact=True).select_option(label="Tensor parallel")
    expect(explorer.button("Mesh tp=8")).to_be_visible()
    expect(explorer.totals).to_contain_text("13 all-reduces")  # two a layer, and one for the embedding

    explorer.page.get_by_label("Floats").select_option("float16")
    explorer.menu("Engine")
    explorer.page.get_by_role("radio", name="MPI").check()
    explorer.page.get_by_role("radio", name="Through worker 0").check()
    explorer.page.keyboard.press("Escape")
    explorer.wait()
    request = json.loads(explorer.save("Save JSON"))
    assert request["program"] == {"config": TINY_LLAMA}
    assert [request[field] for field in ["dtype", "engine", "loader"]] == ["float16", "mpi", "load_param_on_worker0"]


@pytest.mark.long
def test_json_files_open_as_configs_or_requests_or_say_why_not(mlp):
    mlp.open_bytes("config.json", b'{"model_type": "llama",}', state="error")
    expect(mlp.alert).to_contain_text("config.json is not valid JSON")
    assert mlp.rules() == [("w_up", "S[1]")]
    mlp.open_bytes("config.json", json.dumps(TINY_LLAMA, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    expect(mlp.page.get_by_text("llama · 6 layers")).to_be_visible()
    mlp.open_bytes("request.json", json.dumps(SPLIT_MLP | {"mesh": {"tp": 4, "0": 1}, "shard": {"x": "R, R"}}).encode())
    expect(mlp.button("Mesh tp=4, 0=1")).to_be_visible()

    mlp.refusals_expected = True
    mlp.open_bytes("odd.json", json.dumps(SPLIT_MLP | {"mesh": 4}).encode(), state="error")
    expect(mlp.alert).to_contain_text("mesh maps axis names")


@pytest.mark.long
def test_targets_show_in_the_views_and_their_rules_can_be_removed(new_explorer):
    explorer = new_explorer()
    choices = {"devices": {"*": "llvm", "up": "cuda:0"}, "strategies": {"matmul": {"llvm": "naive"}}}
    explorer.visit_link({"program": {"source": MLP}} | choices, {})
    for tab in ["Axes", "Graph"]:
        explorer.show(tab)
        expect(explorer.tensor("up")).to_contain_text("cuda:0")
        expect(explorer.view.get_by_role("button", name="transfer cuda:0 → llvm")).to_be_visible()
    rules = explorer.page.get_by_role("region", name="Targets and kernels").get_by_role("listitem")
    expect(rules).to_contain_text(["llvm", "cuda:0", "naive"])
    explorer.button("Remove the rule for up").click()
    explorer.button("Remove the rule for matmul on llvm").click()
    expect(rules).to_have_count(1)
    expect(explorer.view.locator(".move")).to_have_count(0)
