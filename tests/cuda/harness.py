"""Runs CUDA kernels on the host, for tests. The intrinsics are written from the PTX ISA, and not from our emitter.

It is as unkind as a GPU may be. One warp runs as far as it can before the next starts. Shared memory starts as NaN,
and so does the target of an asynchronous copy until it is waited for. An access that is misaligned or outside its
buffer fails, as does a warp that parts ways at an instruction for which it must be whole.
"""

import ctypes
import itertools
import threading
from functools import cache, lru_cache

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np

from axiscope.backends.cuda.kernels import kernels_of
from axiscope.codegen.ptx import compile_to_ptx
from axiscope.ir.types import DTYPES
from axiscope.targets.backend import IndexFault
from cuda.retargeting import ANSWER, FRAME, MAILBOX, compile_for_host

POISON = 0xFF  # NaN in every floating-point type
GUARD = 256


class KernelFault(Exception):
    """What would be undefined on a GPU."""


def guarded(size):
    """Poisoned bytes, aligned as the driver aligns them, with guards on both sides in their `base`."""
    whole = np.full(size + 3 * GUARD, POISON, np.uint8)
    start = GUARD + -whole.ctypes.data % GUARD
    return whole[start : start + size]


def address_of(memory):
    """NumPy gives an empty slice the address of its base."""
    return memory.base.ctypes.data + GUARD + -memory.base.ctypes.data % GUARD


def guards_are_intact(memory):
    start = address_of(memory) - memory.base.ctypes.data
    return (memory.base[:start] == POISON).all() and (memory.base[start + memory.size :] == POISON).all()


# "Matrix Fragments for mma.m16n8k16 with floating point type": the row and the column of each lane's element i.
_LANE = np.arange(32)[:, None]
_GROUP_ID, _THREAD_ID_IN_GROUP = _LANE >> 2, _LANE % 4
_I = np.arange(8)
_A = (
    np.where((_I < 2) | ((_I >= 4) & (_I < 6)), _GROUP_ID, _GROUP_ID + 8),
    _THREAD_ID_IN_GROUP * 2 + (_I & 1) + np.where(_I < 4, 0, 8),
)
_I = np.arange(4)
_B = (_THREAD_ID_IN_GROUP * 2 + (_I & 1) + np.where(_I < 2, 0, 8), _GROUP_ID + 0 * _I)
_C = (np.where(_I < 2, _GROUP_ID, _GROUP_ID + 8), _THREAD_ID_IN_GROUP * 2 + (_I & 1))
_MMA_TYPES = {"mma.m16n8k16.row.col.f32.f32": np.float16, "mma.m16n8k16.row.col.bf16": ml_dtypes.bfloat16}
_BARRIER = "barrier.cta.sync.aligned.all"

_shared, _zeros, _frames = guarded(227 * 1024), guarded(64), np.empty(1025 * FRAME, np.uint8)
_mail, _state = np.zeros((1024, MAILBOX), np.int64), np.zeros(1024, np.int64)
_zeros[:] = 0
_lock, _numbers = threading.Lock(), itertools.count()
_ADVANCE = ctypes.CFUNCTYPE(None, *[ctypes.c_uint32] * 4, ctypes.c_void_p, ctypes.c_void_p)


@cache
def _jit():
    return llvm.create_lljit_compiler()


@lru_cache(maxsize=1 << 10)
def _linked(code):
    builder = llvm.JITLibraryBuilder().add_current_process().add_object_img(code).export_symbol("advance")
    for name, array in {"shared": _shared, "zeros": _zeros, "mail": _mail, "state": _state}.items():
        builder.import_symbol(name, array.ctypes.data)
    return builder.link(_jit(), f"kernel{next(_numbers)}")


