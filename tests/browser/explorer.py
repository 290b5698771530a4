"""The page as its user drives it."""

import itertools
import json
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import onnx
from playwright.sync_api import expect

BERT = Path(__file__).parent.parent / "models" / "bert.onnx"
PATIENCE_MS = 120_000
# Only a test that fails waits this long. One that passes on a loaded machine may need most of it.
STEP_MS = 45_000
# The pause between a person's keys. It is longer than the page's own, so each key is planned.
KEY_MS = 130
expect.set_options(timeout=STEP_MS)

MLP = """\
@R.function
def main(
    x: R.Tensor((16, 32), "float32"),
    w_up: R.Tensor((32, 64), "float32"),
    w_down: R.Tensor((64, 32), "float32"),
):
    up = R.matmul(x, w_up)
    act = R.nn.relu(up)
    down = R.matmul(act, w_down)
    return down
"""
SPLIT_MLP = {"program": {"source": MLP}, "mesh": {"tp": 4}, "shard": {"w_up": "S[1]"}}
TINY_LLAMA = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "num_hidden_layers": 6,
    "vocab_size": 200,
}
# SmolLM2's sizes, with fewer layers. No power of two divides its heads.
NINE_HEADS = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 8,
    "vocab_size": 1024,
}
BERT_RULES = [("*.query.weight", "S[1]"), ("*.intermediate.dense.weight", "S[1]")]


def model_bytes(nodes, inputs, output):
    values = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4, 4]) for name in [*inputs, output]]
    graph = onnx.helper.make_graph(nodes, "model", values[:-1], values[-1:])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]).SerializeToString()


def linear_layers(*widths):
    """A model as PyTorch exports a `Sequential` of linear layers with ReLUs between them."""
    nodes, weights, last = [], [], "x"
    for number, shape in enumerate(itertools.pairwise(widths)):
        name, module = f"net.{2 * number}.weight", f"/net/net.{2 * number}"
        weights.append(onnx.numpy_helper.from_array(np.full(shape, 0.5, np.float32), name))
        nodes.append(onnx.helper.make_node("MatMul", [last, name], [f"{module}/MatMul_output_0"], f"{module}/MatMul"))
        relu = f"/net/net.{2 * number + 1}/Relu"
        nodes.append(onnx.helper.make_node("Relu", nodes[-1].output, [last := f"{relu}_output_0"], relu))
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4, width])
        for name, width in (("x", widths[0]), (last, widths[-1]))
    )
    graph = onnx.helper.make_graph(nodes, "net", [x], [y], weights)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])


def chain_script(ops):
    body = "".join(f"    v{index + 1} = R.nn.relu(v{index})\n" for index in range(ops))
    return f'@R.function\ndef main(v0: R.Tensor((4, 4), "float32")):\n{body}    return v{ops}\n'


