"""Opening one's own program, and the ways on when that fails."""

import json

import onnx
import pytest
from playwright.sync_api import expect

from browser.explorer import MLP, PATIENCE_MS, SPLIT_MLP, TINY_LLAMA, linear_layers
from huggingface.hubs import running_hub
from web.servers import Server

pytestmark = pytest.mark.long

OTHER = '@R.function\ndef main(a: R.Tensor((6, 4), "float32")):\n    b = R.exp(a)\n    return b\n'


def test_a_script_pasted_over_an_example_inherits_nothing(explorer):
    for script in (OTHER, MLP):  # the second has the example's names
        explorer.open_example("Tensor-parallel MLP")
        explorer.paste_over_script(script)
        expect(explorer.page.get_by_role("heading", name="Pasted script")).to_be_visible()
        explorer.wait()
        expect(explorer.editor).to_be_focused()
        expect(explorer.page.locator(".lesson")).to_have_count(0)
        assert explorer.request() == {"program": {"source": script}}


def test_a_revision_of_ones_own_script_keeps_its_rules_and_another_script_does_not(mlp):
    mlp.paste_over_script(MLP.replace("act", "hidden"))
    expect(mlp.tensor("hidden")).to_be_visible()
    assert mlp.rules() == [("w_up", "S[1]")]
    mlp.paste_over_script(OTHER)
    expect(mlp.tensor("b")).to_be_visible()
    assert mlp.rules() == []
    mlp.recent_work().filter(has_text="mlp.py").click()
    expect(mlp.tensor("hidden")).to_be_visible()


def test_a_model_is_dropped_or_chosen_with_its_data_and_runs(explorer, tmp_path):
    options = {"save_as_external_data": True, "location": "net.onnx.data", "size_threshold": 0}
    onnx.save(linear_layers(8, 16, 4), tmp_path / "net.onnx", **options)
    paths = [tmp_path / "net.onnx.data", tmp_path / "net.onnx"]
    explorer.drop({path.name: path.read_bytes() for path in paths})
    expect(explorer.page.get_by_role("heading", name="net.onnx")).to_be_visible()
    dropped = explorer.request()
    explorer.button("Run").click()
    expect(explorer.totals).to_contain_text("Matches unsharded", timeout=PATIENCE_MS)

    explorer.open_example("Tensor-parallel MLP")
    explorer.open_file(paths[::-1])
    assert explorer.request() == dropped
    explorer.drop({"config.json": json.dumps(TINY_LLAMA).encode(), "tokenizer.json": b"{}"})
    expect(explorer.page.locator(".model-facts")).to_contain_text("6 layers")
    explorer.drop({"a.onnx": b"1", "b.onnx": b"2"})
    expect(explorer.alert).to_contain_text("one program at a time")


def test_a_hub_address_opens_and_one_with_a_typo_stays_in_its_box(new_explorer, tmp_path):
    variables = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
    with (
        running_hub(tmp_path / "hub") as hub,
        Server(tmp_path, HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}", **variables) as server,
    ):
        hub.push("team/tiny", {"config.json": json.dumps(TINY_LLAMA).encode()})
        explorer = new_explorer(other_server=server.url)
        explorer.refusals_expected = True
        explorer.visit()
        field = explorer.page.get_by_label("Hub id")
        explorer.menu("Open")
        field.fill("huggingface.co/team/tin")
        field.press("Enter")
        expect(explorer.alert).to_contain_text("no such repository")
        expect(explorer.alert).not_to_contain_text("Try other dimensions")
        expect(field).to_be_focused()
        explorer.type("y/tree/main\n")
        expect(explorer.page.get_by_role("heading", name="team/tiny", exact=True)).to_be_visible()
        expect(field).to_have_count(0)
        explorer.visit(explorer.share())
        expect(explorer.page.locator(".model-facts")).to_contain_text("6 layers")

        explorer.menu("Open")
        field.fill("https://huggingface.co/team/late/tree/main")
        field.press("Enter")
        expect(explorer.alert).to_contain_text("team/late did not open")
        hub.push("team/late", {"config.json": json.dumps(TINY_LLAMA).encode()})
        explorer.button("Try again").click()
        expect(explorer.page.get_by_role("heading", name="team/late", exact=True)).to_be_visible()


