"""Each newer family's cache against the logits that transformers gave for whole sequences."""

import numpy as np
import pytest

from huggingface.cases import plan_of
from huggingface.test_families import EXPECTED, FOLDER, RECORDED, TEXT_MODELS, config_of

pytestmark = pytest.mark.filterwarnings("ignore:The checkpoint has weights")
IDS = RECORDED["input_ids"]
LAYOUTS = [{"cp": 2, "tp": 2}, {"pp": 2, "dp": 2}, {"tp": 3}]
NAMES = list(dict.fromkeys(["deepseek_v3", *TEXT_MODELS, "moonlight", "qwen3_fp8", "oss_mxfp4"]))
CASES = [(name, LAYOUTS[number % 3]) for number, name in enumerate(NAMES)]
CASES += [("deepseek_v3", {"tp": 2, "dp": 2, "ep": 4}), ("gpt_oss", {"cp": 2, "ep": 2}), ("gemma4_text", {"pp": 3})]


@pytest.mark.parametrize(("name", "parallel"), CASES, ids=str)
@pytest.mark.sampled(99)
def test_token_by_token_gives_the_logits_of_the_whole_sequence(name, parallel):
    assert not EXPECTED["cases"][f"{name}-plain"]
    with plan_of(FOLDER / name, workload="decode", dims={"batch": 2, "context": 10}, parallel=parallel).build() as run:
        steps = [run({"input_ids": IDS[:, [at]], "position": at})[0] for at in range(10)]
    np.testing.assert_allclose(np.concatenate(steps, axis=1), RECORDED[f"{name}-plain"], 0, 1e-4)


@pytest.mark.parametrize(("name", "parallel"), CASES[::3], ids=str)
@pytest.mark.long
def test_prefill_gives_the_last_logits(name, parallel):
    with plan_of(FOLDER / name, workload="prefill", parallel=parallel).build() as run:
        np.testing.assert_allclose(run({"input_ids": IDS})[0], RECORDED[f"{name}-plain"][:, -1:], 0, 1e-4)


@pytest.mark.parametrize("cached", [None, "float8_e4m3fn"])
@pytest.mark.parametrize("name", ["deepseek_v3", "llama4_text", "gemma4_text"])
@pytest.mark.long
def test_a_long_prompt_and_a_narrow_cache_pass_their_check(name, cached):
    fields = {"workload": {"kind": "decode", "cache_dtype": cached}, "dims": {"batch": 2, "context": 40}}
    prompts = np.random.default_rng(0).integers(0, IDS.max(), (2, 21))
    report = plan_of(FOLDER / name, parallel={"tp": 2}, **fields).check({"input_ids": prompts}, steps=4).to_json()
    assert report["matches"]
    assert report["max_error"] < 1e-4 or cached


def test_a_latent_cache_is_all_that_attention_reads():
    config = config_of("deepseek_v3")
    fields = {"program": {"config": config}, "workload": "decode", "dims": {"batch": 2, "context": 1000}}
    shown = plan_of("", parallel={"tp": 2}, **fields).to_json()
    width = config["kv_lora_rank"] + config["qk_rope_head_dim"]
    assert shown["totals"]["memory"]["cache"] == config["num_hidden_layers"] * 2 * 1000 * width * 4
    stored = [name for name, tensor in shown["tensors"].items() if 1000 in tensor["shape"] and not tensor["inside"]]
    assert {name.rpartition(".")[2] for name in stored} == {"latent_cache", "latent_cache_written"}
