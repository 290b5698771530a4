"""Search takes what the partitioner can do beyond moving whole tensors."""

import axiscope
from programs import script

HARDWARE = {"flops": 1e10, "memory_bytes": 1e9, "memory_bandwidth": 1e10, "link_bandwidth": 1e9, "kernel_seconds": 0}


def searched(source, shard):
    request = {"program": {"source": source}, "mesh": {"tp": 4}, "shard": shard, "hardware": HARDWARE}
    return axiscope.plan(axiscope.search(request)).to_json()


def test_it_splits_two_sums_that_one_reduction_can_finish():
    """Their results have one element, so only the summed axis can be split."""
    body = "a = R.matmul(x, u)\nb = R.matmul(x, v)\ny = R.add(a, b)\nreturn y"
    shown = searched(script(body, x=(1, 65536), u=(65536, 1), v=(65536, 1)), {"y": "R"})
    assert [(move["kind"], move["tensor"]) for move in shown["collectives"]] == [("all_reduce", "y")]


def test_it_splits_the_one_row_of_a_softmax():
    shown = searched(script("return R.nn.softmax(x)", x=(1, 1 << 20)), {})
    assert [move["part"]["name"] for move in shown["collectives"]] == ["maximum", "sum"]
