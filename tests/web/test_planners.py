"""Planners as real processes. They are forks, so they inherit the patch that lets a request say how to misbehave."""

import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

import axiscope
from axiscope_web.settings import MEBIBYTE
from axiscope_web.workers import memory, planners
from web.cases import MLP, MLP_REQUEST, problem
from web.servers import wait_for
from web.workers import kill

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

MEMBER = {"Authorization": "Bearer token"}


class Stage:
    """A server whose planners note each request that they plan, and then do as its first line says."""

    def __init__(self, open_client, folder, monkeypatch):
        self._open_client, self._log, self._go = open_client, folder / "planned", folder / "go"
        self._real_plan = axiscope.plan
        self._log.touch()
        self.threads = ThreadPoolExecutor(8)
        monkeypatch.setattr(axiscope, "plan", self._plan)

    def open(self, **settings):
        self._app = self._open_client(real_planners=True, token="token", **settings).application
        self._app.extensions["axiscope"].start()

    def planners(self):
        return {planner.worker.child.pid for planner in self._app.extensions["axiscope"].planners._planners}

    def post(self, word, route="plan", headers=MEMBER):
        request = MLP_REQUEST | {"program": {"source": f"# {word}\n{MLP}"}}
        return self._app.test_client().post(f"/api/v1/{route}", json=request, headers=headers)

    def begin(self, word, **options):
        """Post in the background, and return once a planner is at work on it."""
        answer = self.threads.submit(self.post, word, **options)
        wait_for(lambda: word in dict(self.planned()))
        return answer

    def planned(self):
        return [(word, int(process)) for word, process in map(str.split, self._log.read_text().splitlines())]

    def release(self):
        self._go.touch()

    def _plan(self, request):
        word = request["program"]["source"].split()[1]
        with self._log.open("a") as log:
            log.write(f"{word} {os.getpid()}\n")
        self._held = b"x" * (200 * MEBIBYTE * (word == "greedy"))
        if word.startswith(("slow", "greedy")):
            wait_for(self._go.exists)
        return {}["private detail"] if word == "faulty" else self._real_plan(request)


@pytest.fixture
def stage(open_client, tmp_path, monkeypatch):
    stage = Stage(open_client, tmp_path, monkeypatch)
    yield stage
    stage.release()
    stage.threads.shutdown()


def test_a_slow_plan_delays_no_other_and_each_is_made_once(stage):
    stage.open()
    slow = [stage.begin("slow", route=route) for route in ("plan", "passes", "charts/traffic")]
    assert stage.post("quick").json["outputs"] == ["y"]
    assert not any(answer.done() for answer in slow)
    stage.release()
    assert [answer.result().status_code for answer in slow] == [200] * 3
    assert stage.post("quick", "passes").status_code == 200
    (_, first), (_, second) = stage.planned()
    assert len({first, second, os.getpid()}) == 3


def test_the_time_limit_costs_one_request(stage):
    stage.open(max_plan_seconds=1)
    assert "Planning was stopped at the time limit of 1 (AXISCOPE_MAX_PLAN_SECONDS)" in problem(stage.post("slow"), 422)
    assert memory.held_bytes(dict(stage.planned())["slow"]) == 0
    assert stage.post("quick").status_code == 200


def test_the_memory_limit(stage):
    stage.open(max_plan_memory_bytes=memory.held_bytes(os.getpid()) + 100 * MEBIBYTE)
    assert "AXISCOPE_MAX_PLAN_MEMORY_BYTES" in problem(stage.post("greedy"), 422)


def test_killed_planners_cost_only_the_request_in_hand_and_are_replaced(stage):
    stage.open(planners=2)
    answer = stage.begin("slow")
    (idle,) = stage.planners() - {dict(stage.planned())["slow"]}
    kill(idle)
    os.kill(dict(stage.planned())["slow"], signal.SIGKILL)
    assert "killed" in problem(answer.result(), 503)
    assert answer.result().retry_after
    assert stage.post("quick").json["outputs"] == ["y"]
    assert "quick" not in dict(stage.planned()), "a spawned planner has no patch"


def test_strangers_leave_a_planner_free_and_few_may_wait(stage, monkeypatch):
    monkeypatch.setattr(planners, "MAX_WAITING", 1)
    monkeypatch.setattr(planners, "PATIENCE_SECONDS", 0.1)
    stage.open(planners=2)
    stage.begin("slow", headers={})
    answers = as_completed(stage.threads.submit(stage.post, word, headers={}) for word in ("first", "second"))
    refused = next(answers).result()
    assert "2 (AXISCOPE_PLANNERS)" in problem(refused, 503)
    assert refused.retry_after
    assert stage.post("member").status_code == 200
    stage.release()
    assert next(answers).result().status_code == 200


def test_a_fault_in_a_planner_is_logged_and_not_shown(stage, caplog):
    stage.open()
    assert "private detail" not in problem(stage.post("faulty"), 500)
    assert "private detail" in caplog.text


def test_planners_start_on_a_full_disk(stage, monkeypatch):
    def refuse(**_):
        raise OSError("No space left on device")

    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    stage.open()
    assert stage.post("quick").status_code == 200
