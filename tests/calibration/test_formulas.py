"""The time of a kernel and of a collective stays physical, far from any size that was measured."""

import itertools
import math
import random

import pytest

from axiscope.api.request import parse_hardware
from axiscope.calibration.measurements import attention_decode, attention_prefill, collective, matmul
from axiscope.prediction.hardware import GPUS, PROFILES
from axiscope.prediction.kernels import Attention, Matmul, Stream, kernel_seconds, peak_flops
from axiscope.prediction.network import Traffic, traffic_seconds

H100 = PROFILES["h100"]
PLAIN = parse_hardware({"flops": 1e12, "memory_bytes": 1e9, "memory_bandwidth": 1e11, "link_bandwidth": 1e10})
KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute", "transfer")


def random_works(count):
    draw = random.Random(0)

    def size(bits):
        return int(2 ** draw.uniform(0, bits))

    for _ in range(count):
        itemsize, queries, keys = draw.choice((1, 2, 4, 8)), size(20), size(24)
        yield Matmul(size(12), size(22), size(20), size(20), itemsize, size(40))
        pairs = max(1, int(queries * keys * draw.random() ** 4))
        yield Attention(8 * size(10), size(3), queries, keys, size(9), size(9), pairs, itemsize, size(40))
        yield Stream(size(45), size(40))


@pytest.mark.parametrize("name", PROFILES)
def test_no_kernel_beats_the_peak_or_the_memory(name):
    hardware = PROFILES[name]
    for work in random_works(500):
        peak = peak_flops(getattr(work, "itemsize", 4), hardware)
        assert (
            max(work.flops / peak, work.bytes / hardware.memory_bandwidth) <= kernel_seconds(work, hardware) * 1.000001
        )


@pytest.mark.parametrize("name", PROFILES)
def test_empty_work_takes_a_launch(name):
    for work in (Matmul(0, 0, 0, 0, 2, 0), Attention(0, 0, 0, 0, 0, 0, 0, 2, 0), Stream(0, 0)):
        assert 0 < kernel_seconds(work, PROFILES[name]) < 1e-5


def test_an_object_with_no_base_is_a_plain_roofline():
    for work in random_works(200):
        expected = max(work.flops / 0.7e12, work.bytes / 1e11, 7e-6)
        if getattr(work, "itemsize", 4) < 8:
            assert kernel_seconds(work, PLAIN) == pytest.approx(expected)
    for kind, steps in zip(KINDS, (6, 3, 3, 3, 1, 1), strict=True):
        assert traffic_seconds(Traffic(kind, 10**6, 4, 1), PLAIN) == pytest.approx(steps * 1e-6 + 1e-4)


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize(
    "make",
    [
        lambda size: matmul(2, size, 4096, 4096),
        lambda size: matmul(4, 64, size, 64),
        lambda size: attention_prefill(2, 1, 8, 2, 128, size),
        lambda size: attention_decode(2, 1, 8, 1, 128, size),
    ],
)
def test_more_work_takes_longer(name, make):
    times = [kernel_seconds(make(2**power), PROFILES[name]) for power in range(7, 24)]
    assert times == sorted(times)


@pytest.mark.parametrize("name", GPUS)
def test_huge_kernels_come_near_the_peak(name):
    hardware = PROFILES[name]
    for work in (matmul(2, 2**17, 2**15, 2**15), attention_prefill(2, 1, 64, 8, 128, 2**20)):
        assert work.flops / kernel_seconds(work, hardware) > 0.45 * hardware.flops
    for work in (matmul(2, 1, 2**16, 2**16), attention_decode(2, 1, 8, 1, 128, 2**24), Stream(10**9, 10**10)):
        assert work.bytes / kernel_seconds(work, hardware) > 0.5 * hardware.memory_bandwidth


def test_shapes_that_no_table_has():
    def seconds(work):
        return kernel_seconds(work, H100)

    assert 10 < seconds(matmul(4, 8192, 8192, 8192)) / seconds(matmul(2, 8192, 8192, 8192)) < 20
    assert seconds(matmul(2, 4096, 4096, 1)) == seconds(matmul(2, 1, 4096, 4096))
    small = matmul(2, 128, 128, 128)
    assert seconds(small._replace(batch=1000, bytes=1000 * small.bytes)) < 50 * seconds(small)
    causal = attention_prefill(2, 1, 32, 8, 128, 32768)
    assert 1.7 < seconds(causal._replace(pairs=32768**2)) / seconds(causal) < 2
    assert 8 < seconds(causal) / seconds(causal._replace(pairs=32768 * 1024)) < 16
    one = attention_decode(2, 1, 32, 8, 128, 2**17)
    assert 0.99 < seconds(one._replace(queries=4, pairs=4 * 2**17)) / seconds(one) < 1.3


@pytest.mark.parametrize("name", PROFILES)
def test_no_collective_beats_its_wires(name):
    hardware = PROFILES[name]
    for traffic in itertools.product(KINDS, (0, 10**3, 10**10), (1, 2, 8), (1, 2, 8192)):
        traffic = Traffic(*traffic)
        seconds = traffic_seconds(traffic, hardware)
        wires = hardware.link_bandwidth * (traffic.per_node > 1) + (
            hardware.network_bandwidth or hardware.link_bandwidth
        )
        assert math.isfinite(seconds)
        assert seconds >= traffic.sent_bytes / wires or traffic.per_node * traffic.nodes == 1


def test_a_group_uses_the_cards_of_all_its_members():
    whole_nodes = collective(2, "all_reduce", 16, 2**26, 8)
    assert 0.7e-3 < traffic_seconds(whole_nodes, H100) < 1.2e-3
    assert traffic_seconds(whole_nodes._replace(per_node=1, nodes=16), H100) > 5 * traffic_seconds(whole_nodes, H100)


def test_latency_grows_with_the_logarithm_of_the_nodes():
    assert 5e-5 < traffic_seconds(Traffic("all_reduce", 8, 8, 8192), H100) < 3e-4
