"""Scripts, names and placements as people save and type them."""

import re
import unicodedata

import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.ir.placement import Placement
from huggingface.cases import uploaded
from programs import placements, plan, script
from script.scripts import block, floats, function

MICRO = "\N{MICRO SIGN}"  # Python reads it as the Greek letter
PLAIN = function(f"# größe\n{MICRO} = R.exp(x)\n結果 = {MICRO} + x\nreturn 結果", x=floats(4, 6))
SAVED = {
    "plain": (PLAIN, 5, 5),
    "mark": ("\ufeff" + PLAIN, 5, 5),
    "crlf": (PLAIN.replace("\n", "\r\n"), 5, 5),
    "cr": (PLAIN.replace("\n", "\r"), 5, 5),
    "tabs": (PLAIN.replace("    ", "\t"), 5, 2),
    "no-break spaces": (PLAIN.replace("    ", "\xa0" * 4), 5, 5),
    "indent": ("# a note\n" + block(PLAIN, 1), 6, 9),
    "fence": (f"```python\n{PLAIN}```\n", 6, 5),
    "closing fence": (f"{PLAIN}```\n", 5, 5),
    "prose": (f"# Title\nHere's the model:\n\n```Python\n{PLAIN}```\nRun it:\n~~~sh\n$ make run\n~~~\n", 9, 5),
    "two blocks": (f"Sizes\n```\nwidth = 6\n```\nThen\n```py\n{PLAIN.replace('6', 'width')}```", 11, 5),
    "fence in a docstring": (f'"""Use:\n```\nmain(x)\n```\n"""\nfrom tvm.script import relax as R\n{PLAIN}', 11, 5),
    "all at once": (
        "\ufeff" + block(f"- Like so:\n```\n{PLAIN}```", 1).replace("    ", "\t").replace("\n", "\r\n"),
        7,
        3,
    ),
}


@pytest.fixture(params=["source", "path", "upload"])
def opened(request, tmp_path):
    def opened(content):
        (tmp_path / "saved.txt").write_bytes(content)
        program = {
            "source": lambda: {"source": content.decode(errors="surrogateescape")},
            "path": lambda: {"path": str(tmp_path / "saved.txt")},
            "upload": lambda: uploaded(content),
        }[request.param]()
        return axiscope.plan({"program": program, "mesh": {"tp": 2}, "shard": {MICRO: "S[1]"}})

    return opened


def place_of_refusal(opened, content, words):
    with pytest.raises(AxiscopeError, match=words) as caught:
        opened(content)
    return caught.value.line, caught.value.column


@pytest.mark.parametrize(("text", "line", "column"), SAVED.values(), ids=SAVED)
def test_a_script_reads_the_same_however_it_is_saved(text, line, column, opened):
    assert placements(opened(text.encode())) == {"x": "S[1]", MICRO: "S[1]", "結果": "S[1]"}
    place = line, column + len(f"結果 = {MICRO} + ")
    assert place_of_refusal(opened, text.replace("+ x", "+ z").encode(), "`z` is not defined") == place
    assert place_of_refusal(opened, text.replace("+ x", "+ $").encode(), "not Python syntax") == place


def test_another_encoding_is_named_at_its_first_odd_byte(opened):
    assert place_of_refusal(opened, PLAIN.encode("latin-1", "replace"), "Save the script as UTF-8") == (3, 9)
    assert place_of_refusal(opened, PLAIN.encode("utf-16"), "Save the script as UTF-8") == (1, 1)
    assert place_of_refusal(opened, b"```py\x8f\n" + PLAIN.encode(), "Save the script as UTF-8") == (1, 6)


def test_a_line_in_pythons_own_message_is_right_under_an_indent(opened):
    text = block(PLAIN.replace("exp(x)", "exp(x,\n]"), 1)
    assert place_of_refusal(opened, text.encode(), "on line 4")[0] == 5


@pytest.mark.parametrize("name", [MICRO, "\N{LATIN SMALL LIGATURE FI}t", "e\N{COMBINING ACUTE ACCENT}", "ｘ１", "ℓ"])  # noqa: RUF001
def test_a_name_is_shown_as_written_and_matched_as_written_or_as_python_reads_it(name):
    source = script(f"{name}2 = R.exp(R.abs({name})); {name}2+={name}\nreturn {name}2", **{name: f'("{name}_n", 4)'})
    for typed in (name, unicodedata.normalize("NFKC", name)):
        planned = plan(source, shard={f"{typed}2.abs": "S[0]"}, dims={f"{typed}_n": 6})
        assert placements(planned) == dict.fromkeys([name, f"{name}2.abs", f"{name}2", f"{name}2.2"], "S[0]")
        assert planned.shards(typed)[0] == [[(0, 3)], [(0, 4)]]


def test_a_comment_does_not_change_a_name():
    assert list(placements(plan(script("x+=x  # größe\nreturn x", x=(4,))))) == ["x", "x.2"]


@pytest.mark.parametrize("text", ["S[1], R, ?", "s[1],r,?", " S [ 1 ] ,\tR ,\n? ", "s[01],\xa0R, ?"])
def test_a_placement_in_any_case_or_spacing(text):
    assert Placement.parse(text).entries == (1, "R", "?")


@pytest.mark.parametrize("text", ["S[0 1]", "S[0] R", "S[0],", "", "S[]", "S(0)", "S[²]"])
def test_what_is_not_a_placement(text):
    with pytest.raises(AxiscopeError, match=re.escape("is not a placement. Write one entry per mesh axis")):
        Placement.parse(text)