@pytest.mark.parametrize("place", ["in the box", "on the page", "over the script"])
def test_text_with_a_typo_waits_in_the_box_to_be_corrected(mlp, place):
    text, box = json.dumps(TINY_LLAMA)[:-1], mlp.page.get_by_label("Text to open")
    if place == "in the box":
        mlp.menu("Open")
        box.fill(text)
        mlp.button("Open the text").click()
    elif place == "on the page":
        mlp.page.get_by_role("tab", name="Graph").click()
        mlp.paste(text)
    else:
        mlp.paste_over_script(text)
    expect(mlp.alert).to_contain_text("not valid JSON")
    expect(mlp.alert).to_be_in_viewport()
    expect(box).to_have_value(text)
    box.press("ControlOrMeta+End")
    mlp.type("}")
    mlp.button("Open the text").click()
    expect(mlp.page.locator(".model-facts")).to_contain_text("6 layers")
    expect(box).to_have_count(0)


def test_a_picture_is_called_one_and_no_dimensions_are_offered_for_it(mlp):
    mlp.refusals_expected = True
    picture = mlp.page.screenshot()
    mlp.open_file({"name": "shot.png", "mimeType": "image/png", "buffer": picture}, state="error")
    expect(mlp.alert).to_contain_text("shot.png is a picture")
    mlp.open_bytes("shot", picture, state="error")
    expect(mlp.alert).to_contain_text("shot did not open")
    expect(mlp.alert).not_to_contain_text("dimensions")


def test_examples_that_were_not_fetched_are_fetched_again(new_explorer):
    explorer = new_explorer()
    explorer.refusals_expected = True
    explorer.page.route("**/examples", lambda route: route.abort(), times=1)
    explorer.visit(state="error")
    expect(explorer.view).to_contain_text("cannot be reached")
    explorer.button("Try again").click()
    expect(explorer.tensor("up")).to_be_visible()

    explorer.page.route("**/examples", lambda route: route.abort(), times=1)
    explorer.reload(state="error")
    explorer.menu("Open")
    explorer.page.locator(".gallery").get_by_role("button", name="Try again").click()
    expect(explorer.page.locator(".gallery")).to_contain_text("Lessons")
    explorer.wait()


def test_whatever_the_network_loses_can_be_tried_again(mlp):
    def lose(pattern):
        mlp.page.route(pattern, lambda route: route.abort(), times=1)

    mlp.refusals_expected = True
    lose("**/links")
    mlp.button("Share").click()
    mlp.button("Try again").click()
    link = mlp.page.get_by_label("Link", exact=True).input_value()
    lose("**/api/v1/links/*")
    mlp.visit(link, state="error")
    mlp.button("Try again").click()
    mlp.wait()
    lose("**/explain")
    mlp.tensor("act").click()
    mlp.button("Try again").click()
    expect(mlp.inspector.locator(".shard-picture")).to_be_visible()
    lose("**/jobs")
    mlp.button("Run").click()
    mlp.button("Try again").click()
    expect(mlp.totals).to_contain_text("Matches unsharded", timeout=PATIENCE_MS)
    lose("**/uploads")
    mlp.open_bytes("net.onnx", linear_layers(4, 4).SerializeToString(), state="error")
    mlp.button("Try again").click()
    expect(mlp.page.get_by_role("heading", name="net.onnx")).to_be_visible()


def test_a_link_opens_with_a_slash_and_a_wrong_address_leads_home(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP, {})
    link = explorer.page.url
    explorer.visit(f"{link}/")
    expect(explorer.totals).to_contain_text("1 all-reduce")
    explorer.refusals_expected = True
    explorer.page.goto(f"{link}/more")
    expect(explorer.page.get_by_role("heading")).to_have_text("There is no page at this address")
    explorer.page.get_by_role("link").click()
    expect(explorer.tensor("act")).to_be_visible()


@pytest.mark.long
def test_one_of_several_functions_is_chosen_and_stays_so_while_typing(mlp):
    function = '@R.function\ndef {0}(x: R.Tensor((4, 4), "float32")):\n    {0}_y = R.exp(x)\n    return {0}_y\n'
    mlp.paste_over_script(function.format("prefill") + function.format("decode"))
    expect(mlp.tensor("prefill_y")).to_be_visible()
    mlp.page.get_by_label("Function").select_option("decode")
    expect(mlp.tensor("decode_y")).to_be_visible()
    mlp.editor.click()
    mlp.page.keyboard.press("Control+End")
    mlp.type("# remark")
    mlp.wait()
    assert mlp.request()["program"]["entry"] == "decode"
