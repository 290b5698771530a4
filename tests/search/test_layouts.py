"""The search over degrees finds what planning every layout finds, and says clearly when there is none."""

import contextlib
import itertools
import json
import math

import pytest
from typer.testing import CliRunner

import axiscope
from axiscope import AxiscopeError
from axiscope.api.layouts import find_layouts
from axiscope_cli.commands import commands

LLAMA = {
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "num_hidden_layers": 4,
    "vocab_size": 32000,
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "num_hidden_layers": 2}


def request_of(config, workload, dims, gigabytes=80, **figures):
    hardware = {"base": "h100", "memory_bytes": gigabytes * 1e9, "reserve_bytes": 0, **figures}
    return {
        "program": {"config": config},
        "dtype": "bfloat16",
        "workload": workload,
        "dims": dims,
        "hardware": hardware,
    }


def every_parallel(request, devices):
    """Written apart from the search, and with every option on every layout."""
    sizes, trains = [size for size in (1, 2, 4, 8) if size <= devices], request["workload"] == "train"
    for degrees in itertools.product(sizes, repeat=5):
        parallel = dict(zip(("pp", "dp", "fsdp", "cp", "tp"), degrees, strict=True))
        if math.prod(degrees) == devices and (trains or parallel["fsdp"] == 1):
            schedules = ("1f1b", "gpipe", "interleaved", "zero_bubble")
            choices = {
                "ep": sizes if "num_local_experts" in request["program"]["config"] else [1],
                "sequence": [False, True][: 1 + (parallel["tp"] > 1)],
                "context": ["gather", "all_to_all"][: 1 + (parallel["cp"] > 1)],
                "zero": range(3 if trains and parallel["dp"] * parallel["cp"] > 1 else 1),
                "schedule": schedules[: 4 if trains and parallel["pp"] > 1 else 1],
            }
            for chosen in itertools.product(*choices.values()):
                yield parallel | dict(zip(choices, chosen, strict=True))


def most_tokens_a_second(requests, token_seconds=math.inf):
    best = 0
    for request in requests:
        with contextlib.suppress(AxiscopeError):
            prediction, dims = axiscope.plan(request).prediction, request["dims"]
            if prediction.peak_bytes <= prediction.room and prediction.seconds <= token_seconds:
                best = max(best, dims["batch"] * dims.get("seq", 1) / prediction.seconds)
    return best


def assert_true_rows(rows):
    speeds = [row["totals"]["tokens_per_second"] for row in rows]
    assert speeds == sorted(speeds, reverse=True)
    assert all(row["totals"]["fits"] for row in rows)
    assert all(row["totals"] == axiscope.plan(row["request"]).to_json()["totals"] for row in (rows[0], rows[-1]))


@pytest.mark.parametrize(
    ("config", "devices", "batch", "gigabytes", "figures"),
    [
        (LLAMA | {"num_hidden_layers": 1}, 2, 1, 2.6, {}),
        pytest.param(LLAMA, 4, 4, 3.5, {}, marks=pytest.mark.long),
        pytest.param(LLAMA, 4, 8, 2.6, {"devices_per_node": 2}, marks=pytest.mark.long),
        pytest.param(MIXTRAL, 4, 4, 4, {"devices_per_node": 2}, marks=pytest.mark.long),
    ],
)
def test_training_is_as_fast_as_planning_every_layout(config, devices, batch, gigabytes, figures):
    request = request_of(config, "train", {"batch": batch, "seq": 2048}, gigabytes, **figures)
    settings = list(itertools.product((1, 2, 4, 8), ("none", "selective", "full")))
    best = most_tokens_a_second(
        request | {"parallel": parallel, "workload": {"kind": "train", "microbatches": count, "recompute": recompute}}
        for parallel in every_parallel(request, devices)
        for count, recompute in settings
        if count * parallel["dp"] * parallel["fsdp"] <= batch
    )
    rows = axiscope.layouts(request, devices=devices)
    assert rows[0]["totals"]["tokens_per_second"] == pytest.approx(best, rel=1e-3)
    assert_true_rows(rows)


