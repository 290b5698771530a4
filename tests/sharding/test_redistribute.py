"""Cuts and exchanges against brute force: sets of indices."""

import itertools
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from axiscope.ir.cut import Cut, Part, chunk
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import TensorType
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.routing import gather, messages
from axiscope.sharding.redistribute import exchanges
from axiscope.sharding.volume import held_bytes
from programs import plan, script


def members(cut, coordinate):
    return {index for start, stop in cut.ranges(coordinate) for index in range(start, stop)}


def random_cut(choose, size, devices):
    first = choose.choice((size, choose.randint(1, size)))
    periods = [(part, choose.randint(1, part)) for part in (first, size - first) if part]
    return Cut.of(Part(part, period, -(-period // devices)) for part, period in periods)


def test_a_cut_is_its_formula():
    for size, period, block in itertools.product(range(1, 14), range(1, 14), range(1, 8)):
        cut = Cut.of([Part(size, period, block)])
        for coordinate in range(4):
            assert members(cut, coordinate) == {i for i in range(size) if (i % period) // block == coordinate}


def test_fractional_blocks_share_units():
    cut = Cut.of([Part(8, 8, Fraction(2), 4)])
    assert [cut.ranges(coordinate) for coordinate in range(4)] == [((0, 4),), ((0, 4),), ((4, 8),), ((4, 8),)]
    assert not cut.is_partition


def test_a_cut_is_complete_if_every_index_has_a_holder():
    for size, halves, unit, devices in itertools.product(range(1, 9), range(1, 9), (1, 2), range(1, 5)):
        cut = Cut.of([Part(size, size, Fraction(halves, 2), unit)])
        held = set().union(*(members(cut, coordinate) for coordinate in range(devices)))
        assert cut.is_complete(devices) == (len(held) == size)


def test_cut_arithmetic_never_loses_an_index():
    choose, answered = random.Random(0), Counter()
    for _ in range(3000):
        size, number, start = choose.randint(1, 24), choose.randint(1, 6), choose.randint(-4, 12)
        cut = random_cut(choose, size, 3)
        cases = {
            "scaled": (cut.scaled(number), lambda i, n=number: range(i * n, i * n + n)),
            "divided": (cut.divided(number), lambda i, n=number: [i // n]),
            "folded": (cut.folded(number) if number <= size else None, lambda i, n=number: [i % n]),
            "repeated": (cut.repeated(30), lambda i, size=size: range(i, 30, size)),
            "window": (cut.window(start, start + 9), lambda i, start=start: {i - start} & set(range(9))),
        }
        for name, (result, images) in cases.items():
            for coordinate in range(3) if result else ():
                expected = {image for index in members(cut, coordinate) for image in images(index)}
                assert (
                    members(result, coordinate) >= expected
                    if name == "divided"
                    else members(result, coordinate) == expected
                )
                answered[name] += 1
    assert min(answered.values()) > 300


@pytest.mark.parametrize("seed", range(150))
def test_any_change_of_layout_moves_only_what_is_missing(seed):
    choose = random.Random(seed)
    mesh = DeviceMesh.create(tuple(choose.randint(2, 3) for _ in range(choose.randint(1, 3))))
    type = TensorType(tuple(choose.randint(1, 12) for _ in range(choose.randint(1, 3))), "int32")

    def layout():
        axes = [choose.choice([None, *range(type.rank)]) for _ in mesh.shape]
        cuts = (
            None if a is None else Shard(a, random_cut(choose, type.shape[a], n))
            for a, n in zip(axes, mesh.shape, strict=True)
        )
        return DTensor(type, mesh, tuple(cuts))

    source, target, whole = layout(), layout(), np.arange(type.size, dtype="int32").reshape(type.shape)
    communicator = Communicator(mesh.devices)
    first, last = (communicator.from_worker0(tensor, whole) for tensor in (source, target))
    shards, received = first, Counter()
    assert np.broadcast_to(held_bytes(source), mesh.shape).ravel().tolist() == [
        shard.nbytes for shard in shards.values()
    ]
    for exchange in exchanges(source, target):
        sent = Counter()
        for sender, receiver, read, _ in messages(exchange):
            if sender != receiver:
                sent[sender] += shards[sender][read].nbytes
                received[receiver] += shards[sender][read].size
        if exchange.kind != "all_gather":
            assert exchange.sent_bytes == max(sent.values(), default=0)
        shapes = (exchange.after.local_type(at).shape for at in mesh.coordinates())
        results = dict(enumerate(np.full(shape, -1, "int32") for shape in shapes))
        communicator.exchange(exchange, shards, results)
        shards = results
    for device, (had, wanted) in enumerate(zip(first.values(), last.values(), strict=True)):
        np.testing.assert_array_equal(shards[device], wanted)
        assert received[device] == len(set(wanted.flat) - set(had.flat))
    np.testing.assert_array_equal(gather(target, shards), whole)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("S[0], R", "R, R", [("all_gather", ["a"], 128)]),
        ("S[0], S[1]", "R, R", [("all_gather", ["a", "b"], 192)]),
        ("S[0], R", "S[1], R", [("all_to_all", ["a"], 64)]),
        ("S[0], R", "R, S[1]", [("all_gather", ["a"], 64)]),
        ("S[0], S[1]", "S[1], S[0]", [("permute", ["a", "b"], 64)]),
        ("S[0], R", "R, S[0]", [("permute", ["a"], 128)]),
        ("S[0], S[0]", "S[0], R", [("all_gather", ["b"], 64)]),
        ("R, R", "S[0], S[1]", []),
    ],
)
def test_collectives_are_named_by_their_pattern(before, after, expected):
    planned = plan(script("y = R.exp(x)\nreturn y", x=(8, 8)), {"a": 2, "b": 2}, {"x": before, "y": after})
    assert [(c["kind"], c["mesh_axes"], c["sent_bytes"]) for c in planned.to_json()["collectives"]] == expected


def test_chunk_rounds_up_to_whole_units():
    assert chunk(14 * 64, 4, 64).block == 256
