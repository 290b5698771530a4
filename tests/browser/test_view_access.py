"""The report views on a phone, with a name that looks like markup, and by keyboard."""

import onnx
import pytest
from playwright.sync_api import expect

from browser.accessibility import OVERFLOW, findings
from browser.explorer import model_bytes

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.long
def test_views_fit_and_have_no_serious_finding_on_a_phone(new_explorer):
    explorer = new_explorer(390, 800, color_scheme="dark")
    page = explorer.page
    model = model_bytes([onnx.helper.make_node("MatMul", [MARKUP, "w"], ["__proto__"])], [MARKUP, "w"], "__proto__")
    file = {"name": "odd.onnx", "mimeType": "application/octet-stream", "buffer": model}
    upload = page.request.post(f"{explorer.server}/api/v1/uploads", multipart={"file": file}).json()["id"]
    request = {"program": {"upload": upload}, "mesh": {"tp": 2}, "shard": {MARKUP: "S[1]"}}
    explorer.visit_link(request, {"tab": "sharding", "selection": {"tensor": MARKUP}})
    expect(explorer.view.locator(".picture-name")).to_have_text(MARKUP)
    for tab in ["Sharding", "Devices", "Passes", "Kernels", "Run", "Compare", "Find"]:
        explorer.show(tab)
        assert findings(explorer, ".view-body", {"dark": None}) == [], tab
        assert explorer.view.evaluate(OVERFLOW) == [], tab
        expect(page.locator("main img")).to_have_count(0)


@pytest.mark.long
def test_arrow_keys_move_through_the_lanes_of_targets(mlp):
    mlp.show("Devices")
    mlp.button("Op kinds").focus()
    for key in ["Tab", "ArrowDown", "ArrowRight", "Enter"]:
        mlp.page.keyboard.press(key)
    mlp.wait()
    expect(mlp.page.locator(":focus")).to_have_accessible_name("Put up on blas: it is here, in region 1")
    mlp.page.keyboard.press("Tab")
    expect(mlp.view.locator(".lanes :focus")).to_have_count(0)
