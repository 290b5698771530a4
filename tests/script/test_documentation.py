"""docs/reference/scripts.md says what the reader does."""

import re
from pathlib import Path

from axiscope.frontends.script.indexing import INDEXING
from axiscope.frontends.script.layers import LAYERS
from axiscope.frontends.script.operators import OPERATORS
from axiscope.frontends.script.windows import WINDOWS
from script.scripts import assert_close, floats, run

PAGE = (Path(__file__).parents[2] / "docs" / "reference" / "scripts.md").read_text()


def test_the_example_runs():
    x, w = floats(3, 4), floats(4, 8)
    (result,) = run(PAGE.split("```")[1].removeprefix("python"), [x, w], batch=3)
    assert_close(result, (x @ w).clip(0).sum(1))


def test_the_table_of_operators_is_complete():
    table = PAGE.split("| Kind | Under `R` |")[1].split("\n\n")[0]
    assert {f"R.{name}" for name in re.findall("`(.+?)`", table)} == {
        *OPERATORS,
        *INDEXING,
        *LAYERS,
        *WINDOWS,
        "R.const",
    }
