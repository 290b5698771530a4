"""A language model as a program: its graph, its weights, and prompts."""

import zlib
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.dimensions import DEFAULT_SIZE, Dimensions
from axiscope.frontends.huggingface.architecture import Architecture, read_architecture
from axiscope.frontends.huggingface.checkpoint import WEIGHT_FILES, Checkpoint, Files, Folder
from axiscope.frontends.huggingface.config import Config
from axiscope.frontends.huggingface.decoder import Decoder, modules_of
from axiscope.frontends.huggingface.presets import list_presets
from axiscope.frontends.huggingface.shrinking import shrink
from axiscope.frontends.kinds import START_BYTES, refuse_other_kinds
from axiscope.ir.graph import Diagnostic, Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import DTYPES, Array

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

NEXT_TOKENS = 10
MAX_PROMPT_CHARACTERS = 1_000_000
_TOKENIZER = "tokenizer.json"


def read_model(config: Mapping[str, Any], dims: Mapping[str, int], dtype: str | None, files: Files | None) -> Program:
    """Nothing is read from `files` yet. Without them, the weights are seeded random numbers."""
    dimensions, values = Dimensions(dims), Config(config)
    batch = dimensions.size("batch", 1)
    seq = dimensions.size("seq", min(DEFAULT_SIZE, read_architecture(config).positions or DEFAULT_SIZE))
    diagnostics = dimensions.finish()
    architecture = read_architecture(config, seq)
    dtype_key = "dtype" if values.get("dtype") else "torch_dtype"
    dtype = dtype or values.choice(dtype_key, ("float32", "float16", "bfloat16"), "float32")
    if values.get("auto_map"):
        message = (
            "The config's `auto_map` names the repository's own code, which is never run. This is transformers' model."
        )
        diagnostics.append(Diagnostic("note", "model", message))

    decoder = Decoder(architecture, batch, seq, dtype)
    checkpoint = Checkpoint(files, decoder.weights, modules_of(architecture).root) if files else None
    return Program(
        decoder.graph,
        stored={
            node: partial(checkpoint.read, node.name) if checkpoint else partial(_random_weight, node, *scale)
            for node, scale in decoder.weights.items()
        },
        dimensions=dimensions.bound,
        axis_names=decoder.axis_names,
        diagnostics=tuple(diagnostics),
        model=_Model(
            config, architecture, dimensions.bound, sum(node.type.size for node in decoder.weights), checkpoint
        ),
    )


def _random_weight(node: Node, mean: float, spread: float) -> Array:
    values = np.random.default_rng(zlib.crc32(node.name.encode())).standard_normal(node.type.shape, np.float32)
    values *= spread
    values += mean
    return values.astype(DTYPES[node.type.dtype], copy=False)


class _Model:
    """A `LanguageModel`."""

    def __init__(
        self,
        config: Mapping[str, Any],
        architecture: Architecture,
        dims: Mapping[str, int],
        parameters: int,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._config, self._architecture, self._dims = dict(config), architecture, dims
        self._parameters, self._checkpoint = parameters, checkpoint
        self._files = checkpoint.files if checkpoint else None

    @cached_property
    def has_weights(self) -> bool:
        # The hub is not asked until a run needs the weights.
        return any(map(self._files.has, WEIGHT_FILES)) if isinstance(self._files, Folder) else self._files is not None

    def describe(self, mesh: DeviceMesh) -> dict[str, Any]:
        return {
            "type": self._architecture.family,
            "layers": self._architecture.layers,
            "parameters": self._parameters,
            "has_weights": self.has_weights,
            "takes_prompt": self._takes_prompt,
            "presets": list_presets(self._architecture, mesh.size, self._dims["batch"]),
            "shrunken": shrink(self._config, self._architecture, self._dims, mesh.size),
        }

    def fetch(self, progress: Callable[[float, str], None]) -> None:
        if self._checkpoint:
            self._checkpoint.fetch(progress)

    def encode(self, prompt: str) -> tuple[dict[str, Array], int]:
        """Every row holds the prompt. No token sees the padding to its right."""
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise AxiscopeError(f"A prompt has at most {MAX_PROMPT_CHARACTERS:,} characters.")
        try:
            prompt.encode()
        except UnicodeEncodeError:
            raise AxiscopeError("The prompt is not valid Unicode text.") from None
        tokens, seq = list(self._tokenizer.encode(prompt, padding=None, truncation=None).ids), self._dims["seq"]
        if not tokens:
            raise AxiscopeError("The prompt has no tokens.")
        if len(tokens) > seq:
            most = self._architecture.positions or len(tokens)
            advice = f"Set `seq` to {len(tokens)} or more" if len(tokens) <= most else f"The model takes at most {most}"
            raise AxiscopeError(f"The prompt has {len(tokens)} tokens, and `seq` is {seq}. {advice}.")
        if max(tokens) >= self._architecture.vocabulary:
            raise AxiscopeError(f"The tokenizer gives the id {max(tokens)}, which is past the config's `vocab_size`.")
        planned, own = self._architecture.rotary, read_architecture(self._config, len(tokens)).rotary
        if planned and own and not np.array_equal(planned.frequencies, own.frequencies):
            raise AxiscopeError(f"Under longrope, padding this far changes the answer. Set `seq` to {len(tokens)}.")
        ids = np.zeros((self._dims["batch"], seq), np.int64)
        ids[:, : len(tokens)] = tokens
        return {"input_ids": ids}, len(tokens) - 1

    def next_tokens(self, logits: Array) -> list[dict[str, Any]]:
        """Empty if the logits are not finite."""
        logits = logits.astype(np.float64)
        if not np.isfinite(logits).all():
            return []
        odds = np.exp(logits - logits.max())
        return [
            {"token": self._text(token), "id": token, "probability": float(odds[token] / odds.sum())}
            for token in np.argsort(-logits, kind="stable")[:NEXT_TOKENS].tolist()
        ]

    def _text(self, token: int) -> str:
        if self._tokenizer.id_to_token(token) is None:
            return ""  # a row that pads the vocabulary
        # SentencePiece drops the space before a first token, so the text is that of a second.
        once, twice = (self._tokenizer.decode([token] * count, skip_special_tokens=False) for count in (1, 2))
        return twice[len(once) :] if twice.startswith(once) and len(twice) > len(once) else once

    @cached_property
    def _takes_prompt(self) -> bool:
        return self._files is not None and self.has_weights and self._files.has(_TOKENIZER)

    @cached_property
    def _tokenizer(self) -> "CompiledTokenizer":
        from tokenizers import Tokenizer

        path = self._files.fetch(_TOKENIZER) if self._files else None
        if path is None:
            raise AxiscopeError(f"The model has no `{_TOKENIZER}`, so it takes no prompt. Give `input_ids` instead.")
        try:
            content = path.read_bytes()
            refuse_other_kinds(content[:START_BYTES], f"`{_TOKENIZER}`", "json")
            return Tokenizer.from_str(content.decode("utf-8-sig")).compile()
        except (OSError, ValueError) as error:
            raise AxiscopeError(f"`{_TOKENIZER}` cannot be read: {str(error)[:200]}.") from None
