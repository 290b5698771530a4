"""What the browser keeps. Nothing that is opened overwrites anything else."""

import json

import pytest
from playwright.sync_api import expect

from browser.explorer import MLP, SPLIT_MLP


def append(explorer, text):
    explorer.editor.click()
    explorer.page.keyboard.press("ControlOrMeta+End")
    explorer.type(text)
    explorer.wait()


@pytest.mark.long
def test_a_script_outlives_examples_reloads_links_and_a_second_tab(explorer, new_explorer):
    explorer.menu("Open")
    explorer.button("New script").click()
    expect(explorer.editor).to_contain_text("y = R.matmul(x, w)")
    append(explorer, "#mine")
    for title in ["A pipeline", "A 2-D mesh"]:
        explorer.open_example(title)
    explorer.reload()
    expect(explorer.page.get_by_role("heading", name="A 2-D mesh")).to_be_visible()
    explorer.visit_link(SPLIT_MLP, {"title": "theirs.py"})
    explorer.reload()
    explorer.add_rule("x", "R")
    explorer.refusals_expected = True
    explorer.visit(f"{explorer.server}/s/mistyped", state="error")
    assert explorer.rules() == [("w_up", "S[1]"), ("x", "R")]

    listed = explorer.recent_work()
    expect(listed.locator("strong")).to_have_text(["theirs.py", "New script"])
    listed.last.click()
    expect(explorer.editor).to_contain_text("#mine")

    other = new_explorer(beside=explorer)
    other.visit()
    append(other, "2")
    append(explorer, "1")
    for tab, text in [(explorer, "#mine1"), (other, "#mine2")]:
        tab.reload()
        expect(tab.editor.locator(".cm-line").last).to_have_text(text)
    expect(other.recent_work()).to_have_count(3)
    other.button("Remove theirs.py").click()
    other.button("Remove theirs.py for good").click()
    expect(other.page.get_by_text("theirs.py")).to_have_count(0)
    expect(explorer.recent_work().locator("strong")).to_have_text(["New script"] * 2)


@pytest.mark.long
def test_work_of_the_earlier_page_and_a_script_of_six_megabytes_are_kept(new_explorer):
    def stored(title):
        request = {"program": {"source": f"# {title}\n{MLP}"}, "mesh": [["tp", 4]], "shard": [["w_up", "S[1]"]]}
        return json.dumps({"request": request, "lastGood": None, "view": {"title": title, "tab": "axes"}})

    explorer = new_explorer()
    explorer.visit()
    for storage, title in [("sessionStorage", "this tab"), ("localStorage", "another tab")]:
        explorer.page.evaluate(f"work => {storage}.setItem('axiscope.work', work)", stored(title))
    explorer.visit()
    expect(explorer.editor).to_contain_text("# this tab")
    expect(explorer.page.get_by_role("tab", name="Axes")).to_have_attribute("aria-selected", "true")

    large = MLP + f"# {'x' * 1000}\n" * 6000
    explorer.open_bytes("large.py", large.encode())
    explorer.reload()
    assert explorer.request()["program"]["source"] == large
    expect(explorer.recent_work().locator("strong")).to_have_text(["large.py", "this tab", "another tab"])


FULL = """
const put = IDBObjectStore.prototype.put;
IDBObjectStore.prototype.put = function (...values) {
  if (!window.hasRoom) throw new DOMException("Full", "QuotaExceededError");
  return put.apply(this, values);
};
"""
REFUSED = """
for (const name of ["indexedDB", "localStorage", "sessionStorage"])
  Object.defineProperty(window, name, {get() { throw new DOMException("Denied", "SecurityError") }});
"""


@pytest.mark.long
def test_storage_that_is_full_or_refused_is_named_and_the_tab_keeps_the_work(new_explorer):
    for script, words in [(REFUSED, "refuses to store it"), (FULL, "storage is full")]:
        explorer = new_explorer(init_script=script)
        explorer.visit()
        expect(explorer.alert).to_have_count(0)
        append(explorer, "#")
        expect(explorer.alert).to_contain_text(words)
        explorer.open_example("A pipeline")
        explorer.recent_work().click()
        expect(explorer.editor.locator(".cm-line").last).to_have_text("#")
        assert not explorer.page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    explorer.page.evaluate("window.hasRoom = true")
    append(explorer, "!")
    expect(explorer.alert).to_have_count(0)
    explorer.reload()
    expect(explorer.editor.locator(".cm-line").last).to_have_text("#!")
