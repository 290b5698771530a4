"""Finds a framework's command in pasted text, and reads the layout in it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.export.launch import megatron, sglang, torchtitan, vllm
from axiscope.export.launch.flags import Flags, canonical
from axiscope.export.launch.frameworks import BY_NAME, framework_named
from axiscope.export.launch.job import Found
from axiscope.export.launch.shell import Script, plain
from axiscope.system.wording import listing


class _Reader(NamedTuple):
    entry: str  # the word that starts the framework
    marks: str  # flags of a layout that only it has
    read: Callable[[Flags, int | None], Found]


_READERS = {
    "torchtitan": _Reader(r"torchtitan[./]train(\.py)?|run_train\.sh", r"parallelism\..+", torchtitan.read),
    "megatron": _Reader(
        r"pretrain_\w+\.py", r"(tensor|pipeline|expert)-model-parallel-size|micro-batch-size", megatron.read
    ),
    "vllm": _Reader(
        r"vllm|vllm\.entrypoints[\w.]+|vllm-openai(:.*)?",
        r"max-model-len|max-num-seqs|enable-expert-parallel",
        vllm.read,
    ),
    "sglang": _Reader(
        r"sglang|sglang(_router)?\.(launch_server|bench_\w+)",
        r"(tp|pp|dp|ep|attn-dp)-size|enable-dp-attention|max-running-requests",
        sglang.read,
    ),
}
_OTHERS = {
    "deepspeed": "DeepSpeed",
    "accelerate": "Accelerate",
    "text-generation-launcher": "Text Generation Inference",
    "trtllm-serve": "TensorRT-LLM",
    "trtllm-build": "TensorRT-LLM",
    "lmdeploy": "LMDeploy",
    "llama-server": "llama.cpp",
    "ollama": "Ollama",
    "axolotl": "Axolotl",
    "llamafactory-cli": "LLaMA-Factory",
    "colossalai": "Colossal-AI",
    "tune": "torchtune",
    "nemo": "NeMo",
}
_NOT_LAUNCHERS = (
    "pip",
    "pip3",
    "uv pip",
    "python -m pip",
    "conda",
    "cd",
    "echo",
    "git",
    "source",
    "docker pull",
    "mkdir",
)
_TITLES = listing([framework.title for framework in BY_NAME.values()])


class Reading(NamedTuple):
    framework: str
    found: Found
    ignored: list[str]


class _Command(NamedTuple):
    framework: str
    launcher: list[str]  # such as srun and torchrun, with their flags
    arguments: list[str]


def read_command(text: str, framework: str | None, devices: int | None) -> Reading:
    """`devices` overrides what the text says of their number."""
    wanted = framework_named(framework) if framework is not None else None
    script = Script(text := plain(text))
    commands = [command for words in script.commands if (command := _recognised(words, framework))]
    commands = commands or [_Command("torchtitan", [], [])] * torchtitan.is_recipe(text)
    if not commands:
        raise _unknown(script)
    name, launcher, arguments = max(commands, key=lambda command: len(command.arguments))
    if wanted and name != framework:
        raise AxiscopeError(f"This is a command of {BY_NAME[name].title}, and not of {wanted.title}.")
    flags = Flags(arguments[1:] if arguments[:1] == ["serve"] else arguments)
    for other, reader in _READERS.items():
        if other != name and (marks := [flag for flag in flags.in_order if re.fullmatch(reader.marks, flag)]):
            flag, theirs, own = flags.spelling(marks[0]), BY_NAME[other].title, BY_NAME[name].title
            raise AxiscopeError(f"`{flag}` is a flag of {theirs}, and this is a command of {own}.")
    if flags.names & {"deepspeed", "deepspeed-config"}:
        raise AxiscopeError(f"This job's layout is partly in DeepSpeed's config. Axiscope reads commands of {_TITLES}.")
    unknown = flags.unknown_variables
    flags = torchtitan.with_recipe(text, flags) if name == "torchtitan" else flags
    found = _READERS[name].read(flags, devices or _devices(text, script, Flags(launcher)))
    if unknown:
        found.notes.append(f"The text does not set {_some(unknown)}, so any flags in there are missing.")
    if changed := sorted(script.reassigned):
        found.notes.append(f"The text sets {_some(changed)} more than once, and the last value counts.")
    if len(commands) > 1:
        found.notes.append(f"The text has {len(commands):,} launch commands, and this is the longest.")
    return Reading(name, found, flags.ignored)


def _some(names: list[str]) -> str:
    return listing(f"`{name[:40]}`" for name in names[:8])


def _recognised(words: list[str], framework: str | None) -> _Command | None:
    """By the word that starts a framework, or else by its flags, as with a script of the user's own."""
    if f"{' '.join(words[:3])} ".startswith(tuple(f"{start} " for start in _NOT_LAUNCHERS)):
        return None
    for at in reversed(range(len(words))):
        is_value = (
            at > 0 and words[at - 1].startswith("--") and words[at - 1] != "--module" and "=" not in words[at - 1]
        )
        for name, reader in _READERS.items():
            if re.fullmatch(rf"(.*/)?({reader.entry})", words[at][-200:]) and not (is_value and words[at].isalpha()):
                return _Command(name, words[:at], words[at + 1 :])
    names = [canonical(word.partition("=")[0]) for word in words if word.startswith("-")]
    marked = [name for name, reader in _READERS.items() if any(re.fullmatch(reader.marks, flag) for flag in names)]
    if not marked and words[0].startswith("-"):  # bare flags, of which the two engines share some
        marked = [framework] if framework else ["vllm"] * bool({"tensor-parallel-size", "tp"}.intersection(names))
    if not marked or (words[0] in _OTHERS and marked[0] != "megatron"):
        return None
    at = next((at + 1 for at, word in enumerate(words) if word.endswith((".py", ".sh"))), 0)
    return _Command(marked[0], words[:at] or words, words[at:])


def _unknown(script: Script) -> AxiscopeError:
    words = (word.rpartition("/")[2].lstrip("-") for command in script.commands for word in command)
    if other := next((_OTHERS[word] for word in words if word in _OTHERS), None):
        return AxiscopeError(f"This is a command of {other}. Axiscope reads those of {_TITLES}.")
    return AxiscopeError(
        f"The text has no launch command that Axiscope knows. It reads those of {_TITLES}, such as "
        "`vllm serve MODEL --tensor-parallel-size 8`."
    )


def _devices(text: str, script: Script, launcher: Flags) -> int | None:
    """From torchrun's flags, then Slurm's, and then the variables of torchtitan's scripts."""
    slurm = Flags(word for line in re.findall(r"(?m)^#SBATCH(.*)", text) for word in line.split())

    def number(*names: str) -> int | None:
        """Of `4:8` nodes or `gpu:h100:8`, the last."""
        values = (flags.text(name) or "" for flags in (launcher, slurm) for name in names)
        return next(
            (int(found[1]) for value in values if (found := re.fullmatch(r"(?:.*:)?([1-9]\d{0,5})", value))), None
        )

    each, nodes = number("nproc-per-node", "gpus-per-node", "gres", "ntasks-per-node"), number("nnodes", "nodes", "N")
    if each is None and re.fullmatch(r"[1-9]\d{0,5}", given := script.variables.get("NGPU", "")):
        each = int(given)
    if nodes is None and "nnodes" in launcher.names:
        return None
    return each * (nodes or 1) if each else number("ntasks")
