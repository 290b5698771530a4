"""Compiles LLVM modules to PTX, which a GPU's driver finishes, and asks ptxas what they would use."""

import re
import shutil
import subprocess
import tempfile
import threading
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path

import llvmlite.binding as llvm

from axiscope.codegen.optimizer import optimized

OLDEST = "sm_80"  # the first with asynchronous copies and bfloat16. Later GPUs take the same PTX
_TRIPLE = "nvptx64-nvidia-cuda"
_lock = threading.Lock()  # a target machine serves one compile at a time


@cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(OLDEST, opt=3)


@lru_cache(maxsize=256)
def compile_to_ptx(text: str) -> tuple[str, str]:
    """A module's optimised LLVM IR, and the PTX made from that."""
    with _lock, llvm.create_context() as context, optimized(text, context, _machine()) as module:
        return str(module), _machine().emit_assembly(module)


@cache
def find_ptxas() -> str | None:
    """On PATH, or else in NVIDIA's `nvidia-cuda-nvcc` wheel."""
    wheels = metadata.distributions(name="nvidia-cuda-nvcc")
    files = (str(file.locate()) for wheel in wheels for file in wheel.files or () if file.stem == "ptxas")
    return shutil.which("ptxas") or next(files, None)


def ptxas_report(ptx: str, architecture: str) -> str:
    """Registers, shared memory and spills, or why it does not assemble. It needs `find_ptxas`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [str(find_ptxas()), "--verbose", f"--gpu-name={architecture}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    lines = (re.sub(r"^ptxas info\s*:", "", line).strip() for line in done.stderr.splitlines())
    return "\n".join(f"{architecture}: {line}" for line in lines if done.returncode or re.search("spill|Used", line))