def execute(schedule, arrays, edit=lambda text: text, backwards=False, conflicts=None):
    """The result of a schedule's kernels, whose optimised IR has first been through `edit`."""
    memories = [guarded(array.nbytes) for array in arrays]
    for memory, array in zip(memories, arrays, strict=True):
        memory[:] = np.frombuffer(array.tobytes(), np.uint8)
    for kernel in kernels_of(schedule):
        fault, result = guarded(4), guarded(kernel.form.result.bytes)
        fault[:] = 0
        used = [fault, result, *(memories[number] for number in sorted(kernel.reads))]
        grid = range(kernel.nest.tasks), kernel.nest.threads, kernel.dynamic_bytes
        buffers = [(address_of(memory), memory.size) for memory in used]
        count = launch(edit(compile_to_ptx(kernel.source)[0]), *grid, buffers, backwards)
        assert conflicts in (None, count)
        assert all(map(guards_are_intact, used))
        if fault.any():
            raise IndexFault(0)
        memories.append(result)
    return result.view(DTYPES[kernel.form.result.dtype]).reshape(kernel.form.shape)


def launch(optimized, blocks, threads, dynamic_bytes, buffers, backwards=False):
    """Run these blocks. `buffers` has the address and size of each argument, and only the first two may be written.

    It returns how many of its `ldmatrix` and `cp.async` accesses had a bank conflict.
    """
    with _lock:
        run = _Launch(compile_for_host(optimized), threads, dynamic_bytes, buffers, -1 if backwards else 1)
        for block in blocks[:: run.direction]:
            run.block(block)
        return run.conflicts


