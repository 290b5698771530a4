"""For each parser that we wrote: texts to start from, a way to change one, and what must hold for any text."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import axiscope
from axiscope import AxiscopeError
from axiscope.examples import list_examples
from axiscope.frontends.script import read_script
from axiscope.frontends.script.calls import CALLS
from axiscope.frontends.script.prim_func import KNOWN_CALLS
from axiscope.frontends.script.relax import TENSOR_CALLS
from axiscope.ir.placement import Placement
from axiscope.ir.printer import print_program
from axiscope.ir.verifier import verify_graph
from axiscope.targets.space import read_trace, trace_text

REQUESTS = [example["request"] for example in list_examples()]
SCRIPTS = Path(__file__).parents[1] / "script"
ODD_VALUES = """0; 1; -1; 2; 3; 2**31; 2**63; -2**63; 2**64 - 1; 0.5; 1e999; 1e999 - 1e999; True; None; ''; 'n'; 'bool'
'int8'; 'uint64'; 'bfloat16'; 'S[0]'; 'mesh[1]'; 'cuda:0'; (); (0,); (-1, 2); ((1,),); {}; ...; R.Tensor; R.Object
R.const([1, 2]); R.const(1.0); R.shape([]); T.int64(); T.float32(0); x[:]; x[0]; x.shape; x.astype('int32'); x + x
x < 1; x // 0; x % 3; not x; x and x; x if x else x; R.zeros((0, 2), 'float32')""".replace("\n", ";").split(";")
ODD_WORDS = ["", " ", "\t", "\r\n", "\0", "\ufeff", "\ud800", "é", "µ", "٣", "²", "```", "#", ",", "[", "]", '"', "-"]
ODD_WORDS += ["0", "1", "2", "3", "64", "9" * 15, "9" * 5000, "1.5", "null", "true", "NaN"]
CALL_NAMES = sorted({*TENSOR_CALLS, *CALLS, *KNOWN_CALLS})


class Parser(NamedTuple):
    seeds: Callable[[], list[str]]
    mutate: Callable  # from a text and a `random.Random` to a new text
    check: Callable[[str], bool]  # whether it is accepted; any exception is a fault


def change_words(text, chance):
    words = re.findall(r"\w+|\W", text) or [""]
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(words))
        words[at : at + chance.randrange(2)] = [chance.choice(chance.choice([words, ODD_WORDS]))]
    return "".join(words)


def change_lines(text, chance):
    lines = text.split("\n")
    at = chance.randrange(len(lines))
    lines[at : at + chance.randrange(2)] = chance.choices(lines, k=chance.randrange(2))
    return "\n".join(lines)


def change_text(text, chance):
    return chance.choice([change_words, change_words, change_lines])(text, chance)


def change_script(text, chance):
    """Mostly swap one expression for another, since a text that is not Python never gets past Python's parser."""
    try:
        with warnings.catch_warnings(action="ignore"):
            parts = [part for part in ast.walk(ast.parse(text)) if isinstance(part, ast.expr)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        parts = []
    if not parts or not text.isascii() or "\r" in text or chance.random() < 0.15:
        return change_text(text, chance)
    starts = [0, 0, *(newline.end() for newline in re.finditer("\n", text))]

    def place(part):
        return slice(starts[part.lineno] + part.col_offset, starts[part.end_lineno] + part.end_col_offset)

    part = chance.choice(parts)
    alike = [other for other in parts if type(other) is type(part)]
    old, other = text[place(part)], text[place(chance.choice(chance.choice([parts, alike])))]
    name = chance.choice([name for name in CALL_NAMES if name[0] == old[0]] or CALL_NAMES)
    odd = chance.choice(ODD_VALUES).strip()
    options = [other, other, odd, odd, f"{name}({old})", f"{name}({old}, {odd})", f"{old}, {odd}"]
    options += [f"({old} {chance.choice(['+', '-', '*', '//', '%', '<', '<<', '**'])} {chance.choice([other, odd])})"]
    new = name if isinstance(part, ast.Attribute) and chance.random() < 0.7 else chance.choice(options)
    return text[: place(part).start] + new + text[place(part).stop :]


def script_seeds():
    examples = dict.fromkeys(request["program"]["source"] for request in REQUESTS if "source" in request["program"])
    return [*examples, *(path.read_text() for path in sorted(SCRIPTS.glob("**/*.relax")))]


def check_script(text):
    """A refusal can be sent, and points into the text. What is accepted prints, reads back, and plans or is refused."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's own, about escapes in strings
            program = read_script(text, {})
    except AxiscopeError as error:
        error.message.encode()
        assert 1 <= error.line <= text.count("\n") + text.count("\r") + 1 and error.column >= 1
        return False
    verify_graph(program.graph)
    again = read_script(print_program(program), {})
    assert [node.type for node in again.graph.outputs] == [node.type for node in program.graph.outputs]
    try:
        with warnings.catch_warnings(action="ignore"):
            planned = axiscope.plan({"program": {"source": text}})
    except AxiscopeError:
        return True
    json.dumps(planned.to_json(), allow_nan=False, ensure_ascii=False).encode()
    return True


def placement_seeds():
    return sorted({text for request in REQUESTS for text in dict(request.get("shard", {})).values()})


def check_placement(text):
    """What is accepted prints as the same words."""
    try:
        placement = Placement.parse(text)
    except AxiscopeError:
        return False
    assert Placement.parse(str(placement)) == placement
    assert [int(digits) for digits in re.findall(r"\d+", text)] == [
        abs(entry) for entry in placement.entries if isinstance(entry, int)
    ]
    return True


@cache
def scheduled():
    """The back end, the workload and the default trace of each kernel of two examples, on a CPU and on a GPU."""
    from axiscope.runtime.assembly import implementations

    found = []
    for name, target in (("mlp", "llvm"), ("attention", "llvm"), ("mlp", "cuda")):
        planned = axiscope.plan({"program": {"example": name}, "mesh": {"tp": 1}, "devices": {"*": target}})
        for launch in planned.builder().executable().launches:
            if launch.offered:
                default = implementations(launch.site.target, launch.workload)[launch.implementation]
                found.append((launch.site.target.backend, launch.workload, default.trace))
    return found


def trace_seeds():
    traces = dict.fromkeys(trace for _, _, trace in scheduled())
    return [written(trace) for trace in traces for written in (trace_text, json.dumps)]


def check_trace(text):
    """What is accepted survives as JSON, and each kernel replays it or refuses it."""
    try:
        trace = read_trace(text)
    except AxiscopeError:
        return False
    assert read_trace(json.loads(json.dumps(trace))) == trace
    replayed = False
    for backend, workload, _ in scheduled():
        try:
            backend.replay(workload, trace)
            replayed = True
        except AxiscopeError:
            pass
    return replayed


PARSERS = {
    "script": Parser(script_seeds, change_script, check_script),
    "placement": Parser(placement_seeds, change_text, check_placement),
    "trace": Parser(trace_seeds, change_text, check_trace),
}
