"""What vLLM's and SGLang's settings have in common."""

import re
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.export.launch.commands import Shell, Value
from axiscope.export.launch.flags import Flags, shown
from axiscope.export.launch.job import Found, Job, slot_rules
from axiscope.export.launch.layout import Layout

_CACHES = {"float8_e4m3fn": "fp8_e4m3", "float8_e5m2": "fp8_e5m2"}
_DTYPES = {"auto": None, "half": "float16", "float": "float32", "bf16": "bfloat16"}
_DTYPES |= {name: name for name in ("float16", "bfloat16", "float32")}
_READ_CACHES = {**_DTYPES, "fp8": "float8_e4m3fn"} | {theirs: ours for ours, theirs in _CACHES.items()}
_FORMATS = {
    **dict.fromkeys(("fp8", "fp8_per_tensor", "fp8_per_channel", "modelopt_fp8", "w8a8_fp8", "fbgemm_fp8"), "fp8"),
    **dict.fromkeys(("awq", "awq_marlin", "gptq", "gptq_marlin", "auto_awq", "auto_gptq"), "int4"),
    **dict.fromkeys(("modelopt_fp4", "nvfp4_online", "nvfp4_per_token"), "nvfp4"),
    "fp8_per_block": "fp8_block",
    "mxfp4": "mxfp4",
}
_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


def checkpoint(job: Job) -> Value:
    return job.checkpoint or Shell('"${MODEL:?Set it to the hub id or the folder of the model}"')


def slot_parts(job: Job) -> int:
    """The devices that split a cache's slots."""
    layout = job.layout
    if layout.kind != "decode":
        return 1
    return layout.tp if job.model.latent and layout.cp == 1 and job.rules == slot_rules(layout) else layout.cp


def type_options(job: Job, online_formats: dict[str, str]) -> tuple[dict[str, Value], list[str]]:
    """The engine can quantise to `online_formats` as it loads."""
    notes, cache = [], job.workload.cache_dtype or job.dtype
    if not job.checkpoint:
        notes.append("The plan has only the model's sizes, so set `MODEL` to its hub id or its folder.")
    if job.quantization not in (None, *online_formats) and (
        job.quantization != "none" or "quantization_config" in job.config
    ):
        wanted = "is not quantised" if job.quantization == "none" else f"is in {job.quantization}"
        notes.append(f"The plan needs a checkpoint that {wanted}.")
    if cache not in (job.dtype, *_CACHES):
        notes.append(f"The cache has the model's type, and not the plan's {cache}.")
    if job.layout.kind == "decode" and job.layout.cp > 1:
        notes.append(
            "`cp` is part of the tensor-parallel group here, so those devices also split the weights that the plan "
            "repeats on them. They need less memory than it says."
        )
    if (positions := job.config.get("max_position_embeddings")) and job.layout.length > positions:
        notes.append(f"The engine refuses more than the config's {positions:,} tokens, unless rotary is scaled.")
    quantization = online_formats.get(job.quantization or "")
    return {"dtype": job.dtype, "quantization": quantization, "kv-cache-dtype": _CACHES.get(cache)}, notes


def partition(job: Job, variable: str) -> str:
    """Both engines take each stage's number of layers from the environment."""
    return f"{variable}={','.join(map(str, job.layers))} " * (job.layout.pp > 1)


def read_server(flags: Flags, model: str | None, parallel: dict[str, Any], slots: int) -> Found:
    """`slots` of the devices of `tp` split the cache's slots."""
    found = Found(parallel, {"kind": "decode"})
    if parallel["tp"] % slots:
        raise AxiscopeError(
            f"Decode context parallelism of {slots:,} must divide attention's {parallel['tp']:,} devices."
        )
    if (
        slots > 1
        and slots == parallel["tp"]
        and parallel.get("cp", 1) == 1
        and parallel["ep"] in (1, slots, slots * parallel["dp"])
    ):
        found.fields["shard"] = slot_rules(Layout("decode", 1, 1, dp=parallel["dp"]))
        found.notes.append("The devices of `tp` also split the cache's slots, which the request says in two rules.")
    elif slots > 1:
        parallel |= {"tp": parallel["tp"] // slots, "cp": parallel.get("cp", 1) * slots}
        found.notes.append(
            f"Decode context parallelism is read as `cp`, which repeats the weights that the engine splits. The cache "
            f"is right, but the plan counts up to {slots:,} times the weights on a device."
        )
    if cache := flags.choice(_READ_CACHES, "kv-cache-dtype"):
        found.workload["cache_dtype"] = cache
    if dtype := flags.choice(_DTYPES, "dtype"):
        found.fields["dtype"] = dtype
    if (method := flags.text("quantization", "q")) in _FORMATS:
        found.fields["quantization"] = _FORMATS[method]
    elif method:
        found.notes.append(f"The quantization `{shown(method)}` is not read, so the checkpoint's own is planned.")
    if model and _HUB_ID.fullmatch(model):
        revision = flags.text("revision")
        found.program = {"hub": model} | ({"revision": revision} if revision and "$" not in revision else {})
    elif model:
        found.model_notes.append(f"The model `{shown(model)}` is not a hub id, so it is not opened.")
    return found