class Explorer:
    """One tab. It collects console errors and requests to other hosts in `faults`."""

    def __init__(self, page, server):
        self.page = page
        page.set_default_timeout(STEP_MS)
        self.server = server
        self.faults = []
        self.refusals_expected = False
        page.on("console", self._on_console)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.context.on("request", self._on_request)
        self.totals = page.get_by_role("contentinfo")
        self.inspector = page.get_by_role("complementary", name="Inspector")
        self.view = page.get_by_role("tabpanel")
        self.editor = page.get_by_role("textbox", name="Script", exact=True)
        self.alert = page.get_by_role("alert")

    def _on_console(self, message):
        # Chromium itself logs every reply that is not a success.
        is_refusal = message.text.startswith("Failed to load resource")
        is_of_reset = message.location["url"].endswith("/favicon.ico")  # for the bare picture that `reset` opens
        if message.type == "error" and not (is_refusal and (self.refusals_expected or is_of_reset)):
            self.faults.append(f"{message.text} ({message.location['url']})")

    def _on_request(self, request):
        if urlsplit(request.url).netloc != urlsplit(self.server).netloc:
            self.faults.append(f"request to {request.url}")

    def reset(self):
        """Leave the page and forget all that it stored, so that the tab is as good as a new one."""
        self.page.goto(f"{self.server}/static/icon.svg")
        self.page.unroute_all(behavior="ignoreErrors")
        self.page.evaluate("sessionStorage.clear()")
        session = self.page.context.new_cdp_session(self.page)
        session.send("Storage.clearDataForOrigin", {"origin": self.server, "storageTypes": "local_storage,indexeddb"})
        session.detach()
        self.page.emulate_media(color_scheme="light")
        self.page.mouse.move(0, 0)
        self.faults.clear()
        self.refusals_expected = False

    def close(self):
        context = self.page.context
        self.page.close()
        if not context.pages:
            context.close()

    def wait(self, state="ready"):
        body = self.page.locator("body")
        expect(body).not_to_have_attribute("data-state", "loading", timeout=PATIENCE_MS)
        assert body.get_attribute("data-state") == state, self.alert.all_inner_texts()

    def visit(self, url=None, state="ready"):
        self.page.goto(url or self.server)
        self.wait(state)

    def visit_link(self, request, view, headers=None):
        document = {"request": request, "view": view}
        reply = self.page.request.post(f"{self.server}/api/v1/links", data=document, headers=headers)
        self.visit(reply.json()["url"])

    def upload_bert(self):
        """Return a request for the small BERT."""
        file = {"name": BERT.name, "mimeType": "application/octet-stream", "buffer": BERT.read_bytes()}
        reply = self.page.request.post(f"{self.server}/api/v1/uploads", multipart={"file": file})
        return {"program": {"upload": reply.json()["id"]}, "dims": {"seq": 16}}

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def menu(self, name):
        self.page.get_by_role("banner").get_by_role("button", name=name).first.click()

    def open_example(self, title):
        self.menu("Open")
        self.page.locator(".gallery").get_by_text(title, exact=True).click()
        expect(self.page.get_by_role("heading", name=title, exact=True)).to_be_visible()
        self.wait()

    def open_file(self, file, state="ready"):
        self.menu("Open")
        self.page.get_by_label("Choose a file").set_input_files(file)
        self.wait(state)

    def open_bytes(self, name, content, state="ready"):
        self.open_file({"name": name, "mimeType": "application/octet-stream", "buffer": content}, state)

    def open_bert(self):
        """Its position table is shorter than the default sequence, so it opens only once it is given a length."""
        self.refusals_expected = True
        self.open_file(BERT, state="error")
        self.alert.get_by_text("Try other dimensions").click()
        self.alert.get_by_label("Dimensions").fill("seq=16")
        self.page.keyboard.press("Enter")
        self.wait()
        self.refusals_expected = False

    def set_mesh(self, text):
        self.menu("Mesh")
        self.page.get_by_label("Mesh axes").fill(text)
        self.page.keyboard.press("Enter")
        self.wait()

    def add_rule(self, pattern, placement, state="ready"):
        self.page.get_by_label("New rule's pattern").fill(pattern)
        self.page.get_by_label("New rule's placement").fill(placement)
        self.button("Add rule").click()
        self.wait(state)

    def rules(self):
        rows = self.page.get_by_role("region", name="Sharding rules").get_by_role("listitem").all()
        return [tuple(field.input_value() for field in row.get_by_role("textbox").all()) for row in rows]

    def replace_script(self, text):
        self.editor.click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(text)

    def type(self, text):
        self.page.keyboard.type(text, delay=KEY_MS)

    def paste(self, text):
        self.page.evaluate("text => navigator.clipboard.writeText(text)", text)
        self.page.keyboard.press("ControlOrMeta+v")

    def paste_over_script(self, text):
        self.editor.click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.paste(text)

    def drop(self, files):
        """`files` has the bytes of each name."""
        transfer = self.page.evaluate_handle(
            """files => { const transfer = new DataTransfer();
              for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
              return transfer }""",
            [(name, list(content)) for name, content in files.items()],
        )
        self.view.dispatch_event("drop", {"dataTransfer": transfer})

    def request(self):
        return json.loads(self.save("Save JSON"))

    def reload(self, state="ready"):
        self.page.reload()
        self.wait(state)

    def recent_work(self):
        """Open the menu, and return the buttons that open each piece of work."""
        self.menu("Open")
        return self.page.get_by_role("region", name="Recent work").locator(".option")

    def show(self, tab):
        self.page.get_by_role("tab", name=tab, exact=True).click()
        self.wait()

    def tensor(self, name):
        """What stands for a tensor in the present view."""
        return self.view.get_by_title(name, exact=True).first

    def chip(self, name, axis):
        return self.view.get_by_role("button", name=f"axis {axis} of {name},").first

    def edit_axis(self, name, axis, choice, mesh_axis="tp"):
        self.chip(name, axis).click()
        self.page.get_by_role("group", name=f"On {mesh_axis}", exact=True).get_by_role("button", name=choice).click()
        self.wait()

    def search(self, query):
        """Type a query, and return the list of what it finds."""
        self.page.get_by_role("combobox", name="Search").fill(query)
        return self.page.get_by_role("listbox", name="Found tensors").get_by_role("option")

    def find(self, name):
        self.search(name).first.click()
        self.wait()

    def save(self, label):
        """Return the bytes of a file from the Export menu."""
        self.menu("Export")
        with self.page.expect_download() as download:
            self.button(label).click()
        self.page.keyboard.press("Escape")
        return download.value.path().read_bytes()

    def share(self):
        self.button("Share").click()
        url = self.page.get_by_label("Link", exact=True).input_value()
        self.page.keyboard.press("Escape")
        return url
