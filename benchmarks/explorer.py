"""The page in headless Chromium, against Netron on the same file: python benchmarks/explorer.py [ROUNDS]

The latest Netron is installed into a temporary environment. Every visit has an empty browser cache. A cold visit is the
first that a newly started server gets, so it includes reading and planning the model.
"""

import contextlib
import json
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections import defaultdict
from pathlib import Path

from huggingface_hub import hf_hub_download
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from web.servers import Server, wait_for

FLAT_OPS = 10_000
PATIENCE_MS = 180_000

# Times are taken inside the page, a frame after the condition first holds, so they include drawing.
# They come back through the console, since Netron turns off the `eval` that Playwright's other means need.
WATCH = """
navigator.sendBeacon = () => true;  // Netron reports its use to Google
window.tasks = [];
new PerformanceObserver(list => tasks.push(...list.getEntries().map(it => it.duration))).observe({type: "longtask"});
window.acted = 0;
window.report = selector => requestAnimationFrame(() => document.querySelector(selector)
  ? setTimeout(() => console.log(`shown after ${performance.now() - acted}`)) : report(selector));
report("body[data-state=ready] .box, body.default .node");
for (const type of ["keydown", "click"]) addEventListener(type, ({timeStamp}) => window.acted = timeStamp, true);
"""
PAN = """async () => {
  const [frames, canvas] = [[], document.querySelector(".canvas")];
  for (let step = 0, last = performance.now(); step < 120; step++) {
    canvas.dispatchEvent(new WheelEvent("wheel", {deltaY: 60, bubbles: true, cancelable: true}));
    await new Promise(requestAnimationFrame);
    frames.push(-last + (last = performance.now()));
  }
  return frames;
}"""


def flat_script(ops):
    """A chain with no scopes, in which every third op also reads a random earlier one."""
    choose = random.Random(0).randrange
    calls = (f"R.nn.relu(v{n})" if n % 3 else f"R.add(v{n}, v{choose(n + 1)})" for n in range(ops))
    body = "".join(f"    v{n + 1} = {call}\n" for n, call in enumerate(calls))
    return f'@R.function\ndef main(v0: R.Tensor((8, 64), "float32")):\n{body}    return v{ops}\n'


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def netron(folder, model):
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check", "netron"], check=True)
    version = subprocess.check_output([folder / "bin" / "netron", "--version"], stderr=subprocess.STDOUT, text=True)
    print("Netron", version.strip())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [folder / "bin" / "netron", model, "--host", "127.0.0.1", "--port", str(port), "--verbosity", "quiet"]
    with subprocess.Popen(command) as process:
        try:
            wait_for(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def milliseconds(page, act):
    with page.expect_console_message(lambda message: message.text.startswith("shown"), timeout=PATIENCE_MS) as report:
        act()
    return float(report.value.text.split()[-1])


@contextlib.contextmanager
def visit(browser, url):
    """Yield the page and the milliseconds that it took to draw."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        # With this, Netron neither looks up the visitor's country nor waits for consent.
        context.add_cookies([{"name": "consent", "value": str(int(time.time() * 1000)), "url": url}])
        context.add_init_script(WATCH)
        page = context.new_page()
        yield page, milliseconds(page, lambda: page.goto(url, wait_until="commit"))


def time_edits(page, figures):
    def shown(selector, act):
        return milliseconds(page, lambda: (page.evaluate("selector => report(selector)", selector), act()))

    page.get_by_role("textbox", name="Script", exact=True).get_by_text("gelu").dblclick()
    page.keyboard.press("Delete")
    page.keyboard.insert_text("sil")
    page.locator("body[data-state=error]").wait_for()
    figures["Small example: a key to the new graph"].append(
        shown("body[data-state=ready] .box", lambda: page.keyboard.press("u"))
    )
    page.get_by_role("button", name="axis 0 of x,").first.click()
    page.locator("body[data-state=ready]").wait_for()
    split = page.get_by_role("button", name="Split", exact=True)
    figures["Small example: a click to the new graph"].append(
        shown(".box[data-role=input] .chip[data-split=true]", split.click)
    )


def store_links(data, model):
    with Server(data, log=subprocess.DEVNULL) as server:
        command = ["curl", "-fsS", "--noproxy", "*", "-F", f"file=@{model}", f"{server.url}/api/v1/uploads"]
        upload = json.loads(subprocess.check_output(command))["id"]
        rules = {"*.query.weight": "S[1]", "*.intermediate.dense.weight": "S[1]"}
        requests = {
            "MiniLM": {"program": {"upload": upload}, "mesh": {"tp": 2}, "shard": rules},
            "Llama-70B": {"program": {"example": "llama_70b"}},
            "10,000 ops": {"program": {"source": flat_script(FLAT_OPS)}, "mesh": {"tp": 2}, "shard": {"v0": "S[1]"}},
        }
        return {
            name: server.call("POST", "/api/v1/links", {"request": request, "view": {}})[1]["id"]
            for name, request in requests.items()
        }


def measure(browser, data, links, peer, figures):
    with visit(browser, peer) as (_, drawn):
        figures["Netron: MiniLM"].append(drawn)
    for name, link in links.items():
        with Server(data, log=subprocess.DEVNULL) as server:
            for warmth in ("cold", "warm"):
                with visit(browser, f"{server.url}/s/{link}") as (page, drawn):
                    figures[f"{name}: link to graph, {warmth}"].append(drawn)
                    if name == "10,000 ops" and warmth == "warm":
                        figures[f"{name}: longest task in opening"].append(page.evaluate("Math.max(0, ...tasks)"))
                        frames = page.evaluate(PAN)
                        figures[f"{name}: median frame of a pan"].append(statistics.median(frames))
                        figures[f"{name}: longest frame of a pan"].append(max(frames))
    with Server(data, log=subprocess.DEVNULL) as server, visit(browser, server.url) as (page, _):
        time_edits(page, figures)


def main(rounds):
    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        only_loopback = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=only_loopback)
        print(f"Chromium {browser.version}; medians of {rounds} rounds")
        # Netron does not follow the links in the hub's cache.
        model = shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder)
        data = Path(folder) / "data"
        links = store_links(data, model)
        with netron(Path(folder) / "netron", model) as peer:
            for _ in range(rounds):
                measure(browser, data, links, peer, figures)
    medians = {name: statistics.median(times) for name, times in figures.items()}
    for name, median in medians.items():
        ratio = f"  {median / medians['Netron: MiniLM']:.2f} of Netron's" if "link" in name else ""
        print(f"{name:44} {median:7.0f} ms{ratio}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
