"""Shared links. The views here stand for links already handed out: add to them, and never change one."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from browser.explorer import SPLIT_MLP


def open_groups(explorer):
    explorer.button("Fit").click()
    explorer.tensor("input_ids").wait_for()
    return explorer.view.get_by_role("button", expanded=True).evaluate_all("all => all.map(it => it.title)")


def test_a_stored_view_is_restored(new_explorer):
    explorer = new_explorer()
    view = {
        "title": "My model",
        "tab": "graph",
        "open": [["model", "embeddings"]],
        "selection": {"tensor": "model.encoder.layer.0.attention.self.query.weight", "axis": 1},
    }
    explorer.visit_link(explorer.upload_bert(), view)
    expect(explorer.page.get_by_role("heading", name="My model")).to_be_visible()
    expect(explorer.inspector.locator(".subject-axes .chip[data-light=selected]")).to_have_accessible_name(
        re.compile("^axis 1 of .*query.weight")
    )
    assert open_groups(explorer) == ["model.embeddings"]


@pytest.mark.long
def test_a_link_keeps_the_groups_that_were_open(bert, new_explorer):
    first = open_groups(bert)
    bert.tensor("model.encoder.layer.0.attention").click()
    bert.wait()
    changed = open_groups(bert)
    assert changed != first
    reader = new_explorer()
    reader.visit(bert.share())
    assert open_groups(reader) == changed


def test_a_link_that_the_first_release_stored_opens(new_explorer, session_data_directory):
    document = Path(__file__).with_name("link_from_0.1.json").read_text()
    with closing(sqlite3.connect(session_data_directory / "store.sqlite3", timeout=30)) as database, database:
        database.execute("INSERT INTO links (id, document) VALUES (?, ?)", ("0" * 32, document))
    explorer = new_explorer()
    explorer.visit(f"{explorer.server}/s/{'0' * 32}")
    assert explorer.rules() == [("w_up", "?, S[1]"), ("x", "S[0], R")]
    expect(explorer.page.get_by_role("tab", name="Axes")).to_have_attribute("aria-selected", "true")
    expect(explorer.chip("w_down", 0)).to_have_attribute("data-light", "selected")
    expect(explorer.chip("y", 0)).to_have_text("128/dp")


@pytest.mark.long
def test_a_link_and_a_reload_keep_the_camera_and_the_scroll(bert, new_explorer):
    bert.tensor("input_ids").click()
    bert.button("Zoom in").click()
    bert.view.hover()
    bert.page.mouse.wheel(30, 500)
    expect(bert.tensor("input_ids")).not_to_be_in_viewport()
    layer = "model.encoder.layer.0"
    place = bert.tensor(layer).bounding_box()
    reader = new_explorer()
    reader.visit(bert.share())
    assert reader.tensor(layer).bounding_box() == pytest.approx(place, abs=1)

    reader.add_rule("input_ids", "R")
    reader.show("Axes")
    reader.find("model.encoder.layer.1.output.dense.weight")
    reader.view.hover()
    reader.page.mouse.wheel(0, -900)
    expect(reader.view.locator(".metro-row[data-light=selected]")).not_to_be_in_viewport()
    scroll = "view => view.firstElementChild.scrollTop"
    before = reader.view.evaluate(scroll)
    reader.page.reload()
    reader.wait()
    assert reader.view.evaluate(scroll) == pytest.approx(before, abs=1)


def test_a_link_to_a_collective(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP, {"tab": "axes", "selection": {"tensor": "down", "op": "down"}})
    expect(explorer.inspector.locator(".subject")).to_have_text("all-reduce over tp")


@pytest.mark.parametrize(
    "view",
    [
        {},
        {"tab": "from the future", "zoom": 3, "title": 7, "open": [1, ["gone"], None], "selection": []},
        {"open": "all", "selection": {"tensor": "gone", "axis": 9}},
        {"selection": {"tensor": "up", "axis": -1.5, "op": "gone"}},
        {"details": {"graph.camera": [1e9, -1e9, 1], "axes.row": "top"}, "selection": {"tensor": "up", "tensors": 3}},
        {"details": {"graph.camera": [0, 0, 0]}},
    ],
)
@pytest.mark.long
def test_what_a_view_gets_wrong_is_ignored(new_explorer, view):
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP, view)
    expect(explorer.tensor("act")).to_be_visible()


def test_an_unknown_link_says_so_over_an_example(new_explorer):
    explorer = new_explorer()
    explorer.refusals_expected = True
    explorer.visit(f"{explorer.server}/s/unknown", state="error")
    expect(explorer.alert).to_contain_text("no such link")
    expect(explorer.view.locator(".box.op").first).to_be_visible()
