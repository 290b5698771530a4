"""A short seeded run of each fuzzer. `run.py` says how to start a long one."""

import random
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from fuzz.parsers import PARSERS


@pytest.mark.parametrize(("name", "runs"), [("script", 200), ("placement", 3000), ("trace", 200)])
@pytest.mark.long
def test_atheris_finds_no_fault(name, runs, tmp_path):
    if not find_spec("atheris"):
        pytest.skip("atheris has wheels only for Linux on x86-64")
    command = [sys.executable, Path(__file__).with_name("run.py"), name, tmp_path, f"-runs={runs}", "-seed=1"]
    # Rereading the corpus every second would make the inputs depend on the machine's speed.
    command += ["-reload=0", "-timeout=120", "-report_slow_units=120"]
    done = subprocess.run(command, capture_output=True, timeout=600)
    ending = re.search(rb"Done (\d+) runs", done.stderr)
    assert done.returncode == 0 and ending and int(ending[1]) >= runs, done.stderr[-3000:]
    assert {path.name: path.read_bytes() for path in (tmp_path / "faults").iterdir()} == {}


@pytest.mark.parametrize("parser", PARSERS.values(), ids=PARSERS)
def test_seeds_are_accepted_and_only_some_of_their_mutants(parser):
    """Or else a run would find nothing because it reaches nothing."""
    seeds, chance = parser.seeds(), random.Random(0)
    assert all(map(parser.check, seeds))
    accepted = sum(parser.check(parser.mutate(chance.choice(seeds), chance)) for _ in range(60))
    assert 0 < accepted < 60
