"""The generated pages of the reference are those that the code gives today."""

import runpy

import pytest

from docs.pages import ROOT

GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))


@pytest.mark.parametrize("part", GENERATOR["PARTS"], ids=lambda part: part.__name__)
def test_a_generated_page_is_up_to_date(part):
    path, text = GENERATOR["page"](part)
    assert path.read_text(encoding="utf-8") == text, "run `make docs`"
