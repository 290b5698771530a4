"""A fit recovers the profile that made its tables, however the tables were saved."""

import itertools
import json
import re
import time

import pytest
from typer.testing import CliRunner

import axiscope
from axiscope import AxiscopeError
from axiscope.api import measuring
from axiscope.api.request import parse_hardware
from axiscope.calibration import probes
from axiscope.calibration.measurements import Measurement, matmul_fp8
from axiscope.calibration.tables import parse_tables
from axiscope.prediction.hardware import PROFILES
from axiscope.prediction.host import host_path
from axiscope_cli.commands import commands
from calibration.synthetic import SLOWER, table_text, tiny_sizes

MATMULS = table_text("matmul")
SHEET = {"flops": 989e12, "memory_bytes": 1e9, "memory_bandwidth": 3.35e12, "link_bandwidth": 450e9}


def fitted(tables, **options):
    (profile,) = axiscope.calibrate(tables, **options)["profiles"]
    return parse_hardware(profile["hardware"])


def test_it_recovers_a_profile_despite_noise_and_outliers():
    tables = ("matmul", "attention_prefill", "attention_decode", "collectives")
    hardware = fitted({table: table_text(table, rows=100, outliers=0.03) for table in tables})
    for name in ("efficiency", "memory_efficiency", "launch_seconds", "decode_seconds", "link_efficiency"):
        assert getattr(hardware, name) == pytest.approx(getattr(SLOWER, name), rel=0.15), name
    assert [(entry.table, entry.rows) for entry in hardware.checked] == [(table, 100) for table in tables]
    assert all(0.01 < entry.median_error < 0.05 for entry in hardware.checked)
    assert not host_path().exists()


def test_what_no_row_shows_is_the_base_s_and_only_true_claims_stay():
    hardware = fitted({"": MATMULS})
    for name in ("link_efficiency", "cache_bytes", "elementwise_speed", "memory_bytes"):
        assert getattr(hardware, name) == getattr(PROFILES["h100"], name)
    assert [entry.table for entry in hardware.checked] == ["matmul", "collectives"]
    assert [entry.table for entry in fitted({"": MATMULS.replace("h100", "NVIDIA H100 NVL")}).checked] == ["matmul"]


def test_fp8_matmuls_fit_their_own_rate_apart_from_the_kernel_that_quantises():
    true = PROFILES["h100"].model_copy(update={"narrow_speed": 0.9, "quantize_speed": 0.1})
    sizes = itertools.product((16, 1024, 16384), (1024, 8192), (512, 4096, 32768))
    rows = (
        f"h100,fp8,{m},{k},{n},{Measurement('matmul_fp8', matmul_fp8(m, k, n), 0).predicted(true)}" for m, k, n in sizes
    )
    hardware = fitted({"": "\n".join(["hardware,dtype,m,k,n,seconds", *rows])})
    assert (hardware.narrow_speed, hardware.quantize_speed) == pytest.approx((0.9, 0.1), rel=0.02)
    assert {entry.table for entry in hardware.checked} == {entry.table for entry in PROFILES["h100"].checked}


def test_a_data_sheet_is_enough_of_a_base():
    hardware = fitted({"": MATMULS}, base=SHEET)
    assert (hardware.memory_bytes, hardware.efficiency) == (1e9, pytest.approx(0.55, rel=0.15))


def test_unknown_hardware_has_its_peaks_estimated():
    small = SLOWER.model_copy(update={"flops": 1e13, "memory_bandwidth": 1e11})
    report = axiscope.calibrate({"": table_text("matmul", small, "ours")})
    hardware = report["profiles"][0]["hardware"]
    assert hardware["flops"] * hardware["efficiency"] == pytest.approx(0.55e13, rel=0.15)
    assert "There is no profile of ours" in report["notes"][0]


def test_a_poor_fit_says_so():
    fast = SLOWER.model_copy(update={"flops": 1e17, "memory_bandwidth": 1e15, "launch_seconds": 0})
    assert "misses half of its matmul rows" in axiscope.calibrate({"": table_text("matmul", fast)})["notes"][0]


def test_the_order_of_rows_changes_nothing():
    header, *lines = MATMULS.splitlines()
    assert fitted({"": "\n".join([header, *reversed(lines)])}) == fitted({"": MATMULS})


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", " , ").upper(),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Measured in May\n\n" + text.replace("\n", ",remark\n,,,,\n"),
        lambda text: re.sub(r",(\d+)(\d{3}),", r',"\1,\2",', text),
        lambda text: text + text.splitlines()[0] + "\nh100,1,1,1,\n",
    ],
)
def test_tables_as_people_save_them(change):
    assert parse_tables({"": change(MATMULS)}, 8).rows == parse_tables({"": MATMULS}, 8).rows


