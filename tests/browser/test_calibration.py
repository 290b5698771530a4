"""Fitting a hardware profile in the page."""

import pytest
from playwright.sync_api import expect

from browser.accessibility import findings
from browser.explorer import PATIENCE_MS
from calibration.synthetic import table_text


@pytest.mark.long
def test_tables_become_the_plan_s_hardware(mlp):
    def choose(text):
        file = {"name": "matmul.csv", "mimeType": "text/csv", "buffer": text.encode()}
        dialog.get_by_label("Choose tables").set_input_files(file)

    hardware = mlp.page.get_by_label("Hardware", exact=True)
    hardware.select_option("calibrate")
    dialog = mlp.page.get_by_role("dialog", name="Calibrate hardware")
    expect(hardware).to_have_value("h100")
    choose("m,k,n\n")
    expect(dialog.get_by_role("alert")).to_contain_text("lacks `seconds`", timeout=PATIENCE_MS)
    choose(table_text("matmul", name="h200"))
    expect(dialog.get_by_role("row", name="matmul 40")).to_be_visible(timeout=PATIENCE_MS)
    assert findings(mlp, "dialog") == []
    dialog.get_by_role("button", name="Use this profile").click()
    expect(hardware).to_have_value("custom")
    expect(mlp.totals).to_contain_text("of 140 GiB")
