"""The Plotly charts in a real browser. `new_explorer` fails a test on any console error or request to another host."""

import json

import pytest
from playwright.sync_api import expect

from browser.explorer import PATIENCE_MS, SPLIT_MLP, TINY_LLAMA
from web.cases import MARKUP, marked_up_request


def chart(explorer, kind):
    return explorer.page.locator(f"[data-chart={kind}]")


def point_at(explorer, mark):
    """Plotly listens on a layer above its marks, so the mouse goes to where the mark is drawn."""
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    explorer.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=2)
    label = mark.locator("xpath=ancestor::figure").locator(".hovertext")
    expect(label).to_be_visible()
    return label


def click(explorer, mark):
    point_at(explorer, mark)
    explorer.page.mouse.down()
    explorer.page.mouse.up()


def selection(explorer):
    """What a link made now would restore."""
    link = explorer.share().rsplit("/", 1)[1]
    return explorer.page.request.get(f"{explorer.server}/api/v1/links/{link}").json()["view"].get("selection")


@pytest.mark.long
def test_charts_load_lazily_select_what_is_clicked_and_follow_edits(mlp):
    assert mlp.page.evaluate("window.Plotly === undefined")
    mlp.show("Charts")
    expect(chart(mlp, "traffic")).to_contain_text("3 KiB in 1 collective over tp")

    click(mlp, chart(mlp, "memory").locator(".points path").first)
    assert selection(mlp) == {"tensor": "act"}
    expect(chart(mlp, "memory").locator(".shapelayer path")).to_have_count(1)
    click(mlp, chart(mlp, "traffic").locator(".points path"))
    assert selection(mlp) == {"tensor": "down", "op": "down"}
    click(mlp, chart(mlp, "roofline").locator(".points path").first)
    assert selection(mlp) == {"tensor": "act"}  # which the first matmul's kernel makes

    mlp.set_mesh("tp=2")
    expect(chart(mlp, "traffic")).to_contain_text("2 KiB in 1 collective over tp")
    expect(chart(mlp, "memory").locator(".legend")).to_contain_text("devices 0–1")


@pytest.mark.long
def test_a_phone_s_charts_fit_follow_the_theme_and_can_be_used_as_text(new_explorer):
    phone = new_explorer(390, 800, has_touch=True, color_scheme="light")
    phone.visit_link(SPLIT_MLP, {"tab": "charts"})
    for kind in ("timeline", "memory", "traffic", "roofline"):
        box = chart(phone, kind).locator(".main-svg").first.bounding_box()
        assert 0 < box["x"] < box["x"] + box["width"] < 390
        assert chart(phone, kind).locator(".nsewdrag").bounding_box()["width"] > 220

    tick = chart(phone, "memory").locator(".ytick text").last
    expect(tick).to_have_css("fill", phone.page.locator(".muted").first.evaluate("it => getComputedStyle(it).color"))
    light = tick.evaluate("it => getComputedStyle(it).fill")
    phone.page.emulate_media(color_scheme="dark")
    expect(tick).not_to_have_css("fill", light)

    phone.button("To capacity").click()
    phone.wait()
    assert chart(phone, "memory").locator(".chart-plot").evaluate("it => it.layout.yaxis.range[1]") > 80e9 / 1024
    chart(phone, "traffic").get_by_text("The largest, as a list").press("Enter")
    chart(phone, "traffic").get_by_role("button", name="all-reduce over tp of down").press("Enter")
    assert selection(phone) == {"tensor": "down", "op": "down"}


@pytest.mark.long
def test_names_stay_text(new_explorer):
    explorer = new_explorer()

    def store(model):
        file = {"name": "model.onnx", "mimeType": "application/octet-stream", "buffer": model}
        return explorer.page.request.post(f"{explorer.server}/api/v1/uploads", multipart={"file": file}).json()["id"]

    explorer.visit_link(marked_up_request(store), {"tab": "charts"})
    expect(chart(explorer, "traffic").locator(".legend")).to_have_text("over <i>tp")
    expect(point_at(explorer, chart(explorer, "traffic").locator(".points path"))).to_contain_text(MARKUP[-40:])
    expect(explorer.view.locator("a")).to_have_count(0)


@pytest.mark.long
def test_a_run_gives_a_timeline_and_its_trace_and_an_edit_withdraws_its_verdict(mlp):
    mlp.button("Run").click()
    expect(mlp.view.get_by_role("heading", name="Matches unsharded")).to_be_visible(timeout=PATIENCE_MS)
    expect(mlp.totals).to_contain_text("Matches unsharded")
    timeline = chart(mlp, "timeline")
    expect(timeline.locator(".ytick")).to_have_text([f"device {device}" for device in range(4)])
    expect(timeline.locator("figcaption")).to_contain_text("take turns")
    click(mlp, timeline.locator(".scatterlayer .points path").first)
    assert selection(mlp) == {"tensor": "down", "op": "down"}
    expect(mlp.view.get_by_role("table", name="Kernel times")).to_contain_text("matmul")
    with mlp.page.expect_download() as download:
        mlp.view.get_by_role("button", name="Download Chrome trace").click()
    assert json.loads(download.value.path().read_text())["traceEvents"]

    mlp.add_rule("x", "S[0]")
    expect(mlp.view).to_contain_text("Changed since the last run")
    expect(mlp.page.get_by_text("Matches unsharded")).to_have_count(0)


@pytest.mark.long
@pytest.mark.parametrize("layers", [3, 40])
def test_traffic_shows_each_layers_total(new_explorer, layers):
    explorer = new_explorer()
    config = TINY_LLAMA | {"num_hidden_layers": layers}
    explorer.visit_link({"program": {"config": config}, "parallel": {"tp": 2}, "dims": {"seq": 8}}, {"tab": "charts"})
    traffic = chart(explorer, "traffic")
    # Two all-reduces of float32[1, 8, 64], all of which each of two devices sends.
    expect(traffic).to_contain_text(f"Each of {layers} layers sends 4 KiB in all.")
    labels = traffic.locator(".annotation", has_text="4 KiB")
    expect(labels).to_have_text(["4 KiB"] * 3 if layers == 3 else ["4 KiB each"])
    explorer.page.get_by_label("Floats").select_option("bfloat16")
    expect(traffic).to_contain_text(f"Each of {layers} layers sends 2 KiB in all.")
