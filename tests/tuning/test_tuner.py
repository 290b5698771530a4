"""Searching, measuring and recording. No test depends on which schedule is really faster."""

import itertools
import json
import math
import os
import re
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError, Target
from axiscope.runtime import bench, listing
from axiscope.runtime.assembly import schedules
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
    return planned.builder().executable().launches[-1].workload


def pretend(monkeypatch, answer):
    """Measurements that a test decides."""
    monkeypatch.setattr(measuring.Measurer, "ask", lambda self, task, seconds: answer(task))
    monkeypatch.setattr(measuring.Measurer, "start", lambda self: None)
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
    report = axiscope.tune({"program": {"source": TWO}}, trials=96)
    big, small = report["kernels"]
    assert sorted(big["trial_numbers"] + small["trial_numbers"]) == list(range(1, 97))
    times = [step["seconds"] for step in report["best_so_far"]]
    assert times == sorted(times, reverse=True) and (times[0], times[-1]) == (
        report["before_seconds"],
        report["after_seconds"],
    )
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


def store_the_releases_record():
    """Gives its trace."""
    stored = (Path(__file__).parent / "record_format_1.json").read_text()
    path = records._folder(Target("llvm"), workload_of(plan(MATMUL, 1))) / records._name(Target("llvm"))
    path.parent.mkdir(parents=True)
    path.write_text(stored)
    return read_trace(json.loads(stored)["trace"])


@pytest.mark.parametrize("others", [1.5, 0.9])
def test_a_record_that_loses_goes_and_only_what_beats_the_default_takes_its_place(others, monkeypatch):
    old = store_the_releases_record()
    pretend(monkeypatch, lambda task: 1.8 if task.trace == old else others)
    report = axiscope.tune({"program": {"source": MATMUL}}, trials=8)
    assert report["notes"] == ["The stored winner of `y` was deleted. It took up to 1.80× the default's time."]
    assert report["after_seconds"] == min(others, 1) * report["before_seconds"]
    kernel = main_kernel(plan(MATMUL, 1))
    assert kernel["implementation"] == ("tuned" if others < 1 else "tiled") and read_trace(kernel["trace"]) != old


@pytest.mark.parametrize("has_record", [False, True])
def test_busy_cores_crown_no_winner_and_depose_none(has_record, monkeypatch):
    def answer(task):
        if task.action == "confirm":
            raise bench.BusyError(bench.BUSY)
        return 0.5

    old = store_the_releases_record() if has_record else None
    pretend(monkeypatch, answer)
    notes = axiscope.tune({"program": {"source": MATMUL}}, trials=8)["notes"]
    assert "tune again when they are free" in notes[0] and len(notes) == 1 + has_record
    assert records.find_record(Target("llvm"), workload_of(plan(MATMUL, 1))) == old


@pytest.mark.parametrize(("waits", "ratios"), [([0, 9, 0, 9, 9, 0], [0, 2, 5]), ([9] * 11 + [0], None)])
def test_a_race_counts_only_if_no_thread_waited_for_a_core(waits, ratios, monkeypatch):
    readings, races = itertools.accumulate(each for wait in waits for each in (0, wait * 1000)), itertools.count()
    monkeypatch.setattr(bench, "waiting_seconds", lambda: next(readings))
    monkeypatch.setattr(bench, "race", lambda *arguments, **keywords: (next(races), 1))
    with pytest.raises(bench.BusyError) if ratios is None else nullcontext():
        assert bench.duel(None, SimpleNamespace(is_on_host=True)) == ratios


@pytest.mark.parametrize(("duel", "stays"), [([1.8, 1.7, 1.9], False), ([1.8, 0.9, 1.9], True)])
def test_timing_a_kernel_deletes_a_record_that_loses_every_race(duel, stays, monkeypatch):
    store_the_releases_record()
    monkeypatch.setattr(listing, "race", lambda rivals, *_, **__: [1.8, *[1.0] * (len(rivals) - 1)])
    monkeypatch.setattr(listing, "duel", lambda tuned, default: duel)
    tuned, *_ = plan(MATMUL, 1).time_kernel("y")
    assert (tuned["implementation"], tuned["error"] is None) == ("tuned", stays)
    assert main_kernel(plan(MATMUL, 1))["implementation"] == ("tuned" if stays else "tiled")


