"""Tuning records: the best known trace of a workload on a kind of processor, one JSON file each.

A record is `tuning/TARGET-WORKLOAD/HARDWARE.json`, named by digests. One that cannot be replayed is passed over.
"""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.ir.digests import form_digest
from axiscope.system.storage import data_directory, save_whole
from axiscope.targets.backend import Workload
from axiscope.targets.space import Trace, read_trace
from axiscope.targets.target import Target, processors_of

FORMAT = 1
TUNED = "tuned"  # the name of a record among a kernel's implementations


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def workload_digest(workload: Workload) -> str:
    return _digest([form_digest(workload.form), sorted(workload.stored), sorted(workload.shared)])


def _folder(target: Target, workload: Workload) -> Path:
    return data_directory() / "tuning" / f"{target.kind}-{workload_digest(workload)}"


def hardware_of(target: Target) -> dict[str, Any]:
    attached = processors_of(target)
    return {name: attached[target.index][name] for name in ("name", "architecture", "cores")} | dict(target.limits)


def _name(target: Target) -> str:
    described = hardware_of(target)
    return f"{_digest([described.get(key) for key in ('name', 'architecture', 'cores', 'vector_bytes')])}.json"


def find_record(target: Target, workload: Workload) -> Trace | None:
    folder = _folder(target, workload)
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError, AxiscopeError):
        if folder.is_dir():  # only then is a driver asked what the hardware is
            record = json.loads((folder / _name(target)).read_bytes())
            return read_trace(record["trace"]) if record["format"] == FORMAT else None
    return None


def save_record(target: Target, workload: Workload, trace: Trace, seconds: float, default_seconds: float) -> None:
    folder, name = _folder(target, workload), _name(target)
    record = {"format": FORMAT, "trace": trace, "seconds": seconds, "default_seconds": default_seconds}
    try:
        save_whole(folder / name, json.dumps(record | {"hardware": hardware_of(target)}).encode())
    except OSError as error:
        raise AxiscopeError(f"A tuning record cannot be saved in {folder.parent}: {error.strerror}.") from None


def delete_record(target: Target, workload: Workload) -> None:
    path = _folder(target, workload) / _name(target)
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise AxiscopeError(f"The tuning record {path} has lost, but cannot be deleted: {error.strerror}.") from None
