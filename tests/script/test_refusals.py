"""Whatever the text, the reader gives a program or an error with a place."""

import pytest

from script.scripts import floats, function, refusal

X = floats(4, 6)


@pytest.mark.parametrize(
    ("statement", "column", "words"),
    [
        ("y = R.exp(z)", 15, "`z` is not defined"),
        ("y = R.nn.rellu(x)", 9, "Did you mean `R.nn.relu`"),
        ("y = R.matmul(x, x)", 9, "the summed axes have sizes 6 and 4"),
        ("y = R.sum(x, axes=1)", 9, "`axes` of `R.sum` is not supported. Did you mean `axis`?"),
        ("y = R.sum(x, 'a')", 9, "`axis` of `R.sum` must be a list of whole numbers or None"),
        ("y = R.sum(x, 0, axis=1)", 9, "given `axis` twice"),
        ("y = R.reshape(x)", 9, "needs the argument `shape`"),
        ("y = R.exp(x, x)", 9, "at most 1 arguments"),
        ("y = R.astype(x, 'int32') * 0.5", 9, "0.5 is not a value of int32"),
        ("y = R.const([[1], [2, 3]])", 9, "one length"),
        ("y = R.nn.attention(x, x, x, window_size=2)", 9, "`window_size`"),
        ("y = R.nn.layer_norm(x, x, x, [0, 1], center=False)", 9, "`center=False`"),
        ("y = R.add(x, metadata['ir.GenericConst'][0])", 9, "left this constant out"),
        ("y: R.Tensor((4, 5), 'float32') = R.exp(x)", 5, "declared float32[4, 5], but it is float32[4, 6]"),
        ("y: R.Tensor(dtype='int8') = x", 5, "declared int8"),
        ("y: R.Tensor(ndim=3) = x", 5, "with 3 axes"),
        ("y: R.Tensor(('n', 'n')) = x", 5, "declared float32[4, 4]"),
        ("y: R.Tuple(R.Object) = x", 5, "declared a tuple of 1"),
        ("y: R.Tensor((4, 6), 'float32', vdevice='vdevice:2') = x", 8, "not one of the module's vdevices"),
        ("y: R.DTensor((4, 6), 'float32', 'mesh[0]', 'R') = R.dist.redistribute(x, 'mesh[0]', 'S[0]')", 5, "`S[0]`"),
        ("y = R.dist.annotate_sharding(x, 'mesh[0]', 'P')", 9, "not a placement"),
        ("y = R.dist.annotate_sharding(x, 'tp', 'R')", 9, "not a mesh"),
        ("y = R.dist.redistribute_replica_to_shard(x, 2, 2**31)", 9, "no axis 2147483648"),
        ("y = R.split(x, 2)[2]", 9, "has no item 2"),
        ("y = main(x)", 9, "cannot recurse"),
        ("y = __import__('os').getpid()", 9, "cannot be called"),
        ("y = R.exp(*x)", 15, "`Starred`"),
        ("for i in range(3): pass", 5, "`For`"),
        ("y = R.exp(x))", 17, "not Python syntax"),
        ("y = R.zeros((9 ** 9 ** 9,), 'int8')", 18, "has no value"),
        ("y = 1 << 10 ** 15", 9, "64 bits"),
        ("y = R.zeros((2 ** 40, 2 ** 40), 'int8')", 9, "2^48"),
        ("y = R.split(x, 10 ** 12)", 9, "1 to 4096"),
        ("y = R.arange(0, 1, 0)", 9, "no end"),
        ("y = '\0'", 10, "UTF-8"),
        ("y = R.call_packed('\\ud800', x)", 23, "not valid Unicode"),
    ],
)
def test_refused_at_its_place(statement, column, words):
    error = refusal(function(f"{statement}\nreturn x", x=X))
    assert words in error.message
    assert (error.line, error.column) == (3, column)


def test_all_unsupported_calls_are_listed_at_once():
    error = refusal(function("a = R.unique(x)\nb = R.median(R.exp(a))\nreturn R.unique(b), R.nonzero(b)", x=X))
    assert error.message == "Not supported: `R.unique` (line 3), `R.median` (line 4), `R.nonzero` (line 5)."
    assert (error.line, error.column) == (3, 9)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "no function"),
        (function("y = x", x=X), "must end by returning"),
        (function("return 3", x=X), "must return a tensor"),
        (function("return x", x=X).replace("):", ") -> R.Tensor((4,)):"), "The result is declared float32[4]"),
        ("@R.function\ndef f(x):\n    return x", "needs a type"),
        ("@R.function\ndef f(x: R.Tensor(ndim=2)):\n    return x", "needs a shape"),
        (function("return x", x=X) * 2, "two functions"),
    ],
)
def test_refused_as_a_whole(source, words):
    error = refusal(source)
    assert words in error.message
    assert error.line >= 1
