"""The interface of back ends, through `blas` and through one that another package adds."""

import random

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.ops.reference import evaluate_form, evaluate_graph
from axiscope.targets import registry
from axiscope.targets.backend import Accelerator, Backend, Kernel
from op_cases import CASES
from programs import plan, plan_graph, script, single_op
from random_placements import random_plan


class Cards(Backend):
    """Two cards that compute with NumPy, in memory that only they can read."""

    keys, has_own_memory, opened = ("card", "gpu"), True, []
    implementations = {"interpreted": lambda workload: workload.form}  # noqa: RUF012

    def refusal(self, op, form):
        return "it has no tanh" if op == "tanh" else None

    def kernels(self, schedule):
        return [Kernel(schedule, str(id(schedule)))]

    def listing(self, kernel):
        return {"asm": "interpreted"}

    def attached(self):
        return [{"name": "Card", "architecture": "none", "cores": 1, "memory_bytes": 0}] * 2

    def open(self, number, threads):
        self.opened.append(Card())
        return self.opened[-1]


class Card(Accelerator):
    def __init__(self):
        self.blocks, self.uploads = {}, 0

    def allocate(self, size):
        self.blocks[handle := object()] = np.full(size, 0xFF, np.uint8)
        return handle

    def view(self, memory, like):
        return self.blocks[memory][: like.nbytes].view(like.dtype).reshape(like.shape)

    def write(self, memory, array):
        self.uploads += 1
        self.view(memory, array)[...] = array

    def read(self, memory, array):
        array[...] = self.view(memory, array)

    def compile(self, kernel):
        pass

    def region(self, calls):
        def array(buffer):
            return self.view(buffer.memory, np.empty(*buffer.type))

        def run(timed):
            for kernel, result, operands in calls:
                assert all(result.memory is not operand.memory for operand in operands)
                array(result)[...] = evaluate_form(kernel.form, list(map(array, operands)))
            return [0.0] * len(calls)

        return run

    def close(self):
        self.blocks = None


@pytest.fixture
def cards(tmp_path, monkeypatch):
    package = tmp_path / "cards-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: cards\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[axiscope.targets]\ncard = targets.test_backends:Cards\nbroken = no:No\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry.registered.cache_clear()
    opened = axiscope.Target("card").backend.opened
    opened.clear()
    yield opened
    registry.registered.cache_clear()


def test_another_package_adds_a_target(cards):
    found = registry.attached_devices()
    assert {"llvm", "blas", "card:0", "card:1"} <= {device["target"] for device in found["devices"]}
    assert "cannot be loaded" in {each["target"]: each["reason"] for each in found["unavailable"]}["broken"]
    with pytest.raises(AxiscopeError, match="no card:2: this machine has 2"):
        plan(script("return R.exp(x)", x=(4,)), devices={"*": "card:2"}).build()


def test_weights_stay_on_the_cards(cards):
    request = {"program": {"example": "gpt2"}, "mesh": {"tp": 2}, "devices": {"*": "card"}}
    small = axiscope.plan(request).to_json()["model"]["shrunken"]
    planned = axiscope.plan(request | {"program": small["program"], "dims": {"batch": 1, "seq": 4}})
    with planned.build() as run:
        loaded = [card.uploads for card in cards]
        run({"input_ids": [[1, 2, 3, 4]]})
        each_run = 1 + len(planned.to_json()["collectives"])
        assert [card.uploads - before for card, before in zip(cards, loaded, strict=True)] == [each_run] * 2
    assert all(card.blocks is None for card in cards)
    assert planned.check().to_json()["matches"]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled(4)
def test_any_targets_give_the_unsharded_answer(cards, seed):
    planned, graph, arrays, _ = random_plan(seed)
    choose = random.Random(seed)
    planned = axiscope.annotate_device_placement(
        planned, lambda op: "blas" if op.kind == "matmul" else choose.choice((None, None, "llvm", "card", "card:1"))
    )
    with planned.build() as run:
        results = run({node.name: array for node, array in arrays.items() if node.role != "constant"})
    for got, expected in zip(results, evaluate_graph(graph, arrays), strict=True):
        bound = 1e-4 * np.abs(expected).max() + 1e-6 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, expected, rtol=0, atol=bound, strict=True)


def test_blas_reads_a_whole_operand_through_an_index_table():
    source = script("w = R.concat((a, b))\nreturn R.matmul(x, w)", x=(1, 8), a=(2, 1), b=(6, 1))
    assert (
        plan(source, 2, {"a": "S[0]", "b": "S[0]", "x": "R"}, devices={"op:matmul": "blas"})
        .check()
        .to_json()["matches"]
    )


def test_blas_multiplies_every_shape_under_every_split():
    cases = [case for case in CASES if case.op == "matmul" and case.types[0].dtype != "int32"]
    for case in cases:
        graph, inputs = single_op(case)
        for name, axis in ((node.name, axis) for node in graph.nodes for axis in range(node.type.rank)):
            planned = plan_graph(graph, (3,), [(name, f"S[{axis}]")])
            assert axiscope.annotate_device_placement(planned, lambda op: "blas").check(inputs).to_json()["matches"]
    assert len(cases) > 4
