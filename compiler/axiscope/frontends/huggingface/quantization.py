"""Which of a model's weights are quantised, and how: as a request asks, or as a config or a file beside it says."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.config import Config, read_json
from axiscope.frontends.huggingface.names import short_name
from axiscope.frontends.huggingface.selections import Selection
from axiscope.ir.packing import Packing

KEY = "quantization_config"
_MODELOPT = "hf_quant_config.json"
# Early releases of AutoGPTQ and AutoAWQ wrote only these.
_OLDER = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
_EXCLUDING = ("modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules")
_FP8, _FP4 = "float8_e4m3fn", "float4_e2m1fn"
# Each block is a weight's outputs, and then its inputs.
FORMATS = {
    "fp8": Packing(_FP8, (0, 0), 32, 8),
    "fp8_block": Packing(_FP8, (128, 128), 32, 8),
    "mxfp4": Packing(_FP4, (1, 32), 8, 4),
    "nvfp4": Packing(_FP4, (1, 16), 8, 4),
    "int4": Packing("int4", (1, 128), 20, 16),
}
_BY_CHANNEL = FORMATS["fp8"]._replace(block=(1, 0))
_ALGORITHMS = {  # ModelOpt's
    "FP8": FORMATS["fp8"],
    "FP8_PER_CHANNEL_PER_TOKEN": _BY_CHANNEL,
    "FP8_PB_WO": FORMATS["fp8_block"],
    "MXFP8": Packing(_FP8, (1, 32), 8, 8),
    "MXFP4": FORMATS["mxfp4"],
    "W4A8_MXFP4_FP8": FORMATS["mxfp4"]._replace(product_bits=8),
    "NVFP4": FORMATS["nvfp4"],
    "NVFP4_AWQ": FORMATS["nvfp4"],
    "W4A8_NVFP4_FP8": FORMATS["nvfp4"]._replace(product_bits=8),
    "W4A16_NVFP4": FORMATS["nvfp4"]._replace(product_bits=16),
    "W4A16_AWQ": Packing("int4", (1, 128), 32, 16),
    "W4A8_AWQ": Packing("int4", (1, 128), 32, 8),
}


class Group(NamedTuple):
    packing: Packing
    targets: Selection | None = None  # by default every projection and expert, and not the head


class Quantization(NamedTuple):
    groups: Sequence[Group]  # the first that selects a module counts
    excluded: Selection = Selection(())

    def packing_of(self, weight: str) -> Packing | None:
        """Stacked experts go by the name of the stack, and by that of the first one's projection."""
        names = [short_name(weight.removesuffix(".weight"))]
        if ".experts." in f".{names[0]}":
            names.append(names[0].replace("experts.", "experts.0.").replace("gate_up_proj", "gate_proj"))
        if any(name in self.excluded for name in names):
            return None
        for packing, targets in self.groups:
            if any(name in targets for name in names) if targets else names != ["lm_head"]:
                return packing
        return None

    def without_narrow_products(self) -> "Quantization":
        groups = [group._replace(packing=group.packing._replace(product_bits=16)) for group in self.groups]
        return self._replace(groups=groups)


def title_of(packing: Packing) -> str:
    outputs, inputs = packing.block
    if packing.element == _FP4:
        return "MXFP4" if inputs == 32 else "NVFP4"
    extent = f"blocks of {outputs} × {inputs}" if outputs > 1 else f"groups of {inputs}" if inputs else "channel"
    kind = "FP8" if packing.element.startswith("float8") else packing.element.upper()
    return f"{kind} by {extent if outputs else 'tensor'}"


def with_files_beside(config: dict[str, Any], fetch: Callable[[str], Path | None]) -> dict[str, Any]:
    """The config with what those files say as its `quantization_config`. `fetch` gives one of them, or None."""
    if path := fetch(_MODELOPT):
        document = read_json(path, f"`{_MODELOPT}`")
        section = document.get("quantization", document)
        # ModelOpt leaves `quant_algo` null if it quantised only the KV cache.
        if isinstance(section, Mapping) and section.get("quant_algo"):
            return config | {KEY: {**section, "quant_method": "modelopt"}}
    for file, method in _OLDER.items() if not config.get(KEY) else ():
        if path := fetch(file):
            return config | {KEY: read_json(path, f"`{file}`") | {"quant_method": method}}
    return config


def refuse_file_beside(document: Mapping[str, Any]) -> None:
    section = document.get("quantization", document)
    if isinstance(section, Mapping) and "quant_algo" in section:
        raise AxiscopeError(f"This is `{_MODELOPT}`. Open the config.json that lies beside it, or their folder.")


def requested(format: str) -> Quantization | None:
    return None if format == "none" else Quantization([Group(FORMATS[format])])


