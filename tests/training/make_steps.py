"""Records what PyTorch makes of the test checkpoints: .venv-peers/bin/python tests/training/make_steps.py"""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

HERE = Path(__file__).parent
STEPS, RATE, SAMPLES = 4, 3e-3, 48

recorded = {}
for folder in sorted(path for path in (HERE.parent / "huggingface" / "checkpoints").iterdir() if path.is_dir()):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    ids = torch.from_numpy(np.random.default_rng(0).integers(0, model.config.vocab_size, (4, 11)))
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=RATE), []
    for step in range(STEPS):
        optimizer.zero_grad()
        (loss := model(ids, labels=ids).loss).backward()
        losses.append(loss.item())
        for name, weight in model.named_parameters() if not step else ():
            flat = weight.grad.numpy().ravel()
            recorded[f"{folder.name}:{name}"] = np.append(flat[:: flat.size // SAMPLES | 1], np.linalg.norm(flat))
        optimizer.step()
    recorded |= {f"{folder.name}:ids": ids.numpy(), f"{folder.name}:losses": np.array(losses)}
np.savez_compressed(HERE / "steps.npz", **recorded)
