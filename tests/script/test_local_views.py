"""Nests with one device's shapes give what each device would compute from its own shards."""

import numpy as np
import pytest

import axiscope
from programs import kinds
from script.scripts import assert_close, floats, refusal, run

PRODUCT = """
        P = T.alloc_buffer((m, n))
        for i, j, r in T.grid(m, n, k):
            if r == 0:
                P[i, j] = 0
            P[i, j] += A[i, r] * B[r, j]
        for i, j in T.grid(m, n):
            C[i, j] = P[i, j] + T.Cast("float32", j)
"""
PLAIN = PRODUCT.partition("\n        P = T.alloc_buffer((m, n))")[2].split("        for i, j in")[0].replace("P[", "C[")
A, B = floats(4, 12), floats(12, 8)


def module(body, mesh, left, right, result, finish="y"):
    return f"""
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [R.device_mesh({mesh}, I.Range(0, {np.prod(mesh)}))]}})

    @T.prim_func
    def product(a: T.handle, b: T.handle, c: T.handle):
        m, n, k = T.int64(), T.int64(), T.int64()
        A = T.match_buffer(a, (m, k))
        B = T.match_buffer(b, (k, n))
        C = T.match_buffer(c, (m, n))
{body}
    @R.function
    def main(
        a: R.DTensor((4, 12), "float32", "mesh[0]", "{left}"), b: R.DTensor((12, 8), "float32", "mesh[0]", "{right}")
    ):
        y: R.DTensor((4, 8), "float32", "mesh[0]", "{result}") = R.dist.call_tir_local_view(
            Module.product, (a, b), out_ty=R.DTensor((4, 8), "float32", "mesh[0]", "{result}")
        )
        z = {finish}
        return z
"""


SUM = 'R.ccl.allreduce(y, "sum")'
COLUMNS = np.arange(8, dtype="float32")


@pytest.mark.parametrize(
    ("source", "expected", "collectives"),
    [
        (module(PRODUCT, (2,), "R", "S[1]", "S[1]"), A @ B + COLUMNS % 4, []),
        (module(PRODUCT, (2, 2), "R, R", "S[1], S[1]", "S[1], S[1]"), A @ B + COLUMNS % 2, []),
        (module(PLAIN, (3,), "S[1]", "S[0]", "R", SUM), A @ B, ["all_reduce"]),
        (module(PRODUCT, (3,), "S[1]", "S[0]", "R", SUM), A @ B + 3 * COLUMNS, ["all_reduce"]),
        (module(PLAIN, (2, 3), "S[0], S[1]", "R, S[0]", "S[0], R", SUM), A @ B, ["all_reduce"]),
    ],
    ids=["columns", "columns twice", "terms", "terms with a bias each", "rows and terms"],
)
@pytest.mark.sampled(2)
def test_a_local_view_is_read_as_the_whole(source, expected, collectives):
    assert_close(*run(source, [A, B]), expected)
    planned = axiscope.plan({"program": {"source": source}})
    assert kinds(planned) == collectives
    with planned.build() as built:
        assert_close(built({"a": A, "b": B})[0], expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (module(PLAIN, (3,), "S[1]", "S[0]", "R", "R.exp(y)"), "`y` differs from one device to the next"),
        (module(PLAIN, (3,), "S[1]", "S[0]", "R", SUM.replace("sum", "max")), "`y` differs from one device"),
        (module(PLAIN, (3,), "R", "S[1]", "S[1]"), "needs equal shards of float32[12, 8]"),
        (module(PLAIN, (2,), "R", "S[1]", "?"), "needs `S[k]` or `R`"),
        (module(PLAIN, (2,), "R", "S[1]", "R"), "is declared float32[4, 4], but the call gives float32[4, 8]"),
    ],
    ids=["unfinished", "maximum", "uneven", "open", "mismatch"],
)
def test_refusals(source, message):
    assert message in refusal(source).message
