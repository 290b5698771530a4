"""What a decoder is made of, in one vocabulary for every family."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from axiscope.frontends.huggingface.families import FAMILIES, Family
from axiscope.frontends.huggingface.quantization import Quantization
from axiscope.frontends.huggingface.rotary import Rotary

MAX_LAYERS = 1024
MAX_HEAD_SIZE = 2**16


class Layer(NamedTuple):
    """What may differ from one layer to the next."""

    kv_heads: int
    head_size: int
    scale: float  # the factor on attention's scores
    ffn: int  # the width of its dense MLP, or 0
    kind: str = "full_attention"  # as in `layer_types`
    window: int | None = None  # how many positions a token sees, if not all that came before
    chunk: int | None = None  # a token sees only its own block of so many positions
    rotary: str | None = None  # which of the model's rotary embeddings it takes
    has_experts: bool = False
    keys_are_values: bool = False  # one projection makes both
    borrows_keys: bool = False  # and values, from the last layer of its kind that made its own


@dataclass(frozen=True)
class Experts:
    count: int
    chosen: int  # by each token
    width: int
    shared_width: int = 0  # of the MLP that every token also meets
    scoring: str = "softmax"  # or sigmoid
    is_normalized: bool = True  # a token's weights sum to `factor`
    factor: float = 1.0
    is_corrected: bool = False  # a bias takes part in the choice, and not in the weights
    groups: int = 1
    chosen_groups: int = 1
    clamp: tuple[float, float] | None = None  # gpt-oss's activation: the limit, and the slope inside the sigmoid


class Latent(NamedTuple):
    query_rank: int | None  # `q_lora_rank`. Without one, queries come from a single projection
    rank: int  # `kv_lora_rank`
    plain_size: int  # `qk_nope_head_dim`: the features of a query and a key that do not turn
    rotary_size: int  # `qk_rope_head_dim`: those that do. All heads share that part of a key
    value_size: int  # `v_head_dim`
    is_interleaved: bool = True  # `rope_interleave`
    epsilon: float = 1e-6  # of the two inner norms, which transformers does not give `rms_norm_eps`


@dataclass(frozen=True, eq=False)
class Architecture:
    family: str
    vocabulary: int
    hidden: int
    heads: int
    stack: tuple[Layer, ...]
    activation: str  # an op
    epsilon: float
    is_tied: bool
    biased: tuple[str, ...]  # the projections that have a bias
    rotaries: Mapping[str, Rotary] = field(default_factory=dict)  # by the kind of layer, or under "" for all
    positions: int = 0  # rows of the learned position table, where there is no rotary embedding
    experts: Experts | None = None
    latent: Latent | None = None
    qk_norm: str | None = None  # as in `Family`
    score_cap: float | None = None
    logit_cap: float | None = None
    embedding_factor: float = 1.0
    update_factor: float = 1.0  # on what a block adds to the residual stream
    logit_factor: float = 1.0
    temperature: tuple[float, float] | None = None  # without rotary, queries grow by this much after so many positions
    layer_input_size: int = 0  # of the embedding that each layer has for itself
    layer_input_rows: int = 0
    quantization: Quantization | None = None

    @property
    def traits(self) -> Family:
        return FAMILIES[self.family]

    @property
    def layers(self) -> int:
        return len(self.stack)

    @property
    def windows(self) -> tuple[int | None, ...]:
        return tuple(layer.window for layer in self.stack)

    @property
    def kinds(self) -> list[int]:
        """For each layer, the first one that costs the same."""
        firsts: dict[Layer, int] = {}
        return [firsts.setdefault(layer._replace(scale=1), number) for number, layer in enumerate(self.stack)]

    def sample(self) -> tuple["Architecture", list[int]]:
        """With one layer of each kind, and the number there of each of its own layers."""
        kinds = self.kinds
        firsts = sorted(set(kinds))
        return replace(self, stack=tuple(self.stack[first] for first in firsts)), list(map(firsts.index, kinds))
