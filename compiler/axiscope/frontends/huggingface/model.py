"""A language model as a program: its graph, its weights, and prompts."""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from axiscope.documents import plans
from axiscope.documents.runs import NextToken
from axiscope.documents.workloads import Workload
from axiscope.errors import AxiscopeError
from axiscope.frontends.dimensions import DEFAULT_SIZE, Dimensions
from axiscope.frontends.hub import FetchError
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.cache import Cache
from axiscope.frontends.huggingface.checkpoint import WEIGHT_FILES, Checkpoint, Files, Folder
from axiscope.frontends.huggingface.config import Config
from axiscope.frontends.huggingface.decoder import Decoder
from axiscope.frontends.huggingface.presets import list_presets
from axiscope.frontends.huggingface.quantization import read_quantization, requested, title_of
from axiscope.frontends.huggingface.reading import assumed_sizes, read_architecture
from axiscope.frontends.huggingface.shrinking import shrink
from axiscope.frontends.huggingface.wrappers import TextModel, text_model
from axiscope.frontends.kinds import START_BYTES, refuse_other_kinds
from axiscope.ir.graph import Diagnostic, Graph, Node, Program
from axiscope.ir.packing import Packing
from axiscope.ir.types import DTYPES, Array

NEXT_TOKENS = 10
MOST_NAMED = 8
MAX_PROMPT_CHARACTERS = 1_000_000
_TOKENIZER = "tokenizer.json"


class Reading(NamedTuple):
    """What a request says about how to read a model."""

    dtype: str | None = None
    workload: Workload = Workload.model_validate({})
    quantization: str | None = None
    tokens: int = 1  # that a step of `decode` takes for each sequence
    is_sample: bool = False  # only one layer of each kind is read


def read_model(config: Mapping[str, Any], dims: Mapping[str, int], reading: Reading, files: Files | None) -> Program:
    """Nothing is read from `files` yet. Without them, the weights are seeded random numbers."""
    dimensions = Dimensions(dims)
    batch = dimensions.size("batch", 1)
    kind = reading.workload.kind
    length = "context" if kind == "decode" else "seq"
    seq = dimensions.size(length, min(DEFAULT_SIZE, read_architecture(config).positions or DEFAULT_SIZE))
    diagnostics = dimensions.finish()
    architecture = read_architecture(config, seq)
    text = text_model(config)
    values = Config(text.values)
    dtype_key = "dtype" if values.get("dtype") else "torch_dtype"
    usual_dtype = "bfloat16" if values.get("quantization_config") else "float32"
    dtype = reading.dtype or values.choice(dtype_key, ("float32", "float16", "bfloat16"), usual_dtype)
    quantization = requested(reading.quantization) if reading.quantization else read_quantization(text.values)
    if quantization and kind == "train":
        quantization = quantization.without_narrow_products()
    architecture = replace(architecture.sample()[0] if reading.is_sample else architecture, quantization=quantization)
    diagnostics += _about(text, architecture)

    cache = Cache(kind, seq, reading.workload.cache_dtype or dtype) if kind in ("prefill", "decode") else None
    tokens = reading.tokens if kind == "decode" else seq
    decoder = Decoder(architecture, batch, tokens, dtype, cache)
    checkpoint = Checkpoint(files, decoder.weights, architecture, text.values) if files else None
    return Program(
        decoder.graph,
        stored={
            node: partial(checkpoint.read, node.name) if checkpoint else partial(_random_weight, node, *scale)
            for node, scale in decoder.weights.items()
        },
        dimensions=dimensions.bound,
        axis_names=decoder.axis_names,
        diagnostics=tuple(diagnostics),
        has_random_weights=checkpoint is None,
        model=Model(text.values, architecture, {"batch": batch, "seq": seq}, dtype, decoder.weights, checkpoint, cache),
    )


def _about(text: TextModel, architecture: Architecture) -> Iterator[Diagnostic]:
    """What the model has that its config does not say, and the other way round."""
    if assumed := assumed_sizes(text.values, architecture):
        sizes = ", ".join(f"`{text.prefix}{key}` = {size}" for key, size in assumed.items())
        message = f"The config leaves out sizes, so transformers' defaults for {architecture.family} apply: {sizes}."
        yield Diagnostic("warning", "model", message)
    if text.left_out:
        subject = "This is the text model alone. It" if text.prefix else "This model"
        yield Diagnostic("note", "model", f"{subject} leaves out {' and '.join(text.left_out)}.")
    if text.values.get("auto_map"):
        message = (
            "The config's `auto_map` names the repository's own code, which is never run. This is transformers' model."
        )
        yield Diagnostic("note", "model", message)


