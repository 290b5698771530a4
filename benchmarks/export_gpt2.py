"""Writes GPT-2 as ONNX for `models.py`. It needs torch, transformers and onnxscript: python export_gpt2.py FILE.onnx"""

import sys

import torch
from transformers import GPT2LMHeadModel


class Logits(GPT2LMHeadModel):
    def forward(self, input_ids):
        return super().forward(input_ids, use_cache=False).logits


model = Logits.from_pretrained("openai-community/gpt2", attn_implementation="eager").eval()
torch.onnx.export(model, (torch.zeros(1, 128, dtype=torch.int64),), sys.argv[1], input_names=["input_ids"], dynamo=True)
