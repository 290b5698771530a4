"""Tuning and edited schedules, over REST and on the command line. No test depends on which schedule is faster."""

import json
import os
import pty
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import plotly.io
import pytest
from typer.testing import CliRunner

import axiscope
from axiscope.runtime.listing import distinct_kernels
from axiscope.targets.records import save_record
from axiscope.tuning import MAX_TRIALS, tuner
from axiscope.tuning.progress import without_trials
from axiscope_cli.commands import commands
from axiscope_web.pictures import charts
from axiscope_web.storage.store import Database
from web.cases import BROKEN, MARKUP, MLP, problem
from web.servers import COMMAND, wait_for
from web.test_jobs import ended, submit

REQUEST = {"program": {"source": MLP}}


def kernel_row(name, before, after, trials, target="llvm"):
    trace = [["split", "i0", 2]] if after != before else None
    figures = {"flops": 8e6, "bytes": 4e5, "before_seconds": before, "after_seconds": after, "share": 0.5}
    winner = {"trace": trace, "overridden_by": None}
    history = {"trial_seconds": list(trials.values()), "trial_numbers": list(trials)}
    return {"name": name, "target": target, "launches": 1, **history, **winner, **figures}


def report_of(*kernels):
    return {
        "finished": False,
        "trials": sum(len(kernel["trial_seconds"]) for kernel in kernels),
        "budget": 8,
        "seconds": 1.0,
        "before_seconds": sum(kernel["before_seconds"] or 0 for kernel in kernels),
        "after_seconds": sum(kernel["after_seconds"] or 0 for kernel in kernels),
        "best_so_far": [{"trial": 0, "seconds": 6e-3}, {"trial": 2, "seconds": 5e-3}],
        "kernels": list(kernels),
        "stages": [{"name": "Sample", "candidates": 9, "refused": 2, "seconds": 0.1, "reasons": {"[red]no\x1b": 2}}],
        "notes": [],
    }


# Two defaults are timed, then come a trial of each, a confirmed win, and a trial that fails.
STORY = [
    report_of(kernel_row("b", 2e-3, 2e-3, {}), kernel_row(MARKUP, None, None, {})),
    report_of(kernel_row(MARKUP, 4e-3, 4e-3, {}), kernel_row("b", 2e-3, 2e-3, {})),
    report_of(kernel_row(MARKUP, 4e-3, 4e-3, {1: 8e-3}), kernel_row("b", 2e-3, 2e-3, {})),
    report_of(kernel_row(MARKUP, 4e-3, 4e-3, {1: 8e-3}), kernel_row("b", 2e-3, 2e-3, {2: 5e-4})),
    report_of(kernel_row(MARKUP, 4e-3, 4e-3, {1: 8e-3}), kernel_row("b", 2e-3, 1e-3, {2: 5e-4})),
    report_of(kernel_row(MARKUP, 4e-3, 4e-3, {1: 8e-3, 3: None}), kernel_row("b", 2e-3, 1e-3, {2: 5e-4})),
]


def named(figure):
    return {trace.name: trace for trace in plotly.io.from_json(json.dumps(figure)).data}


def test_the_best_so_far_follows_confirmed_wins_and_not_lucky_trials():
    report = STORY[-1]
    marks, line = named(charts.best_so_far_chart(report)).values()
    assert (marks.x, marks.y) == ((1, 2), (0.5, 4))
    assert (line.x, line.y) == ((0, 2, 3), pytest.approx((1, 1.2, 1.2)))
    assert "<a" not in marks.hovertext[0]


def test_thousands_of_trials_make_a_small_chart_and_a_small_poll():
    kernel = kernel_row("a", 1e-3, 1e-3, dict.fromkeys(range(1, 20_001), 1e-3))
    report = report_of(kernel) | {"best_so_far": [{"trial": 0, "seconds": 1e-3}]}
    figure = charts.best_so_far_chart(report)
    assert len(figure["data"][0]["x"]) == 1000
    assert "One mark in 20" in figure["layout"]["meta"]["summary"]
    assert len(json.dumps(without_trials(report))) < 1000


