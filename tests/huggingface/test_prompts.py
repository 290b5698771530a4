"""From a prompt to ids, and from logits to the likeliest tokens."""

import json

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.frontends.hub import FetchError
from huggingface.cases import CHECKPOINTS, config_of, copy_of, program_of

LONGROPE = {"type": "longrope", "short_factor": [1] * 4, "long_factor": [2] * 4, "original_max_position_embeddings": 8}
SPACES = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
START = {"content": "<s>", "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
TOKENIZER = {
    "version": "1.0",
    # Left over from training. Neither may apply to a prompt.
    "truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0},
    "padding": {"strategy": {"Fixed": 8}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"},
    "added_tokens": [START | {"id": 1, "special": True}],
    "pre_tokenizer": SPACES,
    "decoder": SPACES,
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    },
    "model": {"type": "WordLevel", "unk_token": "<unk>", "vocab": {"<unk>": 0, "<s>": 1, "▁a": 2, "▁cat": 3, "s": 4}},
}


def model_with(tmp_path, tokenizer=TOKENIZER, **changes):
    folder = copy_of("llama", tmp_path, **changes)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return program_of(path=str(folder)).model


def test_a_prompt_is_padded_on_the_right_in_every_row(tmp_path):
    model = model_with(tmp_path)
    inputs, last = model.encode("a cat a")
    assert (inputs["input_ids"].tolist(), last) == ([[1, 2, 3, 2, 0, 0, 0, 0, 0, 0]] * 2, 3)
    assert model.describe(1, 1, 8)["takes_prompt"]


def test_next_tokens_keep_their_spaces_and_are_shares_of_the_whole_vocabulary(tmp_path):
    odds = np.array([1, 7, 1, 50, 20, *[1] * 17, 4], np.float32)
    tokens = model_with(tmp_path).next_tokens(np.log(odds) + 1000)
    assert [(token["token"], token["id"]) for token in tokens[:4]] == [(" cat", 3), ("s", 4), ("<s>", 1), ("", 22)]
    assert [token["probability"] for token in tokens] == pytest.approx([0.5, 0.2, 0.07, 0.04, *[0.01] * 6], rel=1e-3)


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("a " * 11 + "cat", {}, "13 tokens, and `seq` is 10. Set `seq` to 13"),
        ("", {"tokenizer": TOKENIZER | {"post_processor": None}}, "no tokens"),
        ("a \ud83d", {}, "not valid Unicode"),
        ("cat", {"vocab_size": 3}, "past the config's `vocab_size`"),
        ("cat", {"tokenizer": {"model": 3}}, "`tokenizer.json` cannot be read"),
        ("cat", {"rope_scaling": LONGROPE}, "Set `seq` to 2"),
    ],
    ids=["long", "empty", "surrogate", "mismatched", "damaged", "longrope"],
)
def test_refusals(prompt, settings, message, tmp_path):
    with pytest.raises(AxiscopeError, match=message):
        model_with(tmp_path, **settings).encode(prompt)


@pytest.mark.parametrize("source", [{"config": config_of("llama")}, {"path": str(CHECKPOINTS / "llama")}])
def test_without_a_tokenizer_there_is_no_prompt(source):
    model = program_of(**source).model
    assert not model.describe(1, 1, 8)["takes_prompt"]
    with pytest.raises(AxiscopeError, match="takes no prompt"):
        model.encode("a cat")


@pytest.mark.long
def test_a_real_model_continues_a_prompt_as_in_transformers():
    request = {"program": {"hub": "distilbert/distilgpt2"}, "dims": {"seq": 8}, "mesh": {"tp": 2}}
    try:
        report = axiscope.plan(request | {"shard": {"*.c_attn.weight": "S[1]"}}).check(
            prompt="The capital of France is"
        )
    except FetchError as error:
        pytest.skip(error.message)
    tokens = report.to_json()["next_tokens"][:3]
    assert [(token["token"], token["id"]) for token in tokens] == [(" the", 262), (" home", 1363), (" now", 783)]
    assert [token["probability"] for token in tokens] == pytest.approx([0.1177, 0.0823, 0.0499], abs=1e-4)
