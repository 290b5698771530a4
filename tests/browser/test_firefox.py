"""The editor and links, in Firefox."""

import json
from pathlib import Path

import pytest

from browser.explorer import MLP, SPLIT_MLP
from browser.firefox import BACKSPACE, CONTROL, END, ENTER, ESCAPE, running_firefox
from web.servers import Server

pytestmark = pytest.mark.long

LINES = ".editor .cm-line"
RULES = ".rule:not(.new-rule) input"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture
def firefox(tmp_path):
    with running_firefox(tmp_path) as browser:
        yield browser


def link_to(server, request, view):
    return server.call("POST", "/api/v1/links", {"request": request, "view": view})[1]["url"]


def share(firefox, server):
    """Return the link, and the request that it stores."""
    firefox.click(".top-bar button", "Share")
    firefox.element("[aria-label=Link]")
    (link,) = firefox.texts("[aria-label=Link]")
    firefox.click(".share-panel button", "Copy")
    firefox.element(".share-panel button", "Copied")
    firefox.press(ESCAPE)
    return link, server.call("GET", f"/api/v1/links/{link.rpartition('/')[2]}")[1]["request"]


def test_the_cursor_selects_and_typing_beside_an_error_changes_only_that_text(firefox, server):
    firefox.visit(link_to(server, SPLIT_MLP, {"title": "mlp.py"}))
    assert firefox.texts(".placement-gutter .placement") == ["R", "S[1]", "S[0]", "S[1]", "S[1]", "R"]
    firefox.click(f"{LINES} span", "relu")
    firefox.element(".inspector .subject", "act")
    firefox.type(END + BACKSPACE * 3)
    firefox.element("[data-error]", "act = R.nn.relu(")
    firefox.element("[role=alert]", "Line")
    firefox.type("up)")
    firefox.wait()
    assert share(firefox, server)[1]["program"]["source"] == MLP

    # The badge of a collective ends this line.
    firefox.click(f"{LINES} span", "down")
    firefox.click(".editor .move-badge")
    firefox.type(f"{END}{ENTER}more = R.exp(down)")
    firefox.element(".canvas .box-header", "more")
    edited = MLP.replace("    return", "    more = R.exp(down)\n    return")
    assert share(firefox, server)[1]["program"]["source"] == edited


def test_a_broken_script_keeps_the_picture_through_a_reload_and_is_undone(firefox, server):
    firefox.visit(link_to(server, SPLIT_MLP, {"title": "mlp.py"}))
    firefox.click(f"{LINES} span", "relu")
    firefox.type(f"{END}(")
    firefox.wait("error")
    firefox.press(CONTROL, "z")
    firefox.wait()
    assert firefox.texts(LINES)[7] == "    act = R.nn.relu(up)"
    firefox.press(CONTROL, "y")
    firefox.wait("error")
    firefox.visit(server.url, "error")
    firefox.element("[data-error]")
    firefox.element(".canvas .box-header", "act")
    firefox.element(".totals", "1 all-reduce")


def test_a_script_pasted_over_an_example_opens(firefox, server):
    firefox.visit(link_to(server, SPLIT_MLP, {"title": "mlp.py"}))
    firefox.click(LINES)
    firefox.press(CONTROL, "a")
    firefox.press(CONTROL, "c")
    firefox.click(".top-bar button", "Open")
    firefox.click(".example", "Tensor-parallel MLP")
    firefox.element(".lesson")
    firefox.click(LINES)
    firefox.press(CONTROL, "a")
    firefox.press(CONTROL, "v")
    firefox.element("h2", "Pasted script")
    firefox.element(".editor :focus")
    assert share(firefox, server)[1] == {"program": {"source": MLP}}


def test_an_edit_is_shared_and_the_link_restores_the_view(firefox, server):
    firefox.visit(server.url)
    firefox.type(f"/w_down{ENTER}")
    firefox.element(".chip:focus")
    firefox.press(ENTER)
    firefox.click(".axis-menu button", "Pin whole")
    firefox.click("[role=tab]", "Axes")
    link, _ = share(firefox, server)
    firefox.click("[aria-label=Search]")
    firefox.press(CONTROL, "v")
    assert firefox.texts("[aria-label=Search]") == [link]

    firefox.visit(f"{link}/")
    assert firefox.texts(RULES) == ["w_up", "S[1]", "w_down", "R"]
    firefox.element("[role=tab][aria-selected=true]", "Axes")
    firefox.element('.axes-view .chip[data-light=selected][data-identity="0 w_down"]')
    firefox.click("[aria-label='Remove rule 2']")
    firefox.wait()
    assert firefox.evaluate("location.href") == f"{server.url}/"


def test_a_link_of_the_first_release_opens_and_an_unknown_one_says_so(firefox, server):
    stored = json.loads(Path(__file__).with_name("link_from_0.1.json").read_text())
    firefox.visit(link_to(server, stored["request"], stored["view"]))
    assert firefox.texts(RULES) == ["w_up", "?, S[1]", "x", "S[0], R"]
    firefox.element('.axes-view .chip[data-identity="0 y"]', "128/dp")
    firefox.visit(f"{server.url}/s/unknown", "error")
    firefox.element("[role=alert]", "no such link")
