"""Reads Hugging Face language models: a config, and the safetensors and the tokenizer that may come with it."""

from axiscope.frontends.huggingface.checkpoint import WEIGHT_FILES, Folder
from axiscope.frontends.huggingface.config import read_json
from axiscope.frontends.huggingface.model import Model, Reading, read_model
from axiscope.frontends.huggingface.presets import list_presets
from axiscope.frontends.huggingface.quantization import with_files_beside
from axiscope.frontends.huggingface.reading import read_architecture

__all__ = [
    "WEIGHT_FILES",
    "Folder",
    "Model",
    "Reading",
    "list_presets",
    "read_architecture",
    "read_json",
    "read_model",
    "with_files_beside",
]
