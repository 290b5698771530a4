"""Prefill and decode against the logits that transformers gave for whole sequences."""

import json

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.runtime.engine import Run
from cuda.conftest import stand_in  # noqa: F401
from huggingface.cases import CHECKPOINTS, EXPECTED, LOGITS, config_of, copy_of, plan_of
from huggingface.test_prompts import LONGROPE, TOKENIZER

IDS = LOGITS["input_ids"]
STEP = {"workload": "decode", "dims": {"batch": 2, "context": 10}}
LAYOUTS = [
    ("mistral-layer_types", {"parallel": {"cp": 2, "tp": 2}}),
    ("gpt2-scaled_by_layer", {"parallel": {"pp": 2, "dp": 2}}),
    ("llama-llama3_version_4", {"parallel": {"tp": 4}}),
    ("qwen2-late_window", {"parallel": {"cp": 3}}),
    ("qwen3-yarn", {"parallel": {"fsdp": 2, "tp": 3}}),
    ("phi3-partial_rotary", {"mesh": {"a": 2, "b": 3}, "shard": {"*.key_cache": "S[3], S[1]", "*_written": "?, S[0]"}}),
    ("mistral-layer_types", {"parallel": {"pp": 2, "cp": 2}, "engine": "mpi"}),
    ("llama-plain", {"mesh": {"a": 2}, "shard": {"model.layers.0.self_attn.value_cache": "S[1]"}}),
    ("qwen2-late_window", {"devices": {"*": "vulkan"}}),
    ("qwen2-late_window", {"devices": {"*": "cuda", "op:matmul": "blas"}, "parallel": {"cp": 2}}),
]


def folder_of(case, parent):
    return copy_of(case.split("-")[0], parent, **EXPECTED["cases"][case])


@pytest.mark.parametrize(("case", "layout"), LAYOUTS)
@pytest.mark.sampled(5)
def test_token_by_token_gives_the_logits_of_the_whole_sequence(case, layout, tmp_path, stand_in):  # noqa: F811
    stand_in()
    with plan_of(folder_of(case, tmp_path), **STEP, **layout).build() as run:
        kernels = run.kernel_count
        run.generate(IDS[::-1, :2], 8)  # what it leaves in the cache must not show
        steps = [run({"input_ids": IDS[:, [at]], "position": at})[0] for at in range(10)]
        np.testing.assert_allclose(np.concatenate(steps, axis=1), LOGITS[case], 0, 5e-5)
        for length in (1, 4, 9):
            assert run.generate(IDS[:, :length], 1).tolist() == LOGITS[case][:, [length - 1]].argmax(2).tolist()
        made = run.generate(IDS[:, :3], 4)
        assert run.generate(np.column_stack([IDS[:, :3], made[:, :3]]), 1).tolist() == made[:, 3:].tolist()
        assert run.kernel_count == kernels


@pytest.mark.parametrize(("case", "layout"), [each for each in LAYOUTS if "parallel" in each[1]][:-1])
@pytest.mark.sampled(9)
def test_prefill_gives_the_last_logits(case, layout, tmp_path):
    with plan_of(folder_of(case, tmp_path), workload="prefill", **layout).build() as run:
        np.testing.assert_allclose(run({"input_ids": IDS})[0], LOGITS[case][:, -1:], 0, 5e-5)


@pytest.mark.long
def test_prefill_leaves_the_cache_that_decoding_would(tmp_path):
    folder, caches = copy_of("mistral", tmp_path, sliding_window=4), []
    for fields in ({"workload": "prefill"}, STEP):
        with plan_of(folder, **fields).build() as run:
            for inputs in [{"input_ids": IDS[:, [at]], "position": at} for at in range(10)] if fields is STEP else ():
                run(inputs)
            if fields is not STEP:
                run({"input_ids": IDS})
            caches.append({step.node.name: held[0].memory.copy() for step, held in run._executable.state.items()})
    assert {array.shape[1] for array in caches[0].values()} == {4}
    for name, array in caches[0].items():
        np.testing.assert_allclose(array, caches[1][name], 0, 1e-5)


