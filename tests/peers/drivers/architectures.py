"""Small models of many architectures, with random weights. Each entry builds a module and its example inputs."""

import importlib
import sys
from types import ModuleType

import torch
import transformers
from torch import nn

# It describes torchvision's compiled ops, which no model here uses, and which fail beside a CPU build of PyTorch.
sys.path.append(f"{sys.prefix}/vision")
sys.modules["torchvision._meta_registrations"] = ModuleType("skipped")
vision = importlib.import_module("torchvision.models")

TEXT = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
DECODER = TEXT | {"num_key_value_heads": 2, "use_cache": False, "pad_token_id": 0}
IMAGE = {"image_size": 16, "patch_size": 4, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SEQUENCES = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
SEQUENCES |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "vocab_size": 64, "use_cache": False}
SEQUENCES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}


def tokens(length=8):
    return torch.randint(3, 64, (2, length))


def padded():
    return {"input_ids": tokens(), "attention_mask": (torch.arange(8) < torch.tensor([[8], [5]])).long()}


def pixels(size=16):
    return {"pixel_values": torch.randn(2, 3, size, size)}


def hugging(name, inputs=padded, **settings):
    def build():
        kind = getattr(transformers, name)
        return kind(kind.config_class(**settings)), inputs()

    return build


def seeing(build, size=32):
    return lambda: (build(), {"x": torch.randn(2, 3, size, size)})


def with_decoder():
    return padded() | {"decoder_input_ids": tokens(5)}


class Recommender(nn.Module):
    """As DLRM: bags of embeddings, their pairwise products, and an MLP."""

    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(64, 8, mode=mode) for mode in ("sum", "mean", "max"))
        self.bottom = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(14, 16), nn.BatchNorm1d(16), nn.PReLU(), nn.Linear(16, 1), nn.Sigmoid())

    def forward(self, dense, ids, offsets):
        features = torch.stack([self.bottom(dense), *(bag(ids, offsets) for bag in self.bags)], 1)
        rows, columns = torch.triu_indices(4, 4, 1)
        return self.top(torch.cat([features[:, 0], (features @ features.mT)[:, rows, columns]], 1))


class Denoiser(nn.Module):
    """As a diffusion UNet: a timestep's embedding, group norms, attention to a text, and a way down and up."""

    def __init__(self):
        super().__init__()
        self.time, self.first = nn.Linear(8, 16), nn.Conv2d(3, 8, 3, padding=1)
        self.norm, self.down = nn.GroupNorm(2, 8), nn.Conv2d(8, 16, 3, 2)
        self.cross = nn.MultiheadAttention(16, 2, kdim=6, vdim=6, batch_first=True)
        self.up, self.last = nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.Conv2d(32, 3, 1)

    def forward(self, x, step, text):
        angles = step[:, None].float() * torch.exp(-torch.arange(4) / 2)
        scale, shift = self.time(torch.cat([angles.sin(), angles.cos()], -1))[..., None, None].chunk(2, 1)
        skip = nn.functional.silu(self.norm(self.first(x)) * (1 + scale) + shift)
        low = self.down(nn.functional.pad(skip, (0, 1, 0, 1)))
        low = low + self.cross(low.flatten(2).mT, text, text)[0].mT.reshape(low.shape)
        smooth = nn.functional.interpolate(low, scale_factor=2.0, mode="bilinear")
        return self.last(torch.cat([self.up(low), smooth, skip], 1))


