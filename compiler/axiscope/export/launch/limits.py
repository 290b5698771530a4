"""What each framework can run. Each function yields reasons against a layout, as clauses, the weightiest first."""

import math
from collections.abc import Iterator

from axiscope.export.launch.layout import Layout, expert_limits, serving_limits, tensor_limits, training_limits, uneven
from axiscope.export.launch.torchtitan_models import flavor_of
from axiscope.frontends.huggingface.architecture import Architecture

_VOCABULARY_PADDING = 64  # of both engines
_SGLANG_WITHOUT_STAGES = ("gpt2", "granite", "olmo3", "gemma2", "gemma3_text")
_SGLANG_WITHOUT_ATTENTION_DP = ("mixtral", "gemma4_text")


def torchtitan_limits(model: Architecture, layout: Layout) -> Iterator[str]:
    if (flavor := flavor_of(model)) and layout.length > flavor.positions:
        yield f"its {flavor.name} model takes at most {flavor.positions:,} tokens, and `seq` is {layout.length:,}"
    yield from tensor_limits(model, layout.tp, copies_heads=False)
    yield from training_limits(model, layout)
    if model.experts:
        if layout.ep % layout.tp:
            yield f"it does not split an expert's width, so `ep` must be a multiple of `tp`, which is {layout.tp:,}"
        yield from expert_limits(model, layout.ep, 1)
        if layout.fsdp * (layout.dp if layout.zero else 1) * layout.cp * layout.tp % layout.ep:
            yield "its `ep` takes devices from `tp`, `cp` and `fsdp`, and from `dp` only under ZeRO"
    if layout.zero and layout.dp > 1 and layout.fsdp > 1:
        yield "beside `fsdp`, each copy of `dp` keeps an optimizer of its own, so there is no ZeRO"
    if layout.pp > 1:
        if model.is_tied:
            yield "its stages cannot share the embedding that this model ties to its head"
        if layout.zero == 2:
            yield "its stages keep whole gradients until the last microbatch, which is ZeRO 1 and not 2"
        if layout.schedule == "zero_bubble":
            yield "its zero-bubble schedules put several runs of layers on a stage, and `zero_bubble` has one"
        if layout.schedule == "1f1b" and layout.microbatches < layout.pp:
            yield f"its 1F1B schedule needs a microbatch for each of the {layout.pp:,} stages"
    if layout.context == "all_to_all" and model.traits.has_sinks:
        yield "it cannot exchange tokens for heads that have sinks"


def megatron_limits(model: Architecture, layout: Layout) -> Iterator[str]:
    yield from tensor_limits(model, layout.tp, copies_heads=True)
    yield from training_limits(model, layout)
    yield from expert_limits(model, layout.ep, layout.tp // math.gcd(layout.tp, layout.ep))
    if model.experts and layout.tp > 1 and not layout.sequence:
        yield "with experts, its `tp` needs `sequence`"
    if model.traits.has_biased_experts and layout.ep % layout.tp:
        yield f"it does not split the width of experts with biases, so `ep` must be a multiple of {layout.tp:,}"
    if layout.schedule in ("gpipe", "zero_bubble"):
        yield f"its schedules are `1f1b` and `interleaved`, and not `{layout.schedule}`"
    if layout.pp > 1 and (layout.fsdp > 1 or layout.zero == 2):
        yield "`fsdp` and ZeRO 2 take Megatron-FSDP, which is written only without `pp`"
    if layout.fsdp > 1 and layout.dp > 1:
        if layout.zero == 2:
            yield "beside `fsdp`, it splits only optimizer state over `dp`, which is ZeRO 1 and not 2"
        if layout.fsdp * layout.cp * layout.tp % layout.ep:
            yield "beside `fsdp`, its `ep` takes no devices from `dp`"


def vllm_limits(model: Architecture, layout: Layout) -> Iterator[str]:
    yield from serving_limits(model, layout)
    if layout.cp > 1 and layout.kind == "prefill" and not model.latent:
        yield "it splits a prompt's tokens only for latent attention"
    group = layout.dp * layout.cp * layout.tp
    if model.experts and layout.ep != group:
        if layout.ep > 1:
            yield f"it spreads experts over all of a stage's devices, so `ep` is 1 or {group:,}"
        elif layout.dp > 1:
            yield (
                "its copies of `dp` share one set of experts, so `ep` must span them. "
                "For separate servers, export one with `dp` = 1"
            )
        yield from expert_limits(model, 1, group)
    yield from _vocabulary_limits(model, layout)


def sglang_limits(model: Architecture, layout: Layout) -> Iterator[str]:
    yield from serving_limits(model, layout)
    if layout.pp > 1 and model.family in _SGLANG_WITHOUT_STAGES:
        yield f"its {model.family} has no pipeline stages"
    if layout.cp > 1 and layout.kind == "prefill":
        yield "its way to split a prompt's tokens differs from model to model, and is not written"
    if model.experts:
        group = layout.cp * layout.tp
        if group % layout.ep:
            group *= layout.dp
            if layout.ep != group:
                yield f"its experts stay within one copy of `dp` or span them all, so `ep` would be {group:,}"
            if model.family in _SGLANG_WITHOUT_ATTENTION_DP:
                yield f"its {model.family} cannot share experts between the copies of `dp`"
        yield from expert_limits(model, layout.ep, max(group // layout.ep, 1))
    yield from _vocabulary_limits(model, layout)


def _vocabulary_limits(model: Architecture, layout: Layout) -> Iterator[str]:
    padded = -(-model.vocabulary // _VOCABULARY_PADDING) * _VOCABULARY_PADDING
    return uneven("`tp`", layout.tp, padded, "the padded vocabulary of {}")