@pytest.mark.parametrize(("config", "limit"), [(LLAMA, 8e-4), (LLAMA, None), (MIXTRAL, 6e-4), (MIXTRAL, None)])
@pytest.mark.long
def test_decoding_is_as_fast_as_planning_every_layout(config, limit):
    request = request_of(config, "decode", {"context": 4096}, 2)
    best = most_tokens_a_second(
        (
            request | {"parallel": parallel, "dims": {"context": 4096, "batch": each * parallel["dp"]}}
            for parallel in every_parallel(request, 4)
            if not parallel["sequence"] and parallel["context"] == "gather"
            for each in (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
        ),
        limit or math.inf,
    )
    rows = axiscope.layouts(request, devices=4, token_seconds=limit)
    assert rows[0]["totals"]["tokens_per_second"] >= best > 0
    assert all(row["totals"]["seconds"] <= (limit or math.inf) for row in rows)
    assert_true_rows(rows)


def test_a_limit_on_the_first_token_rules_out_a_copy_on_each_device():
    request = request_of(LLAMA | {"num_hidden_layers": 1}, "decode", {"context": 16384})
    free = axiscope.layouts(request, devices=2)[0]
    limit = 0.9 * free["first_token_seconds"]
    rows = axiscope.layouts(request, devices=2, first_token_seconds=limit)
    assert free["request"]["parallel"] == {"dp": 2}
    assert all(row["first_token_seconds"] <= limit for row in rows)
    with pytest.raises(AxiscopeError, match=r"meets the limits on time.* takes .* a token, and .* for the first"):
        axiscope.layouts(request, devices=2, token_seconds=1e-6)


def test_each_row_says_why_it_is_slower_and_rows_arrive_one_by_one():
    reports = []
    request = request_of(LLAMA | {"num_hidden_layers": 2}, "forward", {"batch": 1, "seq": 512}, devices_per_node=1)
    rows = axiscope.layouts(request, devices=2, progress=reports.append)
    whys = {next(iter(row["request"]["parallel"])): row["why"] for row in rows}
    assert rows[0]["why"].startswith("It is the fastest")
    assert "waits for collectives over `tp`" in whys["tp"]
    assert "stages wait for each other" in whys["pp"]
    assert {len(report["layouts"]) for report in reports} == {0, 1, 2, 3}


@pytest.mark.long
def test_only_what_a_framework_runs_is_offered():
    request = request_of(LLAMA | {"num_hidden_layers": 2}, "train", {"batch": 4, "seq": 512})
    for row in axiscope.layouts(request, devices=2, framework="megatron"):
        assert "pretrain_gpt.py" in axiscope.plan(row["request"]).export("megatron")
    with pytest.raises(AxiscopeError, match="vLLM"):
        axiscope.layouts(request, devices=2, framework="vllm")


def test_the_command_prints_each_layouts_flags_and_saves_the_best(tmp_path):
    config, saved = tmp_path / "config.json", tmp_path / "best.json"
    config.write_text(json.dumps(MIXTRAL | {"num_hidden_layers": 1}))
    asked = [str(config), "--workload", "prefill", "--dim", "seq=8192", "--dtype", "bfloat16"]
    printed = CliRunner().invoke(commands, ["layouts", *asked, "--devices", "2", "-o", str(saved)]).stdout
    flags = next(line for line in printed.splitlines() if line.startswith("1. ")).split()[1:]
    replanned = json.loads(CliRunner().invoke(commands, ["plan", *asked, *flags, "--json"]).stdout)
    assert replanned["totals"] == axiscope.plan(json.loads(saved.read_text())).to_json()["totals"]


def test_if_nothing_fits_it_names_the_fewest_devices_that_would():
    request = request_of(LLAMA, "decode", {"context": 128}, 0.3)
    report = find_layouts(request, 1)
    assert f"is {report['fewest_devices']}." in report["refusal"]
    assert axiscope.layouts(request, devices=report["fewest_devices"])
    assert not any(find_layouts(request, fewer)["layouts"] for fewer in range(2, report["fewest_devices"]))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"devices": 7}, "No layout uses 7 devices.* the batch of 2.* nearest count below that has one is 6"),
        ({}, {"devices": 0}, "`devices` is a whole number"),
        ({}, {"devices": 2.5}, "`devices` is a whole number"),
        ({}, {"devices": 2, "token_seconds": 1}, "goes with the workload `decode`"),
        ({}, {"devices": 2, "first_token_seconds": -1}, "a positive number"),
        ({}, {"devices": 2, "framework": "jax"}, "no framework `jax`"),
        ({"dims": {"seq": 64}}, {"devices": 2}, "Give the global `batch`"),
        ({"program": {"example": "mlp"}, "dims": {}, "dtype": None}, {"devices": 2}, "for a language model"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(AxiscopeError, match=message):
        axiscope.layouts(request_of(LLAMA, "train", {"batch": 2, "seq": 64}) | change, **options)