def _random_weight(node: Node, mean: float, spread: float) -> Array:
    values = np.random.default_rng(zlib.crc32(node.name.encode())).standard_normal(node.type.shape, np.float32)
    values *= spread
    values += mean
    return values.astype(DTYPES[node.type.dtype], copy=False)


class Model:
    """A `LanguageModel`."""

    def __init__(
        self,
        config: Mapping[str, Any],
        architecture: Architecture,
        dims: Mapping[str, int],
        dtype: str,
        weights: Collection[Node],
        checkpoint: Checkpoint | None,
        cache: Cache | None,
    ) -> None:
        self.cache = cache  # in decoding, `seq` in the `dims` is its length
        self.config, self.architecture, self._dims = dict(config), architecture, dims
        self.dtype, self._weights, self._checkpoint = dtype, weights, checkpoint
        self._files = checkpoint.files if checkpoint else None

    @cached_property
    def has_weights(self) -> bool:
        # The hub is not asked until a run needs the weights.
        return any(map(self._files.has, WEIGHT_FILES)) if isinstance(self._files, Folder) else self._files is not None

    def sample(self) -> tuple[Program, list[int]]:
        """The model with one layer of each kind, to be priced, and the number of each of its own layers' kind."""
        short, kinds = self.architecture.sample()
        tokens = 1 if self.cache and self.cache.kind == "decode" else self._dims["seq"]
        decoder = Decoder(short, self._dims["batch"], tokens, self.dtype, self.cache)
        stored = {node: partial(_random_weight, node, *scale) for node, scale in decoder.weights.items()}
        return Program(decoder.graph, stored=stored), kinds

    def describe(
        self, devices: int, stages: int, devices_per_node: int, microbatches: int = 1, layers: int | None = None
    ) -> plans.Model:
        return {
            "type": self.architecture.family,
            "layers": self.architecture.layers,
            "parameters": sum(node.type.size for node in self._weights if not node.is_buffer),
            "quantization": self._formats(),
            "has_weights": self.has_weights,
            "takes_prompt": self._takes_prompt,
            "presets": list_presets(self.architecture, devices, self._dims["batch"], devices_per_node),
            "shrunken": shrink(self.config, self.architecture, self._dims, devices // stages, microbatches, layers),
        }

    def _formats(self) -> list[plans.QuantizedPart]:
        sizes = Counter[Packing]()
        for node in self._weights:
            if packing := node.packing:
                # A title goes by the outputs and the inputs, whichever way round the weight has them.
                modules = self.architecture.traits.modules
                is_turned = modules.expert_output_axis == 2 if node.type.rank == 3 else modules.output_axis == 1
                sizes[packing.permuted((-1, -2) if is_turned else (-2, -1))] += node.type.size
        return [{"format": title_of(packing), "parameters": size} for packing, size in sizes.most_common()]

    def fetch(self, progress: Callable[[float, str], None]) -> None:
        if self._checkpoint:
            self._checkpoint.fetch(progress)

    @property
    def notes(self) -> list[str]:
        """What reading the weights has shown."""
        if not (self._checkpoint and (unused := self._checkpoint.unused)):
            return []
        modules = ", ".join(f"`{module[:100]}`" for module in unused[:MOST_NAMED])
        more = f" and {len(unused) - MOST_NAMED} more modules" if len(unused) > MOST_NAMED else ""
        return [
            f"The checkpoint has weights that the config's model of {self.architecture.layers} "
            f"{'layer' if self.architecture.layers == 1 else 'layers'} does not use: {modules}{more}."
        ]

    def tokens(self, prompt: str) -> list[int]:
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise AxiscopeError(f"A prompt has at most {MAX_PROMPT_CHARACTERS:,} characters.")
        try:
            prompt.encode()
        except UnicodeEncodeError:
            raise AxiscopeError("The prompt is not valid Unicode text.") from None
        tokenizer = self._tokenizer
        with _tokenizing("cannot encode the prompt"):
            tokens = list(tokenizer.encode(prompt).ids)
        if not tokens:
            raise AxiscopeError("The prompt has no tokens.")
        if max(tokens) >= self.architecture.vocabulary:
            raise AxiscopeError(f"The tokenizer gives the id {max(tokens)}, which is past the config's `vocab_size`.")
        return tokens

    def encode(self, prompt: str) -> tuple[dict[str, Array], int]:
        """Every row holds the prompt. No token sees the padding to its right."""
        tokens, seq = self.tokens(prompt), self._dims["seq"]
        if len(tokens) > seq:
            most = self.architecture.positions or len(tokens)
            advice = f"Set `seq` to {len(tokens)} or more" if len(tokens) <= most else f"The model takes at most {most}"
            raise AxiscopeError(f"The prompt has {len(tokens)} tokens, and `seq` is {seq}. {advice}.")
        if self.cache and len(tokens) < seq:
            raise AxiscopeError(f"In `prefill` only the last of {seq} tokens has logits. Set `seq` to {len(tokens)}.")
        self.check_length(len(tokens))
        ids = np.zeros((self._dims["batch"], seq), np.int64)
        ids[:, : len(tokens)] = tokens
        return {"input_ids": ids}, len(tokens) - 1

    def check_length(self, length: int) -> None:
        planned, own = self.architecture.rotaries, read_architecture(self.config, length).rotaries
        if all(np.array_equal(planned[kind].frequencies, own[kind].frequencies) for kind in planned):
            return
        if not self.cache:
            raise AxiscopeError(f"Under this rotary kind, padding this far changes the answer. Set `seq` to {length}.")
        raise AxiscopeError(
            f"This model's rotary frequencies change once a sequence outgrows its original context, and a prompt of "
            f"{length:,} tokens has others than a `context` of {self.cache.length:,}. Set `context` within the "
            "original one."
        )

    def without_cache(self, seq: int) -> Graph:
        return Decoder(self.architecture, self._dims["batch"], seq, self.dtype).graph

    def continuation(self, prompt: list[int], tokens: list[int]) -> str:
        before, whole = (
            str(self._tokenizer.decode(ids, skip_special_tokens=False)) for ids in (prompt, prompt + tokens)
        )
        return whole[len(before) :] if whole.startswith(before) else "".join(map(self.text_of, tokens))

    def next_tokens(self, logits: Array) -> list[NextToken]:
        """Empty if the logits are not finite."""
        logits = logits.astype(np.float64)
        if not np.isfinite(logits).all():
            return []
        odds = np.exp(logits - logits.max())
        return [
            {"token": self.text_of(token), "id": token, "probability": float(odds[token] / odds.sum())}
            for token in np.argsort(-logits, kind="stable")[:NEXT_TOKENS].tolist()
        ]

    def text_of(self, token: int) -> str:
        if self._tokenizer.id_to_token(token) is None:
            return ""  # a row that pads the vocabulary
        # SentencePiece drops the space before a first token, so the text is that of a second.
        once, twice = (str(self._tokenizer.decode([token] * count, skip_special_tokens=False)) for count in (1, 2))
        return twice[len(once) :] if twice.startswith(once) and len(twice) > len(once) else once

    @cached_property
    def _takes_prompt(self) -> bool:
        try:
            return self._files is not None and self.has_weights and self._files.has(_TOKENIZER) is not False
        except FetchError:
            return True  # only a prompt needs the answer, and it will ask again

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        path = self._files.fetch(_TOKENIZER) if self._files else None
        if path is None:
            raise AxiscopeError(f"The model has no `{_TOKENIZER}`, so it takes no prompt. Give `input_ids` instead.")
        with _tokenizing("cannot be read"):
            content = path.read_bytes()
            refuse_other_kinds(content[:START_BYTES], f"`{_TOKENIZER}`", "json")
            # The file's padding and truncation are left over from training.
            document = json.loads(content) | {"padding": None, "truncation": None}
            tokenizer: Any = Tokenizer.from_str(json.dumps(document))
            # From tokenizers 1.0 on, only a compiled one encodes. transformers 5 requires 0.23.
            return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@contextmanager
def _tokenizing(failure: str) -> Iterator[None]:
    try:
        yield
    except AxiscopeError:
        raise
    except Exception as error:  # tokenizers 0.23 raises this very class
        raise AxiscopeError(f"`{_TOKENIZER}` {failure}: {str(error)[:200]}.") from None
