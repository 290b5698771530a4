import shutil

import pytest
from playwright.sync_api import sync_playwright

from browser.explorer import BERT_RULES, SPLIT_MLP, Explorer

# Each window would otherwise start renderers for an address bar that nobody sees.
_UNSEEN = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,InitialWebUI,SpareRendererForSitePerProcess"
LIGHTER = ["--disable-gpu", f"--disable-features={_UNSEEN}"]


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "The browser tests need Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=LIGHTER)


@pytest.fixture
def new_explorer(chromium, server):
    """Makes tabs that share no storage, unless one is `beside` another.

    Any console error or request to another host fails the test.
    """
    explorers = []

    def make(width=1440, height=900, server=server, beside=None, **options):
        # Painting the loading bar's frames would take a core from the server that the test waits for.
        options |= {"viewport": {"width": width, "height": height}, "reduced_motion": "reduce"}
        context = beside.page.context if beside else chromium.new_context(**options)
        explorers.append(Explorer(context.new_page(), server))
        return explorers[-1]

    yield make
    for explorer in explorers:
        explorer.page.context.close()
    assert [fault for explorer in explorers for fault in explorer.faults] == []


@pytest.fixture
def explorer(new_explorer):
    explorer = new_explorer()
    explorer.visit()
    return explorer


@pytest.fixture
def mlp(new_explorer):
    """A two-layer MLP on four devices, with its hidden axis split."""
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP, {"title": "mlp.py"})
    return explorer


@pytest.fixture
def bert(new_explorer):
    """A two-layer BERT, split as Megatron does it."""
    explorer = new_explorer()
    explorer.visit_link(explorer.upload_bert() | {"mesh": {"tp": 2}, "shard": BERT_RULES}, {})
    return explorer
