"""A task for the server's worker, in a module that its process can import."""

import os
import sys
from contextlib import closing

import numpy as np
import pytest

from axiscope import AxiscopeError
from cuda.forms import BACKEND
from cuda.stand_in import install


def fail_on_a_stand_in(on_progress, is_faulty):
    """Meets an error that lasts, or one that does not. Like the timing of a kernel, it succeeds all the same."""
    driver = sys.modules.get("pycuda.driver") or install(pytest.MonkeyPatch())
    with closing(BACKEND.open(0, 1)) as device:
        memory = device.allocate(4)
        driver.contexts[0].fault = "the launch timed out and was terminated" if is_faulty else None
        with pytest.raises(AxiscopeError, match="timed out" if is_faulty else "out of memory"):
            device.write(memory, np.ones(1, "float32"))
            device.allocate(1 << 40)
    return os.getpid()