def read_quantization(values: Mapping[str, Any]) -> Quantization | None:
    if not values.get(KEY):
        return None
    config = Config(Config(values).section(KEY), f"{KEY}.")
    try:
        method = config.choice("quant_method", _METHODS, "modelopt" if "quant_algo" in config.values else None)
        groups = _METHODS[method](config)
        excluded = [name for key in _EXCLUDING for name in config.names(key)]
    except AxiscopeError as error:
        raise AxiscopeError(f"{error.message} To plan the model in another format, set `quantization`.") from None
    excluded += [f"re:{key[2:]}" for key in config.section("dynamic") if key.startswith("-:")]
    return Quantization(groups, Selection(excluded)) if groups else None


def _block(config: Config, key: str) -> tuple[int, int]:
    block = config.numbers(key)
    if len(block) != 2 or not 0 < min(block) <= max(block) <= 2**24:
        raise config.refusal(key, "It must be two positive whole numbers")
    return block[0], block[1]


def _fp8(config: Config) -> list[Group]:
    config.choice("expert_dtype", ["fp8"], "fp8")
    element = "float8_e5m2" if "e5m2" in str(config.get("fmt")) else _FP8
    block = (0, 0) if config.get("weight_block_size") is None else _block(config, "weight_block_size")
    return [Group(Packing(element, block, 32, 8))]


def _integers(config: Config) -> list[Group]:
    """AWQ and GPTQ keep a 16-bit scale and a zero point for each group."""
    bits_key, group_key = ("w_bit", "q_group_size") if "w_bit" in config.values else ("bits", "group_size")
    if (bits := config.size(bits_key, 4)) not in (4, 8):
        raise config.refusal(bits_key, "Axiscope implements 4 and 8")
    if not all(key.startswith("-:") for key in config.section("dynamic")):
        raise config.refusal("dynamic", "Axiscope implements only the entries that leave modules out")
    packing = Packing(f"int{bits}", (1, max(config.size(group_key, 128, least=-1), 0)), 16 + bits, 16)
    lists = config.get("modules_in_block_to_quantize", [])
    if not isinstance(lists, list) or not all(isinstance(each, list) for each in lists):
        raise config.refusal("modules_in_block_to_quantize", "It must be a list of lists of names")
    targets = Selection(str(name) for each in lists for name in each) if lists else None
    return [Group(packing, targets), *([Group(packing, Selection(["lm_head"]))] if config.flag("lm_head") else [])]


def _modelopt(config: Config) -> list[Group]:
    def packing_of(own: Config) -> Packing:
        packing = _ALGORITHMS[own.choice("quant_algo", _ALGORITHMS)]
        is_grouped = packing.element == "int4"
        return packing._replace(block=(1, own.size("group_size", 128))) if is_grouped else packing

    if config.get("quant_algo") != "MIXED_PRECISION":
        return [Group(packing_of(config))] if config.get("quant_algo") else []
    layers, by_packing = config.inner("quantized_layers"), dict[Packing, list[str]]()
    if not layers.values:
        raise config.refusal("quantized_layers", "With MIXED_PRECISION it must list the quantised modules")
    for name in layers.values:
        by_packing.setdefault(packing_of(layers.inner(name)), []).append(name)
    return [Group(packing, Selection(names)) for packing, names in by_packing.items()]


def _compressed_tensors(config: Config) -> list[Group]:
    if config.inner("sparsity_config").get("format", "dense") != "dense":
        raise config.refusal("sparsity_config", "Axiscope does not implement sparse weights")
    named, general, groups = list[Group](), list[Group](), config.inner("config_groups")
    for group in map(groups.inner, groups.values):
        if group.get("weights"):
            packing, targets = _scheme(group), group.names("targets")
            named.append(Group(packing, Selection(targets)))
            general += [Group(packing)] if not targets or any(name.endswith("Linear") for name in targets) else []
    return named + general


def _scheme(group: Config) -> Packing:
    weights, activations = group.inner("weights"), group.inner("input_activations")
    is_float, bits = weights.choice("type", ("int", "float"), "int") == "float", weights.size("num_bits", 8)
    if bits not in (4, 8):
        raise weights.refusal("num_bits", "Axiscope implements 4 and 8")
    if activations.values and activations.get("type", "int") != "float":
        raise activations.refusal("type", "Axiscope does not implement products of integers")
    usual = (
        "group" if weights.get("group_size", -1) != -1 else "channel" if "group_size" in weights.values else "tensor"
    )
    match weights.choice("strategy", ("tensor", "channel", "group", "tensor_group", "block"), usual):
        case "tensor" | "channel" as strategy:
            block = (int(strategy == "channel"), 0)
        case "block":
            block = _block(weights, "block_structure")
        case _:
            block = (1, weights.size("group_size"))
    element = (_FP8 if bits == 8 else _FP4) if is_float else f"int{bits}"
    scale_bits = 8 if element == _FP4 else 16 + bits * (not weights.flag("symmetric", True))
    return Packing(element, block, scale_bits, activations.size("num_bits", 8, most=16) if activations.values else 16)


_METHODS: dict[str, Callable[[Config], list[Group]]] = {
    "fp8": _fp8,
    "fbgemm_fp8": lambda config: [Group(_BY_CHANNEL)],
    "mxfp4": lambda config: [Group(FORMATS["mxfp4"], Selection(["experts"]))],
    "awq": _integers,
    "gptq": _integers,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
}