def test_the_roofline_has_measured_marks_under_a_nominal_roof():
    traces = named(charts.tuned_roofline_chart(STORY[-1], cores=4))
    assert (traces["before"].x, traces["before"].y) == ((20, 20), (2e9, 4e9))
    assert (traces["after"].y, traces["after"].customdata) == ((8e9,), ({"kernel": "b"},))
    assert (traces["nominal roof"].x[1], traces["nominal roof"].y[1]) == (5, 400e9)

    on_gpu = charts.tuned_roofline_chart(report_of(kernel_row("a", 1e-3, 1e-3, {}, "cuda:0")), cores=4)
    assert "nominal roof" not in named(on_gpu)
    unmeasured = report_of(kernel_row("a", None, None, {}, "cuda:0"))
    assert charts.tuned_roofline_chart(unmeasured, 4)["data"] == charts.best_so_far_chart(unmeasured)["data"] == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        *(({"kind": "tune", "trials": trials}, "`trials`") for trials in (0, tuner.MAX_TRIALS + 1, 1.5, True, "8")),
        ({"kind": "run", "trials": 8}, "takes `trials`"),
        ({"kind": "tune", "schedule": ""}, "takes `schedule`"),
        ({"kind": "time", "kernel": "y", "schedule": "[["}, "not valid JSON"),
        ({"kind": "time", "kernel": "y", "schedule": [["split", 1.5]]}, "A step is"),
        ({"kind": "time", "kernel": "y", "schedule": 3}, "list of"),
    ],
)
def test_bad_trials_and_schedules_are_refused_at_once(client, fields, cause):
    assert cause in problem(client.post("/api/v1/jobs", json={"request": REQUEST, **fields}), 422)


def test_a_job_reports_as_it_goes_and_a_cancelled_one_keeps_its_report(open_client, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    client = open_client()
    url = submit(client, REQUEST, "tune", trials=MAX_TRIALS)
    wait_for(lambda: (client.get(url).json["result"] or {}).get("trials"))
    running = client.get(url).json
    assert (running["state"], running["result"]["finished"]) == ("running", False)
    assert running["progress"] == running["result"]["trials"] / MAX_TRIALS
    assert "trial_seconds" not in running["result"]["kernels"][0]
    assert client.get(f"{url}/best-so-far").json["data"]
    assert list(tmp_path.glob("axiscope-*/axiscope-*")), "the candidates' folder"

    cancelled = client.delete(url).json
    report = cancelled["result"]
    assert cancelled["state"] == "cancelled"
    numbers = sorted(number for kernel in report["kernels"] for number in kernel["trial_numbers"])
    assert numbers == list(range(1, report["trials"] + 1)) != []
    wait_for(lambda: not list(tmp_path.glob("axiscope-*")))
    later = open_client()
    assert later.get(url).json == cancelled
    before = named(later.get(f"{url}/roofline").json)["before"]
    assert before.y == tuple(kernel["flops"] / kernel["before_seconds"] for kernel in report["kernels"])


@pytest.mark.long
def test_a_job_that_passes_its_time_limit_keeps_its_report(client, monkeypatch):
    url = submit(client, REQUEST, "tune", trials=MAX_TRIALS)
    wait_for(lambda: client.get(url).json["result"])
    clock = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 600)
    job = ended(client, url)
    assert (job["state"], job["result"]["finished"]) == ("failed", False)
    assert "time limit" in job["error"]


def test_an_edited_schedule_is_timed_as_text_or_json_or_refused_with_its_step(client):
    for schedule in ("# mine\r\nsplit i0 4\r\n", [["split", "i0", 4]]):
        _, edited = ended(client, submit(client, REQUEST, "time", kernel="y", schedule=schedule))["result"]["timings"]
        assert (edited["implementation"], edited["error"]) == ("edited", None)
        assert edited["seconds"] > 0
        assert "range(4)" in edited["code"]["loops"]
    own = axiscope.plan(REQUEST).kernels()[-1]["trace"]  # both rivals are then one compiled kernel
    timings = ended(client, submit(client, REQUEST, "time", kernel="y", schedule=own))["result"]["timings"]
    assert [row["error"] for row in timings] == [None, None]
    url = submit(client, REQUEST, "time", kernel="y", schedule="split i0 4\nvectorize nowhere")
    assert ended(client, url)["error"].startswith("Step 2, `vectorize nowhere`")
    assert "no tuning report" in problem(client.get(f"{url}/roofline"), 409)
    url = submit(client, {"program": {"source": BROKEN}}, "tune")
    assert "missing" in ended(client, url)["error"]
    assert "no tuning report" in problem(client.get(f"{url}/best-so-far"), 409)


