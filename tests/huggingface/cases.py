"""The tiny checkpoints that make_checkpoints.py wrote, and short ways to change and run them."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np

import axiscope
from axiscope.api.loading import load_program
from axiscope.api.request import ProgramSource
from axiscope.frontends.huggingface import Reading
from axiscope.system.storage import upload_path

CHECKPOINTS = Path(__file__).with_name("checkpoints")
EXPECTED = json.loads((CHECKPOINTS / "expected.json").read_text())
LOGITS = dict(np.load(CHECKPOINTS / "logits.npz"))
FAMILIES = list(EXPECTED["default_parameters"])
DIMS = {"batch": 2, "seq": 10}


def config_of(family, **changes):
    return json.loads((CHECKPOINTS / family / "config.json").read_text()) | changes


def copy_of(family, parent, **changes):
    folder = shutil.copytree(CHECKPOINTS / family, parent / family)
    (folder / "config.json").write_text(json.dumps(config_of(family, **changes)))
    return folder


def uploaded(content):
    path = upload_path(hashlib.sha256(content).hexdigest())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return {"upload": path.name}


def program_of(dims=DIMS, dtype=None, **source):
    return load_program(ProgramSource(**source), dims, Reading(dtype))


def plan_of(folder, **fields):
    return axiscope.plan({"program": {"path": str(folder)}, "dims": DIMS, "dtype": "float32", **fields})


def assert_logits(planned, case, tolerance=2e-5):
    with planned.build() as run:
        (logits,) = run({"input_ids": LOGITS["input_ids"]})
    np.testing.assert_allclose(logits.astype("float32"), LOGITS[case], 0, tolerance * np.abs(LOGITS[case]).max())
