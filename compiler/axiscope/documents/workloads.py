"""What one step does with a program."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, model_validator

from axiscope.documents.parts import Strict

MAX_MICROBATCHES = 4096
MAX_PASSES = 1 << 15  # microbatches times the chunks of all stages
DEFAULT_STEPS, MAX_STEPS = 5, 1000  # of a checked run
DEFAULT_TOKENS = 16  # the steps of a checked run of `decode`
Globs = Annotated[list[str], Field(min_length=1, max_length=1000)]


def dims_for(kind: str, dims: Mapping[str, int]) -> dict[str, int]:
    """A language model's sizes for a kind of step: its `seq` is the `context` of `decode`."""
    old, new = ("seq", "context") if kind == "decode" else ("context", "seq")
    return {new if name == old else name: size for name, size in dims.items()}


class Lora(Strict):
    """Adapters on some matmuls' weights. Only the adapters learn."""

    rank: Annotated[StrictInt, Field(ge=1, le=2**20)]
    targets: Globs = Field(description="Globs of weights, or names of modules such as `q_proj`.")


class Workload(Strict):
    """A kind of step, with its settings. `cache_dtype` is for `prefill` and `decode`, and the others for `train`."""

    kind: Literal["forward", "train", "prefill", "decode"] = Field(
        "forward",
        description="`train` is forward, backward and update. `prefill` puts a prompt in the cache, and `decode` takes "
        "one token for each sequence against a full cache.",
    )
    optimizer: Literal["adamw", "none"] = Field("adamw", description="With `none`, the gradients are outputs.")
    learning_rate: float = Field(1e-3, ge=0, le=1e3, strict=True)
    microbatches: Annotated[StrictInt, Field(ge=1, le=MAX_MICROBATCHES)] = Field(
        1, description="The equal parts of the batch, whose gradients are added up."
    )
    recompute: Literal["none", "selective", "full"] = Field(
        "none",
        description="`full` keeps only each layer's input, and `selective` also matmuls' and attention's results.",
    )
    trainable: Globs | None = Field(None, description="Globs of the weights that learn. By default all do.")
    lora: Lora | None = None
    cache_dtype: Literal["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"] | None = Field(
        None, description="The type of the cached keys and values. By default it is the model's."
    )

    @property
    def has_cache(self) -> bool:
        return self.kind in ("prefill", "decode")

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, given: Any) -> Any:
        return {"kind": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _suits_kind(self) -> "Workload":
        if self.cache_dtype and not self.has_cache:
            raise ValueError("`cache_dtype` goes with the kinds `prefill` and `decode`.")
        settings = self.model_dump(exclude_defaults=True, exclude={"kind", "cache_dtype"})
        if self.kind != "train" and settings:
            raise ValueError(f'`{next(iter(settings))}` goes with `"kind": "train"`.')
        if self.lora and self.trainable:
            raise ValueError("Give `trainable` or `lora`, and not both: with `lora`, only the adapters learn.")
        return self
