"""The stored profile of this machine: `calibration/MACHINE.json`. One that cannot be read is passed over."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from axiscope.documents.hardware import Hardware
from axiscope.errors import AxiscopeError
from axiscope.system.machine import available_cores, processor_name
from axiscope.system.storage import data_directory, save_whole

FORMAT = 1


def host_path() -> Path:
    """Machines may share a data folder, so each kind has a file of its own."""
    digest = hashlib.sha256(json.dumps([processor_name(), available_cores()]).encode()).hexdigest()[:24]
    return data_directory() / "calibration" / f"{digest}.json"


def measured_host(target: str | None = None) -> Hardware | None:
    """It is read each time, since another process may have measured the machine again.

    With a kind of `target`, only a profile that was measured on that will do.
    """
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        record = json.loads(host_path().read_bytes())
        if record["format"] == FORMAT and target in (None, record["target"]):
            return Hardware.model_validate(record["profile"])
    return None


def save_host(profile: Hardware, measured_on: str, target: str) -> Path:
    path = host_path()
    record = {"format": FORMAT, "measured_on": measured_on, "target": target, "profile": profile.model_dump()}
    try:
        save_whole(path, json.dumps(record, indent=2).encode())
    except OSError as error:
        raise AxiscopeError(f"The profile cannot be saved in {path.parent}: {error.strerror}.") from None
    return path
