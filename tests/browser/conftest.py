import shutil

import pytest
from playwright.sync_api import sync_playwright

from browser.explorer import BERT_RULES, SPLIT_MLP, Explorer

# Each window would otherwise start renderers for an address bar that nobody sees.
_UNSEEN = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,InitialWebUI,SpareRendererForSitePerProcess"
# And each visit would get a new renderer, which compiles the page again.
_RESTARTING = "BackForwardCache,RenderDocument,ProactivelySwapBrowsingInstance"
# This list replaces Playwright's own, which has these.
_NEEDLESS = "PaintHolding,HttpsUpgrades,OptimizationHints,MediaRouter,Translate"
LIGHTER = [
    "--disable-gpu",
    "--in-process-gpu",
    f"--disable-features={_UNSEEN},{_RESTARTING},{_NEEDLESS}",
    "--js-flags=--max-opt=1",  # no page lives long enough to repay an optimising compiler
]


@pytest.fixture(scope="package")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "The browser tests need Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=LIGHTER)


def new_page(chromium, **options):
    # Painting the loading bar's frames would take a core from the server that the test waits for.
    usual = {"reduced_motion": "reduce", "permissions": ["clipboard-read", "clipboard-write"]}
    return chromium.new_context(**usual, **options).new_page()


@pytest.fixture(scope="package")
def idle_explorers():
    """Tabs that earlier tests have used. Loading the page into a new one costs more than most tests do."""
    return []


@pytest.fixture
def new_explorer(chromium, idle_explorers, server):
    """Makes tabs that share no storage, unless one is `beside` another.

    Any console error or request to another host fails the test. `options` are those of a browser context.
    """
    borrowed, own = [], []

    def make(width=1440, height=900, beside=None, other_server=None, init_script=None, **options):
        if beside or other_server or init_script or options:
            page = beside.page.context.new_page() if beside else new_page(chromium, **options)
            if init_script:
                page.add_init_script(init_script)
            own.append(explorer := Explorer(page, other_server or server))
        else:
            explorer = idle_explorers.pop() if idle_explorers else Explorer(new_page(chromium), server)
            borrowed.append(explorer)
        explorer.page.set_viewport_size({"width": width, "height": height})
        return explorer

    yield make
    faults = [fault for explorer in own + borrowed for fault in explorer.faults]
    for explorer in reversed(own):
        explorer.close()
    for explorer in borrowed:
        explorer.reset()
        idle_explorers.append(explorer)
    assert faults == []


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
