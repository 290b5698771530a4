"""Compiles LLVM modules for this machine, and links them into the process."""

import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from axiscope.codegen.cache import cached
from axiscope.codegen.optimizer import optimized
from axiscope.kernels.strategy import Cpu

_lock = threading.RLock()  # a target machine serves one compile at a time
_library_numbers = itertools.count()
_COMPILER = ("ir", "ops", "kernels", "codegen")


@cache
def _description() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def host_cpu() -> Cpu:
    triple, _, listed = _description()
    features = set(listed.split(","))
    if "+avx512f" in features:
        return Cpu(64, 32)
    if "+avx" in features:
        return Cpu(32, 16)
    return Cpu(16, 16 if triple.startswith("x86") else 32)


@cache
def _machine() -> llvm.TargetMachine:
    triple, name, features = _description()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=3, reloc="pic", codemodel="small")


@cache
def _jit() -> llvm.LLJIT:
    _description()
    return llvm.create_lljit_compiler()


def listing(text: str, is_laid_out: bool) -> tuple[str, str]:
    """The optimised LLVM IR and the assembly of a module."""
    with _lock, llvm.create_context() as context, optimized(text, context, _machine(), is_laid_out) as module:
        return str(module), _machine().emit_assembly(module)


@cache
def _compiler_version() -> str:
    """A digest of the code that turns a schedule into LLVM IR, so that no change to it meets an old object."""
    package = Path(__file__).parents[1]
    sources = (path for folder in _COMPILER for path in sorted((package / folder).rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def fingerprint(key: str) -> str:
    """Names an object by everything that it depends on."""
    parts = [llvmlite.__version__, _compiler_version(), *_description(), key]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:40]


def compile_module(text: str) -> bytes:
    return cached_object(text, lambda: text)


def cached_object(key: str, write_module: Callable[[], str], is_laid_out: bool = False) -> bytes:
    """The object file of the module that `key` names. Its text is written only if the cache lacks it."""

    def make() -> bytes:
        text = write_module()
        with _lock, llvm.create_context() as context, optimized(text, context, _machine(), is_laid_out) as module:
            code: bytes = _machine().emit_object(module)
        return code

    return cached(fingerprint(key), make)


class Library:
    """Objects linked into this process. Their code is unloaded when the library is dropped."""

    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for symbol in symbols:
            builder.export_symbol(symbol)
        with _lock:
            self._tracker = builder.link(_jit(), f"library{os.getpid()}_{next(_library_numbers)}")

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])
