"""Past a limit, the refusal names it. Budgets that take seconds to use up are lowered for the test."""

import time
import tracemalloc

import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.errors import did_you_mean
from axiscope.frontends.script import MAX_CHARACTERS, emitter, read_script, source
from axiscope.ir import builder
from script.scripts import floats, function, nest, refusal

X = floats(4, 6)


def doubling_calls():
    calls = (function(f"return f{n + 1}(f{n + 1}(x))", x=X).replace("main", f"f{n}") for n in range(30))
    return "".join(calls) + function("return x", x=X).replace("main", "f30")


def meshes():
    calls = (f"x = R.dist.redistribute(x, R.device_mesh((1,), [{n}]), 'R')\n" for n in range(emitter.MAX_MESHES + 1))
    return function("".join(calls) + "return x", x=X)


def reused(value, use):
    return function(f"a = {value}\n" + f"{use}\n" * 1000 + "return x", x=X)


LARGE = {
    "characters": (lambda: " " * (MAX_CHARACTERS + 1), "8,000,000 characters"),
    "brackets": (lambda: function("return " + "(" * 5000 + "x" + ")" * 5000, x=X), "too many nested parentheses"),
    "signs": (lambda: function("return " + "-" * 50_000 + "x", x=X), "nested too deeply"),
    "sum": (lambda: function("return x" + " + x" * 900, x=X), "nested too deeply"),
    "longer sum": (lambda: function("return x" + " + x" * 50_000, x=X), "nested too deeply"),
    "digits": (lambda: function("return x * " + "9" * 50_000, x=X), "4300 digits"),
    "axes": (lambda: function("return R.tile(x, [" + "9," * 5000 + "])", x=X), "at most 16 axes"),
    "tuples": (lambda: function("t = x\n" + "t = t, t\n" * 100 + "return t", x=X), "20,000 terms"),
    "calls": (doubling_calls, "20,000 terms"),
    "a string": (lambda: reused(f"'R{' ' * 10_000}'", "y = R.dist.redistribute(x, 'mesh[0]', a)"), "20,000 terms"),
    "a type": (lambda: reused(f"R.Tensor((4, 6{' + 0' * 50}))", "y: a = x"), "20,000 terms"),
    "a name": (lambda: function("y" * 2001 + " = R.exp(x)\nreturn x", x=X), "2,000 characters"),
    "a placement": (lambda: function(f"return R.dist.redistribute(x, 'mesh[0]', '{'R,' * 8}R')", x=X), "most 8 axes"),
    "meshes": (meshes, "1,024 meshes"),
    "depth": (lambda: nest("a = x[0, 0]\n" + "a = T.exp(a)\n" * 200 + "out[()] = a", X[0, 0], x=X), "150 operations"),
    "loops": (lambda: nest(f"for {'i,' * 33} in T.grid({'2,' * 33}):\n  pass", X, x=X), "at most 32 loops"),
}


@pytest.mark.parametrize(("text", "words"), LARGE.values(), ids=LARGE)
def test_past_a_limit(text, words, monkeypatch):
    monkeypatch.setattr(source, "MAX_EXPANSION", 20_000)
    error = refusal(text())
    assert words in error.message
    assert error.line >= 1


@pytest.mark.parametrize(
    ("limit", "value", "program", "words"),
    [
        ("MAX_NODES", 50, {"source": doubling_calls().replace("return x", "return x + x")}, "limit of 50 tensors"),
        ("MAX_NODES", 50, {"example": "gpt2"}, "limit of 50 tensors"),
        ("MAX_OPERANDS", 2, {"source": function("return R.concat([x, x, x])", x=X)}, "limit of 2 operands"),
        ("MAX_CONSTANT_BYTES", 8, {"source": function("return x * 1 * 2 * 3", x=X)}, "constants pass the limit"),
    ],
)
def test_limits_of_every_graph(limit, value, program, words, monkeypatch):
    monkeypatch.setattr(builder, limit, value)
    with pytest.raises(AxiscopeError, match=words):
        axiscope.plan({"program": program})


def test_a_constant_counts_once_however_often_it_is_used(monkeypatch):
    monkeypatch.setattr(builder, "MAX_CONSTANT_BYTES", 8)
    graph = read_script("c = R.const(2.0)\n" + function("return x * c * c * c", x=X), {}).graph
    assert len(graph.with_role("constant")) == 3


def test_a_file_is_not_read_past_the_limit(tmp_path):
    (tmp_path / "huge").write_bytes(bytes(4 * MAX_CHARACTERS))
    tracemalloc.start()
    try:
        with pytest.raises(AxiscopeError, match="8,000,000 characters"):
            axiscope.plan({"program": {"path": str(tmp_path / "huge")}})
        assert tracemalloc.get_traced_memory()[1] < 3 * MAX_CHARACTERS
    finally:
        tracemalloc.stop()


def test_long_lines_and_words_take_no_quadratic_time():
    start = time.thread_time()
    program = read_script(function("é = x; " * 2000 + "# " + "é" * 2_000_000 + "\nreturn x", x=X), {})
    assert program.graph.nodes[-1].span == (3, 5 + 7 * 1999)
    word = "".join(map(chr, range(256, 456))) * 2000
    assert did_you_mean(word, [word[1:]]) == ""
    assert time.thread_time() - start < 5


def test_a_message_quotes_only_so_much():
    message = refusal(function(f"return {'y' * 100_000}", x=X)).message
    assert len(message) < 10_000
    assert message.endswith("` is not defined.")
