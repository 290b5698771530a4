"""Targets, generic functions and op strategies."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from axiscope import AxiscopeError, Target, TempOpStrategy, generic_func, op_strategy
from programs import assert_right, plan, script

MATMUL = script("y = R.nn.relu(R.matmul(x, w))\nreturn R.nn.softmax(y)", x=(20, 16), w=(16, 24))


def chosen(planned):
    return {kernel["op"]: kernel["implementation"] for kernel in planned.kernels() if kernel["implementations"]}


def test_targets_nest_and_stay_in_their_thread():
    assert Target.current() is None
    with Target("cuda") as outer, ThreadPoolExecutor(1) as other:
        with pytest.raises(KeyError), Target("llvm"), outer:
            raise KeyError
        assert Target.current() is outer and other.submit(Target.current).result() is None
    assert Target.current() is None


def test_a_targets_name_keys_and_limits():
    assert Target(" CUDA : 0 ") == Target("cuda") != Target("cuda:1")
    assert (Target("cuda").keys, Target("vulkan:1").keys) == (("cuda", "gpu"), ("vulkan", "gpu"))
    assert Target("cuda").limits and Target("llvm").limits["vector_bytes"] >= 16


def test_a_generic_function_takes_the_first_key_that_it_knows():
    @generic_func
    def name(suffix):
        """Documented."""
        return "any" + suffix

    on_gpu = name.register(["gpu", "blas"])(lambda suffix: "gpu" + suffix)
    name.register("cuda")(lambda suffix: "cuda" + suffix)
    answers = {}
    for target in ("llvm", "blas", "cuda:1", "vulkan"):
        with Target(target):
            answers[target] = name(suffix="!")
    assert answers == {"llvm": "any!", "blas": "gpu!", "cuda:1": "cuda!", "vulkan": "gpu!"}
    assert (name(""), name.__name__, name.__doc__) == ("any", "name", "Documented.")
    with pytest.raises(AxiscopeError, match="allow_override"):
        name.register(["llvm", "gpu"])(str)
    with Target("llvm"):
        assert name("") == "any"
    with Target("vulkan"):
        assert name.get_packed_func() is on_gpu
        name.register("gpu", allow_override=True)(str)
        assert name.get_packed_func() is str


def test_an_override_nests_and_is_restored_exactly():
    def outer(form, offered):
        return "rows"

    planned, strategy = plan(MATMUL, 1), op_strategy("matmul")
    with Target("llvm"), ThreadPoolExecutor(1) as other:
        original = strategy.get_packed_func()
        with TempOpStrategy("matmul", "llvm", outer):
            with pytest.raises(KeyError), TempOpStrategy("matmul", "cpu", "naive"):
                assert chosen(planned) == {"matmul": "naive", "nn.softmax": "rows"}
                assert other.submit(chosen, planned).result()["matmul"] == "tiled"
                raise KeyError
            assert strategy.get_packed_func() is outer and chosen(planned)["matmul"] == "rows"
            with Target("cuda"):
                assert strategy.get_packed_func() is original
        assert strategy.get_packed_func() is original and chosen(planned)["matmul"] == "tiled"


@pytest.mark.parametrize("name", ["tiled", "rows", "naive"])
def test_a_requests_strategies_hold_for_it_alone(name):
    planned = plan(
        MATMUL, 2, {"w": "S[1]"}, strategies={"matmul": {"llvm": name, "cpu": "rows"}, "softmax": {"cpu": "naive"}}
    )
    assert chosen(planned) == {"matmul": name, "nn.softmax": "naive"}
    assert_right(planned)
    assert chosen(plan(MATMUL, 2, {"w": "S[1]"})) == {"matmul": "tiled", "nn.softmax": "rows"}


def test_a_strategy_must_choose_what_is_offered():
    with TempOpStrategy("matmul", "llvm", lambda form, offered: "best"), pytest.raises(AxiscopeError, match="'best'"):
        plan(MATMUL).build()


def test_every_implementation_of_a_kernel_is_timed():
    planned = plan(MATMUL, 1)
    timings = planned.time_kernel("y")
    assert [timing["implementation"] for timing in timings] == ["tiled", "rows", "naive"]
    assert all(timing["seconds"] > 0 and timing["error"] is None for timing in timings)
    with pytest.raises(AxiscopeError, match="no kernel `z`"):
        planned.time_kernel("z")
