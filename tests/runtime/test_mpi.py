"""Real MPI ranks on this machine."""

import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.runtime.mpi.launcher import _library_path, launch
from programs import kinds, plan, script
from random_placements import FIRST_LEAN_SEED, random_mesh, random_plan
from runtime.checkpoints import IDS, write_gpt2

LOOKUP = script("y = R.take(table, ids, axis=0)\nreturn y", ids=(4,), table=(8, 4))
TABLE = np.arange(32, dtype="float32").reshape(8, 4)
AXISCOPE = [sys.executable, "-m", "axiscope_cli"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def network_sockets(pid):
    links = {str(path.readlink()) for path in Path(f"/proc/{pid}/fd").iterdir() if path.is_socket()}
    tables = (Path(f"/proc/net/{name}") for name in ("tcp", "tcp6", "udp", "udp6"))
    rows = [row.split() for table in tables if table.exists() for row in table.read_text().splitlines()[1:]]
    return [row[1] for row in rows if f"socket:[{row[9]}]" in links]


def plans_on_four_devices(first):
    for seed in itertools.count(first):
        if random_mesh(random.Random(seed)).size <= 4:  # the first mesh, with no need to plan
            planned, _, arrays, _ = random_plan(seed)
            if len(planned.partition.program.devices) == 4:
                yield seed, planned, {node.name: array for node, array in arrays.items() if node.role != "constant"}


@pytest.mark.long
@pytest.mark.parametrize("first", [0, FIRST_LEAN_SEED])
def test_random_plans_match_the_local_engine(tmp_path, first):
    """The local runs come first, so that no rank compiles while three others spin."""
    expected, exchanges = {}, [set(), set()]  # of the plans with whole messages, and of those with parts
    for seed, planned, inputs in itertools.islice(plans_on_four_devices(first), 25):
        exchanges[len(expected) % 2].update(kinds(planned))
        with planned.build(1) as local:
            expected[seed] = local(inputs)
    assert all(each >= {"all_reduce", "all_gather", "all_to_all", "permute"} for each in exchanges)
    with (tmp_path / "log").open("wb") as log:
        command = [sys.executable, "-m", "mpi4py", "-m", "runtime.random_ranks", str(tmp_path), *map(str, expected)]
        ranks = list(launch(command, 4, log))
    try:
        assert ranks[0].has_ended(600) and ranks[0].kill() == 0, (tmp_path / "log").read_text()
    finally:
        for rank in ranks:
            rank.kill()
    for seed, outputs in expected.items():
        for got, wanted in zip(np.load(tmp_path / f"{seed}.npz").values(), outputs, strict=True):
            bound = 1e-5 * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, wanted, rtol=0, atol=bound, strict=True, err_msg=f"seed {seed}")


def test_sixteen_bit_sums_and_a_maximum_with_nan_are_the_local_engines():
    source = script(
        "s = R.matmul(x, w)\nr = R.matmul(x, w)\nm = R.max(n, axis=1)\nreturn (s, r, m)", x=(5, 12), w=(12, 7), n=(4, 6)
    ).replace("float32", "bfloat16")
    rules = {"x": "S[1]", "s": "R", "r": "S[1]", "n": "S[1]"}
    normal = np.random.default_rng(0).normal
    inputs = {
        "x": normal(size=(5, 12)),
        "w": normal(size=(12, 7)),
        "n": np.diag([np.nan, 1, 2, 3, 4, 5])[:4],
    }
    planned = plan(source, 3, rules, engine="mpi")
    assert kinds(planned) == ["all_reduce", "reduce_scatter", "all_reduce"]
    with planned.build() as run, plan(source, 3, rules).build() as local:
        assert len({os.getpid(), *run.processes}) == 4
        assert [network_sockets(pid) for pid in run.processes] == [[]] * 3
        for got, expected in zip(run(inputs), local(inputs), strict=True):
            assert got.tobytes() == expected.tobytes()
        with pytest.raises(AxiscopeError, match="must have the shape"):
            run(inputs | {"x": inputs["w"]})
        assert np.isnan(run(inputs)[2][0])
    assert not any(map(is_running, run.processes))


@pytest.mark.parametrize("loader", ["load_sharded_params", "load_param_on_worker0"])
def test_ranks_load_a_checkpoint(tmp_path, loader):
    write_gpt2(tmp_path / "model")
    request = {"program": {"path": str(tmp_path / "model")}, "dims": {"seq": 5}, "mesh": {"tp": 2}, "loader": loader}
    planned = axiscope.plan(request | {"shard": {"*.c_attn.weight": "S[1]", "*wte.weight": "S[0]"}, "engine": "mpi"})
    report = planned.check({"input_ids": IDS}).to_json()
    assert report["matches"] and report["processes"] == 2 and "share one machine" in report["timeline"]["label"]
    assert {event["device"] for event in report["timeline"]["events"] if event["kind"] == "collective"} == {0, 1}


