"""The Devices and Kernels views."""

import re

import pytest
from playwright.sync_api import expect

from browser.explorer import PATIENCE_MS, SPLIT_MLP


def shared_request(explorer):
    link = explorer.share().rpartition("/")[2]
    return explorer.page.request.get(f"{explorer.server}/api/v1/links/{link}").json()["request"]


def put(explorer, row, target):
    explorer.view.get_by_role("button", name=re.compile(f"^Put {re.escape(row)} on {target}")).click()
    explorer.wait()


@pytest.mark.long
def test_a_click_puts_an_op_or_a_kind_on_a_target(mlp):
    mlp.show("Devices")
    attached = mlp.page.request.get(f"{mlp.server}/api/v1/devices").json()
    for entry in attached["devices"] + attached["unavailable"]:
        expect(mlp.view.get_by_role("term").filter(has_text=entry["target"]).first).to_be_attached()
    # 32 × 64 floats twice, over four devices.
    expect(mlp.view.get_by_role("table", name="Per device").get_by_role("row", name="0–3")).to_contain_text("4 KiB")

    put(mlp, "up", "cuda")
    assert shared_request(mlp)["devices"] == [["up", "cuda"]]
    transfers = mlp.view.get_by_role("table", name="Transfers")
    expect(transfers).to_contain_text("llvm → cuda")
    transfers.locator("tbody").first.click()
    expect(mlp.inspector.get_by_role("heading", name="Transfer")).to_be_visible()
    put(mlp, "up", "cuda")
    expect(transfers).to_have_count(0)

    mlp.button("Op kinds").click()
    put(mlp, "matmul", "blas")
    put(mlp, "nn.relu", "blas")
    assert shared_request(mlp)["devices"] == [["op:matmul", "blas"], ["op:nn.relu", "blas"]]
    expect(mlp.view.get_by_role("region", name="Overview")).to_contain_text("runs on llvm and not on blas")


@pytest.mark.long
def test_a_kernel_is_linked_swapped_and_timed(new_explorer):
    explorer = new_explorer()
    view = explorer.view
    explorer.visit_link(SPLIT_MLP, {"tab": "kernels", "selection": {"tensor": "up"}})
    # The relu is fused into the matmul before it.
    expect(view.get_by_role("list", name="Its ops").get_by_role("button")).to_have_text(["matmul", "nn.relu"])
    view.get_by_role("navigation", name="Kernels").get_by_title("down", exact=True).click()
    expect(view).to_contain_text("line 9")
    expect(explorer.page.locator(".line-selected")).to_contain_text("down = R.matmul")

    explorer.button("LLVM IR").click()
    expect(view.locator(".tok-keyword", has_text="define").first).to_be_attached()
    explorer.button("Schedule").click()
    tiled = view.get_by_role("textbox").inner_text()
    implementations = view.get_by_role("group", name="Implementation")
    implementations.get_by_role("button", name="naive").click()
    explorer.wait()
    expect(implementations.get_by_role("button", pressed=True)).to_have_text("naive")
    expect(view).not_to_contain_text(tiled, use_inner_text=True)
    assert shared_request(explorer)["strategies"] == {"matmul": {"llvm": "naive"}}

    explorer.button("Time them all").click()
    times = view.get_by_role("list", name="Measured times")
    expect(times).to_contain_text("fastest", timeout=PATIENCE_MS)
    expect(times.locator("code")).to_have_text(implementations.get_by_role("button").all_inner_texts())