def test_a_remembered_listing_hides_no_record_of_another_process(client, data_directory):
    def listed():
        kernel = client.post("/api/v1/kernels", json=REQUEST).json["kernels"][-1]
        return kernel["implementation"], kernel["trace"]

    default = listed()
    (launch,) = distinct_kernels(axiscope.plan(REQUEST).builder().executable())["y"]
    for factor in (2, 4):
        save_record(launch.site.target, launch.workload, (("split", "i0", factor),), 1, 2)
        assert listed() == ("tuned", [["split", "i0", factor]])
    (record,) = data_directory.glob("tuning/*/*.json")
    record.unlink()
    assert listed() == default


def test_jobs_stored_before_tuning_existed_still_open(client, data_directory):
    job = {"id": "a", "kind": "time", "state": "done", "progress": 1, "stage": "Done", "error": None}
    job["result"] = {"timings": [{"implementation": "naive", "seconds": 0.1, "error": None}]}
    Database(data_directory).save_job("a", job)
    assert client.get("/api/v1/jobs/a").json == job


@pytest.fixture
def script(tmp_path, data_directory):
    Path(tmp_path, "mlp.py").write_text(MLP)
    return str(tmp_path / "mlp.py")


def test_the_command_prints_the_report_as_json(script):
    result = CliRunner().invoke(commands, ["tune", script, "--trials", "2", "--mesh", "tp=2", "--json"])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["finished"], report["trials"]) == (0, True, 2)
    assert report["best_so_far"][-1]["seconds"] == report["after_seconds"]
    assert {kernel["launches"] for kernel in report["kernels"]} == {2}


def test_the_command_s_tables_have_the_report_s_figures(script, monkeypatch):
    def tune(request, trials, progress):
        for report in STORY:
            progress(report)
        return STORY[-1] | {"finished": True}

    monkeypatch.setattr(axiscope, "tune", tune)
    lines = [" ".join(line.split()) for line in CliRunner().invoke(commands, ["tune", script]).stdout.splitlines()]
    assert "b 1 1 50% 2 ms 1 ms 2.00× 8 G" in lines
    assert "Sample 9 2 100 ms" in lines
    assert r"Sample refused 2: [red]no\x1b" in lines
    assert "These kernels together: 6 ms before, 5 ms after, 1.20× as fast." in lines
    assert "Later runs use the stored winner of 1 kernel." in lines


def test_the_command_does_not_say_that_a_hidden_winner_is_used(script, monkeypatch):
    kernels = [kernel | {"overridden_by": kernel["trace"] and "naive"} for kernel in STORY[-1]["kernels"]]
    monkeypatch.setattr(axiscope, "tune", lambda *arguments: STORY[-1] | {"finished": True, "kernels": kernels})
    result = CliRunner().invoke(commands, ["tune", script])
    assert result.exit_code == 0 and "as fast" in result.stdout and "Later runs" not in result.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
@pytest.mark.long
def test_a_terminal_shows_the_search_live_and_a_stop_prints_the_report(script, stop, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    near, far = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "tune", script, "--trials", "100000"],
        stdout=subprocess.PIPE,
        stderr=far,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100", "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    ) as process:
        os.close(far)
        try:
            shown = b""
            while b"Best so far" not in shown.partition(b" of 100,000")[2]:
                shown += os.read(near, 1 << 16)
            assert list(scratch.iterdir())
            process.send_signal(stop)
            printed = process.communicate(timeout=60)[0].decode()
        finally:
            process.kill()
            os.close(near)
    assert process.returncode == 130
    assert "Stopped after" in printed
    assert "Measure" in printed
    assert list(scratch.iterdir()) == []