@pytest.mark.long
def test_overrides_and_annotated_targets_reach_the_ranks():
    planned = axiscope.plan({"program": {"example": "pipeline"}, "engine": "mpi"})
    planned = axiscope.annotate_device_placement(planned, lambda op: "blas" if op.name == "logits" else None)
    with axiscope.TempOpStrategy("matmul", "llvm", lambda form, offered: "naive"):
        report = planned.check().to_json()
    kernels = [event for event in report["timeline"]["events"] if event["kind"] == "kernel"]
    assert report["matches"] and {event["device"] for event in kernels if event["target"] == "blas"} == {2, 3}
    assert not any("(pack)" in event["name"] for event in kernels)


def test_a_rank_that_raises_ends_the_job():
    run = plan(LOOKUP, 2, {"ids": "S[0]"}, engine="mpi").build()
    with pytest.raises(AxiscopeError, match=r"line 3.*out of range. \(MPI rank 1\)"):
        run({"ids": [0, 1, 2, 99], "table": TABLE})
    assert not any(map(is_running, run.processes))
    with pytest.raises(AxiscopeError, match="closed"):
        run({"ids": [0, 1, 2, 3], "table": TABLE})


def test_a_rank_that_dies_while_the_others_wait_ends_the_job():
    run = plan(LOOKUP, 2, {"table": "S[0]"}, engine="mpi").build()
    os.kill(run.processes[1], signal.SIGSTOP)
    threading.Timer(0.3, os.kill, (run.processes[1], signal.SIGKILL)).start()
    with pytest.raises(AxiscopeError, match=r"MPI rank 1 died \(Killed\)"):
        run({"ids": [0, 1, 2, 3], "table": TABLE})
    assert not any(map(is_running, run.processes))


@pytest.mark.long
def test_ranks_end_with_a_killed_parent():
    request = {"program": {"source": LOOKUP}, "mesh": {"tp": 2}, "engine": "mpi"}
    code = (
        f"import axiscope, os; run = axiscope.plan({request!r}).build(); print(run.processes, flush=True); os.abort()"
    )
    ranks = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).stdout)
    deadline = time.monotonic() + 30
    while any(map(is_running, ranks)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(ranks) == 2 and not any(map(is_running, ranks))


def test_a_script_that_changed_after_planning_is_refused(tmp_path):
    path = tmp_path / "model.relax"
    path.write_text(script("y = R.add(x, R.const(1.0))\nreturn y", x=(4,)))
    planned = axiscope.plan({"program": {"path": str(path)}, "mesh": {"tp": 2}, "engine": "mpi"})
    path.write_text(path.read_text().replace("1.0", "2.0"))
    with pytest.raises(AxiscopeError, match="changed since it was planned"):
        planned.build()


def test_a_library_that_ignores_the_launcher_is_named(tmp_path, monkeypatch):
    """The ranks' library finds no PMI, as one that speaks only PMIx does not."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os; [os.unsetenv(name) for name in os.environ if 'PMI_' in name]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    message = r"2 ranks were started, but the MPI library, MPICH [\d.]+, made each a job of one.*`pip install mpich`"
    with pytest.raises(AxiscopeError, match=message):
        plan(LOOKUP, 2, engine="mpi").build()
    launched = os.environ | _library_path() | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}
    failed = subprocess.run([*AXISCOPE, "run", "mlp"], env=launched, capture_output=True, text=True, check=False)
    assert failed.returncode == 1 and re.search(message, failed.stderr) and " -n " not in failed.stderr


def test_too_many_ranks_are_refused():
    with pytest.raises(AxiscopeError, match="At most 64 ranks"):
        plan(LOOKUP, 65, engine="mpi").build()


@pytest.mark.long
def test_under_a_clusters_own_launcher(tmp_path, monkeypatch):
    request = {"program": {"source": LOOKUP}, "mesh": {"tp": 2}, "shard": {"ids": "S[0]"}}
    (tmp_path / "request.json").write_text(json.dumps(request))
    (tmp_path / "bare").mkdir()  # a machine that lacks the request

    def run(ids, *options, folders=(tmp_path, tmp_path)):
        np.savez(tmp_path / "in.npz", ids=ids, table=TABLE)
        command = [*AXISCOPE, "run", "request.json", "--json", "--inputs", "in.npz", "--outputs", "out.npz", *options]
        first, second = (["-n", "1", "-wdir", folder, *command] for folder in folders)
        return subprocess.run(
            ["mpiexec.mpich", *first, ":", *second], capture_output=True, text=True, timeout=300, check=False
        )

    report = json.loads(run([7, 0, 3, 3]).stdout)
    assert (report["matches"], report["engine"], report["processes"]) == (True, "mpi", 2)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], TABLE[[7, 0, 3, 3]])
    for name, value in _library_path().items():  # from here on no rank has to start twice
        monkeypatch.setenv(name, value)
    failures = {
        "Start it with -n 3": run([0, 0, 0, 0], "--mesh", "tp=3"),
        "(MPI rank 1)": run([0, 0, 0, 99]),
        "no file request.json": run([0, 0, 0, 0], folders=(tmp_path, tmp_path / "bare")),
    }
    for message, failed in failures.items():
        assert failed.returncode and message in failed.stderr
