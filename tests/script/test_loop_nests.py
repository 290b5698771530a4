"""What a `T.prim_func` may say, and what it may not."""

import numpy as np
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.script import read_script
from script.scripts import assert_close, floats, nest, refusal, run

x, v, ids = floats(4, 6), floats(6), np.array([3, -1, 0, 99], "int32")
ARRAYS = {"x": x, "v": v, "ids": ids}
ROWS, ALL = "for i in range(4):\n    ", "for i, j in T.grid(4, 6):\n    "

ACCEPTED = {
    "plain sum": (ROWS + "out[i] = 0\n    for j in range(6):\n        out[i] += x[i, j] * v[j]", x @ v),
    "start from a bias": (ROWS + "out[i] = v[i]\n" + ALL + "out[i] = out[i] - x[i, j] + 1", v[:4] - x.sum(1) + 6),
    "start under an if": (ALL + "if j == 0:\n        out[i] = 1\n    out[i] = x[i, j] * out[i]", x.prod(1)),
    "summed loop outermost": (
        ALL + "with T.block('b'):\n        vi, vj = T.axis.remap('RS', [i, j])\n        with T.init():\n"
        "            out[vj] = T.max_value('float32')\n        out[vj] = T.min(out[vj], x[vi, vj])",
        x.min(0),
    ),
    "conditional sum": (
        ROWS + "out[i] = 0\n" + ALL + "out[i] = T.if_then_else(x[i, j] > 0, out[i] + x[i, j], out[i])",
        x.clip(0).sum(1),
    ),
    "any": (ROWS + "out[i] = False\n" + ALL + "out[i] = out[i] or x[i, j] > 1", (x > 1).any(1)),
    "triangular loop": (
        "for j in range(6):\n    out[j] = 0\n    for k in range(j + 1):\n        out[j] += v[k]",
        v.cumsum(),
    ),
    "scalar": ("out[()] = 0\n" + ALL + "out[()] += x[i, j]", x.sum()),
    "scratch cell": (
        "total = T.alloc_buffer((1,))\n" + ROWS + "total[0] = 0\n    for j in range(6):\n"
        "        total[0] += T.exp(x[i, j])\n    for j in range(6):\n        out[i, j] = T.exp(x[i, j]) / total[0]",
        np.exp(x) / np.exp(x).sum(1, keepdims=True),
    ),
    "update in place": (ALL + "out[i, j] = x[i, j]\n    out[i, j] = out[i, j] * out[i, j]", x * x),
    "concatenation": (
        ALL + "out[i + 1, j] = x[i, j]\nfor j in range(6):\n    out[0, j] = v[j]",
        np.vstack([v, x]),
    ),
    "interleaving": (
        ALL + "out[i, 2 * j] = x[i, j]\n    out[i, 2 * j + 1] = v[j]",
        np.dstack([x, x * 0 + v]).reshape(4, 12),
    ),
    "mirror of itself": ("for j in range(6):\n    out[j] = v[j]\n    out[11 - j] = out[j]", np.hstack([v, v[::-1]])),
    "flattened transpose": (ALL + "out[j * 4 + i] = x[i, j]", x.T.ravel()),
    "fused loop": ("for f in T.parallel(24):\n    out[f % 6, f // 6] = x[f // 6, f % 6]", x.T),
    "split loop": (
        "for a, b in T.grid(2, 4):\n    with T.sblock():\n        j = T.axis.spatial(6, a * 4 + b)\n"
        "        T.where(a * 4 + b < 6)\n        out[j] = v[j]",
        v,
    ),
    "diagonal": (ALL + "out[i, j] = 0\n" + ROWS + "out[i, i] = v[i]", np.eye(4, 6, dtype="float32") * v),
    "branches on data": (
        ALL + "if x[i, j] > 0:\n        out[i, j] = 1\n    else:\n        out[i, j] = v[j]",
        np.where(x > 0, 1, v),
    ),
    "padding": (
        "for j in range(8):\n    out[j] = T.Select(1 <= j < 7, v[j - 1], 9.0)",
        np.pad(v, 1, constant_values=9),
    ),
    "guard that is not linear": (
        "for j in range(9):\n    out[j] = v[j * j] if j * j < 6 else 0.0",
        np.pad(v[[0, 1, 4]], (0, 6)),
    ),
    "guarded lookup": (
        ALL + "out[i, j] = T.if_then_else(ids[i] != -1 and ids[i] != 99, x[ids[i], j], v[j])",
        np.stack([x[3], v, x[0], v]),
    ),
    "lookup in a part": (
        ROWS + "out[i] = 0\nfor i in range(2):\n    out[2 * i] = v[ids[2 * i]]",
        np.array([v[3], 0, v[0], 0], "float32"),
    ),
    "mixed types": (
        ROWS + "half: T.float32 = i * 0.5\n    out[i] = half + ids[i] // 2",
        (np.arange(4) / 2 + ids // 2).astype("float32"),
    ),
    "bits": (ROWS + "out[i] = (ids[i] >> 1 & 7) << i", (ids >> 1 & 7) << np.arange(4, dtype="int32")),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepted(name):
    body, expected = ACCEPTED[name]
    (result,) = run(nest(body, expected, **ARRAYS), list(ARRAYS.values()))
    assert_close(result, expected)


BLOCK = ALL + "with T.sblock('b'):\n        vi, vj = T.axis.remap('SS', [i, j])\n        "
REFUSED = [
    (ALL + "out[i, j] = x[i, j + 1]", 4, "could read outside `x`: axis 1 has size 6"),
    (ALL + "out[i, j] = T.Select(j < 5, x[i, j - 1], 0.0)", 4, "could read outside `x`"),
    (ALL + "out[i, j] = T.Select(x[i, j] > 0, x[i, j + 1], 0.0)", 4, "could read outside `x`"),
    (BLOCK + "T.reads(v[vj])\n        out[vi, vj] = v[vi + vj]", 7, "could read outside `v`"),
    (ALL + "out[j, i] = x[i, j]", 4, "could write outside `out`"),
    (ALL + "out[i, j] = x[i]", 4, "has 2 axes"),
    (ALL + "out[i, j] = v[0.5]", 4, "An index is an integer"),
    (ALL + "out[i, j] = i / j", 4, "ambiguous"),
    (ALL + "x[i, j] = 0", 4, "is an input"),
    (ALL + "out[ids[i], j] = 0", 4, "scatter"),
    (ALL + "out[i, j] += x[i, j]", 4, "has not been written"),
    (ROWS + "out[i, i] = 0", 4, "may not be written in full"),
    (ALL + "if x[i, j] > 0:\n        out[i, j] = 0", 5, "may not be written in full"),
    ("pass", 2, "may not be written in full"),
    (ALL + "out[i, j] = T.Select(j > 0, out[i, j - 1], 0.0) + x[i, j]", 4, "Loop-carried"),
    (ALL + "out[i, j] = 0\n" + ALL + "out[i, 0] = out[i, 0] * 2 + x[i, j]", 6, "not a sum"),
    (ALL + "out[i, j] = 0\n" + ALL + "out[i, 0] = x[i, j]", 6, "overwrites it at every step"),
    ("for i, j in T.grid(3, 3):\n    out[0, i + j] = 1", 4, "Several steps"),
    ("t = T.alloc_buffer((1,))\nt[0] = 0\n" + ALL + "t[0] += x[i, j]\n    out[i, j] = t[0]", 7, "order of their steps"),
    (BLOCK + "with T.init():\n            out[vi, 0] = 0\n        out[vi, 0] += x[vi, vj]", 8, "order of their steps"),
    (ALL + "out[i, j] = 1\n    old = out[i, j]\n    out[i, j] = 2\n    out[i, j] = old", 7, "before a store changed"),
    ("total = 0.0\n" + ALL + "total = total + x[i, j]\n    out[i, j] = total", 5, "cannot change"),
    ("for i in range(ids[0]):\n    out[0, 0] = 0", 3, "cannot come from data"),
    ("while True:\n    pass", 3, "`While`"),
    ("t = T.alloc_buffer((4,), strides=[2])", 3, "`strides`"),
    (ALL + "out[i, j] = T.clz(T.popcount(x[i, j]))", 4, "`T.clz` (line 4), `T.popcount` (line 4)"),
    ("t = T.match_buffer(x, (4, 7))", 3, "declared float32[4, 7], but the call gives float32[4, 6]"),
]


@pytest.mark.parametrize(("body", "line", "words"), REFUSED)
def test_refused(body, line, words):
    error = refusal(nest(body, x, **ARRAYS))
    assert words in error.message
    assert error.line == line


def test_an_index_from_data_is_checked_when_it_runs():
    with pytest.raises(AxiscopeError, match="-1 is out of range"):
        run(nest(ALL + "out[i, j] = x[ids[i], j]", x, **ARRAYS), list(ARRAYS.values()))


def test_a_reduction_stays_one_that_can_be_split_and_takes_only_what_it_reads():
    body = ROWS + "out[i] = T.min_value('float32')\n" + ALL + "out[i] = T.max(out[i], x[i, j])"
    (node,) = read_script(nest(body, x[:, 0], **ARRAYS), {}).graph.with_role("activation")
    assert node.form.outer_reduction.combiner == "maximum"
    assert [operand.name for operand in node.operands] == ["x"]


def test_sizes_far_beyond_enumeration():
    large = np.broadcast_to(np.float32(0), (2**20, 2**20))
    body = f"""
        for i in range({2**20}):
            for j in range({2**19}):
                out[i, j] = T.if_then_else(j <= i, x[i - j, j], 0.0)
                out[i, j + {2**19}] = 0
                for k in range({2**20}):
                    out[i, j + {2**19}] += x[i, k] * x[k, j]
    """
    assert read_script(nest(body, large, x=large), {}).graph.outputs[0].type.shape == large.shape
    assert "could read outside" in refusal(nest(body.replace("j <= i", "j <= i + 1"), large, x=large)).message


def test_the_old_spelling_with_handles_symbols_and_several_outputs():
    source = """
        @tvm.script.ir_module
        class Module:
            @T.prim_func
            def fold(a: T.handle, b: T.Buffer[(6,), "float32"], c: T.handle, d: T.handle, shift: T.int64) -> None:
                T.func_attr({"global_symbol": "fold", "tir.noalias": True})
                n = T.var("int64")
                A = T.match_buffer(a, (n * 2, 6))
                C = T.match_buffer(c, [n, 6], dtype="float32")
                D = T.match_buffer(d, (), "float32")
                scaled = T.alloc_buffer([n * 2, 6], dtype="float32")
                for i, j in T.grid(n * 2, 6):
                    with T.block("scale"):
                        vi, vj = T.axis.remap("SS", [i, j])
                        scaled[vi, vj] = A[vi, vj] * T.exp(b[vj], dtype="float32")
                for i in T.serial(0, n):
                    for j in T.vectorized(6):
                        C[i, j] = scaled[i, j] + scaled[i + n, j] + T.cast(shift, "float32")
                D[()] = b[shift]

            @R.function
            def main(x: R.Tensor(("rows", 6), "float32"), v: R.Tensor((6,), "float32")):
                rows = T.int64()
                cls = Module
                types = [R.Tensor((rows // 2, 6), "float32"), R.Tensor((), "float32")]
                folded, picked = R.call_tir(cls.fold, (x, v), out_sinfo=types, tir_vars=R.shape([rows + 1, 256]))
                return folded, picked
    """
    folded, picked = run(source, [x, v], rows=4)
    assert_close(folded, (x * np.exp(v)).reshape(2, 2, 6).sum(0) + 5)
    assert_close(picked, v[5])
    nodes = read_script(source, {"rows": 4}).graph.with_role("activation")
    assert [node.name for node in nodes] == ["folded.scaled", "folded", "picked"]


def test_the_spelling_after_tvm_0_27():
    source = nest(BLOCK + "t[vi, vj] = x[vi, vj]\n        out[vi, vj] = -t[vi, vj]", x, x=x)
    source = source.replace("    for i, j", "    t = Ts.sblock_alloc_tensor((4, 6))\n    for i, j")
    renamed = {"T.prim_func": "Ts.function", "T.Buffer": "T.Tensor", "T.sblock": "Ts.sblock", "out_ty": "ty_args"}
    for old, new in renamed.items():
        source = source.replace(old, new)
    assert_close(run(source, [x])[0], -x)
