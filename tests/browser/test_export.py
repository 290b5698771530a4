"""The plan in other formats, pictures, and the request as a command or a script."""

import json
import os
import struct
import subprocess
import sys
from base64 import b64encode
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import axiscope
from browser.explorer import MLP, SPLIT_MLP, chain_script

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = "it's \"$(touch made)\" `touch made` \\n \\ !! %s {0} é 🙂 \u2028 \x7f ''' </script>"

# Drawn as an image, an SVG can load nothing and has none of the page's styles.
COLOURS = """async (address) => {
  const image = new Image();
  image.src = address;
  await image.decode();
  const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
  canvas.drawImage(image, 0, 0);
  const pixels = new Uint32Array(canvas.getImageData(0, 0, image.width, image.height).data.buffer);
  return [...new Set(pixels)].map(pixel => `rgb(${pixel & 255}, ${pixel >> 8 & 255}, ${pixel >> 16 & 255})`);
}"""


def texts_of(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


@pytest.mark.long
def test_pictures_stand_alone_and_keep_their_colours(mlp):
    split_colour = mlp.chip("w_up", 1).evaluate("chip => getComputedStyle(chip).backgroundColor")
    for tab, words in [("Graph", "64/tp"), ("Axes", "all-reduce over tp · 3 KiB"), ("Sharding", "Sharding of w_up")]:
        mlp.show(tab)
        svg, png = mlp.save("Save SVG"), mlp.save("Save PNG")
        assert words in texts_of(svg)
        assert b"var(" not in svg and b"/static/" not in svg and b"base64," in svg
        size = [int(ElementTree.fromstring(svg).get(side)) for side in ["width", "height"]]
        assert struct.unpack(">II", png[16:24]) == (2 * size[0], 2 * size[1])
        if tab == "Graph":
            for kind, content in [("image/svg+xml", svg), ("image/png", png)]:
                assert split_colour in mlp.page.evaluate(COLOURS, f"data:{kind};base64,{b64encode(content).decode()}")

    mlp.page.emulate_media(color_scheme="dark")
    assert b'fill="#101218"' in mlp.save("Save SVG")


@pytest.mark.long
def test_pictures_hold_what_is_out_of_view(new_explorer):
    explorer = new_explorer()
    explorer.visit_link({"program": {"source": chain_script(150)}}, {})
    for tab in ["Graph", "Axes"]:
        explorer.show(tab)
        expect(explorer.tensor("v150")).to_have_count(0)
        assert {f"v{index}" for index in range(151)} <= set(texts_of(explorer.save("Save SVG")))

    explorer.visit_link({"program": {"source": chain_script(1600)}}, {"tab": "axes"})
    explorer.menu("Export")
    explorer.button("Save PNG").click()
    expect(explorer.page.get_by_role("dialog")).to_contain_text("too large for a PNG")


def test_an_export_is_previewed_with_its_notes_copied_and_saved(new_explorer):
    explorer = new_explorer()
    explorer.visit_link(SPLIT_MLP, {})
    expected = axiscope.plan(SPLIT_MLP).export_file("jax")
    explorer.menu("Export")
    explorer.page.get_by_role("button", name="JAX").click()
    dialog = explorer.page.get_by_role("dialog", name="Export the plan")
    expect(dialog.get_by_label(expected.filename)).to_contain_text(expected.content.splitlines()[0])
    expect(dialog.get_by_role("listitem")).to_have_text([note.replace("`", "") for note in expected.notes])
    explorer.button("Copy").click()
    expect(dialog.get_by_role("status")).to_have_text("Copied.")
    assert explorer.page.evaluate("navigator.clipboard.readText()") == expected.content
    with explorer.page.expect_download() as download:
        explorer.button("Download").click()
    assert download.value.suggested_filename == expected.filename
    assert download.value.path().read_bytes() == expected.content.encode()

    explorer.refusals_expected = True
    explorer.button("ONNX").click()
    expect(dialog.locator(".bad")).to_contain_text("ONNX")
    expect(explorer.button("Download")).to_have_count(0)
    explorer.page.keyboard.press("Escape")
    expect(explorer.button("Export")).to_be_focused()


def copied(explorer, label):
    explorer.menu("Export")
    explorer.button(label).click()
    expect(explorer.page.get_by_text("Copied.")).to_be_visible()
    explorer.page.keyboard.press("Escape")
    return explorer.page.evaluate("navigator.clipboard.readText()")


@pytest.mark.long
def test_the_copied_command_and_script_run_and_carry_any_text_unchanged(new_explorer, tmp_path):
    explorer = new_explorer()
    source = f"# {AWKWARD}\n{MLP}REQUEST\n"
    request = SPLIT_MLP | {
        "program": {"source": source},
        "mesh": [[AWKWARD, 4], ["0", 1]],
        "shard": [["w_up", "S[1], R"]],
    }
    explorer.visit_link(request, {"title": AWKWARD})
    expected = explorer.page.request.post(f"{explorer.server}/api/v1/plan", data=request).json()

    def run(*command, text):
        assert text.isascii()
        options = {"cwd": tmp_path, "env": os.environ | {"no_proxy": "*"}, "text": True, "timeout": 120}
        return subprocess.check_output(command, input=text, **options)

    assert json.loads(run("sh", text=copied(explorer, "Copy as curl"))) == expected
    script = copied(explorer, "Copy as Python") + "import json; print(json.dumps(request))"
    totals, sent = run(sys.executable, "-", text=script).splitlines()
    assert totals == str(expected["totals"])
    assert json.loads(sent) == request
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_the_report_names_the_hardware_that_is_chosen(mlp):
    for hardware, name in (("h200", "H200"), ("tpu-v5e", "TPU v5e")):
        mlp.page.get_by_label("Hardware", exact=True).select_option(hardware)
        mlp.menu("Export")
        mlp.page.get_by_role("button", name="Markdown").click()
        expect(mlp.page.get_by_role("dialog")).to_contain_text(f"| Hardware | {name} |")
        mlp.page.keyboard.press("Escape")
