"""A team's server: plain HTTP at a name of its own, where a page is no secure context, and under a proxy's path."""

import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from browser.conftest import LIGHTER
from browser.explorer import PATIENCE_MS, Explorer, linear_layers
from browser.proxies import running_proxy
from web.servers import Server

pytestmark = pytest.mark.long

NAME, TOKEN = "team.test", "open-sesame"


@pytest.fixture(params=["", "/tools/axiscope"])
def member(request, chromium, tmp_path):
    """A tab in a browser to which the team's name means loopback. Its `server` has the proxy's path, if any."""
    prefix, variables = request.param, {"AXISCOPE_HOSTS": NAME, "AXISCOPE_TOKEN": TOKEN}
    with ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path, AXISCOPE_PROXIES="1" if prefix else "0", **variables))
        port = stack.enter_context(running_proxy(server.url, prefix)) if prefix else urlsplit(server.url).port
        browser = chromium.browser_type.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
            args=[*LIGHTER, "--no-proxy-server", f"--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND"],
        )
        stack.callback(browser.close)
        explorer = Explorer(browser.new_context(reduced_motion="reduce").new_page(), f"http://{NAME}:{port}{prefix}/")
        yield explorer
        # Chromium says of every such page that it ignores this header there.
        assert [fault for fault in explorer.faults if "Cross-Origin-Opener-Policy" not in fault] == []


def clipboard(explorer):
    """Such a page cannot read it, so it is pasted."""
    explorer.page.keyboard.press("Escape")
    explorer.menu("Open")
    box = explorer.page.get_by_label("Text to open")
    box.fill("")
    box.press("ControlOrMeta+v")
    text = box.input_value()
    explorer.page.keyboard.press("Escape")
    return text


def test_sharing_copying_and_all_that_is_fetched_work(member):
    page = member.page
    member.visit()
    assert not page.evaluate("isSecureContext")
    member.edit_axis("x", 0, "Split")
    member.refusals_expected = True
    with page.expect_response(lambda reply: reply.status == 201) as created:
        member.button("Share").click()
        page.get_by_label("The server's token").fill(TOKEN)
        page.keyboard.press("Enter")
    member.refusals_expected = False
    member.button("Copy").click()
    expect(member.button("Copied")).to_be_visible()
    link = clipboard(member)
    assert link == created.value.json()["url"]
    assert link.startswith(f"{member.server}s/")

    member.menu("Export")
    member.button("Copy as curl").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    assert clipboard(member).startswith(f"curl -sS '{member.server}api/v1/plan'")
    member.menu("Export")
    page.get_by_role("button", name="JAX").click()
    member.button("Copy").click()
    expect(page.get_by_role("dialog")).to_contain_text("Copied.")
    assert "import jax" in clipboard(member)
    assert b"data:font/woff2" in member.save("Save SVG")

    for address in (link, f"{link}/"):
        member.visit(address)
        expect(member.chip("x", 0)).to_have_text("128/tp")
    member.edit_axis("x", 0, "Free")
    assert page.url == member.server
    member.show("Charts")
    expect(member.view.locator(".main-svg").first).to_be_visible()
    member.reload()
    assert member.rules() == [("w_up", "S[1]")]
    member.open_bytes("net.onnx", linear_layers(4, 4).SerializeToString())
    member.button("Run").click()
    expect(member.totals).to_contain_text("Matches unsharded", timeout=PATIENCE_MS)
