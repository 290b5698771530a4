"""Exports, run in the real frameworks. `make test-peers` runs these tests, and plain `pytest` does not.

The tests run in the project's environment. The scripts in `drivers/` run in one that has JAX, PyTorch, transformers,
accelerate and TVM, with Axiscope beside them. That is `.venv-peers`, unless PEERS_PYTHON names another.
TVM_PYTHON may name one for TVM alone.
"""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", HERE.parents[1] / ".venv-peers" / "bin" / "python")
TVM_PYTHON = os.environ.get("TVM_PYTHON", PEERS_PYTHON)


@pytest.fixture(scope="session")
def drive():
    def drive(driver, folder):
        python = TVM_PYTHON if driver == "in_tvm" else PEERS_PYTHON
        settings = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        command = [python, HERE / "drivers" / f"{driver}.py", folder]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=1200)
        if done.returncode:
            pytest.fail(done.stderr[-4000:], pytrace=False)

    return drive
