"""Writes `exports/`: small modules as PyTorch exports them, and what it computes. Run it in `.venv-peers`."""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import axiscope

FOLDER = Path(__file__).parent / "exports"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.RMSNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)
        self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))

    def forward(self, x, turns):
        query, key, value = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        query = torch.view_as_real(torch.view_as_complex(query.unflatten(-1, (2, 2))) * turns).flatten(-2)
        x = x + self.out(
            functional.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)
        )
        return x + self.mlp(x)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.layers = nn.Embedding(16, 8, padding_idx=0), nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(8, 16, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("rates", torch.tensor([1.0, 0.1]), persistent=False)

    def forward(self, ids):
        angles, x = torch.outer(torch.arange(ids.shape[1]), self.rates), self.embedding(ids)
        for layer in self.layers:
            x = layer(x, torch.polar(torch.ones_like(angles), angles))
        return self.head(x) / ids.shape[1] ** 0.5


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))
        self.up = nn.Sequential(nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 8, 3, 2), nn.PixelShuffle(2), nn.Dropout(0))
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        low = self.down(functional.pad(x, (1, 1, 1, 1), "reflect"))
        return functional.adaptive_avg_pool2d(self.up(low), 5), functional.interpolate(low, (6, 7), mode="bicubic")


class InPlace(nn.Module):
    """Each result is wrong unless a write reaches exactly the tensors that share its memory."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(6))

    def forward(self, x):
        base = x * self.scale
        row, turned, flat = base[1], base.t(), base.reshape(-1)
        copied, packed, kept = base.t().reshape(-1), base.t().contiguous(), base.clone()
        base[:, 1::2] *= 2
        turned[0].add_(1)
        flat[-2:] = x[0, :2]
        copied.zero_()
        base.narrow(0, 2, 2).sub_(x[:2])
        base.diagonal().neg_()
        base[base > 1] = 0.25
        built = torch.zeros(4, 6)
        built[[0, 3], [5, 1]] = row[:2]
        built[1:3].copy_(row)
        return base + row + built, turned, flat, copied, packed, kept


class Stops(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.frozen, self.teacher, self.unused = (nn.Linear(6, 6) for _ in range(4))
        self.frozen.requires_grad_(False)

    def forward(self, x):
        y = self.first(x)
        with torch.no_grad():
            target = self.teacher(y)
        straight = y + (y.round() - y).detach()
        return self.frozen(straight) * y.detach() - target + y.clamp(min=0).norm(dim=1, keepdim=True)


class Lookups(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag, self.memory = nn.EmbeddingBag(8, 6, mode="mean", padding_idx=2), nn.LSTM(6, 3, bidirectional=True)

    def forward(self, x, ids):
        bags = self.bag(ids, torch.tensor([0, 2, 2, 5]))
        best, places = (x + bags).topk(2)
        gates = torch.zeros_like(x).scatter(1, places, best.softmax(1)).index_add(0, ids[:2] % 4, bags[:2])
        picked = torch.cond(x.sum() > 0, lambda y: y.exp(), lambda y: -y, (gates,))
        return functional.cross_entropy(self.memory(picked[:, None])[0][:, 0], ids[:4] % 6, label_smoothing=0.1), places


class Doubling(nn.Module):
    def forward(self, x, y):
        return x.repeat(2) + y[1:] if x.shape[0] % 3 else y


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(function):
    return nn.Sequential(nn.Linear(6, 6), nn.Sequential(Function(function)))


def save(name, source):
    """Compressed, and without the traces that name the files of this machine."""

    def without_traces(fields):
        return {key: value for key, value in fields.items() if key not in ("stack_trace", "from_node", "torch_fn")}

    with zipfile.ZipFile(source) as given, zipfile.ZipFile(FOLDER / f"{name}.pt2", "w") as packed:
        for member in given.namelist():
            content = given.read(member)
            if member.endswith("models/model.json"):
                content = json.dumps(json.loads(content, object_hook=without_traces))
            packed.writestr(zipfile.ZipInfo(f"{name}/{member.partition('/')[2]}"), content, zipfile.ZIP_DEFLATED)


def record(name, module, inputs, dynamic_shapes=None, example=None, decomposes=False):
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        save(
            name, axiscope.from_torch(module, example or inputs, dynamic_shapes=dynamic_shapes, path=file.name)["path"]
        )
        if decomposes:
            unnamed = dynamic_shapes and {
                key: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for key, axes in dynamic_shapes.items()
            }
            exported = torch.export.export(module, (), example or inputs, dynamic_shapes=unnamed)
            torch.export.save(exported.run_decompositions(), file.name)
            save(f"{name}.decomposed", file.name)
    if decomposes:
        outputs = result if isinstance(result := module(**inputs), tuple) else (result,)
        (outputs[0].square().mean() if outputs[0].ndim else outputs[0]).backward()
        arrays = {f"in:{key}": value for key, value in inputs.items()}
        arrays |= {f"out:{place}": value for place, value in enumerate(outputs)}
        arrays |= {f"grad:{key}": value.grad for key, value in module.named_parameters() if value.grad is not None}
        np.savez_compressed(FOLDER / f"{name}.npz", **{key: value.detach().numpy() for key, value in arrays.items()})


def main():
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    x, ids, Dim = torch.randn(4, 6), torch.randint(16, (4, 6)) * (torch.arange(6) > 0), torch.export.Dim
    sizes = {"ids": {0: Dim("batch"), 1: Dim("seq", max=64)}}
    record("decoder", Decoder(), {"ids": ids}, sizes, {"ids": ids[:2, :3].contiguous()}, decomposes=True)
    record("vision", Vision(), {"x": torch.randn(2, 2, 6, 6)}, decomposes=True)
    record("in_place", InPlace(), {"x": x}, decomposes=True)
    record("stops", Stops(), {"x": x}, decomposes=True)
    record("lookups", Lookups(), {"x": x, "ids": torch.tensor([1, 2, 7, 7, 0, 3])}, decomposes=True)
    with torch.device("meta"):
        record("meta", Decoder(), {"ids": ids})
    record("guarded", Doubling(), (torch.ones(4), torch.ones(9)), ({0: Dim.AUTO}, {0: Dim.AUTO}))
    record("unknown", around(lambda x: torch.special.i0(x)), x)
    record("selecting", around(lambda x: x[x > 0].sum()), x)
    record("dropping", nn.Sequential(nn.Linear(6, 6), nn.Dropout(0.5)), x)


main()
