"""Axiscope beside its peers, where tokenizers is 0.23. These tests themselves run under 1.0."""

import json

import numpy as np
import pytest
import tokenizers

from huggingface.cases import config_of, copy_of, program_of
from peers.cases import assert_close

KINDS = ["byte_level", "byte_fallback"]
PROMPTS = ["The capital of France is", " a cat\n\n  sat ", "<s>größe 日本語 🙂", "1234"]


@pytest.fixture(scope="module")
def root(drive, tmp_path_factory):
    root = tmp_path_factory.mktemp("beside")
    (root / "prompts.json").write_text(json.dumps(PROMPTS))
    copy_of("qwen2", root)
    for kind in KINDS:
        (root / kind).mkdir()
        (root / kind / "config.json").write_text(json.dumps(config_of("llama", vocab_size=512)))
    drive("beside_axiscope", root)
    return root


@pytest.mark.parametrize("kind", KINDS)
def test_both_releases_of_tokenizers_give_the_same_ids_and_texts(root, kind):
    found = json.loads((root / "found.json").read_text())
    assert (found["versions"]["tokenizers"][:2], tokenizers.__version__[:2]) == ("0.", "1.")
    model = program_of({}, path=str(root / kind)).model
    ids = [inputs["input_ids"][0, : last + 1].tolist() for inputs, last in map(model.encode, PROMPTS)]
    assert ids == found[kind]["ids"] == found[kind]["transformers"]
    assert [model.next_tokens(row)[0]["token"] for row in np.eye(512)] == found[kind]["texts"]


def test_a_checkpoint_runs_in_axiscope_and_transformers_in_one_process(root):
    logits = np.load(root / "logits.npz")
    assert_close(logits["ours"], logits["theirs"])
