"""The frameworks, and whether one runs a layout."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.export.launch import limits
from axiscope.export.launch.layout import Layout, layout_of
from axiscope.export.launch.torchtitan_models import PACKAGES
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.families import FAMILIES


class Framework(NamedTuple):
    title: str
    version: str  # whose source the flags and limits follow
    kinds: tuple[str, ...]
    families: Collection[str]
    limits: Callable[[Architecture, Layout], Iterator[str]]


_TRAINING, _SERVING = ("train",), ("prefill", "decode")
# Those that the flags of `pretrain_gpt.py` can describe.
_MEGATRON_FAMILIES = (
    *("gpt2", "llama", "mistral", "qwen2", "qwen3", "phi3"),
    *("mixtral", "qwen2_moe", "qwen3_moe", "deepseek_v3", "kimi_k2", "glm4_moe", "gpt_oss"),
)
BY_NAME = {
    "torchtitan": Framework("torchtitan", "0.4.0", _TRAINING, PACKAGES, limits.torchtitan_limits),
    "megatron": Framework("Megatron-LM", "0.21.0", _TRAINING, _MEGATRON_FAMILIES, limits.megatron_limits),
    "vllm": Framework("vLLM", "0.36.0", _SERVING, FAMILIES, limits.vllm_limits),
    "sglang": Framework("SGLang", "1.0.1", _SERVING, FAMILIES, limits.sglang_limits),
}
FRAMEWORKS = tuple(BY_NAME)


def framework_named(name: str) -> Framework:
    if name not in FRAMEWORKS:
        offer = did_you_mean(str(name)[:40], FRAMEWORKS) or f" There are {', '.join(FRAMEWORKS)}."
        raise AxiscopeError(f"There is no framework `{str(name)[:40]}`.{offer}")
    return BY_NAME[name]


def refusal_of(
    framework: str,
    model: Architecture,
    kind: str,
    parallel: Mapping[str, Any],
    workload: Mapping[str, Any],
    dims: Mapping[str, int],
) -> str | None:
    """Why a framework does not run a layout as it is planned, or None. The mappings may leave out defaults."""
    named, layout = framework_named(framework), layout_of(kind, parallel, workload, dims)
    return job_refusal(named, model, kind, workload) or layout_refusal(named, model, layout) or excess(named, layout)


def excess(framework: Framework, layout: Layout) -> str | None:
    """Why a job takes more memory than its plan. It does start, so an export only warns, but it is never offered."""
    if framework.title == "torchtitan" and layout.pp > 1 and layout.fsdp > 1:
        return "torchtitan's stages keep their weights gathered and their gradients whole, as `dp` with ZeRO 1 does."
    return None


def job_refusal(framework: Framework, model: Architecture, kind: str, workload: Mapping[str, Any]) -> str | None:
    """What no other layout would mend."""
    if kind in framework.kinds and model.family in framework.families:
        setting = next((name for name in ("lora", "trainable") if workload.get(name)), None)
        setting = "optimizer: none" if workload.get("optimizer") == "none" else setting
        return setting and f"{framework.title}'s settings are written to update every weight, and not for `{setting}`."
    others = [other.title for other in BY_NAME.values() if kind in other.kinds and model.family in other.families]
    offer = f" {' and '.join(others)} can run this plan." if others else ""
    if kind not in framework.kinds:
        kinds = " or ".join(f"`{kind}`" for kind in framework.kinds)
        return f"{framework.title} runs the workload {kinds}, and this plan's is `{kind}`.{offer}"
    return (
        f"{framework.title}'s settings cover {', '.join(framework.families)}, and not the family {model.family}.{offer}"
    )


def layout_refusal(framework: Framework, model: Architecture, layout: Layout) -> str | None:
    reason = next(framework.limits(model, layout), None)
    return reason and f"{framework.title} cannot run this layout: {reason}."