def test_other_tables_types_and_short_tables_are_left_out_with_notes():
    others = {"serving.csv": "model,seconds\na,1", "fp8.csv": "dtype,m,k,n,seconds\nint8,1,1,1,1"}
    report = axiscope.calibrate({"a": MATMULS, "b": table_text("collectives", rows=3), **others})
    assert [errors["table"] for errors in report["profiles"][0]["errors"]] == ["matmul"]
    for note, words in zip(report["notes"], ("serving.csv", "`dtype`", "a fit needs 10"), strict=True):
        assert words in note


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks `m`"),
        ("m,k,n,ms\n1,2,3,4", "lacks `seconds`"),
        ("m,k,n,seconds\n", "no rows to fit"),
        ("m,k,n,seconds\n1,2,3,4", "they have 1 size"),
        ("m,m,k,n,seconds\n", "two columns called `m`"),
        ("m,k,n,seconds\n\n1.5,2,3,4", "line 3: `m` is '1.5'"),
        ("m;k;n;seconds\n16.000;2;3;4", "`m` is '16.000'"),
        ("m,k,n,seconds\n1e999999,2,3,4", "`m` is"),
        ("m,k,n,seconds\n1,2,3,0,5", "more cells than the header"),
        ("m,k,n,seconds\n1,2,3,-1", "`seconds` is '-1'"),
        ("m,k,n,seconds\n1,2,3,4 ms", "with no unit"),
        ("kind,devices,elements,seconds\nbroadcast,2,3,4", "must be one of all_reduce"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(AxiscopeError, match=message):
        axiscope.calibrate({"mine.csv": text})


def test_the_command_writes_what_hardware_takes(tmp_path, monkeypatch):
    def invoke(*arguments, exit_code=0):
        result = CliRunner().invoke(commands, arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    (tmp_path / "one.csv").write_text(MATMULS)
    (tmp_path / "two.csv").write_text(table_text("matmul", name="a100"))
    assert "Choose one with --hardware" in invoke("calibrate", ".", "-o", "ours.json", exit_code=1)
    assert "would be overwritten" in invoke("calibrate", "one.csv", "-o", "one.csv", exit_code=1)
    assert "cannot be read" in invoke("calibrate", "three.csv", exit_code=1)
    assert "They have a100, h100" in invoke("calibrate", ".", "--hardware", "b200", exit_code=1)
    assert "Held out" in invoke("calibrate", ".", "--hardware", "H100", "-o", "ours.json")
    invoke("calibrate", ".", "-o", "both")
    saved = json.loads((tmp_path / "ours.json").read_text())
    assert json.loads((tmp_path / "both" / "h100.json").read_text()) == saved
    assert json.loads(invoke("plan", "mlp", "--hardware", "ours.json", "--json"))["hardware"] == saved


@pytest.mark.long
def test_measuring_the_cpu_changes_host(monkeypatch):
    monkeypatch.setitem(probes.SIZES, "llvm", tiny_sizes("float32"))
    monkeypatch.setattr(probes, "MOST_LINKS", 2)
    shares = []
    report = axiscope.calibrate(target="llvm", progress=lambda share, stage: shares.append(share))
    assert report["measured_on"].endswith("(llvm)") and shares == sorted(shares)
    planned = axiscope.plan({"program": {"example": "mlp"}, "hardware": "host"}).to_json()["hardware"]
    assert planned == report["profiles"][0]["hardware"]
    assert len(planned["checked"]) == 4


@pytest.mark.long
def test_busy_cores_are_reported(monkeypatch):
    monkeypatch.setitem(probes.SIZES, "llvm", tiny_sizes("float32"))
    monkeypatch.setattr(probes, "MOST_LINKS", 2)
    monkeypatch.setattr(measuring, "waiting_seconds", time.perf_counter)
    assert "busy for 6 of 6 timings" in axiscope.calibrate(target="llvm")["notes"][-1]


def test_a_table_of_experts_is_fitted_to_the_layer_that_a_plan_has():
    """Its rows are timed from plans on a known profile, so this also shows that the two count the same kernels."""
    truth = {"base": "h100", "expert_speed": 0.3, "expert_seconds": 4e-5}
    lines = ["tokens,hidden,width,chosen,experts,tp,ep,routing,seconds", "8,512,512,2,8,1,2,power_law,1"]
    for tokens, degree in itertools.product((1, 8, 64, 512, 4096, 32768), (1, 2)):
        sizes = {"hidden_size": 2048, "intermediate_size": 1024, "num_local_experts": 16, "num_hidden_layers": 1}
        request = {"program": {"config": sizes | {"model_type": "mixtral"}}, "dims": {"batch": tokens, "seq": 1}}
        plan = axiscope.plan(
            request | {"dtype": "bfloat16", "hardware": truth, "parallel": {"tp": degree, "ep": degree}}
        )
        events = (event for event in plan.prediction.timeline.events if event.work)
        seconds = sum(event.seconds for event in events if ".experts." in event.item.root.node.name)
        lines.append(f"{tokens},2048,1024,2,16,1,{degree},balanced,{seconds}")
    report = axiscope.calibrate({"layers.csv": "\n".join(lines)}, base="h100")
    hardware = report["profiles"][0]["hardware"]
    assert (hardware["expert_speed"], hardware["expert_seconds"]) == pytest.approx((0.3, 4e-5), rel=0.1)
    assert "left out 1 row whose `routing`" in " ".join(report["notes"])
