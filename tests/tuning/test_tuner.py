"""Searching, measuring and recording. No test depends on which schedule is really faster."""

import json
import math
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError, Target
from axiscope.runtime.bench import Bench
from axiscope.targets import records
from axiscope.targets.space import DesignSpace, read_trace
from axiscope.tuning import measuring, tuner
from axiscope.tuning.evolution import SAMPLE, Evolution
from axiscope.tuning.funnel import Funnel
from programs import assert_right, plan, script

MATMUL = script("y = R.matmul(x, w)\nreturn y", x=(50, 40), w=(40, 70))
TWO = script("big = R.matmul(x, w)\nsmall = R.matmul(big, v)\nreturn small", x=(50, 40), w=(40, 70), v=(70, 30))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path))
    return tmp_path


def main_kernel(planned):
    return next(kernel for kernel in planned.kernels() if kernel["implementations"])


def workload_of(planned):
    return planned._builder().executable().launches[-1].workload


def pretend(monkeypatch, answer):
    """Measurements that a test decides."""
    monkeypatch.setattr(measuring.Measurer, "ask", lambda self, task, seconds: answer(task))
    monkeypatch.setattr(measuring._Worker, "start", lambda self: None)
    monkeypatch.setattr(measuring.Measurer, "compile", lambda self, tasks, seconds: None)


def by_rows(task):
    """Five rows in the tile is the best, and the default is beaten by much."""
    rows = next((step[2] for step in task.trace if step[:2] == ("split", "i0")), 1)
    return 1e-3 * task.workload.form.shape[1] ** 2 if task.action == "default" else 0.5 + abs(rows - 5) / 10


def test_a_real_search_measures_in_a_worker_and_reports_every_stage(data):
    reports = []
    report = axiscope.tune({"program": {"source": MATMUL}}, trials=6, progress=reports.append)
    (kernel,) = json.loads(json.dumps(report))["kernels"]
    stages = {stage["name"]: stage for stage in report["stages"]}
    assert list(stages) == ["Sample", "VerifyRegisters", "Measure", "Confirm"]
    assert (stages["Measure"]["candidates"], stages["Measure"]["refused"]) == (6, 0)
    assert (
        all(seconds > 0 for seconds in kernel["trial_seconds"]) and kernel["after_seconds"] <= kernel["before_seconds"]
    )
    assert {each["trials"] for each in reports} == set(range(7)) and report["finished"] and not reports[-1]["finished"]
    assert (main_kernel(plan(MATMUL, 1))["implementation"] == "tuned") == bool(kernel["trace"])
    assert_right(plan(MATMUL, 1))


def test_later_builds_use_the_winner_and_other_kernels_do_not(monkeypatch):
    pretend(monkeypatch, by_rows)
    (row,) = axiscope.tune({"program": {"source": MATMUL}}, trials=48)["kernels"]
    planned = plan(MATMUL, 1)
    kernel = main_kernel(planned)
    assert row["after_seconds"] == min(row["trial_seconds"]) < 0.7 * row["before_seconds"]
    assert (kernel["implementation"], kernel["trace"]) == ("tuned", row["trace"])
    assert_right(planned)
    assert main_kernel(plan(MATMUL, 2, {"w": "S[1]"}))["implementation"] == "tiled"
    assert main_kernel(plan(MATMUL, 1, strategies={"matmul": {"llvm": "tiled"}}))["implementation"] == "tiled"
    attached = Target("llvm").backend.attached()[0]
    monkeypatch.setattr(Target("llvm").backend, "attached", lambda: [attached | {"name": "Another CPU"}])
    assert main_kernel(planned)["implementation"] == "tiled"


def test_trials_go_where_the_time_is(monkeypatch):
    pretend(monkeypatch, by_rows)
    big, small = axiscope.tune({"program": {"source": TWO}}, trials=96)["kernels"]
    assert (big["name"], round(big["share"], 2)) == ("big", 0.84)
    assert (len(big["trial_seconds"]), len(small["trial_seconds"])) == (80, 16)


def test_a_lucky_trial_crowns_no_winner(monkeypatch, data):
    pretend(monkeypatch, lambda task: {"default": 1.0, "trial": 0.5, "confirm": 1.0}[task.action])
    report = axiscope.tune({"program": {"source": MATMUL}}, trials=8)
    assert report["stages"][-1]["refused"] == 2 and report["after_seconds"] == 1.0 and not (data / "tuning").exists()


def test_a_cancelled_search_keeps_what_it_found_and_the_next_must_beat_it(monkeypatch):
    def cancel(report):
        if report["kernels"][0]["trace"]:
            raise KeyboardInterrupt

    pretend(monkeypatch, by_rows)
    with pytest.raises(KeyboardInterrupt):
        axiscope.tune({"program": {"source": MATMUL}}, trials=1000, progress=cancel)
    kept = main_kernel(plan(MATMUL, 1))["trace"]
    pretend(monkeypatch, lambda task: 0.5 if json.loads(json.dumps(task.trace)) == kept else 0.6)
    axiscope.tune({"program": {"source": MATMUL}}, trials=16)
    assert main_kernel(plan(MATMUL, 1))["trace"] == kept


