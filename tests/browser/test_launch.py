"""Launch settings in the page, written and read."""

import pytest
from playwright.sync_api import expect

import axiscope
from browser.explorer import KEY_MS, TINY_LLAMA
from launch.cases import SLURM_JOB

SERVED = {"program": {"config": TINY_LLAMA}, "workload": "decode", "dims": {"batch": 4, "context": 32}}


@pytest.mark.long
def test_a_refused_layout_is_mended_and_its_command_copied(new_explorer):
    explorer = new_explorer()
    explorer.refusals_expected = True
    explorer.visit_link(SERVED | {"parallel": {"fsdp": 2, "tp": 2}}, {})
    explorer.menu("Export")
    explorer.page.get_by_role("button", name="vLLM").click()
    dialog = explorer.page.get_by_role("dialog", name="Export the plan")
    expect(dialog.get_by_role("alert")).to_contain_text("no fsdp. The nearest that it runs is dp=2,tp=2")
    explorer.button("Use that layout").click()
    explorer.button("Copy").click()
    expect(dialog.get_by_role("status")).to_have_text("Copied.")
    expected = axiscope.plan(SERVED | {"parallel": {"dp": 2, "tp": 2}}).export("vllm")
    assert explorer.page.evaluate("navigator.clipboard.readText()") == expected
    explorer.button("Megatron-LM").click()
    explorer.button("Plan training").click()
    expect(dialog).to_contain_text("--tensor-model-parallel-size 2")


@pytest.mark.long
def test_a_typed_command_sets_the_layout_of_the_open_model(new_explorer):
    explorer = new_explorer()
    explorer.refusals_expected = True
    explorer.visit_link(SERVED, {})
    explorer.menu("Export")
    explorer.button("Read a command…").click()
    dialog = explorer.page.get_by_role("dialog", name="Read a launch command")
    box = dialog.get_by_role("textbox")
    box.press_sequentially("vllm serve . --port 1 -tp $N", delay=KEY_MS)
    expect(dialog.get_by_role("alert")).to_contain_text("-tp is $N")
    expect(explorer.button("Set the layout")).to_be_disabled()
    box.press("Backspace")
    box.press("Backspace")
    box.press_sequentially("4", delay=KEY_MS)
    expect(dialog.locator("dl")).to_contain_text("vLLM on 4 devices")
    expect(dialog.locator(".ignored")).to_have_text("--port")
    box.press_sequentially(" -pp 2", delay=KEY_MS)
    expect(dialog.locator("dl")).to_contain_text("pp=2, tp=4")
    explorer.button("Set the layout").click()
    explorer.wait()
    explorer.menu("Export")
    explorer.page.get_by_role("button", name="SGLang").click()
    expect(explorer.page.get_by_role("dialog", name="Export the plan")).to_contain_text("--pp-size 2")


@pytest.mark.long
def test_a_job_script_opens_its_own_model_on_a_phone(new_explorer):
    explorer = new_explorer(width=390, height=800)
    explorer.visit()
    explorer.menu("Open")
    explorer.page.get_by_label("Text to open").fill(SLURM_JOB)
    explorer.button("Open the text").click()
    dialog = explorer.page.get_by_role("dialog", name="Read a launch command")
    expect(dialog).to_contain_text("Megatron-LM on 64 devices")
    assert dialog.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
    explorer.button("Set the layout").click()
    expect(explorer.page).to_have_title("Megatron-LM job · Axiscope")
    explorer.wait()
