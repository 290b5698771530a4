"""Finds a framework's command in pasted text, and reads the layout in it."""

import re
from collections.abc import Callable, Iterator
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
    "torchtitan": _Reader(
        r"torchtitan[./]train(\.py)?|run_train\.sh", r"parallelism\..+|job\.config-file", torchtitan.read
    ),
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
    text = plain(text)
    slurm = Flags(word for line in re.findall(r"(?m)^#SBATCH(.*)", text) for word in line.split())
    script = Script(text, _slurm_variables(slurm))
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
    doubts = [*_doubts(text, script, flags, name)]
    doubts += [f"The text has {len(commands):,} launch commands, and this is the longest."] * (len(commands) > 1)
    flags = torchtitan.with_recipe(text, flags) if name == "torchtitan" else flags
    found = _READERS[name].read(flags, devices or _devices(script, Flags(launcher), slurm))
    found.notes += doubts
    return Reading(name, found, flags.ignored)


def _doubts(text: str, script: Script, flags: Flags, name: str) -> Iterator[str]:
    """Where the job may have flags that were not seen."""
    if unknown := flags.unknown_variables:
        yield f"The text does not set {_some(unknown)}, so any flags in there are missing."
    if script.reassigned:
        yield f"The text sets {_some(sorted(script.reassigned))} more than once, and the last value counts."
    degrees = re.findall(r"--(?:[\w.-]{0,40}parallel[\w.-]{0,40}|[tpde]p-size)", re.sub("#.*", "", text))
    if strays := [flag for flag in degrees if canonical(flag) not in flags.names]:
        yield f"The text has {_some(strays)} outside the command that was read, so that does not count."
    if name != "torchtitan" and flags.names & {"config", "yaml-cfg"}:
        yield "The command names a file of settings, which is not read. Add any degrees from it as flags."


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


def _count(sources: list[Flags], *names: str) -> int | None:
    """Of `4:8` nodes or `gpu:h100:8`, the last."""
    values = (flags.text(name) or "" for flags in sources for name in names)
    return next((int(found[1]) for value in values if (found := re.fullmatch(r"(?:.*:)?([1-9]\d{0,5})", value))), None)


def _slurm_variables(slurm: Flags) -> dict[str, str]:
    nodes, each = _count([slurm], "nodes", "N"), _count([slurm], "gpus-per-node", "gres")
    counts = {"NNODES": nodes, "JOB_NUM_NODES": nodes, "GPUS_PER_NODE": each, "GPUS_ON_NODE": each}
    return {f"SLURM_{name}": str(count) for name, count in counts.items() if count}


def _devices(script: Script, launcher: Flags, slurm: Flags) -> int | None:
    """From torchrun's flags, then Slurm's, and then the variable of torchtitan's script."""
    sources = [launcher, slurm]
    each, nodes = _count(sources, "nproc-per-node", "gpus-per-node", "gres"), _count(sources, "nnodes", "nodes", "N")
    if each is None and re.fullmatch(r"[1-9]\d{0,5}", given := script.variables.get("NGPU", "")):
        each = int(given)
    if each is None and "nproc-per-node" not in launcher.names:  # without torchrun, a task is a rank
        if tasks := _count(sources, "ntasks"):
            return tasks * (_count(sources, "gpus-per-task") or 1)
        each = _count(sources, "ntasks-per-node")
    return None if each is None or (nodes is None and "nnodes" in launcher.names) else each * (nodes or 1)