def test_generate_refuses_what_does_not_suit_the_plan(tmp_path):
    with plan_of(copy_of("llama", tmp_path, rope_scaling=LONGROPE), **STEP).build() as run:
        for ids, count, words in [
            (IDS[:, :9], 2, "need a `context` of 11, and it is 10"),
            (IDS[:1], 0, r"the shape \[2, length\]"),
            (IDS[:, :0], 1, "at least one token"),
            ([[1, 2], [3]], 1, "the same length"),
            (IDS[:, :9] / 2, 1, "must be integers"),
            (IDS[:, :9] - 1000, 1, "must be from 0 to"),
            (IDS[:, :9], -1, "not negative"),
            (IDS[:, :9], 0.5, "a whole number"),
            (IDS[:, :3], 1, "rotary frequencies change"),
        ]:
            with pytest.raises(AxiscopeError, match=words):
                run.generate(ids, count)
        assert run.generate(IDS[:, :9], 0).shape == (2, 0)
        with pytest.raises(AxiscopeError, match="out of range"):
            run({"input_ids": IDS[:, :1], "position": 10})


def test_only_a_language_model_has_a_cache():
    with pytest.raises(AxiscopeError, match="`decode` is for a language model"):
        axiscope.plan({"program": {"example": "mlp"}, "workload": "decode"})
    with pytest.raises(AxiscopeError, match="`cache_dtype` goes with"):
        axiscope.plan({"program": {"config": config_of("llama")}, "workload": {"cache_dtype": "float16"}})
    with pytest.raises(AxiscopeError, match="no dimension `seq`"):
        axiscope.plan({"program": {"config": config_of("llama")}, "workload": "decode", "dims": {"seq": 4}})


def with_tokenizer(parent):
    folder = copy_of("llama", parent)
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return folder


def test_a_check_continues_a_prompt_and_finds_a_wrong_cache(tmp_path, monkeypatch):
    planned, stages = plan_of(with_tokenizer(tmp_path), **STEP), list[str]()
    report = planned.check(prompt="a cat", steps=5, progress=lambda share, stage: stages.append(stage))
    shown, tokens = report.to_json(), report.arrays["tokens"][0].tolist()
    assert (shown["matches"], shown["generation"]["prompt_tokens"], len(tokens)) == (True, 3, 5)
    assert [(each["id"], each["reference_id"]) for each in shown["generation"]["tokens"]] == [(n, n) for n in tokens]
    assert sum(stage.startswith("Token ") for stage in stages) == 5

    greedy = Run.greedy
    monkeypatch.setattr(Run, "greedy", lambda run, prompts: greedy(run, prompts[:, ::-1]))
    assert not planned.check(prompt="a cat", steps=2).to_json()["matches"]


@pytest.mark.long
def test_a_prefill_is_checked_at_the_length_of_its_prompt(tmp_path):
    folder = with_tokenizer(tmp_path)
    first, second = (plan_of(folder, workload=kind).check(prompt="a cat").to_json() for kind in ("prefill", "forward"))
    assert first["matches"]
    assert [each["id"] for each in first["next_tokens"]] == [each["id"] for each in second["next_tokens"]]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["prefill", "decode"])
@pytest.mark.parametrize(("dtype", "cached"), [("bfloat16", None), ("float16", None), ("float32", "bfloat16")])
def test_narrow_types_pass_their_check(kind, dtype, cached):
    fields = {"dims": STEP["dims"]} if kind == "decode" else {}
    workload = {"kind": kind, "cache_dtype": cached}
    planned = plan_of(CHECKPOINTS / "llama", workload=workload, dtype=dtype, parallel={"tp": 2, "cp": 2}, **fields)
    assert planned.check().to_json()["matches"]


@pytest.mark.parametrize(("case", "layout"), [("qwen2-plain", {}), *LAYOUTS[:-3], ("mistral-plain", LAYOUTS[-1][1])])
@pytest.mark.sampled(99)
def test_a_prompt_is_read_several_tokens_at_a_time_with_one_copy_of_the_weights(case, layout, tmp_path, stand_in):  # noqa: F811
    stand_in()
    windows = {"sliding_window": 37} if "sliding_window" in EXPECTED["cases"][case] else {}
    folder = copy_of(case.split("-")[0], tmp_path, **EXPECTED["cases"][case] | windows | {"n_positions": 64})
    source = {"config": json.loads((folder / "config.json").read_text())}
    planned = plan_of(folder, program=source, workload="decode", dims={"batch": 2, "context": 60}, **layout)
    for length in (7, 52) if layout else (20,):
        prompts = np.random.default_rng(length).integers(0, IDS.max(), (2, length))
        assert planned.check({"input_ids": prompts}, steps=6).to_json()["matches"]
    both, alone = planned.builder().build().executable(), planned.builder().executable()
    assert both.filling or "mesh" in layout
    packed = [
        sum(each.call.result.type.bytes for each in one.launches if each.call.result.is_stored) for one in (both, alone)
    ]
    assert packed[0] <= 1.05 * packed[1]