def test_a_winner_with_wrong_numbers_is_refused():
    workload, other = (
        workload_of(plan(MATMUL, 1)),
        workload_of(plan(MATMUL.replace("R.matmul(x, w)", "-R.matmul(x, w)"), 1)),
    )
    target = Target("llvm")
    with Bench(target, workload) as bench, Bench(target, other) as different:
        wrong = different.compile(target.backend.replay(other, ()))
        with pytest.raises(AxiscopeError, match="numbers differ"):
            measuring._measure(measuring.Task("confirm", "llvm", workload, ()), bench, wrong)


def test_rivals_may_share_a_kernel():
    workload, target = workload_of(plan(MATMUL, 1)), Target("llvm")
    with Bench(target, workload) as bench:
        first, second = (bench.compile(target.backend.implementations["tiled"](workload)) for _ in range(2))
        assert bench.agree(first, second)


@pytest.mark.parametrize(("sent", "message"), [(signal.SIGSTOP, "time limit"), (signal.SIGKILL, "crashed")])
def test_a_worker_that_hangs_or_dies_costs_one_candidate(sent, message):
    measurer, task = measuring.Measurer(1), measuring.Task("default", "llvm", workload_of(plan(MATMUL, 1)))
    try:
        measurer.ask(task, 120)
        os.kill(measurer._workers[0]._process.pid, sent)
        with pytest.raises(AxiscopeError, match=message):
            measurer.ask(task, 0.5)
        assert measurer.ask(task, 120) > 0
    finally:
        measurer.close()


def test_the_cost_model_beats_random_search():
    class Candidate:
        def __init__(self, decisions):
            self.trace = tuple(decisions.values())

    def time(trace):
        return math.exp(sum(abs(value - best) for value, best in zip(trace, (2, 7, 4, 0, 5), strict=True)) / 20)

    space, guided, blind = DesignSpace({name: range(8) for name in "abcde"}, Candidate, []), [], []
    for seed in range(5):
        search, times = Evolution(space, Funnel([SAMPLE]), seed), []
        for _ in range(8):
            for genes, trace in search.propose(8):
                times.append(time(trace))
                search.learn(genes, times[-1])
        guided.append(min(times))
        blind.append(min(time(search.sample()) for _ in range(64)))
    assert max(guided) < 1.11 < np.median(blind)


def test_a_record_of_format_1_still_applies(data):
    """The digest and the trace are as a release stored them."""
    workload, target = workload_of(plan(MATMUL, 1)), Target("llvm")
    assert records.workload_digest(workload) == "0e6181aef2cf6830a06ef911"
    path = data / "tuning" / "llvm-0e6181aef2cf6830a06ef911" / records._name(target)
    path.parent.mkdir(parents=True)
    stored = (Path(__file__).parent / "record_format_1.json").read_text()
    path.write_text(stored)
    assert main_kernel(plan(MATMUL, 1))["trace"] == json.loads(stored)["trace"]
    assert_right(plan(MATMUL, 1))
    for damaged in (stored[:-20], stored.replace("i1.1.1", "i9"), "[]"):
        path.write_text(damaged)
        assert main_kernel(plan(MATMUL, 1))["implementation"] == "tiled"


def test_a_workloads_digest_is_the_same_in_any_process():
    code = (
        "import axiscope; from axiscope.targets.records import workload_digest\n"
        "made = axiscope.plan({'program': {'example': 'attention'}})._builder().executable()\n"
        "print([workload_digest(launch.workload) for launch in made.launches])"
    )
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", code], env=each) for each in environments}) == 1


@pytest.mark.parametrize("trials", [0, 2.5, True, tuner.MAX_TRIALS + 1])
def test_a_bad_number_of_trials(trials):
    with pytest.raises(AxiscopeError, match="`trials` is a whole number"):
        axiscope.tune({"program": {"source": MATMUL}}, trials)


def test_a_trace_replays_from_text_and_from_json():
    planned = plan(MATMUL, 1)
    kernel = main_kernel(planned)
    typed = "\ufeff# mine\r\n  " + kernel["code"]["schedule"].replace("\n", "  # why\r\n\r\n").replace(" ", "\t")
    assert read_trace(typed) == read_trace(json.dumps(kernel["trace"])) == read_trace(kernel["trace"])
    changed = re.sub(r"split k0 \d+", "split k0 1", kernel["code"]["schedule"])  # the default depends on the CPU
    chosen, edited = planned.time_kernel("y", changed)
    assert (chosen["implementation"], edited["implementation"]) == ("tiled", "edited")
    assert edited["seconds"] > 0 and edited["code"]["asm"] != kernel["code"]["asm"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("split i0 4\nsplit i9 2", "Step 2, `split i9 2`: .*no loop `i9`"),
        ("tensorize", "no step `tensorize` here. There are accumulate"),
        ("__class__", "no step"),
        ("split i0", "`split` takes NAME FACTOR"),
        ("split i0 -1", "`split` takes NAME FACTOR"),
        ("split i0 0", "positive factor"),
        ("reorder i0 1", "`reorder` takes NAMES…"),
        ("accumulate\nparallel k0", "outermost"),
        ("accumulate\nreorder k0 i0 i1\nparallel k0", "runs in order"),
        ("pack 7", "cannot be packed"),
        ("online 8 8 2", "attention"),
        ('[["split", "i0", 1.5]]', "A step is a name"),
        ("[[", "not valid JSON"),
        ("unroll i0\n" * 300, "at most 256 steps"),
    ],
)
def test_an_illegal_step_is_refused_with_its_reason(text, reason):
    with pytest.raises(AxiscopeError, match=reason):
        plan(MATMUL, 1).time_kernel("y", text)
