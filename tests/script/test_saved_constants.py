"""`saved_constants.relax` is what TVM 0.27 prints for (x + arange(3)) * arange(6) with show_meta=True."""

from pathlib import Path

import numpy as np
import pytest

import axiscope

SOURCE = (Path(__file__).parent / "saved_constants.relax").read_text()


def test_constants_are_read_from_the_metadata():
    x = np.full((2, 3), 10, "float32")
    with axiscope.plan({"program": {"source": SOURCE}, "mesh": {"tp": 2}, "shard": {"x": "S[1]"}}).build() as run:
        np.testing.assert_array_equal(run({"x": x})[0], (x + np.arange(3)) * np.arange(6).reshape(2, 3))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("root_index", "root", "not in the format"),
        ("P6G0", "AAAA", "damaged"),
        ("gD8AAABA", "gD8A", "damaged"),
        ('GenericConst"][1]', 'GenericConst"][2]', "left this constant out"),
    ],
)
def test_other_metadata_is_refused(old, new, message):
    with pytest.raises(axiscope.AxiscopeError, match=message):
        axiscope.plan({"program": {"source": SOURCE.replace(old, new)}})