class _Launch:
    def __init__(self, code, threads, dynamic_bytes, buffers, direction):
        self.sites, self.threads, self.direction, self.conflicts = code.sites, threads, direction, 0
        self.library = _linked(code.object)
        self.advance = _ADVANCE(self.library["advance"])
        self.shared, self.buffers = _shared[: code.static_bytes + dynamic_bytes], buffers
        self.arguments = np.array([address for address, _ in buffers], np.int64)
        self.frames = _frames.ctypes.data + -_frames.ctypes.data % 64
        ranges = [(_shared.ctypes.data, self.shared.size, True), (_zeros.ctypes.data, _zeros.size, False)]
        ranges += [(address, size, number < 2) for number, (address, size) in enumerate(buffers)]
        table = [0, len(ranges), *(word for start, size, flag in ranges for word in (start, start + size, flag))]
        _state[: len(table)] = table

    def block(self, block):
        self.shared[:] = POISON
        if len(self.sites) == 1:
            self.advance(block, 0, self.threads, 2**32 - 1, self.frames, self.arguments.ctypes.data)
        else:
            warps = [self.warp(block, first) for first in range(0, self.threads, 32)][:: self.direction]
            for barriers in itertools.zip_longest(*warps):
                if len(set(barriers)) > 1:
                    raise KernelFault("warps wait at different barriers")
        if _state[0]:
            raise KernelFault(f"an access that ends at {_state[0]:#x} is misaligned, or outside the buffers")

    def warp(self, block, first):
        """Runs a warp, and yields the site of each barrier that it reaches."""
        last = min(first + 32, self.threads)
        mail = _mail[first:last]
        copies = [[[]] for _ in mail]  # each thread's groups, of which the last is still open
        self.advance(block, first, last, 2**32 - 1, self.frames, self.arguments.ctypes.data)
        while any(sites := mail[:, 0].tolist()):
            # Copies and their groups belong to single threads. The rest needs the whole warp.
            site = next((site for site in set(sites) if self.sites[site].startswith("cp.async")), max(sites))
            name, lanes = self.sites[site], [lane for lane, other in enumerate(sites) if other == site]
            if len(lanes) < (len(mail) if name == _BARRIER else 32) and not name.startswith("cp.async"):
                raise KernelFault(f"only a part of a warp reached {name}")
            if name == _BARRIER:
                yield site
            elif name.startswith("cp.async"):
                self.copy(name, mail, lanes, copies)
            else:
                words = mail.view(np.uint32)
                answer = getattr(self, name.split(".")[0])(name, mail[:, 1], words[:, 2 : 2 * ANSWER : 2])
                words[:, 2 * ANSWER : 2 * ANSWER + answer.shape[1]] = answer
            mask = 2**32 - 1 if len(lanes) == 32 else sum(1 << lane for lane in lanes)
            self.advance(block, first, last, mask, self.frames, None)
        if any(group for groups in copies for group in groups):
            raise KernelFault("a thread ended with copies still in flight")

    def offsets(self, addresses):
        """Of runs of 16 bytes in shared memory. Eight lanes are served at once if they meet every bank once."""
        offsets = addresses - _shared.ctypes.data
        if (offsets % 16).any() or offsets.min() < 0 or offsets.max() + 16 > self.shared.size:
            raise KernelFault("a run of 16 bytes is misaligned, or outside shared memory")
        banks = (offsets // 16 % 8).tolist()
        self.conflicts += sum(len(set(banks[n : n + 8])) < len(banks[n : n + 8]) for n in range(0, len(banks), 8))
        return offsets

    def copy(self, name, mail, lanes, copies):
        if name == "cp.async.commit.group":
            for lane in lanes:
                copies[lane].append([])
        elif name == "cp.async.wait.group":
            for lane, pending in zip(lanes, (mail[lanes, 1] & 0xFFFFFFFF).tolist(), strict=True):
                while len(copies[lane]) - 1 > pending:
                    for offset, data in copies[lane].pop(0):
                        self.shared.data[offset : offset + 16] = data
        else:
            has_size = {"cp.async.cg.shared.global.16": False, "cp.async.cg.shared.global.16.s": True}[name]
            offsets = self.offsets(mail[lanes, 1])
            self.shared[offsets[:, None] + np.arange(16)] = POISON
            for lane, offset, (source, size) in zip(lanes, offsets.tolist(), mail[lanes, 2:4].tolist(), strict=True):
                size = size & 0xFFFFFFFF if has_size else 16
                inside = any(start <= source <= start + length - size for start, length in self.buffers)
                if source % 16 or size > 16 or (size and not inside):
                    raise KernelFault("the source of a copy is misaligned, or outside the buffers")
                copies[lane][-1].append((offset, ctypes.string_at(source, size).ljust(16, b"\0")))

    def shfl(self, name, _, arguments):
        members, value, b, c = arguments[:, :4].T.astype(np.int64)
        assert name == "shfl.sync.bfly.i32" and (members == 0xFFFFFFFF).all()
        lane, segment = np.arange(32), c >> 8 & 31
        most, other = (lane & segment) | (c & 31 & ~segment), lane ^ (b & 31)
        return value[np.where(other <= most, other, lane), None]

    def ldmatrix(self, name, addresses, _):
        """Lanes 8m to 8m + 7 name the rows of matrix m. Each four lanes in turn get a row, or with .trans a column."""
        assert name.replace(".trans", "") == "ldmatrix.sync.aligned.m8n8.x4.b16.p3"
        matrices = self.shared[self.offsets(addresses)[:, None] + np.arange(16)].view(np.uint16).reshape(4, 8, 8)
        if ".trans" in name:
            matrices = matrices.transpose(0, 2, 1)
        return np.ascontiguousarray(matrices).view(np.uint32).reshape(4, 32).T

    def mma(self, name, _, arguments):
        a, b, c = (np.empty(shape, np.float32) for shape in ((16, 16), (16, 8), (16, 8)))
        a[_A] = arguments[:, 0:4].copy().view(_MMA_TYPES[name])
        b[_B] = arguments[:, 4:6].copy().view(_MMA_TYPES[name])
        c[_C] = arguments[:, 6:10].copy().view(np.float32)
        with np.errstate(all="ignore"):
            return (a @ b + c)[_C].view(np.uint32)