ARCHITECTURES = {
    "llama": hugging("LlamaForCausalLM", **DECODER),
    "llama_eager": hugging("LlamaForCausalLM", **DECODER, attn_implementation="eager", tie_word_embeddings=True),
    "mistral": hugging("MistralForCausalLM", lambda: {"input_ids": tokens()}, **DECODER, sliding_window=3),
    "mixtral": hugging("MixtralForCausalLM", **DECODER, num_local_experts=4),
    "qwen3": hugging("Qwen3ForCausalLM", **DECODER, head_dim=8),
    "gemma2": hugging("Gemma2ForCausalLM", **DECODER, head_dim=8, sliding_window=4),
    "phi": hugging("PhiForCausalLM", **DECODER),
    "gpt2": hugging("GPT2LMHeadModel", vocab_size=64, n_embd=32, n_layer=2, n_head=4, use_cache=False),
    "gpt_neox": hugging("GPTNeoXForCausalLM", **TEXT, use_cache=False),
    "gptj": hugging("GPTJForCausalLM", vocab_size=64, n_embd=32, n_layer=1, n_head=4, rotary_dim=4, use_cache=False),
    "opt": hugging("OPTForCausalLM", **TEXT, ffn_dim=48, word_embed_proj_dim=32, use_cache=False),
    "bloom": hugging("BloomForCausalLM", vocab_size=64, hidden_size=32, n_layer=2, n_head=4, use_cache=False),
    "falcon": hugging("FalconForCausalLM", **TEXT, use_cache=False),
    "mamba": hugging("MambaForCausalLM", vocab_size=64, hidden_size=16, num_hidden_layers=1, use_cache=False),
    "bert": hugging("BertForMaskedLM", **TEXT),
    "roberta": hugging("RobertaModel", **TEXT),
    "deberta": hugging("DebertaV2Model", **TEXT, relative_attention=True, pos_att_type=["p2c", "c2p"]),
    "modernbert": hugging("ModernBertModel", **TEXT, pad_token_id=0, local_attention=4),
    "t5": hugging("T5Model", with_decoder, vocab_size=64, d_model=32, d_kv=8, d_ff=48, num_layers=1, use_cache=False),
    "bart": hugging("BartModel", with_decoder, **SEQUENCES),
    "whisper": hugging(
        "WhisperModel",
        lambda: {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": tokens(5)},
        **SEQUENCES,
        num_mel_bins=8,
        max_source_positions=10,
    ),
    "wav2vec2": hugging(
        "Wav2Vec2Model",
        lambda: {"input_values": torch.randn(2, 100)},
        **TEXT,
        conv_dim=(8, 8),
        conv_stride=(4, 2),
        conv_kernel=(8, 3),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    ),
    "clip": hugging(
        "CLIPModel",
        lambda: padded() | pixels(),
        text_config=TEXT | {"bos_token_id": 1, "eos_token_id": 2},
        vision_config=IMAGE | {"intermediate_size": 48},
        projection_dim=16,
    ),
    "vit": hugging("ViTModel", pixels, **IMAGE, intermediate_size=48),
    "dinov2": hugging("Dinov2Model", lambda: pixels(24), **IMAGE),
    "swin": hugging(
        "SwinModel", pixels, image_size=16, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4
    ),
    "convnext": hugging("ConvNextModel", pixels, num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
    "segformer": hugging(
        "SegformerForSemanticSegmentation",
        lambda: pixels(32),
        hidden_sizes=[8, 8, 16, 16],
        depths=[1, 1, 1, 1],
        num_attention_heads=[1, 2, 2, 2],
        decoder_hidden_size=8,
    ),
    "resnet": seeing(lambda: vision.ResNet(vision.resnet.BasicBlock, [1, 1, 1, 1], num_classes=10)),
    "densenet": seeing(lambda: vision.DenseNet(4, (2, 2), 8, num_classes=10)),
    "mobilenet_v3": seeing(lambda: vision.mobilenet_v3_small(width_mult=0.25, num_classes=10)),
    "shufflenet": seeing(lambda: vision.ShuffleNetV2([1, 2, 1], [4, 8, 8, 16, 16], num_classes=10)),
    "squeezenet": seeing(lambda: vision.squeezenet1_1(num_classes=10), 40),
    "vision_transformer": seeing(lambda: vision.VisionTransformer(32, 8, 2, 4, 32, 48, num_classes=10)),
    "swin_v2": seeing(
        lambda: vision.SwinTransformer(
            [4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=10, block=vision.swin_transformer.SwinTransformerBlockV2
        )
    ),
    "recommender": lambda: (
        Recommender(),
        {"dense": torch.randn(4, 4), "ids": torch.randint(64, (10,)), "offsets": torch.tensor([0, 3, 3, 8])},
    ),
    "denoiser": lambda: (
        Denoiser(),
        {"x": torch.randn(2, 3, 8, 8), "step": torch.tensor([3, 7]), "text": torch.randn(2, 5, 6)},
    ),
}


def build(name):
    """Weights that start as zeros or ones would hide mistakes, so every one is moved."""
    torch.manual_seed(0)
    module, inputs = ARCHITECTURES[name]()
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.1 * torch.randn_like(weight) / max(weight[0].numel() / 32, 1) ** 0.5 if weight.ndim else 0.1
    return module.eval(), inputs
