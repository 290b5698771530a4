"""Uses Axiscope and every peer in one process. It trains tokenizers, and saves what each side makes of them."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import tokenizers
import torch
import tvm
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

import axiscope
from axiscope.api.loading import load_program
from axiscope.api.request import ProgramSource

CORPUS = ["The capital of France is Paris.", "a cat sat on the mat", "def main():\n    return 1234"]


def byte_level():
    """As GPT-2, Llama 3 and Qwen have."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(special_tokens=["<s>"], initial_alphabet=alphabet))
    return tokenizer


def byte_fallback():
    """As Llama 2, Mistral and Phi-3 have."""
    words = ["<s>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁acthe", "▁a", "at", "▁c", "▁cat"]
    merges = [("▁", "a"), ("a", "t"), ("▁", "c"), ("▁c", "at")]
    model = models.BPE({word: id for id, word in enumerate(words)}, merges, unk_token="<unk>", byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer


def main(root):
    prompts = json.loads((root / "prompts.json").read_text())
    found = {"versions": {module.__name__: module.__version__ for module in (tokenizers, jax, torch, tvm)}}
    for make in (byte_level, byte_fallback):
        folder, tokenizer = root / make.__name__, make()
        theirs = PreTrainedTokenizerFast(tokenizer_object=tokenizer)(prompts)["input_ids"]
        tokenizer.enable_truncation(3)
        tokenizer.enable_padding(length=60)
        tokenizer.save(str(folder / "tokenizer.json"))
        model = load_program(ProgramSource(path=str(folder)), {}).model
        ids = [inputs["input_ids"][0, : last + 1].tolist() for inputs, last in map(model.encode, prompts)]
        texts = [model.next_tokens(row)[0]["token"] for row in np.eye(512)]
        found[make.__name__] = {"transformers": theirs, "ids": ids, "texts": texts}
    ids = np.arange(10)[None]
    with axiscope.plan(
        {"program": {"path": str(root / "qwen2")}, "dims": {"seq": 10}, "dtype": "float32"}
    ).build() as run:
        (ours,) = run({"input_ids": ids})
    theirs = AutoModelForCausalLM.from_pretrained(root / "qwen2", dtype=torch.float32)(torch.tensor(ids)).logits
    np.savez(root / "logits.npz", ours=ours, theirs=theirs.detach().numpy())
    (root / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
