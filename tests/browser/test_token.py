"""A server that demands a token, and one that is busy."""

import json
import os
import subprocess

import pytest
from playwright.sync_api import expect

from browser.accessibility import findings
from browser.explorer import SPLIT_MLP, TINY_LLAMA
from huggingface.hubs import running_hub
from web.servers import Server

TOKEN = "open sesame"


@pytest.mark.long
def test_the_token_is_asked_for_only_when_needed_and_kept_until_forgotten(new_explorer, tmp_path):
    variables = {"AXISCOPE_TOKEN": TOKEN, "HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
    with (
        running_hub(tmp_path / "hub") as hub,
        Server(tmp_path, HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}", **variables) as guarded,
    ):
        explorer = new_explorer(other_server=guarded.url)
        page, addresses = explorer.page, []
        page.on("request", lambda request: addresses.append(request.url))
        explorer.refusals_expected = True
        question = page.get_by_role("dialog", name="Token")

        def answer(text):
            question.get_by_label("The server's token").fill(text)
            page.keyboard.press("Enter")

        explorer.visit_link(SPLIT_MLP, {"tab": "kernels"}, {"Authorization": f"Bearer {TOKEN}"})
        expect(explorer.button("Enter the token")).to_be_visible()
        explorer.show("Graph")
        explorer.add_rule("x", "R")
        expect(explorer.totals).to_contain_text("1 all-reduce")
        expect(question).to_have_count(0)

        explorer.button("Share").click()
        answer("wrong")
        expect(question.get_by_role("alert")).to_contain_text("did not accept")
        assert findings(explorer, "dialog") == []
        answer(f" {TOKEN} ")
        link = page.get_by_label("Link", exact=True).input_value()
        stored = guarded.call("GET", "/api/v1/links/" + link.rpartition("/")[2])[1]
        assert stored["request"]["shard"] == [["w_up", "S[1]"], ["x", "R"]]

        explorer.visit(link)
        assert explorer.share() != link
        explorer.menu("Token")
        explorer.button("Forget the token").click()
        assert "sesame" not in json.dumps([stored, addresses, page.evaluate("[localStorage, sessionStorage]")])
        explorer.menu("Run")
        explorer.button("Not now").click()
        expect(explorer.alert).to_contain_text("The run was not started. This needs the server's token.")
        expect(explorer.button("Run this plan")).to_be_visible()
        expect(page.locator("body")).not_to_contain_text("failed")
        explorer.wait()

        hub.push("org/tiny", {"config.json": json.dumps(TINY_LLAMA).encode()})
        explorer.menu("Open")
        page.get_by_label("Hub id").fill("org/tiny")
        explorer.button("Fetch").click()
        answer(TOKEN)
        expect(page.get_by_text("llama · 6 layers")).to_be_visible()
        explorer.menu("Export")
        explorer.button("Copy as curl").click()
        command = page.get_by_label("Copied text").input_value()
        assert "sesame" not in command
        shell = os.environ | {"no_proxy": "*", "AXISCOPE_TOKEN": TOKEN}
        reply = subprocess.check_output("sh", input=command, env=shell, text=True, timeout=120)
        assert json.loads(reply)["model"]["layers"] == 6


def test_a_busy_server_is_asked_again_or_says_when_to(mlp):
    def refuse_once(status, seconds):
        reply = {"status": status, "headers": {"Retry-After": str(seconds)}, "json": {"detail": "The queue is full."}}
        mlp.page.route("**/api/v1/plan", lambda route: route.fulfill(**reply), times=1)

    mlp.refusals_expected = True
    refuse_once(429, 0)
    mlp.add_rule("x", "R")
    refuse_once(503, 30)
    mlp.add_rule("w_up", "R", state="error")
    expect(mlp.alert).to_contain_text("Try again in about 30 seconds.")
    expect(mlp.alert).to_contain_text("The queue is full.")
    mlp.button("Try again").click()
    expect(mlp.totals).to_contain_text("nothing to exchange")