@pytest.mark.parametrize("way", ["request", "block"])
@pytest.mark.parametrize("chosen", ["tiled", "naive", "tuned", "online"])
def test_the_report_says_whether_a_strategy_hides_the_winner(chosen, way, monkeypatch):
    pretend(monkeypatch, by_rows)
    planned = plan(MATMUL, 1, strategies={"matmul": {"llvm": chosen}} if way == "request" else None)
    with axiscope.TempOpStrategy("matmul", "llvm", chosen) if way == "block" else nullcontext():
        report = axiscope.tune(planned, trials=8)
        used = main_kernel(planned)["implementation"]
    assert report["kernels"][0]["overridden_by"] == (None if used == "tuned" else used)
    assert [f"chooses `{used}`" in note for note in report["notes"]] == [True] * (chosen in ("tiled", "naive"))


@pytest.mark.parametrize("target", ["llvm", "blas", "vulkan"])
def test_no_timing_is_of_a_first_run(target, monkeypatch):
    def run(self):
        self.runs = getattr(self, "runs", 0) + 1
        return 1e-3 if self.runs > 1 else 1.352

    monkeypatch.setattr(bench.Timed, "_run", run)
    planned = plan(script("y = R.matmul(x, w)\nreturn y", x=(2, 4), w=(4, 2)), 1, devices={"*": target})
    backend, workload = Target(target).backend, workload_of(planned)
    with Bench(Target(target), workload) as opened:
        timed = opened.compile(list(schedules(backend, workload).values())[-1])
        assert bench.race([timed], 0) == bench.race([timed], 0) == [1e-3]


def test_a_winner_with_wrong_numbers_is_refused():
    workload, other = (
        workload_of(plan(MATMUL, 1)),
        workload_of(plan(MATMUL.replace("R.matmul(x, w)", "-R.matmul(x, w)"), 1)),
    )
    target = Target("llvm")
    with Bench(target, workload) as opened, Bench(target, other) as different:
        wrong = different.compile(target.backend.replay(other, ()))
        with pytest.raises(AxiscopeError, match="numbers differ"):
            measuring._measure(measuring.Task("confirm", "llvm", workload, ()), opened, wrong)


def test_rivals_may_share_a_kernel():
    workload, target = workload_of(plan(MATMUL, 1)), Target("llvm")
    with Bench(target, workload) as opened:
        first, second = (opened.compile(target.backend.implementations["tiled"](workload)) for _ in range(2))
        assert opened.agree(first, second)


@pytest.mark.parametrize(("sent", "message"), [(signal.SIGSTOP, "time limit"), (signal.SIGKILL, "crashed")])
def test_a_worker_that_hangs_or_dies_costs_one_candidate(sent, message):
    measurer, task = measuring.Measurer(1), measuring.Task("default", "llvm", workload_of(plan(MATMUL, 1)))
    try:
        measurer.ask(task, 120)
        os.kill(measurer._workers[0].child.pid, sent)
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
        "made = axiscope.plan({'program': {'example': 'attention'}}).builder().executable()\n"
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
        ("split i0 4\nvectorize i0.1\nsplit i1 2", "Step 2, `vectorize i0.1`: .*only the innermost"),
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


def test_a_clear_loser_loses_on_busy_cores_too(monkeypatch):
    readings = itertools.count(step=1000)
    monkeypatch.setattr(bench, "waiting_seconds", lambda: next(readings))
    monkeypatch.setattr(bench, "race", lambda *arguments, **keywords: (1.8, 1))
    assert set(bench.duel(None, SimpleNamespace(is_on_host=True))) == {1.8}
