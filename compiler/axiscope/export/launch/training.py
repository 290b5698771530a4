"""What reading torchtitan's and Megatron-LM's settings has in common: both leave a degree to the number of devices."""

import re

from axiscope.errors import AxiscopeError
from axiscope.export.launch.flags import Flags
from axiscope.export.launch.job import Found


def copies_on(devices: int | None, each: int, least: int, notes: list[str]) -> int:
    """The degree that is left over, when the others take `each` devices."""
    if devices is None:
        notes.append(
            f"The text does not say how many devices the job has, so this is the fewest, {each * least:,}. Give the "
            "real number, since the batch and the optimizer are split over them."
        )
        return least
    if devices % each:
        raise AxiscopeError(f"The job has {devices:,} devices, which its degrees' product of {each:,} does not divide.")
    return devices // each


def set_batch(found: Found, batch: int | None, at_a_time: int) -> None:
    """All the copies together take `at_a_time` sequences in a microbatch."""
    found.batch = batch or at_a_time
    if found.batch % at_a_time:
        raise AxiscopeError(
            f"The global batch of {found.batch:,} is not a multiple of the {at_a_time:,} sequences that all copies of "
            "the model take in one microbatch."
        )
    found.workload["microbatches"] = found.batch // at_a_time


def set_learning_rate(found: Found, flags: Flags, *names: str) -> None:
    """It changes no cost, so one that cannot be read is passed over."""
    text = flags.text(*names) or ""
    if re.fullmatch(r"\d*\.?\d+([eE]-\d+)?", text[:40]) and float(text[:40]) <= 1:
        found.workload["learning_rate"] = float(text[:40])
