"""A layout as plain values, and what every framework asks of one. A search checks many, so nothing here validates."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from axiscope.frontends.huggingface.architecture import Architecture


class Layout(NamedTuple):
    """The fields of `parallel`, and those of `workload` and `dims` that decide whether a framework takes them."""

    kind: str
    batch: int
    length: int  # `seq`, or the `context` of `decode`
    pp: int = 1
    dp: int = 1
    fsdp: int = 1
    cp: int = 1
    tp: int = 1
    ep: int = 1
    sequence: bool = False
    context: str = "gather"
    zero: int = 0
    schedule: str = "1f1b"
    chunks: int = 1
    microbatches: int = 1

    @property
    def devices(self) -> int:
        return self.pp * self.dp * self.fsdp * self.cp * self.tp

    @property
    def micro_batch(self) -> int:
        """The sequences that one copy of the model takes at a time."""
        return self.batch // (self.microbatches * self.dp * self.fsdp)

    def parallel(self) -> dict[str, Any]:
        """The request's field, without defaults."""
        fields = self._asdict().items()
        return {name: value for name, value in fields if name != "microbatches" and value != _USUAL.get(name, value)}


_USUAL = Layout._field_defaults


def layout_of(kind: str, parallel: Mapping[str, Any], workload: Mapping[str, Any], dims: Mapping[str, int]) -> Layout:
    """A setting that has no effect, such as a schedule without stages, gets its default."""
    pp, dp, fsdp, cp, tp, ep = (parallel.get(degree, 1) for degree in ("pp", "dp", "fsdp", "cp", "tp", "ep"))
    trains, decodes, microbatches = kind == "train", kind == "decode", workload.get("microbatches", 1)
    schedule = parallel.get("schedule", "1f1b") if trains and pp > 1 else "1f1b"
    chunks = (parallel.get("chunks") or 2) if schedule == "interleaved" else 1
    return Layout(
        kind,
        dims.get("batch", dp * fsdp * microbatches),
        dims.get("context" if decodes else "seq", 0),
        pp,
        dp,
        fsdp,
        cp,
        tp,
        ep,
        parallel.get("sequence", False) and tp > 1 and not decodes,
        parallel.get("context", "gather") if cp > 1 and not decodes else "gather",
        parallel.get("zero", 0) if trains and dp * cp > 1 else 0,
        "1f1b" if schedule == "interleaved" and chunks == 1 else schedule,
        chunks,
        microbatches,
    )


def uneven(degree: str, parts: int, size: int, things: str) -> Iterator[str]:
    """Axiscope takes pieces of unequal size, and the frameworks do not."""
    if size % parts:
        yield f"{degree} is {parts:,}, which does not divide {things.format(f'{size:,}')}"


def tensor_limits(model: Architecture, tp: int, copies_heads: bool, degree: str = "`tp`") -> Iterator[str]:
    """With `copies_heads`, several devices may share a KV head."""
    if tp == 1:
        return
    yield from uneven(degree, tp, model.heads, "the model's {} heads")
    for layer in (model.stack[0], model.stack[-1]):  # layers of both kinds, in every family that has two
        if not (model.latent or (copies_heads and tp % layer.kv_heads == 0)):
            yield from uneven(degree, tp, layer.kv_heads, "the model's {} KV heads")
        yield from uneven(degree, tp, layer.ffn, "the MLP's width of {}")


def expert_limits(model: Architecture, ep: int, width_parts: int) -> Iterator[str]:
    if model.experts:
        yield from uneven("`ep`", ep, model.experts.count, "the model's {} experts")
        yield from uneven("what `ep` leaves of `tp`", width_parts, model.experts.width, "an expert's width of {}")


def training_limits(model: Architecture, layout: Layout) -> Iterator[str]:
    batch_parts = layout.dp * layout.fsdp * layout.microbatches
    yield from uneven("`dp` × `fsdp` × `microbatches`", batch_parts, layout.batch, "the batch of {}")
    if layout.sequence:
        yield from uneven("`cp` × `tp`", layout.cp * layout.tp, layout.length, "the {} tokens that `sequence` splits")
    if layout.cp > 1:
        yield from uneven("twice `cp`", 2 * layout.cp, layout.length, "a sequence's {} tokens")
    if layout.context == "all_to_all":
        yield from uneven("`cp` × `tp`", layout.cp * layout.tp, model.stack[0].kv_heads, "the {} KV heads to exchange")


def serving_limits(model: Architecture, layout: Layout) -> Iterator[str]:
    """Both engines split a cache's tokens inside a tensor-parallel group, which is therefore `tp` × `cp`."""
    if layout.fsdp > 1:
        yield "it does not gather weights for each layer, so it has no `fsdp`"
    if layout.sequence:
        yield "`sequence` is not written, since it has that only for a few models"
    if layout.context == "all_to_all":
        yield "it does not exchange a prompt's tokens for heads"
    yield from tensor_limits(model, layout.tp, copies_heads=True)
    if layout.cp > 1 and layout.kind == "decode":
        yield from tensor_limits(model, layout.tp * layout.cp, copies_heads=True, degree="`cp` × `tp`")
        if not model.latent and layout.tp % (kv_heads := model.stack[0].kv_heads):
            yield f"it splits a cache's tokens only among devices that share a KV head, so `tp` must be {kv_heads}"
        if any(layer.window or layer.chunk for layer in model.stack):
            yield "`cp` is written only for caches with no window"
