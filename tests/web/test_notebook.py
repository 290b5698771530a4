"""A plan in a notebook: its cell, and `show`."""

import base64
import json
import subprocess
import sys
from urllib.parse import urlsplit
from xml.etree import ElementTree

import psutil
import pytest

import axiscope
from axiscope.api import notebook, showing
from axiscope.examples import list_examples
from axiscope.system.wording import format_bytes, format_seconds
from web.cases import BERT, MLP, MLP_REQUEST
from web.servers import WITHOUT_PROXY, wait_for

MARKUP = '<script>alert("&")</script>'
CONFIG = {"model_type": "gpt2", "n_layer": 1}


def cell_of(plan):
    """Parsed strictly, so that text which leaked into the markup would show."""
    return ElementTree.fromstring(plan._repr_html_().replace("<br>", "<br/>").replace(" open>", ">"))


def test_a_cell_has_the_totals_and_the_pictures_and_names_stay_text():
    plan = axiscope.plan(MLP_REQUEST | {"hardware": {"base": "a100", "name": MARKUP}})
    cell, totals = cell_of(plan), plan.to_json()["totals"]
    text = "".join(cell.itertext())
    assert format_seconds(totals["seconds"]) in text and format_bytes(totals["peak_bytes"]) in text
    assert MARKUP in text and not list(cell.iter("script"))
    pictures = {image.get("alt"): base64.b64decode(image.get("src").partition(",")[2]) for image in cell.iter("img")}
    assert list(pictures) == ["Graph", "Axes", "Sharding"]
    assert "all-reduce" in "".join(ElementTree.fromstring(pictures["Graph"]).itertext())


def test_slow_pictures_leave_the_totals(monkeypatch):
    monkeypatch.setattr(notebook, "DRAWING_SECONDS", 0.001)
    text = "".join(cell_of(axiscope.plan(MLP_REQUEST)).itertext())
    assert "peak memory" in text and "Call show()" in text


@pytest.mark.long
@pytest.mark.parametrize("name", [example["name"] for example in list_examples()])
def test_the_request_that_is_handed_over_gives_the_same_plan(name):
    plan = axiscope.plan({"program": {"example": name}})
    assert axiscope.plan(json.loads(json.dumps(notebook.request_of(plan)))).to_json() == plan.to_json()


@pytest.mark.long
@pytest.mark.parametrize("token", ["", "secret"])
def test_show_links_to_the_same_plan_on_one_loopback_server(data_directory, tmp_path, monkeypatch, token):
    opened = []
    monkeypatch.setenv("AXISCOPE_TOKEN", token)
    monkeypatch.setattr(showing.webbrowser, "open", opened.append)
    monkeypatch.setattr(showing, "_servers", [])
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "mlp.py").write_text(MLP)
    plans = [
        axiscope.annotate_device_placement(MLP_REQUEST, lambda op: "blas" if op.kind == "matmul" else None),
        axiscope.plan({"program": {"path": str(tmp_path)}, "parallel": {"tp": 2}, "workload": "train"}),
        axiscope.plan({"program": {"path": str(tmp_path / "mlp.py")}}),
        axiscope.plan({"program": {"path": str(BERT)}, "dims": {"seq": 16}}),
    ]
    addresses = [plan.show() for plan in plans]
    (server,) = showing._servers
    try:
        assert opened == addresses
        assert {urlsplit(address).hostname for address in addresses} == {"127.0.0.1"}
        for plan, address in zip(plans, addresses, strict=True):
            with WITHOUT_PROXY.open(address.replace("/s/", "/api/v1/links/")) as reply:
                shown = axiscope.plan(json.load(reply)["request"]).to_json()
            assert [shown[part] for part in ("tensors", "totals")] == [
                plan.to_json()[part] for part in ("tensors", "totals")
            ]
    finally:
        server.stop()


@pytest.mark.long
def test_the_server_ends_with_a_python_that_is_killed(data_directory):
    script = "import axiscope; print(axiscope.plan({'program': {'example': 'mlp'}}).show(False), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        WITHOUT_PROXY.open(python.stdout.readline().decode().strip()).close()
        family = psutil.Process(python.pid).children(recursive=True)
        listeners = {it.laddr.ip for each in family for it in each.net_connections() if it.status == "LISTEN"}
        python.kill()
    assert listeners == {"127.0.0.1"}
    wait_for(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family))


@pytest.mark.long
def test_a_server_that_cannot_start_says_why(data_directory, monkeypatch):
    monkeypatch.setenv("AXISCOPE_PLANNERS", "many")
    monkeypatch.setattr(showing, "_servers", [])
    with pytest.raises(axiscope.AxiscopeError, match=r"did not start\. AXISCOPE_PLANNERS"):
        axiscope.plan(MLP_REQUEST).show()
