"""Partial tensors, and collectives that send statistics or borders."""

from playwright.sync_api import expect

from programs import script

BODY = """
    a = R.matmul(x, u)
    b = R.matmul(x, v)
    total = R.add(a, b)
    wide = R.matmul(total, w)
    p = R.nn.softmax(wide)
    return p
"""
REQUEST = {
    "program": {"source": script(BODY, x=(16, 32), u=(32, 8), v=(32, 8), w=(8, 64))},
    "mesh": {"tp": 4},
    "shard": {"x": "S[1]", "w": "S[1]"},
}


def test_a_partial_tensor_and_a_softmaxs_statistics_are_shown_as_such(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(REQUEST, {"selection": {"tensor": "a"}})
    view, inspector = explorer.view, explorer.inspector
    expect(view.get_by_text("partial sum", exact=True)).to_have_count(3)
    expect(view.get_by_text("all-reduce of maximum over tp")).to_be_visible()
    expect(inspector.locator(".callout")).to_contain_text("the sum is finished at total")

    explorer.show("Sharding")
    pieces = view.locator(".stage .piece title")
    expect(pieces).to_have_text(["terms of a sum on devices 0–3: [0:16, 0:8]"])
    view.get_by_role("table", name="Collectives").get_by_text("all-reduce of maximum").click()
    expect(pieces).to_have_text(
        ["terms of a maximum on devices 0–3: [0:16, 0:1]", "copies on devices 0–3: [0:16, 0:1]"]
    )
    expect(inspector).to_contain_text("Only that maximum is sent")
